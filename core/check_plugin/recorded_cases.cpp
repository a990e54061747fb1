#include "check_plugin/recorded_cases.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "check_plugin/session.hpp"
#include "formats/onnx/import.hpp"

namespace tandem::check {
namespace {

namespace fs = std::filesystem;

/// ROLE_0.pb, ROLE_1.pb... It needs one for each port.
std::vector<Tensor> read_tensors(const fs::path& folder, const char* role, std::size_t count) {
  const auto file = [&](std::size_t index) {
    return folder / fmt::format("{}_{}.pb", role, index);
  };
  if (fs::exists(file(count)))
    fail("{}: the model has only {} {}(s)", file(count).string(), count, role);
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    tensors.push_back(onnx::read_tensor(file(index)));
  return tensors;
}

/// Converts a 16-bit float to the float32 that plugins get.
void fit_to_ports(std::vector<Tensor>& tensors, const graph::Graph& graph,
                  const std::vector<graph::Port>& ports) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const graph::Value& value = graph.values[ports[i].value];
    if (tensors[i].type() != ports[i].type || tensors[i].shape() != value.shape) {
      fail("'{}' comes out as {} {}, but is recorded as {} {}", ports[i].name,
           to_string(ports[i].type), to_string(value.shape), to_string(tensors[i].type()),
           to_string(tensors[i].shape()));
    }
    tensors[i] = tensors[i].converted(value.type);
  }
}

void require_one_partition(const graph::Graph& graph) {
  const graph::Uses uses(graph);
  for (const graph::Port& port : graph.outputs) {
    if (uses.producer[port.value] == graph::kNoNode ||
        std::ranges::count(graph.outputs, port.value, &graph::Port::value) != 1)
      fail("no layer of its own computes the model's output '{}'", port.name);
  }
}

}  // namespace

std::vector<fs::path> find_data_sets(const fs::path& root) {
  if (!fs::is_directory(root)) fail("{} is not a folder", root.string());
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_directory() && entry.path().filename().string().starts_with("test_data_set_") &&
        fs::exists(entry.path().parent_path() / "model.onnx"))
      folders.push_back(entry.path());
  }
  if (folders.empty()) fail("{} has no model.onnx with a test_data_set_0 beside it", root.string());
  std::ranges::sort(folders);
  return folders;
}

Trial read_data_set(const fs::path& folder, const backends::Device& device) {
  const fs::path file = folder.parent_path() / "model.onnx";
  const std::vector<std::string> names = onnx::input_names(file, {});
  Sample sample{read_tensors(folder, "input", names.size()), {}};
  InputShapes shapes;
  for (std::size_t i = 0; i < names.size(); ++i) shapes[names[i]] = sample.inputs[i].shape();

  graph::Source source = onnx::open(file, shapes);
  if (source.reopen) {
    source = source.reopen([&](const graph::Graph& question) {
      std::string refusal;
      auto results = device.describe_results(backends::AbiGraph(question), refusal);
      if (!results) throw Excused{Outcome::kDeclined, refusal};
      return results;
    });
  }
  std::vector<graph::GivenInput> given;
  for (const Tensor& input : sample.inputs) {
    given.push_back({input.shape()});
    if (source.decides_a_shape[given.size() - 1]) given.back().value = input;
  }
  static const Case kRecorded("recorded", "", Accuracy::kSummed);
  Trial trial(kRecorded);
  trial.graph = source.offered_layers.empty() ? source.build(given)
                                              : source.build_keeping(given, source.offered_layers);
  require_one_partition(trial.graph);
  sample.expected = read_tensors(folder, "output", trial.graph.outputs.size());
  fit_to_ports(sample.inputs, trial.graph, trial.graph.inputs);
  fit_to_ports(sample.expected, trial.graph, trial.graph.outputs);
  trial.recorded = std::move(sample);
  trial.reduced_tolerance = 1e-3;  // As for ONNX's own cases, which are not computed in double.
  return trial;
}

void check_described_results(const Trial& trial, const backends::Device& device) {
  for (const graph::Node& node : trial.graph.nodes) {
    if (node.domain.empty()) continue;
    const graph::Graph question = graph::question_about(trial.graph, node, node.outputs.size());
    std::string refusal;
    const auto results = device.describe_results(backends::AbiGraph(question), refusal);
    for (std::size_t i = 0; results && i < results->size(); ++i) {
      const TensorInfo& described = (*results)[i];
      const graph::Value& value = trial.graph.values[node.outputs[i]];
      if (described.type == value.type && described.shape == value.shape) continue;
      fail("it describes output {} of layer '{}' as {} {}, in place of {} {}", i, node.name,
           to_string(described.type), to_string(described.shape), to_string(value.type),
           to_string(value.shape));
    }
  }
}

}  // namespace tandem::check

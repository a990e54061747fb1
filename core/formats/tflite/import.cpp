#include "formats/tflite/import.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/tflite/build.hpp"
#include "formats/tflite/control_flow.hpp"
#include "formats/tflite/stages.hpp"
#include "formats/tflite/variables.hpp"
#include "passes/passes.hpp"

namespace tandem::tflite {
namespace {

std::vector<const TensorRecord*> tensors_in_use(const Model& model) {
  std::vector<const TensorRecord*> records;
  const auto add = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids)
      if (id != kNoTensor) records.push_back(&model.tensors[id]);
  };
  add(model.inputs);
  for (const Operator& op : model.operators) {
    add(op.inputs);
    add(op.outputs);
  }
  add(model.outputs);
  return records;
}

void require_operators(const Model& model) {
  std::set<std::string> missing;
  std::set<std::string> custom;
  for_each_subgraph(model, [&](const Model& subgraph) {
    for (const Operator& op : subgraph.operators) {
      if (has_lowering(op) || is_run_by_the_host(op)) continue;
      if (op.is_custom) {
        custom.insert(fmt::format("{}.{} (needs a plugin)", kCustomDomain, op.name));
      } else {
        missing.insert(op.name);
      }
    }
  });
  if (missing.empty()) return;
  missing.merge(custom);
  fail("unsupported operators: {}", join(missing));
}

/// Early converters stored signed weights for a float layer under the type uint8.
void refuse_mislabelled_weights(const Model& model) {
  for (const Operator& op : model.operators) {
    const bool has_weights = op.name.ends_with("CONV_2D") || op.name == "FULLY_CONNECTED";
    if (!has_weights || op.inputs.size() < 2 || std::min(op.inputs[0], op.inputs[1]) == kNoTensor)
      continue;
    const TensorRecord& weights = model.tensors[op.inputs[1]];
    if (model.tensors[op.inputs[0]].type == DataType::kFloat32 && weights.type == DataType::kUint8)
      fail("tensor '{}' holds uint8 weights for a float layer; convert the model again",
           weights.name);
  }
}

void require_tensors(const Model& model) {
  for (const TensorRecord* record : tensors_in_use(model)) {
    if (record->is_variable || record->is_resource)
      fail("tensor '{}' keeps state between runs in a way that is not supported", record->name);
    if (!record->obstacle.empty())
      fail("tensor '{}' {}, which is not supported", record->name, record->obstacle);
  }
}

void require_support(const Model& model) {
  for_each_subgraph(model, refuse_mislabelled_weights);
  require_operators(model);
  for_each_subgraph(model, require_tensors);
  if (model.outputs.empty()) fail("it has no outputs");
  if (std::ranges::any_of(model.operators, [](const Operator& op) { return op.outputs.empty(); }))
    fail("it has an operator without outputs");
}

std::vector<bool> inputs_that_decide_shapes(const Model& model) {
  std::set<TensorId> deciding;
  const auto is_deciding = [&](TensorId id) { return deciding.contains(id); };
  for (auto op = model.operators.rbegin(); op != model.operators.rend(); ++op) {
    const bool passes_on =
        !reads_only_a_shape(*op) && std::ranges::any_of(op->outputs, is_deciding);
    for (std::size_t i = 0; i < op->inputs.size(); ++i)
      if (passes_on || operand_decides_a_shape(*op, i)) deciding.insert(op->inputs[i]);
  }
  std::vector<bool> flags;
  flags.reserve(model.inputs.size());
  for (const TensorId id : model.inputs)
    flags.push_back(is_deciding(id) && is_list_of_integers(model.tensors[id]));
  return flags;
}

std::vector<TensorInfo> describe(const Model& model, const std::vector<TensorId>& ids) {
  std::vector<TensorInfo> infos;
  for (const TensorId id : ids) {
    const TensorRecord& record = model.tensors[id];
    infos.push_back({record.name, record.type, record.signature});
    if (!record.scales || record.constant) continue;
    infos.back().scale = std::get<std::vector<float>>(record.scales->at("scale"))[0];
    infos.back().zero_point =
        static_cast<std::int32_t>(std::get<graph::Ints>(record.scales->at("zero"))[0]);
  }
  return infos;
}

/// A plugin that takes these spares the model its stages. None if the host has other layers too.
std::set<std::string> custom_host_layers(const Model& model) {
  const std::vector<std::string> names = layer_names(model);
  std::set<std::string> layers;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!is_run_by_the_host(model.operators[i])) continue;
    if (!model.operators[i].is_custom) return {};
    layers.insert(names[i]);
  }
  return layers;
}

graph::Source source_of(const std::shared_ptr<const Model>& model,
                        const std::filesystem::path& file) {
  graph::Source source{describe(*model, model->inputs), describe(*model, model->outputs)};
  for_each_subgraph(*model, [&](const Model& subgraph) {
    std::ranges::move(layer_names(subgraph), std::back_inserter(source.layer_names));
  });
  source.build_keeping = [model, file](const auto& given, const auto& kept) {
    return in_context(file.string(), [&] { return build_graph(*model, given, kept); });
  };
  if (needs_stages(*model)) {
    source.offered_layers = custom_host_layers(*model);
    if (!source.offered_layers.empty()) source.offered_layers.merge(replaceable_layers(*model));
    source.decides_a_shape.resize(source.inputs.size());
    const auto cut = [model, file](const graph::Offer& offer) {
      return in_context(file.string(),
                        [&] { return cut_into_stages(*model, file.string(), offer); });
    };
    graph::Procedure procedure = cut({});
    for_each_subgraph(*model, [&](const Model& subgraph) {
      if (!replaceable_layers(subgraph).empty()) procedure.offering = cut;
    });
    graph::set_stages(source, std::move(procedure));
    return source;
  }
  source.decides_a_shape = inputs_that_decide_shapes(*model);
  source.offered_layers = replaceable_layers(*model);
  source.build = [build = source.build_keeping](const auto& given) { return build(given, {}); };
  return source;
}

std::vector<graph::Constant> evaluate(const Model& subgraph) {
  if (subgraph.outputs.empty()) return {};
  if (std::ranges::any_of(subgraph.operators, is_run_by_the_host))
    fail("its variables' first values must be constants");
  require_support(subgraph);
  graph::Graph graph = build_graph(subgraph, {});
  passes::fold_constants(graph);
  std::vector<graph::Constant> results;
  results.reserve(graph.outputs.size());
  for (const graph::Port& port : graph.outputs) {
    if (!graph.values[port.value].constant) fail("tensor '{}' must be a constant", port.name);
    results.push_back(*graph.values[port.value].constant);
  }
  return results;
}

}  // namespace

bool is_model(const std::filesystem::path& file) {
  constexpr std::size_t kIdentifierOffset = 4;
  std::array<char, 4> identifier{};
  const InputFile input(file);
  if (input.size() < kIdentifierOffset + identifier.size()) return false;
  input.read(kIdentifierOffset, std::as_writable_bytes(std::span(identifier)));
  return identifier == std::array{'T', 'F', 'L', '3'};
}

graph::Source open(const std::filesystem::path& file, const Cut& cut,
                   const std::string& signature) {
  const auto model = std::make_shared<Model>(read_model(file, signature));
  std::vector<VariableEnds> variables;
  in_context(file.string(), [&] {
    cut_model(*model, cut);
    bind_bodies(*model);
    variables = unfold_variables(*model, evaluate);
    require_support(*model);
  });
  graph::Source source = source_of(model, file);
  if (variables.empty()) return source;
  for (const VariableEnds& ends : variables)
    source.variables.push_back(*model->tensors[ends.first].constant);
  source.with_variables = std::make_shared<const graph::Source>(
      source_of(std::make_shared<Model>(with_variable_ports(*model, variables)), file));
  return source;
}

}  // namespace tandem::tflite

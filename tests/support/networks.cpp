#include "support/networks.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/fail.hpp"
#include "runtime/internals.hpp"
#include "support/paths.hpp"

namespace tandem::test {

Tensor float_tensor(const Shape& shape, const std::vector<float>& values) {
  Tensor tensor(DataType::kFloat32, shape);
  const auto elements = tensor.values<float>();
  if (elements.size() != values.size()) {
    fail("{} values do not fill {}", values.size(), to_string(shape));
  }
  std::ranges::copy(values, elements.begin());
  return tensor;
}

Tensor random_tensor(const Shape& shape, std::uint32_t seed, float low, float high) {
  Tensor tensor(DataType::kFloat32, shape);
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> uniform(low, high);
  for (float& element : tensor.values<float>()) element = uniform(engine);
  return tensor;
}

std::vector<float> floats(const Tensor& tensor) {
  const Tensor converted = tensor.converted(DataType::kFloat32);
  return {converted.values<float>().begin(), converted.values<float>().end()};
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape() != expected.shape()) return kInfinity;
  const std::vector<float> got = floats(actual);
  const std::vector<float> wanted = floats(expected);
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double gap = double{got[i]} - wanted[i];
    difference += gap * gap;
    size += double{wanted[i]} * wanted[i];
  }
  const double error = difference == 0 ? 0 : std::sqrt(difference / size);
  return std::isnan(error) ? kInfinity : error;
}

graph::ValueId GraphMaker::input(const Shape& shape) {
  return graph.add_input(fmt::format("input_{}", graph.inputs.size()), DataType::kFloat32, shape);
}

graph::ValueId GraphMaker::constant(const Tensor& content) {
  return graph.add_constant(fmt::format("constant_{}", graph.values.size()),
                            graph::Constant(content));
}

graph::ValueId GraphMaker::random_constant(const Shape& shape, float low, float high) {
  return constant(random_tensor(shape, 1000 + graph.values.size(), low, high));
}

graph::ValueId GraphMaker::op(const std::string& name, const std::vector<graph::ValueId>& inputs,
                              const graph::Attributes& attributes) {
  return graph.add_node({fmt::format("{}_{}", name, graph.nodes.size()), name, inputs, attributes});
}

graph::ValueId GraphMaker::conv(graph::ValueId x, std::int64_t channels, std::int64_t kernel_height,
                                std::int64_t kernel_width, const graph::Attributes& attributes) {
  const auto group = attributes.find("group");
  const std::int64_t depth =
      shape(x)[1] / (group == attributes.end() ? 1 : std::get<std::int64_t>(group->second));
  const float bound = std::sqrt(3 / static_cast<float>(depth * kernel_height * kernel_width));
  const auto weights =
      random_constant({channels, depth, kernel_height, kernel_width}, -bound, bound);
  return op("Conv", {x, weights, random_constant({channels})}, attributes);
}

Network GraphMaker::finish(const std::vector<graph::ValueId>& outputs) {
  graph::Graph finished = graph;
  for (const graph::ValueId value : outputs) {
    finished.add_output(fmt::format("output_{}", finished.outputs.size()), value);
  }
  return Internals::network(std::move(finished));
}

std::vector<Tensor> random_inputs(const Network& network, std::uint32_t seed) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : network.inputs()) {
    inputs.push_back(random_tensor(info.shape, seed + inputs.size()).converted(info.type));
  }
  return inputs;
}

Config on_devices(const std::vector<std::string>& devices, const std::vector<Pin>& pins) {
  Config config;
  config.devices = devices;
  config.pins = pins;
  config.goal = Goal::kListed;
  return config;
}

bool is_built(const std::string& plugin) {
  return std::filesystem::exists(build_path("lib/tandem/" + plugin + ".so"));
}

std::vector<std::string> built_devices() {
  std::vector<std::string> devices{"reference", "cpu"};
  for (const char* plugin : {"opencl", "vulkan"}) {
    if (is_built(plugin)) devices.emplace_back(plugin);
  }
  return devices;
}

std::vector<Tensor> run(const Network& network, const Config& config,
                        const std::vector<Tensor>& inputs) {
  return Runtime(config).load(network).run(inputs);
}

double error_against_reference(const Network& network, const Config& config) {
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, config, inputs);
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    worst = std::max(worst, relative_error(actual[i], expected[i]));
  }
  return worst;
}

}  // namespace tandem::test

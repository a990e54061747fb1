// Making small networks, running them on chosen devices, and comparing results.
#pragma once

#include <cstdint>
#include <string>
#include <tandem/tandem.hpp>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::test {

Tensor float_tensor(const Shape& shape, const std::vector<float>& values);
/// Uniform, and the same for the same seed.
Tensor random_tensor(const Shape& shape, std::uint32_t seed, float low = -1, float high = 1);
std::vector<float> floats(const Tensor& tensor);

/// Relative L2 error. Infinite if the shapes differ or a value is not a number.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Builds a graph with short calls. Layers are named by operator and position: "Conv_0", "Relu_1".
class GraphMaker {
 public:
  graph::ValueId input(const Shape& shape);
  graph::ValueId constant(const Tensor& content);
  graph::ValueId random_constant(const Shape& shape, float low = -1, float high = 1);
  graph::ValueId op(const std::string& name, const std::vector<graph::ValueId>& inputs,
                    const graph::Attributes& attributes = {});
  /// With random, well-scaled weights and a bias.
  graph::ValueId conv(graph::ValueId x, std::int64_t channels, std::int64_t kernel_height,
                      std::int64_t kernel_width, const graph::Attributes& attributes = {});
  Shape shape(graph::ValueId value) const { return graph.values[value].shape; }

  Network finish(const std::vector<graph::ValueId>& outputs);

  graph::Graph graph;
};

std::vector<Tensor> random_inputs(const Network& network, std::uint32_t seed = 1);
std::vector<Tensor> run(const Network& network, const Config& config,
                        const std::vector<Tensor>& inputs);
/// The largest relative error over the outputs, on random inputs, against `reference`.
double error_against_reference(const Network& network, const Config& config);

/// Layers go to the first of these that takes them; nothing is measured.
Config on_devices(const std::vector<std::string>& devices, const std::vector<Pin>& pins = {});
inline constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

bool is_built(const std::string& plugin);
/// reference, cpu and, where they are built, opencl and vulkan.
std::vector<std::string> built_devices();

}  // namespace tandem::test

#include "common/random_inputs.hpp"

#include <random>

namespace tandem::app {

std::vector<Tensor> random_inputs(const Network& network) {
  std::mt19937 generator;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<Tensor> inputs;
  // All are allocated before any is filled, so that a lack of memory shows at once.
  for (const TensorInfo& input : network.inputs()) inputs.emplace_back(input.type, input.shape);
  for (Tensor& input : inputs) {
    if (!holds_floats(input.type())) continue;
    const bool is_float32 = input.type() == DataType::kFloat32;
    Tensor values = is_float32 ? input : Tensor(DataType::kFloat32, input.shape());
    for (float& value : values.values<float>()) value = uniform(generator);
    if (!is_float32) input = values.converted(input.type());
  }
  return inputs;
}

}  // namespace tandem::app

#include "common/random_inputs.hpp"

#include <random>

#include "base/elements.hpp"

namespace tandem::app {

std::vector<Tensor> random_inputs(const Network& network) {
  std::mt19937 generator;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : network.inputs()) {
    Tensor values(DataType::kFloat32, input.shape);
    if (is_float(input.type))
      for (float& value : values.values<float>()) value = uniform(generator);
    inputs.push_back(values.converted(input.type));
  }
  return inputs;
}

}  // namespace tandem::app

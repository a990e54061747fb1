// Comparing a model on its devices with the same model on the reference plugin.
#pragma once

#include <optional>
#include <string>
#include <tandem/config.hpp>
#include <tandem/network.hpp>
#include <vector>

namespace tandem {

/// Errors are relative L2 errors, and infinite where only one side is a number.
struct Verdict {
  struct Layer {
    std::string name;
    std::string op;
    std::string device;
    double error = 0;
    double accumulated = 0;  ///< When it reads what the devices made of the layers before.
  };

  /// Each run by itself on the reference's inputs, so that it is not blamed for an earlier one.
  std::vector<Layer> layers;
  /// The worst output of the whole model, with its fusions and buffer reuse.
  double model_error = 0;
  /// The first layer past the tolerance. If all pass by themselves and the model does not, the one
  /// at which the model goes wrong.
  std::optional<Layer> first_difference;
  bool differs_by_itself = false;
  double tolerance = 0;
};

/// The default tolerance follows the lowest precision in the config: 1e-4 for float32, 1e-2 for
/// float16 and 5e-2 for bfloat16. A difference is a result, and throws nothing.
TANDEM_API Verdict verify(const Network& network, const Config& config,
                          const std::vector<Tensor>& inputs, std::optional<double> tolerance = {});

}  // namespace tandem

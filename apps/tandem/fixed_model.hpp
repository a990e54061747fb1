// Opening a model for one set of inputs, which is all that a subcommand has.
#pragma once

#include <string>
#include <vector>

#include "networks/model_source.hpp"

namespace tandem::app {

/// The network has no open dimension. `files` is empty, or has a file for each input. A .npy file
/// fixes the dimensions that the request leaves open and, where an input's value decides a shape,
/// that value.
ModelSource open_fixed_model(const ModelRequest& given, const Config& config,
                             const std::vector<std::string>& files = {});

/// The same for a subcommand that can make up its inputs: without files, the sizes are typical
/// ones.
ModelSource open_typical_model(const ModelRequest& given, const Config& config,
                               const std::vector<std::string>& files);

}  // namespace tandem::app

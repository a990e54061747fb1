// A model with all that the Python package asks about it.
#pragma once

#include <filesystem>
#include <string>
#include <tandem/runtime.hpp>
#include <vector>

#include "networks/model_source.hpp"

namespace tandem::app {

class LoadedModel {
 public:
  LoadedModel(const ModelRequest& request, const Config& config);

  const Model& model() const { return model_; }
  /// The inputs and outputs as JSON. An open dimension is its name in the file, or null.
  const std::string& ports() const { return ports_; }
  /// Empty unless they lie beside a built-in network's weights.
  std::vector<std::string> labels() const;
  io::Preprocessing preprocessing() const;
  /// A batch of one for the first input.
  Tensor read_picture(const std::filesystem::path& file, const io::Preprocessing& steps) const;

 private:
  ModelSource source_;
  Model model_;
  std::string ports_;
};

}  // namespace tandem::app

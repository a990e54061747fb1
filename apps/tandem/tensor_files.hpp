// A model's inputs from files, and its outputs to files.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

#include "networks/model_source.hpp"
#include "options.hpp"

namespace tandem::app {

/// The shape of each .npy file, and nothing for a picture.
std::vector<std::optional<Shape>> array_shapes(const std::vector<std::string>& files);

/// One file for each input, in the model's order.
std::vector<Tensor> read_inputs(const ModelSource& source, const std::vector<std::string>& files,
                                const PictureOptions& pictures);

/// Random ones if there are no files.
std::vector<Tensor> read_or_invent_inputs(const ModelSource& source,
                                          const std::vector<std::string>& files,
                                          const PictureOptions& pictures);

/// output_0.npy, output_1.npy... The folder is created if need be.
void write_outputs(const std::filesystem::path& folder, std::span<const Tensor> outputs);

}  // namespace tandem::app

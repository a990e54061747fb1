// A model's inputs from files, and its outputs to files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

#include "networks/model_source.hpp"
#include "options.hpp"

namespace tandem::app {

/// Whether the file is taken for a .npy array and not for a picture.
bool is_array(const std::filesystem::path& file);

/// Throws unless the array fits the input.
Tensor read_array(const std::string& file, const TensorInfo& input);

void require_file_for_each(const Network& network, const std::vector<std::string>& files);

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

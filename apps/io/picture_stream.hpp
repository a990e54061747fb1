// Running a model over many picture files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <tandem/model.hpp>
#include <tandem/quantize.hpp>
#include <vector>

#include "io/preprocess.hpp"

namespace tandem::io {

/// Files are given by their positions in the list.
struct PictureHandlers {
  std::function<void(std::size_t file, const Error& error)> unreadable;
  /// In the list's order. The last batch may have fewer files than the outputs have places.
  std::function<void(std::span<const std::size_t> files, const std::vector<Tensor>& outputs)> batch;
};

/// Decodes on the calling thread while earlier batches are in flight. The model has one input.
void stream_pictures(const Model& model, std::span<const std::filesystem::path> files,
                     const Preprocessing& preprocessing, const PictureHandlers& handlers);

/// Shows the pictures to the network's quantiser. Warns of each that it cannot read, and returns
/// how many it could. `progress` gets the number of pictures done so far.
std::size_t calibrate(Quantizer& quantizer, const Network& network,
                      std::span<const std::filesystem::path> files,
                      const Preprocessing& preprocessing,
                      const std::function<void(std::size_t)>& progress = {});

/// Those with a picture's extension that are not hidden, sorted by name.
std::vector<std::filesystem::path> pictures_in(const std::filesystem::path& folder);

}  // namespace tandem::io

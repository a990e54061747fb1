// From a TFLite file to graphs.
#pragma once

#include <filesystem>

#include "formats/cut.hpp"
#include "graph/source.hpp"

namespace tandem::tflite {

/// Goes by the file's content, not its name.
bool is_model(const std::filesystem::path& file);

/// Its errors, and those of the source, name the file.
graph::Source open(const std::filesystem::path& file, const Cut& cut = {},
                   const std::string& signature = {});

struct Model;
void cut_model(Model& model, const Cut& cut);

}  // namespace tandem::tflite

// For a program that must learn its inputs' shapes before it can load a model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tandem {

/// In the model's order.
std::vector<std::string> input_names(const std::filesystem::path& file);

}  // namespace tandem

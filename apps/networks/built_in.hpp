// The networks that Tandem's programs know by name.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <tandem/network.hpp>
#include <vector>

#include "io/preprocess.hpp"

namespace tandem {
class Stream;
}

namespace tandem::networks {

class Weights;

struct BuiltIn {
  static constexpr const char* kInput = "input";

  /// `data` is the folder that holds cnn_data. Without it the weights are random, with a warning.
  Network build(const std::optional<std::filesystem::path>& data,
                const InputShapes& shapes = {}) const;
  /// The labels.txt that lies beside the weights, if there is one.
  std::optional<std::filesystem::path> labels(const std::filesystem::path& data) const;

  std::string name;
  Shape input;  ///< Unless another is given.
  io::Preprocessing preprocessing;
  std::vector<std::string> folders;  ///< Under cnn_data; the first that exists is read.
  void (*define)(Stream&, const Weights&) = nullptr;
};

const std::vector<BuiltIn>& built_ins();
/// Null if there is none of that name.
const BuiltIn* find_built_in(std::string_view name);

}  // namespace tandem::networks

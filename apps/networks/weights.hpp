// A built-in network's weights by name: the files of a folder, or random numbers that suit each.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tandem/layers.hpp>

namespace tandem::networks {

class Weights {
 public:
  /// Each weight is NAME.npy in `folder`. Without one, it is random and seeded by its name.
  explicit Weights(std::optional<std::filesystem::path> folder) : folder_(std::move(folder)) {}

  /// Of a convolution or a fully connected layer. `gain` scales only random ones.
  Accessor kernel(const std::string& name, float gain = 1) const;
  /// A bias, mean or beta.
  Accessor offset(const std::string& name) const;
  /// A variance or gamma.
  Accessor factor(const std::string& name, float gain = 1) const;

 private:
  Accessor file_or(const std::string& name, Accessor random) const;

  std::optional<std::filesystem::path> folder_;
};

}  // namespace tandem::networks

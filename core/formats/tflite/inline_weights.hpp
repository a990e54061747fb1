// Finds the weights that lie within a file's flatbuffer, so that reading it can skip them.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "base/file.hpp"

namespace tandem::tflite {

class InlineWeights {
 public:
  /// The file is not verified yet, so this takes any content. It finds only large weights.
  explicit InlineWeights(const InputFile& file);

  /// Reads as the file does, but leaves the places of the weights as they are.
  void read_around(std::uint64_t offset, std::span<std::byte> destination) const;

 private:
  const InputFile& file_;
  std::map<std::uint64_t, std::uint64_t> ends_by_start_;
};

}  // namespace tandem::tflite

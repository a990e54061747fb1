// Non-maximum suppression, which the host computes for detectors of any format.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem {

struct Box {
  float top;
  float left;
  float bottom;
  float right;
};

/// Their intersection over their union.
float overlap_of(const Box& a, const Box& b);

/// Takes the candidates by falling score, the lower index first among equals, and drops each whose
/// intersection over union with one that it has kept is above `most_overlap`. A box without area
/// overlaps nothing.
std::vector<std::int64_t> suppress(std::span<const Box> boxes, std::span<const float> scores,
                                   std::vector<std::int64_t> candidates, float most_overlap,
                                   std::size_t most_kept);

}  // namespace tandem

// The attributes of the quantised operators, and the sign that each 8-bit tensor is stored with.
#pragma once

#include <tandem/sdk/graph.hpp>
#include <vector>

#include "simd/steps/plain_loops.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {

struct Layer;
struct Network;

/// Its numbers are those of unsigned tensors, as in integer_kernels.hpp, and it sets no flip.
struct Quantisation {
  int input_zeros[2] = {};
  int factors[2] = {};
  std::vector<int> weight_zero_points;
  std::vector<float> multipliers;
  QuantParams output;
  Scales scales;
  std::vector<Byte> table;
  std::optional<Residual> residual;
};

constexpr bool is_8_bit(std::int32_t type) { return type == TANDEM_UINT8 || type == TANDEM_INT8; }
constexpr Byte flip_of(std::int32_t type) { return type == TANDEM_INT8 ? kSignFlip : 0; }

Quantisation parse_quantisation(const sdk::Node& node, const Layer& layer);

/// A flip for each tensor. It is the kernels' own wherever only this program sees the bytes.
std::vector<Byte> choose_flips(const sdk::Graph& graph, const Network& network, Byte native);

}  // namespace tandem::simd

// The arguments of the micro-kernels that follow a recurrent layer's product in each step. Like
// kernels.hpp, it holds plain data only.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

struct GateFunction {
  // clang-format off
  enum Kind {
    kSigmoid, kTanh, kRelu, kSoftsign, kSoftplus, kLeakyRelu, kThresholdedRelu, kElu, kAffine,
    kScaledTanh, kHardSigmoid
  } kind;
  // clang-format on
  float alpha;
  float beta;
};

/// What a step computes from its sums. A GRU that resets its state before the last gate's product
/// needs two products, and so has two passes.
enum class GatePass { kRnn, kLstm, kGru, kGruReset, kGruCandidate };

/// One pass over some units of some sequences. Each pointer is at the first of those units.
struct GateArgs {
  GatePass pass;
  GateFunction functions[3];
  float clip;
  float cell_clip;
  bool couples_gates;

  size_t rows;
  size_t units;
  size_t gate_stride;   ///< In `projected` and `peepholes`.
  size_t state_stride;  ///< From row to row, in all that has one number for each unit.
  /// For each vector of units, one vector for each of the pass's gates. It has no ragged end.
  const float* sums;
  size_t sums_stride;
  const float* projected;
  size_t projected_stride;
  const float* mask;       ///< A row whose number is 0 keeps its state. May be null.
  const float* peepholes;  ///< May be null.
  const float* bias;       ///< Of a GRU's last gate.
  const float* hidden;
  const float* cell;
  float* next_hidden;
  float* next_cell;  ///< May be `cell`.
  float* update;     ///< These two go from a GRU's first pass to its second.
  float* reset_hidden;
};

}  // namespace tandem::simd

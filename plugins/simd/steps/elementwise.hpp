// Steps that treat each element alike, on views with any strides.
#pragma once

#include <vector>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// The strides from row to row, and along a row.
struct Strides {
  size_t row;
  size_t step;
};

void copy_block(size_t rows, size_t length, const float* source, Strides from, float* destination,
                Strides to);

/// The part of an activation that a kernel can apply in registers.
Clamp clamp_of(const Activation& activation);

/// An activation, and the product and sum with single numbers that may follow it.
struct OutputFunction {
  Activation activation;
  std::optional<Place> scale;
  std::optional<Place> shift;

  /// Whether `clamp_of` leaves nothing to do.
  bool is_clamp() const { return activation.function == Function::kClamp && !scale && !shift; }
  /// Notes what the phase reads through this.
  void declare(Phase& phase) const;
  /// Applies, in place, what `clamp_of` leaves.
  void finish(const Kernels& kernels, const Frame& frame, float* data, size_t rows, size_t length,
              size_t stride) const;
};

/// All views have the same dims.
void add_copy(Schedule& schedule, const View& input, const View& output);
void add_activation(Schedule& schedule, const Activation& activation, const View& input,
                    const View& output);

/// x = activation(arithmetic(x, operand)), as in common::Link.
struct ChainLink {
  std::optional<Arithmetic> arithmetic;
  View operand;
  bool is_reversed;
  Activation activation;
};

/// Without an arithmetic, it starts from the one input. The chain then works on each block of the
/// output while that is in the L1 cache. At most three distinct views may have strides.
void add_arithmetic(Schedule& schedule, std::optional<Arithmetic> arithmetic,
                    std::vector<View> inputs, const Activation& activation, const View& output,
                    const std::vector<ChainLink>& chain = {});

/// Calls `fill` for each part of the output around the padded tensor, and gives that one's place.
View fill_borders(const View& output, const Dims& before, const Dims& inside,
                  const std::function<void(const View&)>& fill);
/// `before` is the number of values ahead of the input on each axis.
void add_pad(Schedule& schedule, const View& input, const Dims& before, float value,
             const View& output);

/// The view itself if it is a matrix, or else a dense copy.
View as_rows(Schedule& schedule, const View& view);

}  // namespace tandem::simd

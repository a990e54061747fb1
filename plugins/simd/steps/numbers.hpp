// Element-wise operators on any type of number: what the float32 micro-kernels do not take.
#pragma once

#include <span>
#include <string_view>
#include <tandem/common/layer.hpp>

#include "simd/steps/typed.hpp"

namespace tandem::simd {

/// Makes `count` consecutive results from as many elements of each input. Returns false if an
/// integer was divided by zero.
using NumberLoop = bool (*)(const void* const* inputs, void* output, size_t count);

/// Narrow integers are computed in a wider type, so that few loops serve all types.
struct NumberLoops {
  NumberLoop widen = nullptr;  ///< For each input. This and `narrow` may be null.
  NumberLoop compute = nullptr;
  NumberLoop narrow = nullptr;
};

/// For arithmetic, a comparison, logic, Abs, Neg, Sign, Where or Cast. Throws sdk::Unsupported for
/// any other operator, and for a type that is no number.
NumberLoops number_loops(const common::Layer& layer);
NumberLoops cast_loops(std::int32_t from, std::int32_t to);
/// For any type.
NumberLoops copy_loops(std::int32_t type);

/// The inputs have been broadcast to the output's dims. A division by zero fails the run, naming
/// the layer.
void add_number_loops(Schedule& schedule, const char* method, const NumberLoops& loops,
                      std::span<const TypedView> inputs, const TypedView& output,
                      std::string_view layer = {});

}  // namespace tandem::simd

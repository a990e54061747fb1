// Steps that also touch tensors other than float32. The offsets and strides of such a tensor's view
// count its own elements.
#pragma once

#include <cstdint>
#include <string>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

struct TypedView {
  View view;
  std::int32_t type;
};

/// An element at a time. A stride of the input may be a negative number that has wrapped around.
void add_scalar_copy(Schedule& schedule, const TypedView& input, const View& output);

/// The input and the output are dense. An index out of range fails the run, naming the layer.
void add_gather(Schedule& schedule, const TypedView& input, size_t axis, const TypedView& indices,
                const View& output, const std::string& layer);
void add_gather_elements(Schedule& schedule, const TypedView& input, size_t axis,
                         const TypedView& indices, const View& output, const std::string& layer);

/// Adds a phase that calls body(frame, position, i) for each i, with the position that index i
/// names among `extent`.
void add_for_each_index(Schedule& schedule, Phase phase, const TypedView& indices, size_t extent,
                        const std::string& layer,
                        std::function<void(const Frame&, size_t, size_t)> body);

/// Joins an update into an element. If it is empty, the update replaces the element.
using ScatterUpdate = std::function<void(void* element, const void* update)>;
/// Updates a tensor in place, in the row-major order of the indices.
void add_scatter_elements(Schedule& schedule, const TypedView& target, size_t axis,
                          const TypedView& indices, const View& updates, ScatterUpdate join,
                          const std::string& layer);

}  // namespace tandem::simd

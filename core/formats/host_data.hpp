// What branches, loops and sequences need of the data between stages, and of their sketches.
#pragma once

#include <cstdint>
#include <string_view>

#include "graph/stages.hpp"

namespace tandem {

/// Throws unless it is one integer or truth. `role` follows "its" in the message.
std::int64_t integer_in(const graph::Datum& datum, std::string_view role);

template <class T>
Tensor scalar_tensor(T number) {
  Tensor tensor(data_type_of<T>(), {});
  tensor.values<T>()[0] = number;
  return tensor;
}

/// Of a scalar whose content differs between runs.
graph::Sketch sketch_of_any(const Tensor& typical);
/// Of some tensors like `part`, joined along an axis, which with `is_new` they do not have yet.
graph::Sketch sketch_of_join(graph::Sketch part, std::size_t axis, bool is_new);
/// Of a value that was `earlier` and becomes `later`, which is taken to be the more typical.
graph::Sketch sketch_of_change(const graph::Sketch& earlier, graph::Sketch later);

}  // namespace tandem

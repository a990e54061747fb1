#include "simd/runtime/view.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace tandem::simd {

size_t product_of(const Dims& dims) {
  size_t product = 1;
  for (const size_t extent : dims) product *= extent;
  return product;
}

Dims dense_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

View View::packed(Place place, const Dims& dims, const Dims& order) {
  View view{place, dims, Dims(dims.size())};
  size_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    view.strides[order[i]] = stride;
    stride *= dims[order[i]];
  }
  return view;
}

Dims View::order() const {
  Dims axes = dense_order(dims.size());
  const auto key = [&](size_t axis) { return dims[axis] == 1 ? SIZE_MAX : strides[axis]; };
  std::ranges::sort(axes,
                    [&](size_t a, size_t b) { return key(a) != key(b) ? key(a) > key(b) : a < b; });
  return axes;
}

size_t View::offset_of(size_t index, size_t rank) const {
  size_t offset = 0;
  for (size_t axis = rank; axis-- > 0; index /= dims[axis]) {
    offset += index % dims[axis] * strides[axis];
  }
  return offset;
}

bool View::same_elements(const View& other) const {
  if (place != other.place || dims != other.dims) return false;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

View View::permuted(const Dims& order) const {
  View view{place, {}, {}};
  for (const size_t axis : order) {
    view.dims.push_back(dims[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::broadcast(const Dims& to) const {
  View view{place, to, Dims(to.size())};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != 1) view.strides[to.size() - dims.size() + axis] = strides[axis];
  }
  return view;
}

View View::slice(size_t axis, size_t begin, size_t extent) const {
  View view{place + begin * strides[axis], dims, strides};
  view.dims[axis] = extent;
  return view;
}

std::optional<View> View::reshaped(const Dims& to) const {
  View view{place, to, Dims(to.size())};
  // From the innermost axis out, each new axis takes its elements from an evenly spaced run.
  size_t axis = dims.size();
  size_t run = 1;
  size_t stride = 1;
  for (size_t i = to.size(); i-- > 0;) {
    while (run % to[i] != 0) {
      if (dims[--axis] == 1) continue;
      if (run == 1) stride = strides[axis];
      if (strides[axis] != stride * run) return std::nullopt;
      run *= dims[axis];
    }
    view.strides[i] = stride;
    stride *= to[i];
    run /= to[i];
  }
  return view;
}

std::optional<Matrix> View::matrix() const {
  const size_t columns = dims.back();
  const std::optional<View> flat = reshaped({elements() / columns, columns});
  if (!flat || flat->strides[1] != 1) return std::nullopt;
  return Matrix{place, flat->strides[0]};
}

}  // namespace tandem::simd

#include "gpu/view.hpp"

#include <utility>

namespace tandem::gpu {

std::int64_t product(std::span<const std::int64_t> dims) {
  std::int64_t count = 1;
  for (const std::int64_t extent : dims) count *= extent;
  return count;
}

View View::dense(int storage, std::span<const std::int64_t> dims) {
  View view{storage, 0, {dims.begin(), dims.end()}, {}};
  for (std::size_t i = 0; i < dims.size(); ++i)
    view.strides.push_back(product(dims.subspan(i + 1)));
  return view;
}

View View::channels_last(int storage, std::span<const std::int64_t> dims) {
  return dense(storage, Dims{dims[0], dims[2], dims[3], dims[1]}).permuted({0, 3, 1, 2});
}

bool View::is_dense() const { return product(dims) == 1 || joint_stride(0, rank()) == 1; }

std::optional<std::int64_t> View::joint_stride(std::size_t begin, std::size_t end) const {
  std::int64_t stride = 0;
  std::int64_t count = 1;
  for (std::size_t i = end; i-- > begin;) {
    if (dims[i] == 1) continue;
    if (count == 1) stride = strides[i];
    if (strides[i] != stride * count) return std::nullopt;
    count *= dims[i];
  }
  return stride;
}

View View::permuted(std::span<const std::int64_t> order) const {
  View view{storage, offset, {}, {}};
  for (const std::int64_t axis : order) {
    view.dims.push_back(dims[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::with_last_two_swapped() const {
  View view = *this;
  std::swap(view.dims[rank() - 2], view.dims.back());
  std::swap(view.strides[rank() - 2], view.strides.back());
  return view;
}

View View::broadcast(std::span<const std::int64_t> to) const {
  View view{storage, offset, {to.begin(), to.end()}, Dims(to.size())};
  for (std::size_t i = 0; i < rank(); ++i) {
    if (dims[i] > 1) view.strides[to.size() - rank() + i] = strides[i];
  }
  return view;
}

View View::sliced(std::size_t axis, std::int64_t begin, std::int64_t count) const {
  View view = *this;
  view.offset += begin * strides[axis];
  view.dims[axis] = count;
  return view;
}

View View::split(std::size_t axis, std::int64_t outer) const {
  View view = *this;
  view.dims[axis] /= outer;
  view.strides.insert(view.strides.begin() + axis, strides[axis] * view.dims[axis]);
  view.dims.insert(view.dims.begin() + axis, outer);
  return view;
}

}  // namespace tandem::gpu

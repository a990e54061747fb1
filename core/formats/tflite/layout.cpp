#include "formats/tflite/layout.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::tflite {
namespace {

/// Writes densely the elements that `extents` and `strides`, in bytes, visit.
std::byte* gather(const std::byte* from, std::span<const std::int64_t> extents,
                  const std::int64_t* strides, std::size_t size, std::byte* to) {
  const bool is_row_of_floats = extents.size() == 1 && size == sizeof(float);
  if (extents.empty()) return std::copy_n(from, size, to);
  for (std::int64_t i = 0; i < extents[0]; ++i, from += strides[0]) {
    if (is_row_of_floats) {
      std::memcpy(to, from, sizeof(float));
      to += sizeof(float);
    } else {
      to = gather(from, extents.subspan(1), strides + 1, size, to);
    }
  }
  return to;
}

}  // namespace

Ints dense_order(std::size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints inverse(const Ints& order) {
  Ints places(order.size());
  for (std::size_t place = 0; place < order.size(); ++place) places[order[place]] = place;
  return places;
}

Ints significant(const Ints& order, const Dims& shape) {
  Ints axes = order;
  std::erase_if(axes, [&](std::int64_t axis) { return surely_equal(shape[axis], 1); });
  return axes;
}

std::optional<Ints> carry_order(const Dims& from, const Ints& order, const Dims& to) {
  if (surely_equal(from, to)) return order;
  const Ints held = significant(order, from);
  if (std::ranges::is_sorted(held) || from.has_zero()) return dense_order(to.size());
  const auto place = [&](std::int64_t axis) {
    return std::ranges::find(held, axis) - held.begin();
  };

  // A reshape turns runs of axes into runs with the same product. Each new run takes the place of
  // the old one.
  const Ints old_axes = significant(dense_order(from.size()), from);
  const Ints new_axes = significant(dense_order(to.size()), to);
  std::map<std::int64_t, Ints> runs;
  std::size_t j = 0;
  for (std::size_t i = 0; i < old_axes.size(); ++i) {
    Ints& run = runs[place(old_axes[i])];
    for (Dim before = from[old_axes[i]], after = 1; !surely_equal(before, after);) {
      if (surely_divides(after, before)) {
        if (j == new_axes.size()) return {};
        run.push_back(new_axes[j++]);
        after *= to[run.back()];
      } else {
        if (++i == old_axes.size()) return {};
        before *= from[old_axes[i]];
        if (place(old_axes[i]) != place(old_axes[i - 1]) + 1) return {};
      }
    }
  }
  if (j != new_axes.size()) return {};
  Ints carried;
  for (const auto& [start, run] : runs) carried.insert(carried.end(), run.begin(), run.end());
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (surely_equal(to[axis], 1))
      carried.insert(carried.begin() + std::min(axis, std::ssize(carried)), axis);
  }
  return carried;
}

graph::Constant transposed(const graph::Constant& constant, const Ints& order) {
  const Shape& shape = constant.shape();
  const std::size_t size = element_size(constant.type());
  Ints strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t(size),
                      std::multiplies());
  const Ints walk = significant(order, shape);
  return graph::Constant::derived(
      constant.type(), permuted(shape, order),
      fmt::format("transposed {} by {}", constant.id(), to_string(order)),
      [=](std::span<std::byte> destination) {
        gather(constant.read().bytes().data(), permuted(constant.shape(), walk),
               permuted(strides, walk).data(), size, destination.data());
      },
      &constant);
}

Placed Placed::dense(ValueId value, const Dims& shape) {
  return {value, shape, shape, dense_order(shape.size())};
}

Placed Placed::reshaped(const Dims& wanted) const {
  if (wanted.count() != shape.count())
    fail("cannot reshape {} to {}", to_string(shape), to_string(wanted));
  if (const auto carried = carry_order(view, order, wanted))
    return {value, wanted, wanted, *carried};
  return {value, wanted, view, order};
}

Placed Placed::with_rank(std::size_t wanted) const {
  Dims padded = shape;
  if (wanted > rank()) padded.insert(padded.begin(), wanted - rank(), 1);
  return reshaped(padded);
}

}  // namespace tandem::tflite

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

Ints permuted(const Ints& items, const Ints& order) {
  Ints result(order.size());
  std::ranges::transform(order, result.begin(), [&](std::int64_t axis) { return items[axis]; });
  return result;
}

Ints significant(const Ints& order, const Shape& shape) {
  Ints axes = order;
  std::erase_if(axes, [&](std::int64_t axis) { return shape[axis] == 1; });
  return axes;
}

std::optional<Ints> carry_order(const Shape& from, const Ints& order, const Shape& to) {
  if (from == to) return order;
  const Ints held = significant(order, from);
  if (std::ranges::is_sorted(held) || element_count(from) == 0) return dense_order(to.size());
  const auto place = [&](std::int64_t axis) {
    return std::ranges::find(held, axis) - held.begin();
  };

  // A reshape turns runs of axes into runs with the same product. Each new run takes the place of
  // the old one.
  const Ints old_axes = significant(dense_order(from.size()), from);
  const Ints new_axes = significant(dense_order(to.size()), to);
  std::map<std::int64_t, Ints> runs;
  for (std::size_t i = 0, j = 0; i < old_axes.size(); ++i) {
    Ints& run = runs[place(old_axes[i])];
    for (std::int64_t before = from[old_axes[i]], after = 1; before != after;) {
      if (after < before) {
        run.push_back(new_axes[j++]);
        after *= to[run.back()];
      } else {
        before *= from[old_axes[++i]];
        if (place(old_axes[i]) != place(old_axes[i - 1]) + 1) return {};
      }
    }
  }
  Ints carried;
  for (const auto& [start, run] : runs) carried.insert(carried.end(), run.begin(), run.end());
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] == 1) carried.insert(carried.begin() + std::min(axis, std::ssize(carried)), axis);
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
      });
}

Placed Placed::dense(ValueId value, const Shape& shape) {
  return {value, shape, shape, dense_order(shape.size())};
}

Placed Placed::reshaped(const Shape& wanted) const {
  if (element_count(wanted) != element_count(shape))
    fail("cannot reshape {} to {}", to_string(shape), to_string(wanted));
  if (const auto carried = carry_order(view, order, wanted))
    return {value, wanted, wanted, *carried};
  return {value, wanted, view, order};
}

Placed Placed::with_rank(std::size_t wanted) const {
  Shape padded = shape;
  if (wanted > rank()) padded.insert(padded.begin(), wanted - rank(), 1);
  return reshaped(padded);
}

}  // namespace tandem::tflite

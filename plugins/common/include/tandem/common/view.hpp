// Tensors as strides over a buffer. Dense and channels-last data, a slice, a transpose and a
// broadcast are all views, so none of them needs a copy of its own.
#pragma once

#include <limits>
#include <optional>
#include <tandem/common/dims.hpp>
#include <utility>

namespace tandem::common {

/// An element of one of the plugin's buffers, which it numbers as it likes.
template <class Index = std::int64_t>
struct Place {
  Index buffer = 0;
  Index offset = 0;

  Place operator+(Index elements) const { return {buffer, offset + elements}; }
  bool operator==(const Place&) const = default;
};

/// Evenly spaced rows of consecutive elements.
template <class Index = std::int64_t>
struct Matrix {
  Place<Index> place;
  Index stride = 0;

  Matrix from(Index row, Index column) const { return {place + (row * stride + column), stride}; }
};

/// `Index` is the type that the plugin's kernels index with. Strides count elements.
template <class Index = std::int64_t>
struct View {
  Place<Index> place;
  Dims<Index> dims;
  Dims<Index> strides;

  /// Without gaps, and with its axes in this order in memory.
  static View packed(Place<Index> start, const Dims<Index>& extents, const Dims<Index>& axes) {
    View view{start, extents, Dims<Index>(extents.size())};
    Index stride = 1;
    for (std::size_t i = axes.size(); i-- > 0; stride *= extents[axes[i]])
      view.strides[axes[i]] = stride;
    return view;
  }
  static View dense(Index buffer, const Dims<Index>& extents) {
    View view{{buffer}, extents, Dims<Index>(extents.size())};
    Index stride = 1;
    for (std::size_t axis = extents.size(); axis-- > 0; stride *= extents[axis])
      view.strides[axis] = stride;
    return view;
  }
  /// `extents` is N, C, H, W.
  static View channels_last(Index buffer, const Dims<Index>& extents) {
    return packed({buffer}, extents, {0, 2, 3, 1});
  }

  std::size_t rank() const { return dims.size(); }
  Index elements() const { return dims.product(); }

  /// The axes from the longest stride to the shortest; those of extent 1 come first.
  Dims<Index> order() const {
    Dims<Index> axes = Dims<Index>::dense_order(rank());
    const auto key = [&](Index axis) {
      return dims[axis] == 1 ? std::numeric_limits<Index>::max() : strides[axis];
    };
    for (Index* next = axes.begin(); next != axes.end(); ++next) {
      for (Index* at = next; at != axes.begin() && key(at[-1]) < key(*at); --at)
        std::swap(at[-1], *at);
    }
    return axes;
  }

  /// The offset of an element of the first `axes` axes, counted in dense order.
  Index offset_of(Index index, std::size_t axes) const {
    Index offset = 0;
    for (std::size_t axis = axes; axis-- > 0; index /= dims[axis])
      offset += index % dims[axis] * strides[axis];
    return offset;
  }

  /// The one stride that steps through the axes from `begin` to before `end`, if there is one.
  std::optional<Index> joint_stride(std::size_t begin, std::size_t end) const {
    Index stride = 0;
    Index count = 1;
    for (std::size_t axis = end; axis-- > begin; count *= dims[axis]) {
      if (dims[axis] == 1) continue;
      if (count == 1) stride = strides[axis];
      if (strides[axis] != stride * count) return std::nullopt;
    }
    return stride;
  }

  /// Whether both name the same elements. The stride of an axis of extent 1 does not matter.
  bool operator==(const View& other) const {
    if (place != other.place || dims != other.dims) return false;
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      if (dims[axis] != 1 && strides[axis] != other.strides[axis]) return false;
    }
    return true;
  }

  /// Axes that are not listed are left out.
  View permuted(const Dims<Index>& axes) const {
    View view{place, axes, axes};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      view.dims[i] = dims[axes[i]];
      view.strides[i] = strides[axes[i]];
    }
    return view;
  }

  View with_last_two_swapped() const {
    View view = *this;
    std::swap(view.dims[rank() - 2], view.dims.back());
    std::swap(view.strides[rank() - 2], view.strides.back());
    return view;
  }

  View broadcast(const Dims<Index>& to) const {
    View view{place, to, Dims<Index>(to.size())};
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      if (dims[axis] != 1) view.strides[to.size() - rank() + axis] = strides[axis];
    }
    return view;
  }

  /// A negative step gives a negative stride, which wraps around if `Index` is unsigned.
  View sliced(std::size_t axis, Index begin, Index count, Index step = 1) const {
    View view{place + begin * strides[axis], dims, strides};
    view.dims[axis] = count;
    if (count > 1) view.strides[axis] *= step;
    return view;
  }

  /// Replaces an axis by two, of which the first has the extent `outer`.
  View split(std::size_t axis, Index outer) const {
    View view = *this;
    view.dims[axis] /= outer;
    view.strides.insert(axis, {strides[axis] * view.dims[axis]});
    view.dims.insert(axis, {outer});
    return view;
  }

  /// Empty if the new shape, which has as many elements, cannot be reached without moving data.
  std::optional<View> reshaped(const Dims<Index>& to) const {
    View view{place, to, Dims<Index>(to.size())};
    // From the innermost axis out, each new axis takes its elements from an evenly spaced run.
    std::size_t axis = rank();
    Index run = 1;
    Index stride = 1;
    for (std::size_t i = to.size(); i-- > 0;) {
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

  /// With the last axis as the columns, if the strides allow.
  std::optional<Matrix<Index>> matrix() const {
    const Index columns = dims.back();
    const std::optional<Index> stride = joint_stride(0, rank() - 1);
    if (!stride || (columns != 1 && strides.back() != 1)) return std::nullopt;
    return Matrix<Index>{place, elements() == columns ? columns : *stride};
  }
};

}  // namespace tandem::common

// A reference kernel: one operator in plain loops, computed in double precision and rounded once.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <tandem/sdk/graph.hpp>
#include <tandem/sdk/host.hpp>
#include <type_traits>
#include <vector>

namespace tandem::reference {

using Index = std::int64_t;
using Dims = std::vector<Index>;

/// The dense tensors of one node in one run.
struct Operands {
  sdk::Host host;
  std::vector<const std::byte*> inputs;
  std::byte* output;
  std::vector<std::byte*> further_outputs;

  /// Null for an optional input that was left out.
  const float* floats(std::size_t i) const {
    return i < inputs.size() ? reinterpret_cast<const float*>(inputs[i]) : nullptr;
  }
  float* result() const { return reinterpret_cast<float*>(output); }
};

using Kernel = std::function<void(const Operands&)>;

/// Each entry copies what its kernel needs from the node, or throws sdk::Unsupported.
using KernelTable = std::map<std::string_view, Kernel (*)(const sdk::Node&)>;

KernelTable elementwise_kernels();
KernelTable matrix_kernels();
KernelTable normalisation_kernels();
KernelTable recurrence_kernels();
KernelTable window_kernels();
Kernel attention(const sdk::Node& node);
/// These take other element types too; those above take float32.
KernelTable block_kernels();
KernelTable number_kernels();
KernelTable movement_kernels();
KernelTable quantised_kernels();
Kernel roi_align(const sdk::Node& node);
Kernel top_k(const sdk::Node& node);

inline Dims dims_of(const sdk::Value& value) { return {value.dims().begin(), value.dims().end()}; }

inline Index product(std::span<const Index> dims) {
  Index count = 1;
  for (const Index extent : dims) count *= extent;
  return count;
}

inline Dims strides_of(const sdk::Value& value) {
  Dims strides(value.rank());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    strides[axis] = product(value.dims().subspan(axis + 1));
  }
  return strides;
}

inline Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

/// The larger, or not a number if either is not.
template <class T = double>
T maximum(std::type_identity_t<T> a, std::type_identity_t<T> b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class T = double>
T minimum(std::type_identity_t<T> a, std::type_identity_t<T> b) {
  return a < b || std::isnan(a) ? a : b;
}

/// A tensor seen as outer x extent x inner around one of its axes.
struct AroundAxis {
  AroundAxis(std::span<const Index> dims, std::size_t axis)
      : outer(product(dims.first(axis))),
        extent(dims[axis]),
        inner(product(dims.subspan(axis + 1))) {}

  /// A line runs along the axis.
  Index lines() const { return outer * inner; }
  Index offset(Index line, Index i) const {
    return (line / inner * extent + i) * inner + line % inner;
  }

  Index outer;
  Index extent;
  Index inner;
};

/// Where each element of a result lies in an operand.
struct IndexMap {
  /// For a dense operand that NumPy's rules stretch to `result`.
  static IndexMap broadcast(std::span<const Index> operand, std::span<const Index> result) {
    IndexMap view{{result.begin(), result.end()}, Dims(result.size(), 0)};
    Index stride = 1;
    for (std::size_t back = 1; back <= operand.size(); ++back) {
      const Index extent = operand[operand.size() - back];
      if (extent != 1) view.strides[result.size() - back] = stride;
      stride *= extent;
    }
    return view;
  }

  Index offset(Index element) const {
    Index sum = 0;
    for (std::size_t axis = dims.size(); axis-- > 0; element /= dims[axis]) {
      sum += element % dims[axis] * strides[axis];
    }
    return sum;
  }
  /// Along the last axis, offsets are offset(first) + i * step().
  Index row_length() const { return dims.empty() ? 1 : dims.back(); }
  Index step() const { return dims.empty() ? 0 : strides.back(); }

  Dims dims;
  Dims strides;
};

}  // namespace tandem::reference

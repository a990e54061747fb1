// A partition as layers, fused as far as a plugin's kernels allow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <tandem/common/layer.hpp>
#include <vector>

namespace tandem::common {

/// A table with an entry for each value of a graph.
template <class T>
class PerValue {
 public:
  explicit PerValue(const sdk::Graph& graph) : entries_(graph.value_count()) {}

  decltype(auto) operator[](const sdk::Value& value) { return entries_[value.index()]; }
  decltype(auto) operator[](const sdk::Value& value) const { return entries_[value.index()]; }

 private:
  std::vector<T> entries_;
};

class LayerGraph {
 public:
  /// Whether the plugin can compute a layer with the bias, addend, activation and chain that it
  /// has.
  using CanCompute = std::function<bool(const Layer&)>;

  /// Parses every node, and makes each fusion whose result `can_compute` accepts.
  LayerGraph(const sdk::Graph& graph, CanCompute can_compute);

  /// Moves the layers to the same graph in another shape, without allocating. Returns false if a
  /// fusion does not hold in that shape; the caller must then make a new LayerGraph.
  [[nodiscard]] bool rebind(const sdk::Graph& graph);

  /// Positions in `layers`, with a layer once for each time that it reads the value.
  std::span<const std::uint32_t> readers(const sdk::Value& value) const {
    const std::uint32_t first = first_reader_[value.index()];
    return std::span(readers_).subspan(first, first_reader_[value.index() + 1] - first);
  }
  bool is_output(const sdk::Value& value) const { return is_output_[value]; }
  /// The layer that alone reads a value, and only once, unless the value is an output too.
  std::optional<std::size_t> sole_reader(const sdk::Value& value) const;
  /// Call this after changing `layers`. It drops those whose `nodes` are empty.
  void update_readers();

  std::vector<Layer> layers;  ///< Each after those whose outputs it reads.

 private:
  CanCompute can_compute_;
  PerValue<bool> is_output_;
  std::vector<std::uint32_t> first_reader_;
  std::vector<std::uint32_t> readers_;
};

}  // namespace tandem::common

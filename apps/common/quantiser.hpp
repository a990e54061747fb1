// Turns a float network into one in the QDQ form, from the ranges that its tensors are seen to
// take.
#pragma once

#include <filesystem>
#include <span>
#include <tandem/runtime.hpp>
#include <vector>

#include "graph/graph.hpp"
#include "io/picture_stream.hpp"

namespace tandem::app {

class Quantiser {
 public:
  /// Throws if the network is quantised already, or has no layer that would gain.
  Quantiser(const Runtime& runtime, const Network& network);

  void observe(const std::vector<Tensor>& inputs);
  /// Warns of each picture that it cannot read, and returns how many it could.
  std::size_t observe(std::span<const std::filesystem::path> pictures,
                      const io::Preprocessing& preprocessing);

  /// `type` is that of the tensors between layers. Weights are int8, with a scale for each channel.
  Network finish(DataType type) const;

 private:
  struct Range {
    float low = 0;
    float high = 0;
  };

  void choose_layers();
  Model load_probe(const Runtime& runtime);
  void widen_ranges(const std::vector<Tensor>& results);
  graph::ValueId grid_owner(graph::ValueId value) const;

  graph::Graph graph_;
  std::vector<bool> in_integers_;  ///< By layer.
  /// By value: another that must have the same grid, or itself. kNoValue if it needs none.
  std::vector<graph::ValueId> shares_grid_with_;
  std::vector<graph::ValueId> watched_;
  std::vector<Range> ranges_;  ///< By the value that owns the grid.
  Model probe_;
};

}  // namespace tandem::app

// Cuts a model's file into stages, by the names of its tensors.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "graph/stages.hpp"

namespace tandem {

/// What the cut needs to know of a model. Each layer follows those that it reads, and an empty name
/// is a tensor left out. A name that is neither an input nor written is a weight.
struct Outline {
  enum class Role {
    kOrdinary,
    kReadsShape,  ///< Shape and Size.
    /// Part of shape arithmetic, and no input is longer than its result: Add, Unsqueeze.
    kArithmetic,
    /// Arithmetic too. The host runs it if it joins many parts whose sizes depend on data, since a
    /// graph needs a variant for each set of them that is empty.
    kConcat,
    kHost,
    /// The host runs it if a deciding input is computed from data.
    kHostForData,
    /// The same, or from a size that depends on data. A graph would need a variant for each value.
    kHostForSizes,
  };
  struct Layer {
    std::vector<std::string> reads;
    std::vector<std::string> writes;
    Role role = Role::kOrdinary;
    std::vector<std::string> deciding;  ///< Those that a graph needs the content of, to be built.
    std::vector<std::string> captures;  ///< What its bodies read from outside.
  };

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Layer> layers;
};

/// The layers of one graph, in their order. Those that compute constants and sizes may be in
/// several.
struct StagePart {
  std::vector<std::size_t> layers;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct StageMakers {
  std::function<graph::Stage::Build(const StagePart&)> graph;
  /// `captures` are those of the layer's that are not constants.
  std::function<graph::HostLayer(std::size_t layer, const std::vector<std::string>& captures)> host;
};

/// How many of so many elements a selection is expected to take. Graphs are planned for that.
inline std::int64_t typical_count(std::size_t most) {
  return static_cast<std::int64_t>(std::clamp<std::size_t>(most / 2, 2, 1024));
}

/// False if one graph can hold the model, given the content of the inputs in `short_lists`.
bool needs_stages(const Outline& model, const std::vector<std::string>& short_lists);
graph::Procedure cut_into_stages(const Outline& model, const StageMakers& makers);

}  // namespace tandem

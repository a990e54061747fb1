// Branches and loops as layers that the host runs, whatever the format of their file.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/stages.hpp"

namespace tandem {

/// A loop that would take more is an error, so that a model cannot hang its caller.
constexpr std::int64_t kMostTurns = 1'000'000;

/// Its first input chooses the body, which gets the other inputs.
graph::HostLayer branch_layer(graph::Procedure if_true, graph::Procedure if_false);

/// What a file declares of a value that a loop collects from each turn.
struct StackedValue {
  std::optional<DataType> type;
  std::optional<Shape> shape;  ///< With graph::kOpen where a size is not given.
};

/// ONNX's Loop. The layer takes a number of turns and a condition, which may both be left out, and
/// then the carried values. The body takes the turn's number, the condition and the carried values,
/// and gives the last two and then the stacked ones. `is_counted` says that it never ends the loop.
graph::HostLayer loop_layer(graph::Procedure body, bool is_counted,
                            std::vector<StackedValue> stacked);

/// Runs `body` on the layer's inputs, and then on its own results, while `condition` holds for
/// them.
graph::HostLayer while_layer(graph::Procedure condition, graph::Procedure body);

}  // namespace tandem

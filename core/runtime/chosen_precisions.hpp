// A precision for each product of a model. It goes by names, and so holds for all the model's
// graphs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tandem/plan.hpp>

#include "passes/quantise/qdq_form.hpp"

namespace tandem {

/// Whether the layer has a precision of its own. Any other has that of the last layer that it
/// reads.
bool leads_precision(const graph::Node& node);

struct ChosenPrecisions {
  /// Gives the layers their 16-bit hints, and keeps the fragile ones in float32.
  void hint(graph::Graph& graph) const;
  /// Puts the layers in int8 that are to be, and optimises the result.
  void quantise(graph::Graph& graph) const;

  /// With a report. `parse` gives nothing for a text that is not whole.
  std::string text() const;
  static std::optional<ChosenPrecisions> parse(const std::string& text);

  std::map<std::string, std::string> by_layer;  ///< "f16", "bf16" or "int8". Others are in float32.
  std::map<std::string, passes::ValueRange> ranges;
  /// Adds an output for each tensor that int8 could need the range of.
  bool shows_ranges = false;
  std::optional<Plan::Accuracy> report;
};

}  // namespace tandem

// A case in one of the forms in which a host may hand it to a plugin.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check_plugin/cases/case.hpp"

namespace tandem::check {

/// Which of the 4-D tensors at the graph's edge are channels-last.
enum class Layout { kDense, kAllLast, kInputsLast, kOutputsLast, kLastIfOffered };

struct Variation {
  std::string suffix;  ///< Of the case's name.
  Layout layout = Layout::kDense;
  bool computed_weights = false;
  std::string hint_name;
  std::string hint_value;
};

std::vector<Variation> edge_variations(const Case& source);
std::vector<Variation> layer_variations(const Case& source);

/// Dense inputs, and what the reference makes of them.
struct Sample {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
};

struct Trial {
  /// kLastIfOffered counts as kAllLast.
  explicit Trial(const Case& its_source, const Variation& variation = {});

  bool is_channels_last(ValueId value) const;

  const Case* source;
  graph::Graph graph;
  std::vector<ValueId> channels_last;
  /// The relative error that the hinted precision or recorded results allow; else 0.
  double reduced_tolerance = 0;
  /// Of a vendor's case, for which the reference has no answer.
  std::optional<Sample> recorded;
};

}  // namespace tandem::check

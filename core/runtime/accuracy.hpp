// Loading a model under Config::max_error: finding each layer's precision by trial.
#pragma once

#include <functional>
#include <memory>
#include <tandem/model.hpp>

#include "backends/registry.hpp"
#include "runtime/chosen_precisions.hpp"

namespace tandem {

/// Loads the model in these precisions. With a plan, it follows that and measures nothing.
using LoadIn = std::function<Model(const ChosenPrecisions&, const Plan*)>;

/// Throws unless the settings of the accuracy agree with each other.
void check_accuracy_settings(const Config& config);

/// `graph` is the model's first, optimised and in float32.
Model load_within_error(const graph::Graph& graph, const Config& config,
                        backends::Registry& registry, const LoadIn& load);

}  // namespace tandem

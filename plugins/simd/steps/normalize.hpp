// Softmax, reductions, and the normalisations.
#pragma once

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// These work along the last axis, and their views are matrices.
void add_softmax(Schedule& schedule, const View& input, const View& output);
void add_lrn(Schedule& schedule, const Lrn& lrn, const View& input, const View& output);

/// Unless it `centres`, it is RMSNormalization.
void add_layer_norm(Schedule& schedule, bool centres, const View& input, std::optional<Place> scale,
                    std::optional<Place> bias, float epsilon, const View& output);
void add_reduction(Schedule& schedule, Arithmetic arithmetic, bool averages, const View& input,
                   const View& output);

/// The inputs are those of the operator; each vector is consecutive.
void add_batch_norm(Schedule& schedule, const std::vector<View>& inputs, float epsilon,
                    const Activation& activation, const View& output);

}  // namespace tandem::simd

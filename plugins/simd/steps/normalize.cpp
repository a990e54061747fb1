#include "simd/steps/normalize.hpp"

#include <algorithm>
#include <cmath>

#include "simd/steps/outlet.hpp"

namespace tandem::simd {
namespace {

/// Calls body(rows, frame) for at most `height` rows at a time. With an outlet, the scratch memory
/// must have room for them.
template <class Body>
void add_by_rows(Schedule& schedule, Phase phase, const View& input, const View& output,
                 size_t height, Body body, const std::shared_ptr<const Outlet>& outlet = nullptr) {
  const size_t length = input.dims.back();
  const size_t count = input.elements() / length;
  phase.cost_ns = 2 * schedule.passing_ns(input.elements());
  phase.items = std::min(count, 4 * schedule.threads_for(phase.cost_ns));
  phase.reads.push_back(input.place);
  phase.writes.push_back(output.place);
  phase.run = [=, from = *input.matrix(), to = *output.matrix(), items = phase.items](
                  const Frame& frame, size_t item) {
    const Range range = share(count, items, item);
    for (size_t row = range.begin; row < range.end; row += height) {
      const bool keeps_floats = !outlet || outlet->keeps_floats();
      const Rows rows{std::min(height, range.end - row),
                      length,
                      frame.at(from.from(row, 0).place),
                      from.stride,
                      keeps_floats ? frame.at(to.from(row, 0).place) : frame.scratch,
                      keeps_floats ? to.stride : length};
      body(rows, frame);
      if (outlet)
        outlet->write(frame, rows.output, rows.output_stride, {row, row + rows.count}, {0, length});
    }
  };
  schedule.add(std::move(phase));
}

}  // namespace

void add_softmax(Schedule& schedule, const View& input, const View& output) {
  add_by_rows(
      schedule, {.method = "softmax"}, input, output, input.elements(),
      [softmax = schedule.kernels().softmax](const Rows& rows, const Frame&) { softmax(rows); });
}

void add_lrn(Schedule& schedule, const Lrn& lrn, const View& input, const View& output) {
  constexpr size_t kHeight = 8;
  const size_t squares = kHeight * (input.dims.back() + lrn.before + lrn.after + kMaxLanes);
  add_by_rows(schedule, {.method = "lrn", .scratch_floats = squares}, input, output, kHeight,
              [normalize = schedule.kernels().lrn, lrn](const Rows& rows, const Frame& frame) {
                normalize(lrn, rows, frame.scratch);
              });
}

void add_layer_norm(Schedule& schedule, bool centres, const View& input, std::optional<Place> scale,
                    std::optional<Place> bias, float epsilon, const View& output) {
  Phase phase{.method = centres ? "layer norm" : "rms norm"};
  if (scale) phase.reads.push_back(*scale);
  if (bias) phase.reads.push_back(*bias);
  const size_t length = input.dims.back();
  const auto outlet =
      Outlet::offer(schedule, phase, *output.matrix(), input.elements() / length, length);
  constexpr size_t kCachedFloats = 2 << 10;
  const size_t height = outlet ? divide_up(kCachedFloats, length) : input.elements();
  if (outlet) phase.scratch_floats = height * length;
  add_by_rows(
      schedule, std::move(phase), input, output, height,
      [=, layer_norm = schedule.kernels().layer_norm](const Rows& rows, const Frame& frame) {
        layer_norm(rows, scale ? frame.at(*scale) : nullptr, bias ? frame.at(*bias) : nullptr,
                   epsilon, centres);
      },
      outlet);
}

void add_reduction(Schedule& schedule, Arithmetic arithmetic, bool averages, const View& input,
                   const View& output) {
  add_by_rows(schedule, {.method = "reduce"}, input, output, input.elements(),
              [=, fold = schedule.kernels().reduce](const Rows& rows, const Frame&) {
                fold(arithmetic, rows, averages ? static_cast<float>(rows.length) : 1);
              });
}

void add_batch_norm(Schedule& schedule, const std::vector<View>& inputs, float epsilon,
                    const Activation& activation, const View& output) {
  const size_t channels = output.dims[1];
  const Place factors = schedule.add_temporary(2 * channels);
  const Place shifts = factors + channels;
  const std::vector<Place> vectors{inputs[1].place, inputs[2].place, inputs[3].place,
                                   inputs[4].place};
  schedule.add({.method = "batch norm",
                .reads = {vectors[0], vectors[1], vectors[2], vectors[3]},
                .writes = {factors},
                .run = [=](const Frame& frame, size_t) {
                  const float* scale = frame.at(vectors[0]);
                  const float* bias = frame.at(vectors[1]);
                  const float* mean = frame.at(vectors[2]);
                  const float* variance = frame.at(vectors[3]);
                  for (size_t c = 0; c < channels; ++c) {
                    const float factor = scale[c] / std::sqrt(variance[c] + epsilon);
                    frame.at(factors)[c] = factor;
                    frame.at(shifts)[c] = bias[c] - mean[c] * factor;
                  }
                }});
  Dims by_channel(output.dims.size());
  by_channel[1] = 1;
  add_arithmetic(schedule, Arithmetic::kMulAdd,
                 {inputs[0], {factors, output.dims, by_channel}, {shifts, output.dims, by_channel}},
                 activation, output);
}

}  // namespace tandem::simd

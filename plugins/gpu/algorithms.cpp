#include "gpu/algorithms.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

void take_operand(Step& step, int role, const Step& from, int from_role) {
  step.storages[role] = from.storages[from_role];
  step.job.operands[role] = from.job.operands[from_role];
}

std::vector<Step> as_winograd(Steps& steps, const Step& convolution) {
  const Job& direct = convolution.job;
  const int height = direct.window.output_height.value;
  const int width = direct.window.output_width.value;
  Window grid = direct.window;
  grid.stride_y = grid.stride_x = 4;
  grid.output_height = make_divisor(divide_up(height, 4));
  grid.output_width = make_divisor(divide_up(width, 4));
  const std::int64_t tiles =
      direct.rows / (height * width) * grid.output_height.value * grid.output_width.value;
  const std::int64_t depth = direct.channels.value;
  const std::int64_t pitch = round_up(direct.columns, 4);
  const View transformed = start_of(steps.add_scratch(36 * tiles * depth));
  const View products = start_of(steps.add_scratch(36 * tiles * pitch));

  Step input(Kind::kWinogradIn);
  input.job.rows = static_cast<int>(tiles);
  input.job.columns = static_cast<int>(depth);
  input.job.window = grid;
  take_operand(input, kSource, convolution, kSource);
  steps.bind(input, kTarget, transformed, depth, tiles * depth);

  Step multiply(Kind::kProduct);
  Job& job = multiply.job;
  job.operation = kConvolve;
  job.batches = 36;
  job.rows = static_cast<int>(tiles);
  job.columns = static_cast<int>(pitch);
  job.depth = static_cast<int>(depth);
  job.channels = direct.channels;
  job.window = pointwise_window(tiles);
  const sdk::Value filters = *steps.storages[convolution.storages[kWeights]].origin;
  steps.bind(multiply, kSource, transformed, depth, tiles * depth);
  steps.bind(multiply, kWeights,
             start_of(steps.add_storage(winograd_weights(filters, depth, pitch))), pitch,
             depth * pitch);
  steps.bind(multiply, kBias, start_of(steps.add_storage(packed_bias({}, 1, 1))), 0);
  steps.bind(multiply, kTarget, products, pitch, tiles * pitch);
  multiply.nodes = convolution.nodes;
  input.layer = multiply.layer = convolution.layer;

  Step output = convolution;
  output.kind = Kind::kWinogradOut;
  output.nodes.clear();
  output.method = Method::kAny;
  output.job.rows = static_cast<int>(tiles);
  output.job.window = grid;
  output.job.window.height = height;
  output.job.window.width = width;
  output.storages[kWeights] = -1;
  steps.bind(output, kSource, products, pitch, tiles * pitch);
  return {input, multiply, output};
}

std::optional<Step> fuse_depthwise(const Steps& steps, const Step& depthwise,
                                   const Step& pointwise) {
  if (depthwise.kind != Kind::kDepthwise || pointwise.kind != Kind::kProduct || depthwise.bytes)
    return std::nullopt;
  const Job& first = depthwise.job;
  const Job& second = pointwise.job;
  const int between = depthwise.storages[kTarget];
  const auto uses = [&](const Step& step) { return std::ranges::count(step.storages, between); };
  std::ptrdiff_t all_uses = 0;
  for (const Step& step : steps.list) all_uses += uses(step);

  const bool private_link = pointwise.storages[kSource] == between && all_uses == 2 &&
                            second.rows == first.rows && second.depth == first.columns &&
                            second.operands[kSource].pitch == first.operands[kTarget].pitch;
  const bool plain_depthwise = first.window.kernel_height == 3 &&
                               first.window.kernel_width.value == 3 && !depthwise.is_general() &&
                               !depthwise.has(kAddend);
  const Window& window = second.window;
  const bool plain_pointwise = is_plain_square(window, 1) && second.batches == 1 &&
                               window.output_height.value == window.height &&
                               window.output_width.value == window.width &&
                               pointwise.method != Method::kDirect;
  if (!private_link || !plain_depthwise || !plain_pointwise) return std::nullopt;

  Step fused = pointwise;
  fused.job.window = first.window;
  fused.job.tap_activation = first.activation;
  take_operand(fused, kSource, depthwise, kSource);
  take_operand(fused, kTaps, depthwise, kTaps);
  take_operand(fused, kTapBias, depthwise, kBias);
  fused.nodes.insert(fused.nodes.begin(), depthwise.nodes.begin(), depthwise.nodes.end());
  return fused;
}

}  // namespace

void rewrite_convolutions(Steps& steps, const AlgorithmQuestions& questions) {
  const auto has_choice = [](const Step& step) {
    return step.method != Method::kAny || step.may_use_winograd || step.kind == Kind::kDepthwise;
  };
  if (std::ranges::none_of(steps.list, has_choice)) return;
  std::vector<Step> chosen;
  chosen.reserve(steps.list.size());
  for (Step& step : steps.list) {
    if (step.method != Method::kAny && questions.ignores_method(step)) step.method = Method::kAny;
    if (step.may_use_winograd &&
        (step.method == Method::kAny || step.method == Method::kWinograd)) {
      const std::vector<Step> winograd = as_winograd(steps, step);
      if (questions.wants_winograd(step, winograd)) {
        chosen.insert(chosen.end(), winograd.begin(), winograd.end());
        continue;
      }
    }
    const auto fused = chosen.empty() ? std::nullopt : fuse_depthwise(steps, chosen.back(), step);
    if (fused && questions.wants_fused(*fused, chosen.back(), step)) {
      chosen.back() = *fused;
    } else {
      chosen.push_back(step);
    }
  }
  steps.list = std::move(chosen);
}

}  // namespace tandem::gpu

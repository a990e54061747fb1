// Lowers ONNX's Fourier transforms to matrix multiplications, and computes their windows.
#include <array>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "formats/fourier.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

void lower_cosine_window(OnnxLayer& layer) {
  constexpr std::int64_t kLongest = 1 << 24;
  const std::int64_t size = integer_operand(layer, 0, "size");
  if (size < 1 || size > kLongest) layer.refuse(fmt::format("its size is {}", size));
  const auto type = data_type(layer.take_int("output_datatype", 1));
  if (!type) layer.refuse("its element type is not supported");
  std::array<double, 3> terms{0.5, 0.5, 0};
  if (layer.op() == "BlackmanWindow") terms = {0.42, 0.5, 0.08};
  if (layer.op() == "HammingWindow") {
    const bool is_exact = layer.opset() < 29;
    terms = {layer.take<float>("alpha").value_or(is_exact ? 25.F / 46 : 0.54F),
             layer.take<float>("beta").value_or(is_exact ? 21.F / 46 : 0.46F), 0};
  }
  const auto period = static_cast<double>(layer.take_int("periodic", 1) != 0 ? size : size - 1);
  std::vector<double> window(size);
  for (std::int64_t n = 0; n < size; ++n) {
    const double angle = kFullTurn * static_cast<double>(n) / period;
    window[n] = terms[0] - terms[1] * std::cos(angle) + terms[2] * std::cos(2 * angle);
  }
  layer.set_output(constant_of(window, {size}).converted(*type));
}

/// Triangles between frequencies that are evenly spaced on the mel scale, each at a whole bin.
void lower_mel_weights(OnnxLayer& layer) {
  const std::int64_t bands = integer_operand(layer, 0, "num_mel_bins");
  const std::int64_t length = integer_operand(layer, 1, "dft_length");
  const std::int64_t rate = integer_operand(layer, 2, "sample_rate");
  const std::vector<double> low = layer.real_input(3, "lower_edge_hertz");
  const std::vector<double> high = layer.real_input(4, "upper_edge_hertz");
  const auto type = data_type(layer.take_int("output_datatype", 1));
  constexpr std::int64_t kMostWeights = 1 << 24;
  const std::int64_t bins = length / 2 + 1;
  if (!type || std::min({bands, length, rate}) < 1 || bands > kMostWeights / bins ||
      low.size() != 1 || high.size() != 1 || !(low[0] >= 0 && low[0] <= high[0]))
    layer.refuse("its inputs do not describe a bank of filters");
  const double first = std::log1p(low[0] / 700);
  const double step = (std::log1p(high[0] / 700) - first) / static_cast<double>(bands + 2);
  const auto edge = [&](std::int64_t index) {
    const double hertz = 700 * std::expm1(first + static_cast<double>(index) * step);
    const double bin = static_cast<double>(length + 1) * hertz / static_cast<double>(rate);
    if (!(bin < static_cast<double>(bins)))
      layer.refuse("its bands reach past half the sample rate");
    return static_cast<std::int64_t>(bin);
  };
  std::vector<double> weights(bins * bands);
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::int64_t peak = edge(band + 1);
    weights[peak * bands + band] = 1;
    for (const std::int64_t foot : {edge(band), edge(band + 2)}) {
      for (std::int64_t bin = std::min(foot, peak) + 1; bin < std::max(foot, peak); ++bin)
        weights[bin * bands + band] =
            static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
  }
  layer.set_output(constant_of(weights, {bins, bands}).converted(*type));
}

void lower_dft(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t axis = x.positive(layer.has_input(2)   ? integer_operand(layer, 2, "axis")
                                       : layer.opset() < 20 ? layer.take_int("axis", 1)
                                                            : -2);
  if (axis == x.rank() - 1) layer.refuse("its axis is that of the real and imaginary parts");
  FourierTransform transform{x.dim(axis), layer.take_int("inverse", 0) != 0,
                             layer.take_int("onesided", 0) != 0};
  if (transform.is_inverse && transform.is_one_sided) transform.length = 2 * (transform.length - 1);
  if (layer.has_input(1)) {
    const Dims lengths = layer.sizes_input(1, "dft_length");
    if (lengths.size() != 1) layer.refuse("its dft_length is not one number");
    transform.length = lengths[0];
  }
  graph::Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[order.size() - 2]);
  transform.apply(x.transpose(order)).transpose(order).set_as_output();
}

void lower_stft(OnnxLayer& layer) {
  Term signals = operand(layer, 0);
  signals = signals.rank() == 2 ? signals.unsqueeze(2) : operand(layer, 0, 3);
  const std::int64_t step = integer_operand(layer, 1, "frame_step");
  const std::optional<Term> window = optional_operand(layer, 2);
  const std::int64_t length = layer.has_input(3) ? integer_operand(layer, 3, "frame_length")
                                                 : (window ? window->dim(0) : signals.dim(1)).pin();
  if (step < 1 || length < 1 || signals.dim(1) < length ||
      (window && window->dims() != Dims{length}))
    layer.refuse(fmt::format("frames of {} in steps of {} do not fit its inputs", length, step));
  const Dim count = (signals.dim(1) - length) / step + 1;
  const Term starts = counting(layer, count, DataType::kInt32, step).unsqueeze(1);
  Term frames = signals.gather(1, starts + counting(layer, length, DataType::kInt32));
  if (window) frames = frames * window->unsqueeze(1);
  FourierTransform{length, false, layer.take_int("onesided", 1) != 0}.apply(frames).set_as_output();
}

}  // namespace

OperatorTable signal_operators() {
  return {{"BlackmanWindow", {lower_cosine_window, {0}}},
          {"DFT", {lower_dft, {1, 2}}},
          {"HammingWindow", {lower_cosine_window, {0}}},
          {"HannWindow", {lower_cosine_window, {0}}},
          {"MelWeightMatrix", {lower_mel_weights, {0, 1, 2, 3, 4}}},
          {"STFT", {lower_stft, {1, 3}}}};
}

}  // namespace tandem::onnx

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

void lower_dft(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t axis = x.positive(layer.has_input(2)   ? integer_operand(layer, 2, "axis")
                                       : layer.opset() < 20 ? layer.take_int("axis", 1)
                                                            : -2);
  if (axis == x.rank() - 1) layer.refuse("its axis is that of the real and imaginary parts");
  FourierTransform transform{x.dim(axis).pin(), layer.take_int("inverse", 0) != 0,
                             layer.take_int("onesided", 0) != 0};
  if (transform.is_inverse && transform.is_one_sided) transform.length = 2 * (transform.length - 1);
  if (layer.has_input(1)) transform.length = integer_operand(layer, 1, "dft_length");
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
          {"STFT", {lower_stft, {1, 3}}}};
}

}  // namespace tandem::onnx

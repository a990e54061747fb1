// Lowers ONNX's Fourier transforms to matrix multiplications, and computes their windows.
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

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

/// A discrete Fourier transform, as a matrix whose rows and columns are real and imaginary parts.
struct Transform {
  std::int64_t length = 0;
  bool is_inverse = false;
  /// The other half of the spectrum of a real signal is its mirror image.
  bool is_one_sided = false;

  /// `signals` ends in an axis of samples and one of their 1 or 2 parts, and so does the result.
  Term apply(OnnxLayer& layer, Term signals) const {
    constexpr std::int64_t kLongest = 1 << 12;  // The matrix grows with the square.
    if (length < 1 || length > kLongest)
      layer.refuse(fmt::format("its length is {}, outside 1 to {}", length, kLongest));
    const std::int64_t parts = signals.dim(-1).pin();
    if (parts > 2) layer.refuse("its last axis must hold real or complex numbers");
    const bool gives_reals = is_inverse && is_one_sided;
    const std::int64_t half = length / 2 + 1;
    const std::int64_t samples = std::min(signals.dim(-2).pin(), gives_reals ? half : length);
    const Shape results{is_one_sided && !is_inverse ? half : length, gives_reals ? 1 : 2};
    const Dims others = axes_of(signals.dims(), 0, signals.rank() - 2);
    signals = signals.slice(-2, 0, samples).reshape({others.count(), samples * parts});
    const Term weights(layer, layer.add_constant(matrix({samples, parts}, results)));
    const Term spectra = signals.combine("MatMul", {weights}).reshape(joined(others, results));
    layer.keep_in_float32();  // The loud frequencies would drown the quiet ones.
    return spectra;
  }

  graph::Constant matrix(const Shape& from, const Shape& to) const {
    const auto fill = [*this, from, to](std::span<std::byte> bytes) {
      auto* weight = reinterpret_cast<float*>(bytes.data());
      for (std::int64_t row = 0; row < from[0] * from[1]; ++row) {
        for (std::int64_t column = 0; column < to[0] * to[1]; ++column)
          *weight++ = entry(row / from[1], row % from[1], column / to[1], column % to[1]);
      }
    };
    return graph::Constant::derived(DataType::kFloat32, {from[0] * from[1], to[0] * to[1]},
                                    fmt::format("fourier {} {} {} {} {}", length, is_inverse,
                                                is_one_sided, to_string(from), to_string(to)),
                                    fill);
  }

  float entry(std::int64_t n, std::int64_t from_part, std::int64_t k, std::int64_t to_part) const {
    const std::int64_t phase = n * k % length;
    const double angle = kFullTurn * static_cast<double>(phase) / static_cast<double>(length);
    // An imaginary part that is zero must be exactly that, or a phase could come out as -pi or pi.
    const double sine = 2 * phase % length == 0 ? 0 : std::sin(is_inverse ? angle : -angle);
    const double factor = from_part == to_part ? std::cos(angle) : to_part == 1 ? sine : -sine;
    if (!is_inverse) return static_cast<float>(factor);
    const bool stands_for_two = is_one_sided && n != 0 && 2 * n != length;
    return static_cast<float>(factor * (stands_for_two ? 2 : 1) / static_cast<double>(length));
  }
};

void lower_dft(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t axis = x.positive(layer.has_input(2)   ? integer_operand(layer, 2, "axis")
                                       : layer.opset() < 20 ? layer.take_int("axis", 1)
                                                            : -2);
  if (axis == x.rank() - 1) layer.refuse("its axis is that of the real and imaginary parts");
  Transform transform{x.dim(axis).pin(), layer.take_int("inverse", 0) != 0,
                      layer.take_int("onesided", 0) != 0};
  if (transform.is_inverse && transform.is_one_sided) transform.length = 2 * (transform.length - 1);
  if (layer.has_input(1)) transform.length = integer_operand(layer, 1, "dft_length");
  graph::Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[order.size() - 2]);
  transform.apply(layer, x.transpose(order)).transpose(order).set_as_output();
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
  Transform{length, false, layer.take_int("onesided", 1) != 0}.apply(layer, frames).set_as_output();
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

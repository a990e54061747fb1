#include "formats/fourier.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace tandem {

Term FourierTransform::apply(Term signals) const {
  FileLayer& layer = signals.layer();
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

graph::Constant FourierTransform::matrix(const Shape& from, const Shape& to) const {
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

float FourierTransform::entry(std::int64_t n, std::int64_t from_part, std::int64_t k,
                              std::int64_t to_part) const {
  const std::int64_t phase = n * k % length;
  const double angle = kFullTurn * static_cast<double>(phase) / static_cast<double>(length);
  // An imaginary part that is zero must be exactly that, or a phase could come out as -pi or pi.
  const double sine = 2 * phase % length == 0 ? 0 : std::sin(is_inverse ? angle : -angle);
  const double factor = from_part == to_part ? std::cos(angle) : to_part == 1 ? sine : -sine;
  if (!is_inverse) return static_cast<float>(factor);
  const bool stands_for_two = is_one_sided && n != 0 && 2 * n != length;
  return static_cast<float>(factor * (stands_for_two ? 2 : 1) / static_cast<double>(length));
}

}  // namespace tandem

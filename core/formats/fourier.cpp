#include "formats/fourier.hpp"

#include <cmath>
#include <complex>

#include "base/fail.hpp"

namespace tandem {
namespace {

/// `sizes` has the length, and then the samples and their parts before and after.
void fill_fourier_matrix(bool is_inverse, bool is_one_sided, std::span<const std::int64_t> sizes,
                         float* weight) {
  const std::int64_t length = sizes[0];
  std::vector<std::complex<double>> roots(length);
  for (std::int64_t phase = 0; phase < length; ++phase) {
    const double angle = kFullTurn * static_cast<double>(phase) / static_cast<double>(length);
    // An imaginary part that is zero must be exactly that, or a phase could come out as -pi or pi.
    const double sine = 2 * phase % length == 0 ? 0 : std::sin(is_inverse ? angle : -angle);
    roots[phase] = {std::cos(angle), sine};
  }
  for (std::int64_t n = 0; n < sizes[1]; ++n) {
    const bool stands_for_two = is_one_sided && n != 0 && 2 * n != length;
    const double scale = is_inverse ? (stands_for_two ? 2 : 1) / static_cast<double>(length) : 1;
    for (std::int64_t part = 0; part < sizes[2]; ++part) {
      for (std::int64_t k = 0; k < sizes[3]; ++k) {
        const std::complex<double> root = roots[n * k % length] * scale;
        *weight++ = static_cast<float>(part == 0 ? root.real() : -root.imag());
        if (sizes[4] == 2) *weight++ = static_cast<float>(part == 0 ? root.imag() : root.real());
      }
    }
  }
}

graph::ValueId fourier_matrix(FileLayer& layer, bool is_inverse, bool is_one_sided,
                              const Dims& sizes) {
  const Dims shape{sizes[1] * sizes[2], sizes[3] * sizes[4]};
  if (!sizes.is_fixed()) {
    return layer.generated<float>(
        shape, sizes, [=](std::span<const std::int64_t> numbers, std::span<float> weights) {
          fill_fourier_matrix(is_inverse, is_one_sided, numbers, weights.data());
        });
  }
  // Layers of one size share it, and it is computed only when a device packs it.
  return layer.add_constant(graph::Constant::derived(
      DataType::kFloat32, shape.pin(),
      fmt::format("fourier {} {} {}", is_inverse, is_one_sided, to_string(sizes)),
      [=, numbers = sizes.pin()](std::span<std::byte> bytes) {
        fill_fourier_matrix(is_inverse, is_one_sided, numbers,
                            reinterpret_cast<float*>(bytes.data()));
      }));
}

}  // namespace

Term FourierTransform::apply(Term signals) const {
  FileLayer& layer = signals.layer();
  constexpr std::int64_t kLongest = 1 << 12;  // The matrix grows with the square.
  if (length < 1 || length > kLongest)
    layer.refuse(fmt::format("its length is {}, outside 1 to {}", length.sample(), kLongest));
  const std::int64_t parts = signals.dim(-1).pin();
  if (parts > 2) layer.refuse("its last axis must hold real or complex numbers");
  const bool gives_reals = is_inverse && is_one_sided;
  const Dim half = length / 2 + 1;
  const Dim samples = min(signals.dim(-2), gives_reals ? half : length);
  const Dims results{is_one_sided && !is_inverse ? half : length, gives_reals ? 1 : 2};
  const Dims others = axes_of(signals.dims(), 0, signals.rank() - 2);
  signals = signals.slice(-2, 0, samples).reshape({others.count(), samples * parts});
  const Term weights(layer, fourier_matrix(layer, is_inverse, is_one_sided,
                                           joined({length, samples, parts}, results)));
  const Term spectra = signals.combine("MatMul", {weights}).reshape(joined(others, results));
  layer.keep_in_float32();  // The loud frequencies would drown the quiet ones.
  return spectra;
}

}  // namespace tandem

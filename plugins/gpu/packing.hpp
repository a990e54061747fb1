// Constants in the forms that kernels read. Nothing is read until a storage is filled.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "gpu/steps.hpp"

namespace tandem::gpu {

/// Rounds to the nearest half, ties to even.
std::uint16_t to_half(float value);

/// The elements as they are.
Storage plain_constant(const sdk::Value& value);

/// The elements of `value` that `from` selects, at the places `to`, in the storage type.
Storage packed_weights(const sdk::Value& value, const View& from, const View& to,
                       std::int64_t elements, bool half);

/// The elements of an 8-bit `value` that `from` selects, dense.
Storage packed_bytes(const sdk::Value& value, const View& from);

/// The constant weights of an 8-bit product, and what its tables need besides.
struct ByteWeights {
  /// Whether a zero point is not 0, so that the depth is doubled; see product_tap in tile.kernel.
  bool has_zero_points() const;

  sdk::Value value;
  View from;  ///< Its axes are `batch_axes` of batch, one of columns, then the depth.
  std::size_t batch_axes;
  common::Quantisation numbers;
  bool shares_channels;  ///< Among the batches, as a stack of matrices does and groups do not.
};

/// For a tiled kernel. `to` is their place in a dense array of its dimensions, which are padded.
/// The columns of `joined` batches make one matrix, in which each has channels of its own. Each
/// matrix's channels start `drift` later than those of the one before, modulo a chunk of 16.
Storage packed_byte_weights(const ByteWeights& weights, const View& to, std::int64_t joined,
                            std::int64_t drift, bool for_matrix_units);
/// For a depthwise convolution: floats less their zero points, taps by channels padded to quads.
Storage packed_byte_taps(const ByteWeights& weights);

/// Constants with one float, or one for each output channel, that turn a product's sums to floats.
struct Dequantisation {
  sdk::Value scales;
  std::optional<sdk::Value> biases;
};

/// A ByteColumns for each quad of columns. Each bias makes up for the source's zero point not
/// having been subtracted, as far as `source_zero` says, and for a kernel that subtracts `shift`.
Storage packed_byte_bias(const ByteWeights& weights, const std::optional<sdk::Value>& bias,
                         int source_zero, int shift, const std::optional<Dequantisation>& floats);

/// Elements of four bytes that the host computed.
Storage table_of_words(std::span<const std::byte> content, int type = kFloat);
/// The same, for a table that another shape would change.
Storage table_for_shape(std::span<const std::byte> content);

/// 36 matrices of `depth` by `pitch` floats, from 3x3 filters.
Storage winograd_weights(const sdk::Value& filters, std::int64_t depth, std::int64_t pitch);

/// `batches` rows of `columns` floats, each padded to whole quads. Zeros without a value.
Storage packed_bias(const std::optional<sdk::Value>& value, std::int64_t batches,
                    std::int64_t columns);

/// The factors, then the terms, of a batch normalisation with constant parameters.
Storage folded_batch_norm(const Layer& layer);

}  // namespace tandem::gpu

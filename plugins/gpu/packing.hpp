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

// What Layer and LayerGraph share, and do not publish.
#pragma once

#include <tandem/common/layer.hpp>

namespace tandem::common {

/// Sets the attributes from `layer.node`, and leaves the operands and the activation alone.
void read_attributes(Layer& layer);
/// For another shape, in which the lists may have moved or changed. Single numbers do not change.
void read_lists_again(Layer& layer);

/// Whether a value is one row of a matrix product's output.
inline bool is_row_of(const sdk::Value& value, const sdk::Value& matrix) {
  const std::int64_t columns = matrix.dims().back();
  return value.rank() > 0 && value.dims().back() == columns &&
         value.elements() == static_cast<std::size_t>(columns);
}

}  // namespace tandem::common

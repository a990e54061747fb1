// Formulas that read or write at computed positions. Their results are those of ONNX's operators.
#pragma once

#include "formats/term.hpp"

namespace tandem {

constexpr DataType kPosition = DataType::kInt32;  // It can index any tensor.

/// GatherND.
Term gathered_slices(const Term& data, const Term& tuples, std::int64_t batch_axes = 0);
/// ScatterElements. The reduction may also be "mean".
Term scattered(const Term& data, const Term& indices, const Term& updates, std::int64_t axis,
               const std::string& reduction);
/// ScatterND.
Term scattered_slices(const Term& data, const Term& tuples, const Term& updates,
                      const std::string& reduction);
/// ReverseSequence.
Term reversed_sequences(const Term& x, const Term& lengths, std::int64_t time, std::int64_t batch);
/// `op` is CumSum or CumProd.
Term running_total(const std::string& op, Term x, std::int64_t axis, bool is_exclusive,
                   bool is_reversed);
/// With `step - 1` copies of the scalar `filler` between neighbours along the axis.
Term spaced(const Term& x, std::int64_t axis, std::int64_t step, const Term& filler);

}  // namespace tandem

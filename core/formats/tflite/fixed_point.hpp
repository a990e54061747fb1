// The integer arithmetic that the format prescribes for a quantised LSTM. A recurrence feeds each
// rounding back, so floats would drift away from the file's own results.
#pragma once

#include <vector>

#include "formats/term.hpp"

namespace tandem::tflite {

/// The logistic function and tanh of all int16 numbers that have so many integer bits, with 15
/// fractional bits. An index counts from the end if it is negative, as Gather's does.
graph::Constant sigmoid_table();
graph::Constant tanh_table(int integer_bits);

// These take and give int64.

/// Times a positive scale, which is one for all columns or one for each.
Term rescaled(const Term& x, const std::vector<float>& scales);
/// Divided by 2 to the power of `bits`. Halves go away from zero.
Term shifted_right(const Term& x, int bits);
Term saturated(const Term& x, std::int64_t least, std::int64_t most);

}  // namespace tandem::tflite

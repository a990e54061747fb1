// Operations on the bits of integers, as arithmetic that wraps around. Each refuses other types.
#pragma once

#include "formats/term.hpp"

namespace tandem {

enum class Bitwise { kAnd, kOr, kXor };

Term bitwise(Bitwise op, const Term& a, const Term& b);
Term inverted(const Term& x);
/// To the right, a signed number keeps its sign. A count outside the width shifts all bits out.
Term shifted_bits(const Term& x, const Term& places, bool to_the_left);
/// Between integers of one width.
Term reinterpreted(const Term& x, DataType to);

}  // namespace tandem

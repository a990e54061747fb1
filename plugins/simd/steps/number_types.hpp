// From an element type of the ABI to the C++ type that holds it.
#pragma once

#include <cstdint>
#include <tandem/sdk/graph.hpp>

namespace tandem::simd {

/// Calls `visit` with a zero of the type. Throws sdk::Unsupported unless it is a number.
template <class Visit>
auto visit_number_type(std::int32_t type, const Visit& visit) {
  switch (type) {
    case TANDEM_FLOAT32: return visit(0.F);
    case TANDEM_FLOAT64: return visit(0.0);
    case TANDEM_INT8: return visit(std::int8_t{0});
    case TANDEM_UINT8: return visit(std::uint8_t{0});
    case TANDEM_INT16: return visit(std::int16_t{0});
    case TANDEM_UINT16: return visit(std::uint16_t{0});
    case TANDEM_INT32: return visit(std::int32_t{0});
    case TANDEM_UINT32: return visit(std::uint32_t{0});
    case TANDEM_INT64: return visit(std::int64_t{0});
    case TANDEM_UINT64: return visit(std::uint64_t{0});
    default: throw sdk::Unsupported("does not compute in this element type");
  }
}

}  // namespace tandem::simd

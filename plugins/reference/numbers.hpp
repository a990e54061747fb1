// Elements of any numeric type.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "kernel.hpp"

namespace tandem::reference {

/// Calls `visit` with a zero of the value's element type. Bool is a byte.
template <class Visit>
auto with_number_type(const sdk::Value& value, Visit visit) {
  switch (value.type()) {
    case TANDEM_FLOAT32: return visit(float{});
    case TANDEM_FLOAT64: return visit(double{});
    case TANDEM_INT8: return visit(std::int8_t{});
    case TANDEM_INT16: return visit(std::int16_t{});
    case TANDEM_INT32: return visit(std::int32_t{});
    case TANDEM_INT64: return visit(std::int64_t{});
    case TANDEM_BOOL:
    case TANDEM_UINT8: return visit(std::uint8_t{});
    case TANDEM_UINT16: return visit(std::uint16_t{});
    case TANDEM_UINT32: return visit(std::uint32_t{});
    case TANDEM_UINT64: return visit(std::uint64_t{});
    default: throw sdk::Unsupported("does not compute in this element type");
  }
}

/// Reads and writes any number, or bool, as a long double, which on both processors holds every
/// value of every type. One loop then serves all types.
class Numbers {
 public:
  using Wide = long double;

  explicit Numbers(const sdk::Value& value) {
    with_number_type(value, [this]<class T>(T) { use<T>(); });
    if (value.type() == TANDEM_BOOL) write_ = store<bool>;
  }

  bool are_integers() const { return write_wrapped_ != nullptr; }
  Wide read(const std::byte* elements, Index i) const { return read_(elements, i); }
  /// An integer type takes the value towards zero, up to its limits, and 0 for not a number.
  void write(std::byte* elements, Index i, Wide value) const { write_(elements, i, value); }

  /// For integers only: their arithmetic modulo 2^64, of which a narrower type keeps the low bits.
  static std::uint64_t bits(Wide integer) {
    return integer < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(integer))
                       : static_cast<std::uint64_t>(integer);
  }
  void write_wrapped(std::byte* elements, Index i, std::uint64_t value) const {
    write_wrapped_(elements, i, value);
  }

 private:
  template <class T>
  static void store(std::byte* elements, Index i, Wide value) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (std::isnan(value)) value = 0;
      value = std::clamp<Wide>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
    }
    reinterpret_cast<T*>(elements)[i] = static_cast<T>(value);
  }

  template <class T>
  void use() {
    read_ = [](const std::byte* elements, Index i) {
      return static_cast<Wide>(reinterpret_cast<const T*>(elements)[i]);
    };
    write_ = store<T>;
    if constexpr (std::is_integral_v<T>) {
      write_wrapped_ = [](std::byte* elements, Index i, std::uint64_t value) {
        reinterpret_cast<T*>(elements)[i] = static_cast<T>(value);
      };
    }
  }

  Wide (*read_)(const std::byte*, Index) = nullptr;
  void (*write_)(std::byte*, Index, Wide) = nullptr;
  void (*write_wrapped_)(std::byte*, Index, std::uint64_t) = nullptr;
};

/// Reads the indices of a layer that gathers or scatters, which are usually its second input.
class Indices {
 public:
  explicit Indices(const sdk::Node& node)
      : Indices(node, 1, node.input(0).dim(node.integer("axis"))) {}
  Indices(const sdk::Node& node, std::size_t input, Index extent)
      : input_(input), numbers_(node.input(input)), extent_(extent), layer_(node.name()) {}

  Index at(const Operands& operands, Index i) const {
    const auto index = static_cast<Index>(numbers_.read(operands.inputs[input_], i));
    if (index < -extent_ || index >= extent_) {
      throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                         "layer '" + layer_ + "': index " + std::to_string(index) +
                             " is out of range for " + std::to_string(extent_) + " elements");
    }
    return index < 0 ? index + extent_ : index;
  }

 private:
  std::size_t input_;
  Numbers numbers_;
  Index extent_;
  std::string layer_;
};

}  // namespace tandem::reference

// Dense, row-major arrays in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tandem/error.hpp>
#include <type_traits>
#include <vector>

namespace tandem {

/// Numbered as in ONNX and the plugin ABI.
enum class DataType : std::int32_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

using Shape = std::vector<std::int64_t>;

/// As NumPy names it: "float32".
TANDEM_API std::string_view to_string(DataType type);
/// "1x3x224x224", or "scalar".
TANDEM_API std::string to_string(const Shape& shape);

template <class T>
constexpr DataType data_type_of() {
  if constexpr (std::is_same_v<T, float>)
    return DataType::kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return DataType::kFloat64;
  else if constexpr (std::is_same_v<T, bool>)
    return DataType::kBool;
  else if constexpr (std::is_same_v<T, std::int8_t>)
    return DataType::kInt8;
  else if constexpr (std::is_same_v<T, std::int16_t>)
    return DataType::kInt16;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return DataType::kInt32;
  else if constexpr (std::is_same_v<T, std::int64_t>)
    return DataType::kInt64;
  else if constexpr (std::is_same_v<T, std::uint8_t>)
    return DataType::kUint8;
  else if constexpr (std::is_same_v<T, std::uint16_t>)
    return DataType::kUint16;
  else if constexpr (std::is_same_v<T, std::uint32_t>)
    return DataType::kUint32;
  else if constexpr (std::is_same_v<T, std::uint64_t>)
    return DataType::kUint64;
  else
    static_assert(sizeof(T) == 0, "no tensor has this element type");
}

/// An input or output of a network.
struct TensorInfo {
  std::string name;
  DataType type = DataType::kFloat32;
  Shape shape;
  /// A quantised element q stands for (q - zero_point) * scale. Other tensors have a scale of 0.
  float scale = 0;
  std::int32_t zero_point = 0;
};

/// A handle: copies share the elements. A tensor may outlive its model and runtime.
class TANDEM_API Tensor {
 public:
  /// Filled with zeros.
  Tensor(DataType type, Shape shape);
  /// Over memory that the caller owns, or that `owner` keeps alive. Nothing is copied.
  Tensor(DataType type, Shape shape, std::span<std::byte> memory, std::shared_ptr<void> owner = {});

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::span<std::byte> bytes() { return memory_; }
  std::span<const std::byte> bytes() const { return memory_; }

  /// Throws unless T is the element type.
  template <class T>
  std::span<T> values() {
    require_type(data_type_of<T>());
    return {reinterpret_cast<T*>(memory_.data()), memory_.size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> values() const {
    return const_cast<Tensor*>(this)->values<T>();
  }

  /// A copy with another element type. Throws if a value does not fit an integer type.
  Tensor converted(DataType type) const;

 private:
  void require_type(DataType type) const;

  DataType type_;
  Shape shape_;
  std::span<std::byte> memory_;
  std::shared_ptr<void> owner_;
};

}  // namespace tandem

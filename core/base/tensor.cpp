#include <tandem/tensor.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem {

std::string_view to_string(DataType type) {
  switch (type) {
    case DataType::kFloat32: return "float32";
    case DataType::kFloat64: return "float64";
    case DataType::kFloat16: return "float16";
    case DataType::kBfloat16: return "bfloat16";
    case DataType::kBool: return "bool";
    case DataType::kUint8: return "uint8";
    case DataType::kUint16: return "uint16";
    case DataType::kUint32: return "uint32";
    case DataType::kUint64: return "uint64";
    case DataType::kInt8: return "int8";
    case DataType::kInt16: return "int16";
    case DataType::kInt32: return "int32";
    case DataType::kInt64: return "int64";
  }
  return "unknown";
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) {
    text.append(text.empty() ? "" : "x").append(std::to_string(extent));
  }
  return shape.empty() ? "scalar" : text;
}

Tensor::Tensor(DataType type, Shape shape) : type_(type), shape_(std::move(shape)) {
  const std::size_t size = byte_count(type_, shape_);
  auto memory = allocate_zeroed(size);
  memory_ = {memory.get(), size};
  owner_ = std::move(memory);
}

Tensor::Tensor(DataType type, Shape shape, std::span<std::byte> memory, std::shared_ptr<void> owner)
    : type_(type), shape_(std::move(shape)), memory_(memory), owner_(std::move(owner)) {
  if (memory.size() != byte_count(type_, shape_)) {
    fail("a {} tensor of shape {} takes {} bytes, but {} were given", to_string(type_),
         to_string(shape_), byte_count(type_, shape_), memory.size());
  }
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % element_size(type_) != 0) {
    fail("memory for a {} tensor must be aligned to {} bytes", to_string(type_),
         element_size(type_));
  }
}

Tensor Tensor::converted(DataType type) const {
  Tensor result(type, shape_);
  convert_elements(type_, memory_, type, result.bytes());
  return result;
}

void Tensor::require_type(DataType type) const {
  if (type != type_) fail("the tensor holds {}, not {}", to_string(type_), to_string(type));
}

}  // namespace tandem

#include "graph/constant.hpp"

#include <algorithm>
#include <atomic>
#include <random>

#include "base/digest.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph {
namespace {

constexpr std::uint64_t kDerivedBit = std::uint64_t{1} << 63;
constexpr std::uint64_t kLastingBit = std::uint64_t{1} << 62;

/// The count starts anywhere, so a recipe that names such an id matches none of another process.
std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<std::uint64_t>(0, kLastingBit / 2)(entropy);
  }();
  return ++last;
}

}  // namespace

Constant::Constant(DataType type, Shape shape, Reader reader)
    : id_(next_id()),
      type_(type),
      stored_type_(type),
      shape_(std::move(shape)),
      reader_(std::make_shared<const Reader>(std::move(reader))) {
  byte_count(type_, shape_);  // Checks the limits.
}

Constant::Constant(const Tensor& content)
    : Constant(content.type(), content.shape(), [content](std::span<std::byte> destination) {
        std::copy_n(content.bytes().data(), content.bytes().size(), destination.data());
      }) {}

Constant Constant::derived(DataType type, Shape shape, std::string_view recipe, Reader reader,
                           const Constant* source) {
  Constant constant(type, std::move(shape), std::move(reader));
  constant.id_ =
      hash64(fmt::format("{} {} {}", to_string(type), to_string(constant.shape_), recipe)) |
      kDerivedBit | kLastingBit;
  if (source != nullptr && !is_lasting(source->id_)) constant.id_ &= ~kLastingBit;
  return constant;
}

Constant Constant::stored(DataType type, Shape shape, std::string_view file_identity,
                          std::uint64_t offset, Reader reader) {
  if (file_identity.empty()) return {type, std::move(shape), std::move(reader)};
  return derived(type, std::move(shape), fmt::format("stored {} {}", file_identity, offset),
                 std::move(reader));
}

bool Constant::is_lasting(std::uint64_t id) { return (id & kLastingBit) != 0; }

Constant Constant::derived(const Tensor& content) {
  return derived(content.type(), content.shape(), "content " + digest(content.bytes()),
                 *Constant(content).reader_);
}

void Constant::read_into(std::span<std::byte> destination) const {
  if (destination.size() != byte_count(type_, shape_)) {
    fail("a constant of shape {} does not fill {} bytes", to_string(shape_), destination.size());
  }
  (*reader_)(destination);
}

Tensor Constant::read() const {
  Tensor content(type_, shape_);
  read_into(content.bytes());
  return content;
}

Constant Constant::converted(DataType type) const {
  if (type == type_) return *this;
  Constant result = derived(
      type, shape_, fmt::format("converted {}", id_),
      [source = *this, type](std::span<std::byte> destination) {
        convert_elements(source.type(), source.read().bytes(), type, destination);
      },
      this);
  if (type == DataType::kFloat32 && (type_ == DataType::kFloat16 || type_ == DataType::kBfloat16))
    result.stored_type_ = type_;
  return result;
}

Constant Constant::reshaped(Shape shape) const {
  if (element_count(shape) != element_count(shape_)) {
    fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  // Every chain of reshapes to one shape gives one id, so that tied weights are packed once.
  const std::uint64_t origin = unshaped_id_ != 0 ? unshaped_id_ : id_;
  Constant result =
      derived(type_, std::move(shape), fmt::format("reshaped {}", origin), *reader_, this);
  result.unshaped_id_ = origin;
  result.stored_type_ = stored_type_;
  return result;
}

}  // namespace tandem::graph

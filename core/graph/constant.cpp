#include "graph/constant.hpp"

#include <algorithm>
#include <atomic>

#include "base/digest.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph {
namespace {

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last;
  return ++last;
}

}  // namespace

Constant::Constant(DataType type, Shape shape, Reader reader)
    : id_(next_id()),
      type_(type),
      shape_(std::move(shape)),
      reader_(std::make_shared<const Reader>(std::move(reader))) {
  byte_count(type_, shape_);  // Checks the limits.
}

Constant::Constant(const Tensor& content)
    : Constant(content.type(), content.shape(), [content](std::span<std::byte> destination) {
        std::copy_n(content.bytes().data(), content.bytes().size(), destination.data());
      }) {}

Constant Constant::derived(DataType type, Shape shape, std::string_view recipe, Reader reader) {
  Constant constant(type, std::move(shape), std::move(reader));
  // The top bit keeps these apart from the counted ids.
  constant.id_ =
      hash64(fmt::format("{} {} {}", to_string(type), to_string(constant.shape_), digest(recipe))) |
      std::uint64_t{1} << 63;
  return constant;
}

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
  return derived(type, shape_, fmt::format("converted {}", id_),
                 [source = *this, type](std::span<std::byte> destination) {
                   convert_elements(source.type(), source.read().bytes(), type, destination);
                 });
}

Constant Constant::reshaped(Shape shape) const {
  if (element_count(shape) != element_count(shape_)) {
    fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  // Every chain of reshapes to one shape gives one id, so that tied weights are packed once.
  const std::uint64_t origin = unshaped_id_ != 0 ? unshaped_id_ : id_;
  Constant result = derived(type_, std::move(shape), fmt::format("reshaped {}", origin), *reader_);
  result.unshaped_id_ = origin;
  return result;
}

}  // namespace tandem::graph

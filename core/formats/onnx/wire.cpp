#include "formats/onnx/wire.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "base/fail.hpp"
#include "graph/graph.hpp"

namespace tandem::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are read as they are stored");

constexpr std::uint64_t kModelFunction = 25;
constexpr std::uint64_t kFunctionNode = 7;
constexpr std::uint64_t kFunctionDefault = 11;
constexpr std::uint64_t kGraphNode = 1;
constexpr std::uint64_t kGraphSparseInitializer = 15;
constexpr std::uint64_t kSparseValues = 1;
constexpr std::uint64_t kSparseIndices = 2;
constexpr std::uint64_t kNodeAttribute = 5;
constexpr std::uint64_t kAttributeTensor = 5;
constexpr std::uint64_t kAttributeGraph = 6;
constexpr std::uint64_t kTensorSegment = 3;
constexpr std::uint64_t kTensorFloatData = 4;
constexpr std::uint64_t kSegmentBegin = 1;

/// Protobuf parses messages up to 100 deep, and each subgraph adds three.
constexpr int kDeepestGraph = 30;

enum WireType : std::uint64_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

/// The fields on the way to a weight.
std::optional<Message> nested_message(Message parent, std::uint64_t field) {
  if (parent == Message::kModel && field == kModelGraph) return Message::kGraph;
  if (parent == Message::kModel && field == kModelFunction) return Message::kFunction;
  if (parent == Message::kFunction && field == kFunctionNode) return Message::kNode;
  if (parent == Message::kFunction && field == kFunctionDefault) return Message::kAttribute;
  if (parent == Message::kGraph && field == kGraphNode) return Message::kNode;
  if (parent == Message::kGraph && field == kGraphInitializer) return Message::kTensor;
  if (parent == Message::kGraph && field == kGraphSparseInitializer) return Message::kSparseTensor;
  if (parent == Message::kSparseTensor && (field == kSparseValues || field == kSparseIndices))
    return Message::kTensor;
  if (parent == Message::kNode && field == kNodeAttribute) return Message::kAttribute;
  if (parent == Message::kAttribute && field == kAttributeTensor) return Message::kTensor;
  if (parent == Message::kAttribute && field == kAttributeGraph) return Message::kGraph;
  return {};
}

class Walker {
 public:
  explicit Walker(const InputFile& file) : file_(file) {}

  WireOutline outline(Message message) && {
    std::string bytes = copy_message(message, file_.size());
    return {std::move(bytes), std::move(extents_)};
  }

 private:
  std::string copy_message(Message message, std::uint64_t end) {
    std::string copy;
    while (position_ < end) {
      const std::uint64_t tag = read_varint(end);
      if (tag >> 3 == 0) damaged();
      switch (tag & 7) {
        case kVarint: copy += varint(tag) + varint(read_varint(end)); break;
        case kFixed64: copy += varint(tag) + read_bytes(8, end); break;
        case kFixed32: copy += varint(tag) + read_bytes(4, end); break;
        case kDelimited: copy += copy_delimited(message, tag >> 3, end); break;
        default: damaged();
      }
      if (copy.size() > kMaxMessageBytes) damaged();
    }
    return copy;
  }

  std::string copy_delimited(Message parent, std::uint64_t field, std::uint64_t end) {
    const std::uint64_t length = read_varint(end);
    if (length > end - position_) damaged();
    if (parent == Message::kTensor) {
      if (field == kTensorSegment) fail("tensors stored in segments are not supported");
      if (field == kTensorRawData || field == kTensorFloatData) {
        const std::string segment = varint(kSegmentBegin << 3) + varint(extents_.size());
        extents_.push_back({position_, length, field == kTensorFloatData});
        position_ += length;
        return field_header(kTensorSegment, segment.size()) + segment;
      }
    }
    if (parent == Message::kGraph && field == kGraphNode) graph::check_layer_count(++layers_);
    const auto nested = nested_message(parent, field);
    const int graphs = nested == Message::kGraph ? 1 : 0;
    depth_ += graphs;
    if (depth_ > kDeepestGraph) fail("its subgraphs lie more than {} deep", kDeepestGraph);
    const std::string content =
        nested ? copy_message(*nested, position_ + length) : read_bytes(length, end);
    depth_ -= graphs;
    return field_header(field, content.size()) + content;
  }

  std::uint64_t read_varint(std::uint64_t end) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && position_ < end; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(buffered().front());
      ++position_;
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    damaged();
  }

  std::string read_bytes(std::uint64_t count, std::uint64_t end) {
    if (count > end - position_ || count > kMaxMessageBytes) damaged();
    std::string bytes;
    while (bytes.size() < count) {
      const std::string_view part = buffered().substr(0, count - bytes.size());
      bytes += part;
      position_ += part.size();
    }
    return bytes;
  }

  /// At least one byte from the position on, which must be inside the file.
  std::string_view buffered() {
    constexpr std::uint64_t kBufferBytes = 4096;
    if (position_ >= buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(kBufferBytes, file_.size() - position_));
      file_.read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    return std::string_view(buffer_).substr(position_ - buffer_start_);
  }

  [[noreturn]] void damaged() const {
    fail("it is no ONNX or TFLite file, or is damaged or cut short (at byte {} of {})", position_,
         file_.size());
  }

  const InputFile& file_;
  std::size_t layers_ = 0;
  int depth_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t buffer_start_ = 0;
  std::string buffer_;
  std::vector<Extent> extents_;
};

}  // namespace

WireOutline read_outline(const InputFile& file, Message message) {
  return Walker(file).outline(message);
}

std::string field_header(std::uint64_t field, std::uint64_t length) {
  return varint(field << 3 | kDelimited) + varint(length);
}

}  // namespace tandem::onnx

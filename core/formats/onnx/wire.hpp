// Walks the protobuf encoding of an ONNX file, stepping over the weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace tandem::onnx {

enum class Message { kModel, kGraph, kFunction, kNode, kAttribute, kSparseTensor, kTensor };

/// Where a tensor's little-endian elements lie in the file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  bool is_float_data = false;  ///< Else it is raw_data, which serves any type.
};

struct WireOutline {
  /// The file's message, in which each tensor that lost its elements has a `segment` whose `begin`
  /// is an index into `extents`.
  std::string message;
  std::vector<Extent> extents;
};

WireOutline read_outline(const InputFile& file, Message message);

/// The bytes that come before the content of a length-delimited field.
std::string field_header(std::uint64_t field, std::uint64_t length);

/// Protobuf parses no longer message.
constexpr std::uint64_t kMaxMessageBytes = INT32_MAX;

// Field numbers of onnx.proto.
constexpr std::uint64_t kModelGraph = 7;
constexpr std::uint64_t kGraphInitializer = 5;
constexpr std::uint64_t kTensorRawData = 9;

}  // namespace tandem::onnx

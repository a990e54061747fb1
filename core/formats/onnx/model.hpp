// The content of an ONNX file as plain structs, which keep protobuf out of all other code.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::onnx {

/// Something that Tandem cannot hold. It is an error only if the network uses it.
struct Unusable {
  std::string reason;
};

using Attribute = std::variant<graph::Attribute, graph::Constant, Unusable>;

struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;  ///< Open dimensions of one name have one size.
};

struct ValueInfo {
  std::string name;
  std::optional<DataType> type;  ///< Unset for anything but a tensor of a type that Tandem has.
  std::optional<std::vector<Dimension>> shape;
};

struct Node {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  ///< An empty name is an input left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::string domain;  ///< Empty for ONNX's own operators.
};

struct Initializer {
  std::string name;
  std::variant<graph::Constant, Unusable> content;
};

struct Model {
  std::map<std::string, std::int64_t> opsets;  ///< By domain.
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> intermediates;
  std::vector<Initializer> initializers;
  std::vector<Node> nodes;
};

/// Weights stay in their files.
Model read_model(const std::filesystem::path& file);
/// Holds one weight in memory at a time.
void write_model(const Model& model, const std::filesystem::path& file);

/// A file that holds one TensorProto, as ONNX's test data does.
Tensor read_tensor(const std::filesystem::path& file);

std::optional<DataType> data_type(std::int64_t onnx_type);
ValueInfo describe(const TensorInfo& tensor);

}  // namespace tandem::onnx

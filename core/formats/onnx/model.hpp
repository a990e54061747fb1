// The content of an ONNX file as plain structs, which keep protobuf out of all other code.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/custom_results.hpp"
#include "graph/graph.hpp"

namespace tandem {
struct PackedIntegers;
}

namespace tandem::onnx {

/// Something that Tandem cannot hold. It is an error only if the network uses it.
struct Unusable {
  std::string reason;
  /// Set for a tensor of 4-bit integers, which only the operators that dequantise can read.
  std::shared_ptr<const PackedIntegers> nibbles;
};

using Attribute =
    std::variant<graph::Attribute, graph::Constant, Unusable, std::vector<std::string>>;

struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;  ///< Open dimensions of one name have one size.
};

struct ValueInfo {
  std::string name;
  std::optional<DataType> type;  ///< Unset for anything but a tensor of a type that Tandem has.
  std::optional<std::vector<Dimension>> shape;
  bool is_container = false;  ///< A sequence or an optional.
};

struct Model;

struct Node {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  ///< An empty name is an input left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::string domain;    ///< Empty for ONNX's own operators.
  std::string overload;  ///< Chooses among functions of one name.
  /// Inside a function: for each attribute that the call gives, its name in the call.
  std::map<std::string, std::string> references;
  bool stays_whole = false;  ///< A custom operator, although Tandem could inline or lower it.
  /// The attributes that are graphs. They have no opsets or functions of their own.
  std::map<std::string, std::shared_ptr<const Model>, std::less<>> subgraphs;
  /// The names from outside that its subgraphs read. See subgraphs.hpp.
  std::vector<std::string> captures;
};

/// An operator that the model itself defines.
struct Function {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> defaults;
  std::map<std::string, std::int64_t> opsets;
  std::vector<Node> nodes;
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
  std::map<std::array<std::string, 3>, Function> functions;  ///< By domain, name and overload.
  std::map<std::string, std::string> metadata;
  graph::ResultRule result_rule;  ///< For the custom operators whose results it does not declare.
};

/// Weights stay in their files.
Model read_model(const std::filesystem::path& file);
/// Holds one weight in memory at a time. Those that would not fit go into `file` + ".data".
void write_model(const Model& model, const std::filesystem::path& file);

/// A file that holds one TensorProto, as ONNX's test data does.
Tensor read_tensor(const std::filesystem::path& file);

std::optional<DataType> data_type(std::int64_t onnx_type);
ValueInfo describe(const TensorInfo& tensor);

}  // namespace tandem::onnx

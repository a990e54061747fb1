// From the structs of onnx_model.hpp to an ONNX file.
#include <tandem_onnx.pb.h>

#include <ostream>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/onnx/model.hpp"
#include "formats/onnx/wire.hpp"

namespace tandem::onnx {
namespace {

using graph::Constant;

/// The oldest that has the opset, so that the most readers take the file.
std::int64_t ir_version(std::int64_t opset) { return opset <= 18 ? 8 : opset <= 20 ? 9 : 10; }

void fill(proto::ValueInfoProto& target, const ValueInfo& value) {
  target.set_name(value.name);
  if (!value.type && !value.shape) return;
  auto& tensor = *target.mutable_type()->mutable_tensor_type();
  if (value.type) tensor.set_elem_type(static_cast<int>(*value.type));
  if (!value.shape) return;
  auto& shape = *tensor.mutable_shape();
  for (const Dimension& dimension : *value.shape) {
    auto& written = *shape.add_dim();
    if (dimension.size) written.set_dim_value(*dimension.size);
    if (!dimension.name.empty()) written.set_dim_param(dimension.name);
  }
}

void fill_without_elements(proto::TensorProto& target, const Constant& constant) {
  target.set_data_type(static_cast<int>(constant.type()));
  target.mutable_dims()->Add(constant.shape().begin(), constant.shape().end());
}

void fill(proto::TensorProto& target, const Constant& constant) {
  const Tensor content = constant.read();
  fill_without_elements(target, constant);
  target.set_raw_data(content.bytes().data(), content.bytes().size());
}

void fill(proto::AttributeProto& target, const Attribute& attribute) {
  using Type = proto::AttributeProto;
  if (const auto* constant = std::get_if<Constant>(&attribute)) {
    target.set_type(Type::TENSOR);
    return fill(*target.mutable_t(), *constant);
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
    target.set_type(Type::STRINGS);
    for (const std::string& text : *texts) target.add_strings(text);
    return;
  }
  const auto& plain = std::get<graph::Attribute>(attribute);
  if (const auto* integer = std::get_if<std::int64_t>(&plain)) {
    target.set_type(Type::INT);
    target.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&plain)) {
    target.set_type(Type::FLOAT);
    target.set_f(*number);
  } else if (const auto* text = std::get_if<std::string>(&plain)) {
    target.set_type(Type::STRING);
    target.set_s(*text);
  } else if (const auto* integers = std::get_if<graph::Ints>(&plain)) {
    target.set_type(Type::INTS);
    target.mutable_ints()->Add(integers->begin(), integers->end());
  } else {
    const auto& numbers = std::get<std::vector<float>>(plain);
    target.set_type(Type::FLOATS);
    target.mutable_floats()->Add(numbers.begin(), numbers.end());
  }
}

void fill_without_initializers(proto::GraphProto& target, const Model& model);

void fill(proto::NodeProto& target, const Node& node) {
  target.set_name(node.name);
  target.set_op_type(node.op);
  if (!node.domain.empty()) target.set_domain(node.domain);
  for (const auto& name : node.inputs) target.add_input(name);
  for (const auto& name : node.outputs) target.add_output(name);
  for (const auto& [name, attribute] : node.attributes) {
    auto& written = *target.add_attribute();
    written.set_name(name);
    fill(written, attribute);
  }
  for (const auto& [name, subgraph] : node.subgraphs) {
    auto& written = *target.add_attribute();
    written.set_name(name);
    written.set_type(proto::AttributeProto::GRAPH);
    fill_without_initializers(*written.mutable_g(), *subgraph);
    for (const Initializer& weight : subgraph->initializers) {
      auto& tensor = *written.mutable_g()->add_initializer();
      tensor.set_name(weight.name);
      fill(tensor, std::get<Constant>(weight.content));
    }
  }
}

std::string model_without_graph(const Model& model) {
  proto::ModelProto target;
  target.set_producer_name("Tandem");
  target.set_ir_version(ir_version(model.opsets.at("")));
  for (const auto& [domain, version] : model.opsets) {
    auto& opset = *target.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *target.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  return target.SerializeAsString();
}

void fill_without_initializers(proto::GraphProto& target, const Model& model) {
  target.set_name("network");
  for (const auto& node : model.nodes) fill(*target.add_node(), node);
  for (const auto& value : model.inputs) fill(*target.add_input(), value);
  for (const auto& value : model.outputs) fill(*target.add_output(), value);
  for (const auto& value : model.intermediates) fill(*target.add_value_info(), value);
}

/// The bytes of an initializer's field up to its first element.
std::string initializer_header(const std::string& name, const Constant& constant) {
  const std::size_t bytes = byte_count(constant.type(), constant.shape());
  proto::TensorProto tensor;
  tensor.set_name(name);
  fill_without_elements(tensor, constant);
  const std::string start = tensor.SerializeAsString() + field_header(kTensorRawData, bytes);
  return field_header(kGraphInitializer, start.size() + bytes) + start;
}

void write_elements(std::ostream& stream, const Constant& constant) {
  const Tensor content = constant.read();
  stream.write(reinterpret_cast<const char*>(content.bytes().data()), std::ssize(content.bytes()));
}

/// Writes the large weights to a file of their own, lists them in `outline`, and gives the others.
std::vector<Initializer> write_external_data(const Model& model, proto::GraphProto& outline,
                                             const std::filesystem::path& file) {
  // ONNX's shape inference reads only the tensors inside the model's file.
  constexpr std::size_t kLeastBytes = 1024;
  constexpr std::size_t kPageBytes = 4096;
  // A model that was renamed still reads its weights under the old name.
  if (std::error_code absent; std::filesystem::exists(file, absent) &&
                              !std::filesystem::exists(file.parent_path() / file.stem(), absent)) {
    fail("{} may hold another model's weights; delete it, or choose another name", file.string());
  }
  std::vector<Initializer> rest;
  replace_file(file, [&](std::ostream& stream) {
    std::size_t offset = 0;
    for (const Initializer& weight : model.initializers) {
      const auto& constant = std::get<Constant>(weight.content);
      const std::size_t bytes = byte_count(constant.type(), constant.shape());
      if (bytes < kLeastBytes) {
        rest.push_back(weight);
        continue;
      }
      auto& tensor = *outline.add_initializer();
      tensor.set_name(weight.name);
      fill_without_elements(tensor, constant);
      tensor.set_data_location(proto::TensorProto::EXTERNAL);
      for (const auto& [key, value] : {std::pair{"location", file.filename().string()},
                                       {"offset", std::to_string(offset)},
                                       {"length", std::to_string(bytes)}}) {
        auto& entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      }
      write_elements(stream, constant);
      const std::string padding((kPageBytes - bytes % kPageBytes) % kPageBytes, '\0');
      stream << padding;
      offset += bytes + padding.size();
    }
  });
  return rest;
}

}  // namespace

void write_model(const Model& model, const std::filesystem::path& file) {
  proto::GraphProto outline;
  fill_without_initializers(outline, model);
  std::uint64_t total = outline.ByteSizeLong() + model_without_graph(model).size();
  for (const auto& [name, content] : model.initializers) {
    const auto& constant = std::get<Constant>(content);
    total +=
        initializer_header(name, constant).size() + byte_count(constant.type(), constant.shape());
  }
  const std::vector<Initializer> inside =
      total + field_header(kModelGraph, total).size() > kMaxMessageBytes
          ? write_external_data(model, outline, file.string() + ".data")
          : model.initializers;
  const std::string graph = outline.SerializeAsString();
  std::vector<std::pair<std::string, Constant>> weights;
  std::uint64_t graph_bytes = graph.size();
  for (const auto& [name, content] : inside) {
    const auto& constant = std::get<Constant>(content);
    weights.emplace_back(initializer_header(name, constant), constant);
    graph_bytes += weights.back().first.size() + byte_count(constant.type(), constant.shape());
  }
  const std::string start = model_without_graph(model) + field_header(kModelGraph, graph_bytes);
  if (start.size() + graph_bytes > kMaxMessageBytes)
    fail("cannot write {}: its {} bytes pass ONNX's limit of 2 GiB for one file", file.string(),
         start.size() + graph_bytes);

  replace_file(file, [&](std::ostream& stream) {
    stream << start << graph;
    for (const auto& [header, constant] : weights) {
      stream << header;
      write_elements(stream, constant);
    }
  });
}

ValueInfo describe(const TensorInfo& tensor) {
  ValueInfo info{tensor.name, tensor.type, std::vector<Dimension>()};
  for (const std::int64_t size : tensor.shape) info.shape->push_back({size});
  return info;
}

}  // namespace tandem::onnx

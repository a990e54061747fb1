// From an ONNX file to the structs of onnx_model.hpp.
#include <tandem_onnx.pb.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/block_weights.hpp"
#include "formats/onnx/model.hpp"
#include "formats/onnx/subgraphs.hpp"
#include "formats/onnx/wire.hpp"

namespace tandem::onnx {
namespace {

namespace fs = std::filesystem;
using graph::Constant;
using SharedFile = std::shared_ptr<const InputFile>;

// Element types that the installed onnx.proto may be too old to have.
constexpr int kUint4 = 21;
constexpr int kInt4 = 22;

std::string domain_name(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::uint64_t parse_byte_count(const proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    fail("its external data has the {} '{}'", entry.key(), text);
  return count;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// The typed lists hold each element in the low bytes of a number at least as wide.
template <class List>
Constant from_list(const List& list, DataType type, const Shape& shape) {
  if (static_cast<std::size_t>(list.size()) != element_count(shape))
    fail("it has {} elements, not the {} of its shape, {}", list.size(), element_count(shape),
         to_string(shape));
  Tensor tensor(type, shape);
  const std::size_t size = element_size(type);
  std::byte* element = tensor.bytes().data();
  for (const auto value : list) std::memcpy(std::exchange(element, element + size), &value, size);
  return Constant::derived(tensor);
}

Constant from_file(const SharedFile& file, std::uint64_t offset, std::uint64_t size, DataType type,
                   const Shape& shape) {
  if (size != byte_count(type, shape))
    fail("it has {} bytes, not the {} of {} {}", size, byte_count(type, shape), to_string(type),
         to_string(shape));
  if (offset > file->size() || size > file->size() - offset)
    fail("its data ends beyond the {} bytes of {}", file->size(), file->path().string());
  return Constant::stored(
      type, shape, file->identity(), offset,
      [file, offset](std::span<std::byte> destination) { file->read(offset, destination); });
}

/// `indices` has a row-major position for each value, or else a row of coordinates.
Constant from_sparse(const Constant& values, const Constant& indices, const Shape& shape) {
  const auto count = static_cast<std::int64_t>(element_count(values.shape()));
  const Shape extents =
      indices.shape().size() == 1 ? Shape{static_cast<std::int64_t>(element_count(shape))} : shape;
  if (indices.shape() != Shape{count} && indices.shape() != Shape{count, std::ssize(shape)})
    fail("its indices {} do not fit its {} values", to_string(indices.shape()), count);
  const auto read = [=](std::span<std::byte> dense) {
    const Tensor elements = values.read();
    const Tensor coordinates = indices.converted(DataType::kInt64).read();
    const std::int64_t* next = coordinates.values<std::int64_t>().data();
    const std::size_t size = element_size(values.type());
    std::ranges::fill(dense, std::byte{0});
    for (std::int64_t i = 0; i < count; ++i) {
      std::int64_t position = 0;
      for (const std::int64_t extent : extents) {
        if (*next < 0 || *next >= extent)
          fail("a sparse tensor of {} has the index {}", to_string(shape), *next);
        position = position * extent + *next++;
      }
      std::memcpy(&dense[position * size], &elements.bytes()[i * size], size);
    }
  };
  return Constant::derived(values.type(), shape,
                           fmt::format("sparse {} {}", values.id(), indices.id()), read,
                           Constant::is_lasting(values.id()) ? &indices : &values);
}

ValueInfo to_value_info(const proto::ValueInfoProto& value) {
  const auto& tensor = value.type().tensor_type();
  ValueInfo info{.name = value.name(), .type = data_type(tensor.elem_type())};
  info.is_container = value.type().has_sequence_type() || value.type().has_optional_type();
  if (!tensor.has_shape()) return info;
  auto& shape = info.shape.emplace();
  for (const auto& dimension : tensor.shape().dim()) {
    // Some exporters write an open dimension as -1, in either field. That is no name to share.
    shape.push_back({.name = dimension.dim_param() == "-1" ? "" : dimension.dim_param()});
    if (dimension.has_dim_value() && dimension.dim_value() >= 0)
      shape.back().size = dimension.dim_value();
  }
  return info;
}

/// The fields of a message that the installed onnx.proto may be too old to have.
template <class Fields, class Proto>
Fields later_fields(const Proto& message) {
  Fields fields;
  if (!fields.ParseFromString(message.SerializeAsString())) fail("it is damaged");
  return fields;
}

class Reader {
 public:
  explicit Reader(const fs::path& path) : file_(std::make_shared<InputFile>(path)) {}

  Model model() {
    const auto source = parse<proto::ModelProto>(Message::kModel);
    if (!source.has_graph()) fail("it is not an ONNX model: it holds no graph");
    Model model = to_graph(source.graph());
    for (const auto& opset : source.opset_import())
      model.opsets[domain_name(opset.domain())] = opset.version();
    for (const auto& entry : source.metadata_props()) model.metadata[entry.key()] = entry.value();
    for (const auto& function : source.functions()) add_function(function, model);
    return model;
  }

  Tensor tensor() { return to_constant(parse<proto::TensorProto>(Message::kTensor)).read(); }

 private:
  template <class Proto>
  Proto parse(Message message) {
    WireOutline outline = read_outline(*file_, message);
    extents_ = std::move(outline.extents);
    Proto parsed;
    if (!parsed.ParseFromString(outline.message))
      fail("it is no ONNX or TFLite file, or is damaged");
    return parsed;
  }

  Model to_graph(const proto::GraphProto& graph) {
    Model model;
    for (const auto& value : graph.input()) model.inputs.push_back(to_value_info(value));
    for (const auto& value : graph.output()) model.outputs.push_back(to_value_info(value));
    for (const auto& value : graph.value_info())
      model.intermediates.push_back(to_value_info(value));
    for (const auto& tensor : graph.initializer())
      model.initializers.push_back(
          {tensor.name(), try_constant<decltype(Initializer::content)>(tensor)});
    for (const auto& tensor : graph.sparse_initializer())
      model.initializers.push_back(
          {tensor.values().name(), try_constant<decltype(Initializer::content)>(tensor)});
    // Old files list their weights as inputs too.
    std::set<std::string_view> weights;
    for (const Initializer& weight : model.initializers) weights.insert(weight.name);
    std::erase_if(model.inputs,
                  [&](const ValueInfo& input) { return weights.contains(input.name); });
    for (const auto& node : graph.node()) model.nodes.push_back(to_node(node));
    return model;
  }

  Node to_node(const proto::NodeProto& source) {
    Node node{.name = source.name(),
              .op = source.op_type(),
              .inputs = {source.input().begin(), source.input().end()},
              .outputs = {source.output().begin(), source.output().end()},
              .domain = domain_name(source.domain())};
    for (const auto& attribute : source.attribute()) {
      if (attribute.has_ref_attr_name())
        node.references[attribute.name()] = attribute.ref_attr_name();
      else if (attribute.type() == proto::AttributeProto::GRAPH)
        node.subgraphs[attribute.name()] = std::make_shared<const Model>(to_graph(attribute.g()));
      else
        node.attributes.insert_or_assign(attribute.name(), to_attribute(attribute));
    }
    find_captures(node);
    if (!node.domain.empty())
      node.overload = later_fields<proto::LaterNodeFields>(source).overload();
    return node;
  }

  void add_function(const proto::FunctionProto& source, Model& model) {
    const auto later = later_fields<proto::LaterFunctionFields>(source);
    Function function{.inputs = {source.input().begin(), source.input().end()},
                      .outputs = {source.output().begin(), source.output().end()}};
    for (const auto& attribute : later.attribute_proto())
      function.defaults.insert_or_assign(attribute.name(), to_attribute(attribute));
    for (const auto& opset : source.opset_import())
      function.opsets[domain_name(opset.domain())] = opset.version();
    for (const auto& node : source.node()) function.nodes.push_back(to_node(node));
    model.functions[{domain_name(source.domain()), source.name(), later.overload()}] =
        std::move(function);
  }

  Attribute to_attribute(const proto::AttributeProto& source) {
    using Type = proto::AttributeProto;
    switch (source.type()) {
      case Type::INT: return graph::Attribute(source.i());
      case Type::FLOAT: return graph::Attribute(source.f());
      case Type::STRING: return graph::Attribute(source.s());
      case Type::INTS: return graph::Ints(source.ints().begin(), source.ints().end());
      case Type::STRINGS:
        return std::vector<std::string>(source.strings().begin(), source.strings().end());
      case Type::FLOATS: return std::vector(source.floats().begin(), source.floats().end());
      case Type::TENSOR: return try_constant<Attribute>(source.t());
      default: return Unusable{"its type is " + Type::AttributeType_Name(source.type())};
    }
  }

  template <class Result, class Proto>
  Result try_constant(const Proto& tensor) {
    try {
      if constexpr (std::is_same_v<Proto, proto::TensorProto>) {
        if (tensor.data_type() == kUint4 || tensor.data_type() == kInt4) return to_nibbles(tensor);
      }
      return to_constant(tensor);
    } catch (const Error& error) {
      return Unusable{error.what()};
    }
  }

  Unusable to_nibbles(const proto::TensorProto& tensor) {
    const Shape shape(tensor.dims().begin(), tensor.dims().end());
    const auto bytes = static_cast<std::int64_t>((element_count(shape) + 1) / 2);
    return {"its element type has 4 bits, which is supported only for weights that are dequantised",
            std::make_shared<const PackedIntegers>(
                PackedIntegers{elements_of(tensor, DataType::kUint8, {bytes}), 4,
                               tensor.data_type() == kInt4, shape})};
  }

  Constant to_constant(const proto::SparseTensorProto& tensor) {
    return from_sparse(to_constant(tensor.values()), to_constant(tensor.indices()),
                       {tensor.dims().begin(), tensor.dims().end()});
  }

  Constant to_constant(const proto::TensorProto& tensor) {
    const auto type = data_type(tensor.data_type());
    if (!type) fail("its element type, ONNX's number {}, is not supported", tensor.data_type());
    return elements_of(tensor, *type, {tensor.dims().begin(), tensor.dims().end()});
  }

  Constant elements_of(const proto::TensorProto& tensor, DataType type, const Shape& shape) {
    if (tensor.data_location() == proto::TensorProto::EXTERNAL)
      return from_external_data(tensor, type, shape);
    if (tensor.has_segment()) {
      const Extent& extent = extents_.at(tensor.segment().begin());
      if (extent.is_float_data && type != DataType::kFloat32)
        fail("it is {} but holds float32 elements", to_string(type));
      return from_file(file_, extent.offset, extent.size, type, shape);
    }
    switch (type) {
      case DataType::kFloat32: return from_list(tensor.float_data(), type, shape);
      case DataType::kFloat64: return from_list(tensor.double_data(), type, shape);
      case DataType::kInt64: return from_list(tensor.int64_data(), type, shape);
      case DataType::kUint32:
      case DataType::kUint64: return from_list(tensor.uint64_data(), type, shape);
      default: return from_list(tensor.int32_data(), type, shape);
    }
  }

  Constant from_external_data(const proto::TensorProto& tensor, DataType type, const Shape& shape) {
    std::string location;
    std::uint64_t offset = 0;
    std::uint64_t length = byte_count(type, shape);
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = parse_byte_count(entry);
      if (entry.key() == "length") length = parse_byte_count(entry);
    }
    SharedFile& file = external_files_[location];
    if (!file) file = std::make_shared<InputFile>(external_path(location));
    return from_file(file, offset, length, type, shape);
  }

  /// A model must not make its user read other files. A link may lead to where the model really
  /// lies, because download caches link both files into one store.
  fs::path external_path(const std::string& location) const {
    const fs::path folder = fs::absolute(file_->path()).parent_path();
    fs::path path = folder / location;
    std::error_code unresolved;  // Gives an empty path, which is inside nothing.
    const fs::path target = fs::weakly_canonical(path, unresolved);
    if (location.find('\0') != std::string::npos ||
        !is_inside(path.lexically_normal(), folder.lexically_normal()) ||
        !(is_inside(target, fs::canonical(folder, unresolved)) ||
          is_inside(target, fs::canonical(file_->path(), unresolved).parent_path())))
      fail("its external data, '{}', lies outside the model's folder", location);
    return path;
  }

  SharedFile file_;
  std::vector<Extent> extents_;
  std::map<std::string, SharedFile> external_files_;
};

}  // namespace

Model read_model(const fs::path& file) {
  Reader reader(file);
  return in_context(file.string(), [&] { return reader.model(); });
}

Tensor read_tensor(const fs::path& file) {
  Reader reader(file);
  return in_context(file.string(), [&] { return reader.tensor(); });
}

std::optional<DataType> data_type(std::int64_t onnx_type) {
  using Type = proto::TensorProto;
  const bool known = onnx_type >= Type::FLOAT && onnx_type <= Type::BFLOAT16 &&
                     onnx_type != Type::STRING && onnx_type != Type::COMPLEX64 &&
                     onnx_type != Type::COMPLEX128;
  if (!known) return {};
  return static_cast<DataType>(onnx_type);
}

}  // namespace tandem::onnx

#include "support/tflite/file_maker.hpp"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <bit>

#include "runtime/internals.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

using Link = flatbuffers::Offset<void>;
/// A field of one byte is written as an int: its first byte is the one that is read.
using Field = std::variant<int, std::uint64_t, Link>;

class Writer {
 public:
  Link table(const std::map<int, Field>& fields) {
    const auto start = builder_.StartTable();
    for (const auto& [id, field] : fields) {
      const auto slot = flatbuffers::FieldIndexToOffset(id);
      if (const auto* link = std::get_if<Link>(&field)) builder_.AddOffset(slot, *link);
      if (const auto* number = std::get_if<int>(&field)) builder_.AddElement(slot, *number);
      if (const auto* wide = std::get_if<std::uint64_t>(&field)) builder_.AddElement(slot, *wide);
    }
    return builder_.EndTable(start);
  }
  template <class T>
  Link list(const std::vector<T>& items) {
    return builder_.CreateVector(items).Union();
  }
  Link dims(const Shape& shape) { return list(std::vector<int>(shape.begin(), shape.end())); }
  /// Serves for a list of bytes too.
  Link text(const std::string& content) { return builder_.CreateString(content).Union(); }

  std::string finish(Link root) {
    builder_.Finish(root, "TFL3");
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  flatbuffers::FlatBufferBuilder builder_;
};

Link write_tensor(Writer& out, const FileMaker::TensorEntry& tensor, int buffer) {
  const std::map<DataType, int> types{{DataType::kFloat32, 0}, {DataType::kFloat16, 1},
                                      {DataType::kInt32, 2},   {DataType::kInt64, 4},
                                      {DataType::kBool, 6},    {DataType::kInt16, 7},
                                      {DataType::kInt8, 9}};
  const Link scales = out.list(std::vector<float>(tensor.has_scale ? 1 : 0, 0.5F));
  return out.table({{0, out.dims(tensor.shape)},
                    {1, types.at(tensor.type)},
                    {2, buffer},
                    {3, out.text(tensor.name)},
                    {4, out.table({{2, scales}})},
                    {5, tensor.is_variable ? 1 : 0},
                    {7, out.dims(tensor.signature)}});
}

Link write_operator(Writer& out, const FileMaker::OperatorEntry& op, int code_index) {
  std::map<int, Field> options;
  for (const auto& field : op.options.fields) {
    options.emplace(options.size(),
                    std::visit([](auto number) { return std::bit_cast<int>(number); }, field));
  }
  return out.table({{0, code_index},
                    {1, out.list(op.inputs)},
                    {2, out.list(op.outputs)},
                    {3, int{op.options.kind}},
                    {4, out.table(options)},
                    {5, out.text(op.custom_options)}});
}

}  // namespace

int FileMaker::tensor(const Shape& shape, DataType type) {
  tensors.push_back({shape, type, "t" + std::to_string(tensors.size())});
  return static_cast<int>(tensors.size()) - 1;
}

int FileMaker::input(const Shape& shape) {
  inputs.push_back(tensor(shape));
  tensors.back().signature = shape;
  std::ranges::replace(tensors.back().shape, -1, 1);
  return inputs.back();
}

int FileMaker::constant(const Tensor& content) {
  const int id = tensor(content.shape(), content.type());
  tensors[id].content.assign(reinterpret_cast<const char*>(content.bytes().data()),
                             content.bytes().size());
  return id;
}

int FileMaker::numbers(const Shape& shape, const std::vector<float>& values) {
  return constant(float_tensor(shape, values));
}

int FileMaker::list(const std::vector<float>& integers) {
  return constant(float_tensor({std::ssize(integers)}, integers).converted(DataType::kInt32));
}

int FileMaker::op(int code, const std::vector<int>& operands, const Options& options,
                  DataType type) {
  outputs = {tensor({}, type)};
  operators.push_back({code, operands, outputs, options});
  return outputs[0];
}

int FileMaker::channels_first(int image) {
  return op(kMaxPool, {image}, {kPoolOptions, {kValid, 1, 1, 1, 1}});
}

std::string FileMaker::flatbuffer(std::size_t weights_offset) const {
  Writer out;
  std::vector<Link> buffers{out.table({})};
  std::vector<Link> tensor_tables;
  for (const TensorEntry& entry : tensors) {
    tensor_tables.push_back(write_tensor(out, entry, static_cast<int>(buffers.size())));
    buffers.push_back(weights_outside ? out.table({{1, weights_offset}, {2, entry.content.size()}})
                                      : out.table({{0, out.text(entry.content)}}));
    weights_offset += entry.content.size();
  }
  std::vector<Link> codes;
  std::vector<Link> operator_tables;
  for (const OperatorEntry& entry : operators) {
    operator_tables.push_back(write_operator(out, entry, static_cast<int>(codes.size())));
    codes.push_back(out.table({{0, std::min(entry.code, 127)},
                               {1, out.text(entry.custom_name)},
                               {3, entry.code < 127 ? 0 : entry.code}}));
  }
  const Link main = out.table({{0, out.list(tensor_tables)},
                               {1, out.list(inputs)},
                               {2, out.list(outputs)},
                               {3, out.list(operator_tables)}});
  return out.finish(out.table({{0, version},
                               {1, out.list(codes)},
                               {2, out.list(std::vector{main})},
                               {4, out.list(buffers)}}));
}

std::string FileMaker::bytes() const {
  if (!weights_outside) return flatbuffer(0);
  std::string content = flatbuffer(flatbuffer(0).size());
  for (const TensorEntry& entry : tensors) content += entry.content;
  return content;
}

Network FileMaker::load(const InputShapes& shapes) const { return load_bytes(bytes(), shapes); }

Network FileMaker::load_bytes(const std::string& content, const InputShapes& shapes) const {
  return Network::load(folder_.write(path().filename().string(), content), shapes);
}

std::size_t count_layers(const Network& network, const std::string& op) {
  return std::ranges::count(Internals::graph(network).nodes, op, &graph::Node::op);
}

}  // namespace tandem::test

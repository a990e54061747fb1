#include "formats/tflite/model.hpp"

#include <flatbuffers/flexbuffers.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <tuple>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/half_casts.hpp"
#include "graph/quantisation.hpp"
#include "schema_generated.h"

namespace tandem::tflite {
namespace {

using graph::Ints;
template <class T>
using List = flatbuffers::Vector<T>;
template <class T>
using Tables = List<flatbuffers::Offset<T>>;

constexpr std::uint32_t kFormatVersion = 3;

// The format leaves out a list or a text that is empty.
template <class T>
std::uint32_t count(const List<T>* list) {
  return list == nullptr ? 0 : list->size();
}
Ints numbers(const List<std::int32_t>* list) {
  return list == nullptr ? Ints{} : Ints(list->begin(), list->end());
}
std::string text(const flatbuffers::String* string) {
  return string == nullptr ? std::string() : string->str();
}

template <class T>
const T& entry(const Tables<T>* list, std::uint32_t index, std::string_view kind) {
  if (index >= count(list))
    fail("it is damaged: it refers to {} {}, but has {}", kind, index, count(list));
  return *list->Get(index);
}

std::optional<DataType> data_type(wire::ElementType type) {
  using enum wire::ElementType;
  switch (type) {
    case FLOAT16: return DataType::kFloat16;
    case BFLOAT16: return DataType::kBfloat16;
    case FLOAT32: return DataType::kFloat32;
    case FLOAT64: return DataType::kFloat64;
    case INT8: return DataType::kInt8;
    case INT16: return DataType::kInt16;
    case INT32: return DataType::kInt32;
    case INT64: return DataType::kInt64;
    case UINT8: return DataType::kUint8;
    case UINT16: return DataType::kUint16;
    case UINT32: return DataType::kUint32;
    case UINT64: return DataType::kUint64;
    case BOOL: return DataType::kBool;
    default: return {};
  }
}

std::string name_or_number(const char* name, std::string_view kind, int number) {
  return *name != '\0' ? name : fmt::format("{} {}", kind, number);
}

/// Copies each field that this table has.
template <class Table>
void read_fields(const Table* table, Options& options) {
  if (table == nullptr) return;
#define TANDEM_COPY_FIELD(field)              \
  if constexpr (requires { table->field(); }) \
  options.field = static_cast<decltype(options.field)>(table->field())
  TANDEM_COPY_FIELD(activation);
  TANDEM_COPY_FIELD(padding);
  TANDEM_COPY_FIELD(axis);
  TANDEM_COPY_FIELD(batch_dims);
  TANDEM_COPY_FIELD(block);
  TANDEM_COPY_FIELD(radius);
  TANDEM_COPY_FIELD(alpha);
  TANDEM_COPY_FIELD(beta);
  TANDEM_COPY_FIELD(bias);
  TANDEM_COPY_FIELD(keep_dims);
  TANDEM_COPY_FIELD(shuffled_weights);
  TANDEM_COPY_FIELD(transpose_a);
  TANDEM_COPY_FIELD(transpose_b);
  TANDEM_COPY_FIELD(approximate);
  TANDEM_COPY_FIELD(align_corners);
  TANDEM_COPY_FIELD(half_pixel);
  TANDEM_COPY_FIELD(symmetric);
  TANDEM_COPY_FIELD(end_is_offset);
  TANDEM_COPY_FIELD(begin_mask);
  TANDEM_COPY_FIELD(end_mask);
  TANDEM_COPY_FIELD(ellipsis_mask);
  TANDEM_COPY_FIELD(new_axis_mask);
  TANDEM_COPY_FIELD(shrink_mask);
#undef TANDEM_COPY_FIELD
  if constexpr (requires { table->stride_x(); })
    options.strides = {table->stride_y(), table->stride_x()};
  if constexpr (requires { table->dilation_x(); })
    options.dilations = {table->dilation_y(), table->dilation_x()};
  if constexpr (requires { table->width(); }) options.window = {table->height(), table->width()};
  if constexpr (requires { table->own_quantisation(); }) {
    if (count(table->own_quantisation()) != 0)
      fail("a FULLY_CONNECTED has a quantisation scheme of its own, which is not supported");
  }
  if constexpr (requires { table->dims(); }) options.dims = numbers(table->dims());
}

template <class... Kinds>
Options read_one_of(const wire::Operator& source) {
  Options options;
  (read_fields(source.settings_as<Kinds>(), options), ...);
  return options;
}

Options read_options(const wire::Operator& source) {
  using namespace wire;
  return read_one_of<Conv, Depthwise, TransposedConv, Pool, FullyConnected, BatchMatMul, Add, Sub,
                     Mul, Div, L2Norm, Softmax, LeakyRelu, Gelu, Lrn, Reduce, Bilinear, Nearest,
                     Concat, Pack, Unpack, Gather, Reshape, Squeeze, SpaceToDepth, DepthToSpace,
                     MirrorPad, StridedSlice>(source);
}

bool is_whole(const flexbuffers::Reference& value) { return value.IsIntOrUint() || value.IsBool(); }

template <class Vector>
std::optional<graph::Attribute> list_attribute(const Vector& items) {
  Ints wholes;
  std::vector<float> reals;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (is_whole(items[i])) {
      wholes.push_back(items[i].AsInt64());
    } else if (!items[i].IsFloat()) {
      return {};
    }
    reals.push_back(items[i].AsFloat());
  }
  if (wholes.size() == reals.size()) return wholes;
  return reals;
}

std::optional<graph::Attribute> attribute(const flexbuffers::Reference& value) {
  if (is_whole(value)) return value.AsInt64();
  if (value.IsFloat()) return value.AsFloat();
  if (value.IsString()) return value.AsString().str();
  if (value.IsTypedVector()) return list_attribute(value.AsTypedVector());
  if (value.IsFixedTypedVector()) return list_attribute(value.AsFixedTypedVector());
  if (value.IsUntypedVector()) return list_attribute(value.AsVector());
  return {};
}

/// The converter writes a FlexBuffers map, but an operator's author may store any bytes.
graph::Attributes custom_attributes(const std::vector<std::uint8_t>& bytes) {
  if (bytes.empty()) return {};
  graph::Attributes raw{{"custom_options", std::string(bytes.begin(), bytes.end())}};
  std::vector<std::uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(bytes.data(), bytes.size(), &visited)) return raw;
  const flexbuffers::Reference root = flexbuffers::GetRoot(bytes);
  if (!root.IsMap() || root.AsMap().Keys().size() != root.AsMap().size()) return raw;
  graph::Attributes attributes;
  for (std::size_t i = 0; i < root.AsMap().size(); ++i) {
    const auto value = attribute(root.AsMap().Values()[i]);
    if (!value) return raw;
    attributes[root.AsMap().Keys()[i].AsKey()] = *value;
  }
  return attributes;
}

void read_scales(const wire::Quantisation& source, TensorRecord& record) {
  // Converters leave ranges and scales on floats and on indices too.
  const bool is_wide = record.type == DataType::kInt32 || record.type == DataType::kInt64;
  const bool has_scales =
      count(source.scale()) > 1 || (count(source.scale()) == 1 && source.scale()->Get(0) != 0);
  if (computed_type(record.type) == DataType::kFloat32 || record.type == DataType::kBool ||
      (is_wide && !record.constant) || (!has_scales && source.details_type() == 0)) {
    return;
  }
  const std::vector<float> scale =
      has_scales ? std::vector<float>(source.scale()->begin(), source.scale()->end())
                 : std::vector<float>();
  Ints zero(count(source.zero()));  // The verifier does not check that these are aligned.
  if (!zero.empty()) std::memcpy(zero.data(), source.zero()->Data(), zero.size() * sizeof(zero[0]));
  if (zero.size() <= 1) zero = Ints(scale.size(), zero.empty() ? 0 : zero[0]);
  // Some converters gave a bias the axis of its weights.
  const std::int64_t axis = record.shape.size() == 1 ? 0 : source.axis();

  if (source.details_type() != 0) {
    record.obstacle = "is quantised by blocks or by a custom scheme";
  } else if (!graph::is_8_bit(record.type) && record.type != DataType::kInt32) {
    record.obstacle = fmt::format("is quantised to {}", to_string(record.type));
  } else if (scale.size() > 1 && !record.constant) {
    record.obstacle = "is computed and has a scale for each channel";
  } else {
    record.scales = graph::Attributes{{"scale", scale}, {"zero", zero}, {"axis", axis}};
  }
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : file_(std::make_shared<InputFile>(path)) {}

  Model model() {
    read_flatbuffer();
    if (root_->version() != kFormatVersion)
      fail("it has version {} of the TFLite format, not {}", root_->version(), kFormatVersion);
    main_ = &entry(root_->subgraphs(), 0, "subgraph");

    Model model{.inputs = tensor_ids(main_->inputs()), .outputs = tensor_ids(main_->outputs())};
    graph::check_layer_count(count(main_->operators()));
    for (std::uint32_t i = 0; i < count(main_->tensors()); ++i) model.tensors.push_back(tensor(i));
    for (std::uint32_t i = 0; i < count(main_->operators()); ++i)
      model.operators.push_back(read_operator(*main_->operators()->Get(i)));
    return model;
  }

 private:
  /// Weights or a zip may follow the flatbuffer, and nothing says where it ends. So twice as much
  /// is read until it verifies. The pages that are never written take no memory.
  void read_flatbuffer() {
    constexpr std::size_t kFirstBytes = 1 << 20;
    const std::size_t most =
        std::min<std::uint64_t>(file_->size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
    head_ = allocate_aligned(most);
    for (std::size_t size = 0; size < most;) {
      const std::size_t more = std::min(std::max(size, kFirstBytes), most - size);
      file_->read(size, {head_.get() + size, more});
      size += more;
      flatbuffers::Verifier verifier(head(), size);
      if (!wire::VerifyModelBuffer(verifier)) continue;
      root_ = wire::GetModel(head());
      return;
    }
    fail("this TFLite file is damaged or cut short");
  }

  const std::uint8_t* head() const { return reinterpret_cast<const std::uint8_t*>(head_.get()); }

  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  Extent locate(const List<std::uint8_t>* inside, const Extent& outside) const {
    if (count(inside) != 0) return {std::uint64_t(inside->data() - head()), inside->size()};
    if (outside.offset <= 1) return {};
    if (outside.offset > file_->size() || outside.size > file_->size() - outside.offset) {
      fail("the file is cut short: it has {} bytes, but {} are needed at offset {}", file_->size(),
           outside.size, outside.offset);
    }
    return outside;
  }

  std::vector<TensorId> tensor_ids(const List<std::int32_t>* list, bool optional = false) const {
    std::vector<TensorId> ids;
    for (const std::int64_t id : numbers(list)) {
      if (!optional || id != kNoTensor) entry(main_->tensors(), id, "tensor");
      ids.push_back(id);
    }
    return ids;
  }

  TensorRecord tensor(std::uint32_t index) {
    const wire::Tensor& source = *main_->tensors()->Get(index);
    TensorRecord record{.name = text(source.name()), .shape = numbers(source.shape())};
    if (record.name.empty()) record.name = fmt::format("tensor_{}", index);
    record.signature = count(source.signature()) != 0 ? numbers(source.signature()) : record.shape;
    const auto type = data_type(source.type());
    record.type = type.value_or(DataType::kFloat32);
    if (!type) {
      record.obstacle = "holds " + name_or_number(EnumNameElementType(source.type()), "type",
                                                  static_cast<int>(source.type()));
    } else if (source.sparsity() != nullptr) {
      record.obstacle = "is sparse";
    } else if (source.is_variable()) {
      record.obstacle = "keeps state between runs";
    } else if (source.external_buffer() != 0) {
      record.obstacle = "is stored in another file";
    } else {
      record.constant = in_context("tensor '" + record.name + "'",
                                   [&] { return constant(record, source.buffer()); });
      if (source.quantisation() != nullptr) read_scales(*source.quantisation(), record);
    }
    return record;
  }

  std::optional<graph::Constant> constant(const TensorRecord& record, std::uint32_t index) {
    // The shape of a scalar, or a list of no axes: there is nothing to store.
    if (record.signature == Shape{0}) return graph::Constant(Tensor(record.type, {0}));
    if (index == 0) return {};
    const wire::Buffer& buffer = entry(root_->buffers(), index, "buffer");
    const Extent extent = locate(buffer.data(), {buffer.offset(), buffer.size()});
    if (extent.size == 0) return {};
    const std::size_t needed = byte_count(record.type, record.shape);
    if (extent.size < needed) {
      fail("{} {} takes {} bytes, but the file holds {}", to_string(record.type),
           to_string(record.shape), needed, extent.size);
    }
    const auto read = [file = file_, extent](std::span<std::byte> destination) {
      file->read(extent.offset, destination);
    };
    const auto shared = constants_
                            .try_emplace({extent.offset, record.type, record.shape}, record.type,
                                         record.shape, read)
                            .first;
    return shared->second.converted(computed_type(record.type));
  }

  Operator read_operator(const wire::Operator& source) const {
    const wire::OperatorCode& codes = entry(root_->codes(), source.code_index(), "operator code");
    const auto code = std::max(codes.code(), static_cast<wire::Builtin>(codes.narrow_code()));
    Operator result{.is_custom = code == wire::Builtin::CUSTOM,
                    .inputs = tensor_ids(source.inputs(), true),
                    .outputs = tensor_ids(source.outputs())};
    if (!result.is_custom) {
      result.name =
          name_or_number(EnumNameBuiltin(code), "built-in operator", static_cast<int>(code));
      result.options = read_options(source);
      return result;
    }
    result.name = text(codes.custom_name());
    const Extent extent = locate(source.custom_options(),
                                 {source.custom_options_offset(), source.custom_options_size()});
    std::vector<std::uint8_t> bytes(extent.size);
    file_->read(extent.offset, std::as_writable_bytes(std::span(bytes)));
    result.custom_attributes = custom_attributes(bytes);
    return result;
  }

  std::shared_ptr<const InputFile> file_;
  std::shared_ptr<std::byte> head_;
  /// By offset, type and shape, so that tensors which share their bytes are packed once.
  std::map<std::tuple<std::uint64_t, DataType, Shape>, graph::Constant> constants_;
  const wire::Model* root_ = nullptr;
  const wire::Subgraph* main_ = nullptr;
};

}  // namespace

Model read_model(const std::filesystem::path& file) {
  Reader reader(file);
  return in_context(file.string(), [&] { return reader.model(); });
}

}  // namespace tandem::tflite

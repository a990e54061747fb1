#include "formats/tflite/model.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/block_weights.hpp"
#include "formats/half_casts.hpp"
#include "formats/tflite/inline_weights.hpp"
#include "formats/tflite/rewrites.hpp"
#include "formats/tflite/stages.hpp"
#include "formats/tflite/stored_weights.hpp"
#include "formats/tflite/wire.hpp"
#include "graph/block_operators.hpp"
#include "graph/quantisation.hpp"

namespace tandem::tflite {
namespace {

constexpr std::uint32_t kFormatVersion = 3;

std::optional<DataType> data_type(wire::ElementType type) {
  using enum wire::ElementType;
  switch (type) {
    case FLOAT16: return DataType::kFloat16;
    case BFLOAT16: return DataType::kBfloat16;
    case FLOAT32: return DataType::kFloat32;
    case FLOAT64: return DataType::kFloat64;
    case INT2:
    case INT4:
    case UINT4:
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

/// 0 for a type whose elements have whole bytes.
int packed_bits(wire::ElementType type) {
  using enum wire::ElementType;
  return type == INT2 ? 2 : type == INT4 || type == UINT4 ? 4 : 0;
}

Ints index_list(wire::IndexList kind, const void* table) {
  const auto read = [](const auto* list) {
    return list == nullptr || list->values() == nullptr
               ? Ints{}
               : Ints(list->values()->begin(), list->values()->end());
  };
  switch (kind) {
    case wire::IndexList::Int32List: return read(static_cast<const wire::Int32List*>(table));
    case wire::IndexList::Uint16List: return read(static_cast<const wire::Uint16List*>(table));
    case wire::IndexList::Uint8List: return read(static_cast<const wire::Uint8List*>(table));
    default: return {};
  }
}

Sparsity read_sparsity(const wire::Sparsity& source) {
  Sparsity sparsity{numbers(source.order()), numbers(source.blocked_axes())};
  for (std::uint32_t i = 0; i < count(source.levels()); ++i) {
    const wire::SparseLevel& level = *source.levels()->Get(i);
    sparsity.levels.push_back({level.is_compressed(), level.size(),
                               index_list(level.segments_type(), level.segments()),
                               index_list(level.indices_type(), level.indices())});
  }
  return sparsity;
}

/// A tensor can have only one name, so a second one goes to a copy.
void name_ports(Model& model, const wire::Signature& signature) {
  std::set<TensorId> named;
  const auto ports = [&](const Tables<wire::NamedTensor>* list) {
    std::vector<TensorId> ids;
    for (std::uint32_t i = 0; i < count(list); ++i) {
      const std::uint32_t index = list->Get(i)->tensor();
      if (index >= model.tensors.size()) fail("it is damaged: a signature names tensor {}", index);
      auto id = static_cast<TensorId>(index);
      if (!named.insert(id).second) {
        const TensorId copy = add_tensor(model, model.tensors[id]);
        model.operators.push_back({.name = kCopy, .inputs = {id}, .outputs = {copy}});
        id = copy;
      }
      model.tensors[id].name = text(list->Get(i)->name());
      ids.push_back(id);
    }
    return ids;
  };
  model.inputs = ports(signature.inputs());
  model.outputs = ports(signature.outputs());
}

std::string name_or_number(const char* name, std::string_view kind, int number) {
  return *name != '\0' ? name : fmt::format("{} {}", kind, number);
}

void read_scales(const wire::Quantisation& source, bool is_requantised, TensorRecord& record) {
  // Converters leave ranges and scales on floats and on indices too.
  const bool is_index = element_size(record.type) >= 4 && !record.constant && !is_requantised;
  const bool has_scales =
      count(source.scale()) > 1 || (count(source.scale()) == 1 && source.scale()->Get(0) != 0);
  if (computed_type(record.type) == DataType::kFloat32 || record.type == DataType::kBool ||
      is_index || (!has_scales && source.details_type() == wire::Scheme::NONE)) {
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

  if (source.details_type() != wire::Scheme::NONE) {
    record.obstacle = "is quantised by a custom scheme, or by blocks of an unusual kind";
  } else if (is_float(record.type)) {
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

  Model model(const std::string& signature) {
    read_flatbuffer();
    if (root_->version() != kFormatVersion)
      fail("it has version {} of the TFLite format, not {}", root_->version(), kFormatVersion);
    if (signature.empty()) return read_subgraph(0, 0);
    std::vector<std::string> known;
    for (std::uint32_t i = 0; i < count(root_->signatures()); ++i) {
      const wire::Signature& source = *root_->signatures()->Get(i);
      if (known.emplace_back(text(source.name())) != signature) continue;
      Model chosen = read_subgraph(source.subgraph(), 0);
      name_ports(chosen, source);
      return chosen;
    }
    fail("it has no signature '{}'; it has {}", signature, known.empty() ? "none" : join(known));
  }

 private:
  Model read_subgraph(std::uint32_t index, int depth) {
    const wire::Subgraph& source = entry(root_->subgraphs(), index, "subgraph");
    Model model{.inputs = tensor_ids(source, source.inputs()),
                .outputs = tensor_ids(source, source.outputs())};
    graph::check_layer_count(count(source.operators()));
    std::set<TensorId> requantised;
    for (std::uint32_t i = 0; i < count(source.operators()); ++i) {
      const wire::Operator& stored = *source.operators()->Get(i);
      Operator& op = model.operators.emplace_back(read_operator(source, stored));
      for (const std::int64_t called : called_subgraphs(stored))
        op.bodies.push_back(body(called, depth + 1));
      if (op.name == "QUANTIZE") requantised.insert(op.outputs.begin(), op.outputs.end());
    }
    for (std::uint32_t i = 0; i < count(source.tensors()); ++i)
      model.tensors.push_back(tensor(*source.tensors()->Get(i), i, requantised.contains(i)));
    for (std::uint32_t i = 0; i < count(source.tensors()); ++i)
      read_blocks(*source.tensors()->Get(i), model.tensors, model.tensors[i]);
    inline_composites(model);
    split_complex_tensors(model);
    declare_detections(model);
    return model;
  }

  std::shared_ptr<const Model> body(std::uint32_t index, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) fail("its subgraphs call each other more than {} deep", kDeepest);
    if (!bodies_.contains(index))
      bodies_.emplace(index, std::make_shared<const Model>(read_subgraph(index, depth)));
    return bodies_.at(index);
  }

  /// Weights or a zip may follow the flatbuffer, and nothing says where it ends. So twice as much
  /// is read until it verifies. The pages that are never written take no memory.
  void read_flatbuffer() {
    constexpr std::size_t kFirstBytes = 1 << 20;
    const std::size_t most =
        std::min<std::uint64_t>(file_->size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
    head_.reset(static_cast<std::byte*>(std::calloc(most + 1, 1)), std::free);
    if (!head_) fail("out of memory for its {} bytes", most);
    const InlineWeights weights(*file_);
    for (std::size_t size = 0; size < most;) {
      const std::size_t more = std::min(std::max(size, kFirstBytes), most - size);
      weights.read_around(size, {head_.get() + size, more});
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

  static std::vector<TensorId> tensor_ids(const wire::Subgraph& subgraph,
                                          const List<std::int32_t>* list, bool optional = false) {
    std::vector<TensorId> ids;
    for (const std::int64_t id : numbers(list)) {
      if (!optional || id != kNoTensor) entry(subgraph.tensors(), id, "tensor");
      ids.push_back(id);
    }
    return ids;
  }

  TensorRecord tensor(const wire::Tensor& source, std::uint32_t index, bool is_requantised) {
    TensorRecord record{.name = text(source.name()), .shape = numbers(source.shape())};
    if (record.name.empty()) record.name = fmt::format("tensor_{}", index);
    record.signature = count(source.signature()) != 0 ? numbers(source.signature()) : record.shape;
    const auto type = data_type(source.type());
    record.type = type.value_or(DataType::kFloat32);
    record.is_variable = source.is_variable();
    record.is_resource = source.type() == wire::ElementType::RESOURCE;
    record.is_complex = source.type() == wire::ElementType::COMPLEX64;
    if (record.is_resource) return record;
    if (!type) {
      record.obstacle = "holds " + name_or_number(EnumNameElementType(source.type()), "type",
                                                  static_cast<int>(source.type()));
    } else if (source.external_buffer() != 0) {
      record.obstacle = "is stored in another file";
    } else {
      if (!record.is_variable) {
        record.constant =
            in_context("tensor '" + record.name + "'", [&] { return constant(record, source); });
      }
      if (source.quantisation() != nullptr)
        read_scales(*source.quantisation(), is_requantised, record);
      if (packed_bits(source.type()) != 0 && (!record.constant || source.sparsity() != nullptr))
        record.obstacle = "has fewer than 8 bits, and is computed or sparse";
    }
    return record;
  }

  std::optional<graph::Constant> constant(const TensorRecord& record, const wire::Tensor& source) {
    // The shape of a scalar, or a list of no axes: there is nothing to store.
    if (record.signature == Shape{0}) return graph::Constant::derived(Tensor(record.type, {0}));
    if (source.buffer() == 0) return {};
    const wire::Buffer& buffer = entry(root_->buffers(), source.buffer(), "buffer");
    const Extent extent = locate(buffer.data(), {buffer.offset(), buffer.size()});
    if (extent.size == 0 && source.sparsity() == nullptr) return {};
    if (const int bits = packed_bits(source.type()); bits != 0) {
      const auto size = static_cast<std::int64_t>((element_count(record.shape) * bits + 7) / 8);
      return unpacked(stored(extent, DataType::kUint8, {size}), bits,
                      source.type() != wire::ElementType::UINT4, record.shape);
    }
    const DataType computed = computed_type(record.type);
    if (source.sparsity() == nullptr)
      return stored(extent, record.type, record.shape).converted(computed);
    auto places = stored_places(read_sparsity(*source.sparsity()), record.shape, file_->size());
    const graph::Constant values = stored(extent, record.type, {std::ssize(places)});
    return densified(values.converted(computed), std::move(places), record.shape);
  }

  /// Lifts the record's obstacle, if it is a signed matrix whose rows are whole blocks.
  void read_blocks(const wire::Tensor& source, const std::vector<TensorRecord>& tensors,
                   TensorRecord& record) {
    const wire::Blocks* blocks =
        source.quantisation() != nullptr ? source.quantisation()->details_as_Blocks() : nullptr;
    const int bits = source.type() == wire::ElementType::INT4 ? 4 : 8;
    if (blocks == nullptr || !record.constant || source.sparsity() != nullptr ||
        record.shape.size() != 2 || (bits == 8 && source.type() != wire::ElementType::INT8))
      return;
    const std::int64_t block = blocks->size();
    const std::int64_t width = record.shape[1];
    if (block <= 0 || block % graph::kBlockUnit != 0 || width % block != 0 ||
        (count(blocks->shape()) != 0 && numbers(blocks->shape()) != Ints{1, block}))
      return;
    const Shape table{record.shape[0], width / block};
    const auto by_block = [&](std::int64_t id) -> std::optional<graph::Constant> {
      if (id < 0 || id >= std::ssize(tensors) || !tensors[id].constant ||
          element_count(tensors[id].shape) != element_count(table))
        return {};
      return tensors[id].constant->reshaped(table);
    };
    const auto scales = by_block(blocks->scales());
    // A file that leaves the field out names tensor 0.
    const bool has_zeros =
        blocks->zeros() > 0 || (blocks->zeros() == 0 && by_block(0) && blocks->scales() != 0);
    if (!scales || scales->type() != DataType::kFloat32 || has_zeros) return;
    const wire::Buffer& buffer = entry(root_->buffers(), source.buffer(), "buffer");
    const graph::Constant bytes = stored(locate(buffer.data(), {buffer.offset(), buffer.size()}),
                                         DataType::kUint8, {table[0], width * bits / 8});
    record.blocks = std::make_shared<const BlockWeights>(
        BlockWeights{PackedIntegers{bytes, bits, true, record.shape}.as_rows(false, width, bits),
                     *scales,
                     {},
                     bits,
                     block,
                     width});
    record.obstacle.clear();
  }

  graph::Constant stored(const Extent& extent, DataType type, const Shape& shape) {
    const std::size_t needed = byte_count(type, shape);
    if (extent.size < needed) {
      fail("{} {} takes {} bytes, but the file holds {}", to_string(type), to_string(shape), needed,
           extent.size);
    }
    const auto read = [file = file_, extent](std::span<std::byte> destination) {
      file->read(extent.offset, destination);
    };
    const auto made = graph::Constant::stored(type, shape, file_->identity(), extent.offset, read);
    return constants_.try_emplace({extent.offset, type, shape}, made).first->second;
  }

  Operator read_operator(const wire::Subgraph& subgraph, const wire::Operator& source) const {
    const wire::OperatorCode& codes = entry(root_->codes(), source.code_index(), "operator code");
    const auto code = std::max(codes.code(), static_cast<wire::Builtin>(codes.narrow_code()));
    Operator result{.is_custom = code == wire::Builtin::CUSTOM,
                    .version = codes.version(),
                    .inputs = tensor_ids(subgraph, source.inputs(), true),
                    .outputs = tensor_ids(subgraph, source.outputs()),
                    .intermediates = tensor_ids(subgraph, source.intermediates(), true)};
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
  std::map<std::uint32_t, std::shared_ptr<const Model>> bodies_;
};

}  // namespace

Model read_model(const std::filesystem::path& file, const std::string& signature) {
  Reader reader(file);
  return in_context(file.string(), [&] { return reader.model(signature); });
}

}  // namespace tandem::tflite

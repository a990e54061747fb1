// The settings of built-in and custom operators.
#include <flatbuffers/flexbuffers.h>

#include "formats/tflite/wire.hpp"

namespace tandem::tflite {
namespace {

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
  TANDEM_COPY_FIELD(batch_axis);
  TANDEM_COPY_FIELD(bits);
  TANDEM_COPY_FIELD(stride_z);
  TANDEM_COPY_FIELD(dilation_z);
  TANDEM_COPY_FIELD(rank);
  TANDEM_COPY_FIELD(min);
  TANDEM_COPY_FIELD(max);
  TANDEM_COPY_FIELD(cell_clip);
  TANDEM_COPY_FIELD(projection_clip);
  TANDEM_COPY_FIELD(exclusive);
  TANDEM_COPY_FIELD(reverse);
  TANDEM_COPY_FIELD(narrow_range);
  TANDEM_COPY_FIELD(time_major);
  TANDEM_COPY_FIELD(merge_outputs);
  TANDEM_COPY_FIELD(asymmetric_inputs);
  TANDEM_COPY_FIELD(basic_kernel);
  TANDEM_COPY_FIELD(diagonal_recurrence);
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
  if constexpr (requires { table->boundaries(); }) {
    if (const auto* list = table->boundaries())
      options.boundaries.assign(list->begin(), list->end());
  }
  if constexpr (requires { table->shared_name(); }) {
    options.container = text(table->container());
    options.shared_name = text(table->shared_name());
  }
}

template <class... Kinds>
Options read_one_of(const wire::Operator& source) {
  Options options;
  (read_fields(source.settings_as<Kinds>(), options), ...);
  return options;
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

}  // namespace

Options read_options(const wire::Operator& source) {
  using namespace wire;
  return read_one_of<Conv, Conv3d, Depthwise, TransposedConv, Pool, FullyConnected, BatchMatMul,
                     Add, Sub, Mul, Div, L2Norm, Softmax, LeakyRelu, Gelu, Lrn, Reduce, Bilinear,
                     Nearest, Concat, Pack, Unpack, Gather, Reshape, Squeeze, SpaceToDepth,
                     DepthToSpace, MirrorPad, StridedSlice, OneHot, CumSum, ReverseSequence,
                     FakeQuant, Bucketize, Svdf, Rnn, SequenceRnn, BidirectionalRnn, Lstm,
                     SequenceLstm, BidirectionalLstm, VarHandle>(source);
}

Ints called_subgraphs(const wire::Operator& source) {
  if (const auto* op = source.settings_as_If()) return {op->first_body(), op->second_body()};
  if (const auto* op = source.settings_as_While()) return {op->first_body(), op->second_body()};
  if (const auto* op = source.settings_as_CallOnce()) return {op->first_body()};
  if (const auto* op = source.more_settings_as_Composite()) return {op->first_body()};
  return {};
}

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

}  // namespace tandem::tflite

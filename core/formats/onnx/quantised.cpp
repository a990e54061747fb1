// Lowers ONNX's quantised operators. Most become Dequantize, a float operator and Quantize, which a
// pass joins into integer operators.
#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/blocks.hpp"
#include "graph/quantisation.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

/// A layer's scale at input `index`, and the optional zero point that follows it. With `block`,
/// each scale serves that many neighbours along the axis.
class ScaleInputs {
 public:
  ScaleInputs(OnnxLayer& layer, std::size_t index, std::int64_t axis = 1, std::int64_t block = 0)
      : layer_(layer), index_(index), axis_(axis), block_(block) {}

  ValueId dequantise(ValueId x) const {
    if (are_known() && (graph::is_8_bit(layer_.type(x)) || layer_.type(x) == DataType::kInt32))
      return layer_.add("Dequantize", {x}, attributes(x));
    ValueId real = layer_.cast(x, DataType::kFloat32);
    if (has_zero()) real = layer_.add("Sub", {real, operand(index_ + 1, x)});
    return layer_.add("Mul", {real, operand(index_, x)});
  }

  /// To the zero point's type, if there is one.
  ValueId quantise(ValueId x, DataType otherwise) const {
    const DataType type = has_zero() ? layer_.input_type(index_ + 1) : otherwise;
    x = layer_.cast(x, DataType::kFloat32);
    if (are_known() && graph::is_8_bit(type)) {
      graph::Attributes all = attributes(x);
      all["to"] = static_cast<std::int64_t>(type);
      return layer_.add("Quantize", {x}, all);
    }
    ValueId steps = layer_.add("Round", {layer_.add("Div", {x, operand(index_, x)})});
    if (has_zero()) steps = layer_.add("Add", {steps, operand(index_ + 1, x)});
    return layer_.cast(steps, type);  // Stops at the type's limits.
  }

 private:
  bool has_zero() const { return layer_.has_input(index_ + 1); }
  bool are_known() const {
    const auto is_list = [&](std::size_t index) {
      const auto constant = layer_.constant_input(index);
      return constant && (constant->shape().size() <= 1 || element_count(constant->shape()) == 1);
    };
    return block_ == 0 && is_list(index_) && (!has_zero() || is_list(index_ + 1));
  }
  std::int64_t axis_in(ValueId x) const {
    return layer_.positive_axis(axis_, std::ssize(layer_.dims(x)));
  }

  graph::Attributes attributes(ValueId x) const {
    const std::vector<double> scale = layer_.real_input(index_, "scale");
    Ints zero = has_zero() ? layer_.integer_input(index_ + 1, "zero point") : Ints{0};
    if (zero.size() == 1) zero = Ints(scale.size(), zero[0]);
    return {{"scale", std::vector<float>(scale.begin(), scale.end())},
            {"zero", zero},
            {"axis", scale.size() == 1 ? 0 : axis_in(x)}};
  }

  /// In float32, and shaped to broadcast with `x`.
  ValueId operand(std::size_t index, ValueId x) const {
    const ValueId value = layer_.cast(layer_.input(index), DataType::kFloat32);
    Dims shape = layer_.dims(value);
    if (surely_equal(shape.count(), 1)) return layer_.reshape(value, {});
    if (block_ != 0) return for_each_element(value, x);
    if (shape.size() == 1) shape.resize(layer_.dims(x).size() - axis_in(x), 1);
    return layer_.reshape(value, shape);
  }

  ValueId for_each_element(ValueId by_block, ValueId x) const {
    const std::int64_t axis = axis_in(x);
    Dims blocks = layer_.dims(x);
    const Dim extent = blocks[axis];
    if (block_ > 0) blocks[axis] = (extent - 1) / block_ + 1;
    if (block_ < 0 || layer_.dims(by_block) != blocks)
      layer_.refuse(fmt::format("scales of {} do not fit blocks of {} in {}",
                                to_string(layer_.dims(by_block)), block_,
                                to_string(layer_.dims(x))));
    const ValueId owners = layer_.add("Div", {layer_.range(extent), layer_.integers({block_})});
    return layer_.gather(by_block, axis, owners);
  }

  OnnxLayer& layer_;
  std::size_t index_;
  std::int64_t axis_;
  std::int64_t block_;
};

/// The input at `index`, which its scale and zero point follow.
ValueId real_operand(OnnxLayer& layer, std::size_t index, std::int64_t axis = 1) {
  return ScaleInputs(layer, index + 1, axis).dequantise(layer.input(index));
}

void set_quantised_output(OnnxLayer& layer, ValueId real, std::size_t scale_index,
                          std::size_t typed_like = 0) {
  layer.set_output(ScaleInputs(layer, scale_index).quantise(real, layer.input_type(typed_like)));
}

ScaleInputs take_conversion(OnnxLayer& layer) {
  return {layer, 1, layer.take_int("axis", 1), layer.take_int("block_size", 0)};
}

void lower_quantize(OnnxLayer& layer) {
  layer.take_any("saturate");  // Concerns only the 8-bit floats.
  const std::int64_t precision = layer.take_int("precision", 0);
  if (precision != 0 && data_type(precision) != DataType::kFloat32)
    layer.refuse("a precision other than float32 is not supported");
  const std::int64_t number = layer.take_int("output_dtype", 0);
  const auto type = number == 0 ? DataType::kUint8 : data_type(number);
  if (!type) layer.refuse(fmt::format("ONNX's element type {} is not supported", number));
  layer.set_output(take_conversion(layer).quantise(layer.input(0), *type));
}

void lower_dequantize(OnnxLayer& layer) {
  const auto declared = data_type(layer.take_int("output_dtype", 0));  // Or else the scale's.
  const std::int64_t axis = layer.take_int("axis", 1);
  const std::int64_t block = layer.take_int("block_size", 0);
  if (const auto real = dequantise_packed(layer, axis, block))
    return layer.set_output(*real, 0, declared.value_or(layer.declared_input_type(1)));
  layer.set_output(ScaleInputs(layer, 1, axis, block).dequantise(layer.input(0)), 0, declared);
}

void lower_dynamic_quantize(OnnxLayer& layer) {
  const auto [bytes, scale, zero_point] = quantise_dynamically(layer, layer.input(0));
  if (layer.has_output(2)) layer.set_output(zero_point, 2);
  if (layer.has_output(1)) layer.set_output(scale, 1);
  layer.set_output(bytes);
}

/// An int32 bias has the scale of input 1 times that of input 4.
ValueId real_bias(OnnxLayer& layer, std::size_t index) {
  const ValueId product = layer.add("Mul", {layer.input(1), layer.input(4)});
  const std::int64_t count = element_count(layer.shape(product));
  const ValueId bias = layer.input(index);
  const auto known = layer.constant(product);
  if (!known) return layer.add("Mul", {layer.cast(bias, DataType::kFloat32), product});
  const Tensor content = known->read();
  const auto scales = content.values<float>();
  return layer.add("Dequantize", {bias},
                   {{"scale", std::vector<float>(scales.begin(), scales.end())},
                    {"zero", Ints(count, 0)},
                    {"axis", std::int64_t{std::ssize(layer.dims(bias)) - 1}}});
}

void lower_qlinear_conv(OnnxLayer& layer) {
  std::vector inputs{real_operand(layer, 0), real_operand(layer, 3, 0)};
  if (layer.has_input(8)) inputs.push_back(real_bias(layer, 8));
  set_quantised_output(layer, layer.lower_as("Conv", inputs), 6);
}

void lower_qlinear_matmul(OnnxLayer& layer) {
  const std::vector inputs{real_operand(layer, 0, -2), real_operand(layer, 3, -1)};
  set_quantised_output(layer, layer.lower_as("MatMul", inputs), 6);
}

void lower_qgemm(OnnxLayer& layer) {
  const std::int64_t transposed = layer.take_int("transB", 0);
  const float alpha = layer.take<float>("alpha").value_or(1);
  std::vector inputs{real_operand(layer, 0), real_operand(layer, 3, transposed != 0 ? 0 : 1)};
  if (layer.has_input(6)) inputs.push_back(real_bias(layer, 6));
  const ValueId y =
      layer.lower_as("Gemm", inputs, {{"transB", transposed}, {"alpha", alpha}, {"beta", alpha}});
  if (!layer.has_input(7)) return layer.set_output(y);
  set_quantised_output(layer, y, 7);
}

/// "QLinearAdd" gives "Add".
std::string plain_name(const OnnxLayer& layer) {
  return layer.op().substr(std::string_view("QLinear").size());
}

void lower_qlinear_binary(OnnxLayer& layer) {
  const std::vector inputs{real_operand(layer, 0), real_operand(layer, 3)};
  set_quantised_output(layer, layer.lower_as(plain_name(layer), inputs), 6);
}

void lower_qlinear_unary(OnnxLayer& layer) {
  if (layer.take_int("channels_last", 0) != 0) layer.refuse("channels_last is not supported");
  const std::int64_t opset = layer.take_int("opset", OnnxLayer::kBorrowedOpset);
  set_quantised_output(layer,
                       layer.lower_as(plain_name(layer), {real_operand(layer, 0)}, {}, opset), 3);
}

void lower_qlinear_concat(OnnxLayer& layer) {
  std::vector inputs{real_operand(layer, 2)};
  for (std::size_t i = 5; i < layer.input_count(); i += 3) inputs.push_back(real_operand(layer, i));
  set_quantised_output(layer, layer.lower_as("Concat", inputs), 0, 2);
}

/// ConvInteger and MatMulInteger. A zero point that only a run gives, as dynamic quantisation's
/// does, is taken off afterwards: the sum of (x - z) w is that of x w, less z times that of 1 w.
class IntegerSums {
 public:
  explicit IntegerSums(OnnxLayer& layer) : layer_(layer), is_conv_(layer.op() == "ConvInteger") {}

  ValueId lower() {
    ValueId w = layer_.input(1);
    const Dims shape = layer_.dims(w);
    if (shape.empty() || layer_.dims(layer_.input(0)).empty() || (is_conv_ && shape.size() > 4))
      layer_.refuse(fmt::format("weights of {} are not supported here", to_string(shape)));
    x_ = padded_input();
    const Dim columns = is_conv_ ? shape[0] : shape.size() == 1 ? 1 : shape.back();
    if (!is_conv_ && !columns.is_fixed() && surely_at_least(kMostExactTerms, shape.end()[-2]))
      return through_floats();
    const std::size_t channels = columns.pin();
    const std::int64_t shift = layer_.type(w) == DataType::kUint8 ? 128 : 0;
    if (shift != 0) w = layer_.add("Lookup", {w}, graph::lookup_to_int8());

    auto zero = known_zero(3, channels);
    if (zero) {
      for (std::int64_t& number : *zero) number -= shift;
      return with_x(w, *zero);
    }
    const ValueId offset = layer_.add("Sub", {computed_zero(3, is_conv_ ? shape.size() - 1 : 1),
                                              layer_.scalar(shift, DataType::kInt32)});
    const Ints none(channels, 0);
    const ValueId sums = with_x(w, none);
    return less(sums, offset, with_x(ones(shape, DataType::kInt8), none));
  }

 private:
  /// Float32 holds any sum of so many products of two differences of bytes.
  static constexpr std::int64_t kMostExactTerms = 256;

  /// Padding with a computed zero point makes its correction the same for all pixels.
  ValueId padded_input() {
    const ValueId x = layer_.input(0);
    if (!is_conv_ || known_zero(2, 1)) return x;
    const auto mode = layer_.take<std::string>("auto_pad");
    if (mode && !mode->empty() && *mode != "NOTSET") {
      window_["auto_pad"] = *mode;
      return x;
    }
    const auto given = layer_.take<Ints>("pads");
    if (!given) return x;
    const std::size_t rank = layer_.dims(x).size();
    if (given->size() + 4 != 2 * rank || rank < 3 || std::ranges::min(*given) < 0)
      layer_.refuse(fmt::format("its pads do not suit {}", to_string(layer_.dims(x))));
    if (layer_.dims(layer_.input(2)).count() != 1)
      layer_.refuse("its input must have one zero point");
    Dims pads(2 * rank);
    std::copy_n(given->begin(), rank - 2, pads.begin() + 2);
    std::copy_n(given->rbegin(), rank - 2, pads.rbegin());
    return layer_.pad(x, pads, layer_.reshape(layer_.input(2), {}));
  }

  /// QMatMul has a zero point for each column, so it cannot take an open number of them.
  ValueId through_floats() {
    std::vector<ValueId> operands;
    for (const std::size_t i : {0, 1}) {
      if (!graph::is_8_bit(layer_.input_type(i))) layer_.refuse("its inputs must be uint8 or int8");
      ValueId value = layer_.cast(layer_.input(i), DataType::kInt32);
      if (layer_.has_input(2 + i)) value = layer_.add("Sub", {value, computed_zero(2 + i, 2 - i)});
      operands.push_back(layer_.cast(value, DataType::kFloat32));
    }
    const ValueId sums = layer_.lower_as("MatMul", operands);
    layer_.keep_in_float32();
    return layer_.cast(sums, DataType::kInt32);
  }

  std::optional<Ints> known_zero(std::size_t index, std::size_t count) const {
    if (!layer_.has_input(index)) return Ints(count, 0);
    const auto constant = layer_.constant_input(index);
    if (!constant || constant->shape().size() > 1) return {};
    const Ints zero = layer_.integer_input(index, "zero point");
    if (zero.size() == 1) return Ints(count, zero[0]);
    return zero.size() == count ? std::optional(zero) : std::nullopt;
  }

  /// A list lies along the first of the result's last `rank` axes.
  ValueId computed_zero(std::size_t index, std::size_t rank) {
    const ValueId zero = layer_.cast(layer_.input(index), DataType::kInt32);
    Dims shape = layer_.dims(zero);
    if (shape.count() == 1) return layer_.reshape(zero, {});
    if (is_conv_ && index == 2) layer_.refuse("its input must have one zero point");
    if (shape.size() == 1) shape.resize(rank, 1);
    return layer_.reshape(zero, shape);
  }

  ValueId ones(const Dims& shape, DataType type) {
    return layer_.expand(layer_.scalar(1, type), shape);
  }

  ValueId less(ValueId sums, ValueId zero, ValueId unit_sums) {
    return layer_.add("Sub", {sums, layer_.add("Mul", {unit_sums, zero})});
  }

  ValueId with_x(ValueId w, const Ints& w_zero) {
    if (const auto zero = known_zero(2, 1)) return product(x_, w, zero->front(), w_zero);
    Dims shape = layer_.dims(x_);
    std::fill(shape.begin(), is_conv_ ? shape.begin() + 1 : shape.end() - 1, 1);
    const ValueId sums = product(x_, w, 0, w_zero);
    // A picture of ones takes as long as the input. Without padding, one window will do.
    if (const graph::Node* conv = layer_.last_node("QConv");
        conv != nullptr && surely_equal(conv->dims_of("pads"), Dims(4))) {
      const Dims kernel = layer_.dims(w);
      for (std::int64_t i = 1; i + 2 <= std::ssize(shape); ++i)
        shape.end()[-i] = (kernel.end()[-i] - 1) * conv->get<Ints>("dilations").end()[-i] + 1;
    }
    const ValueId unit_sums = product(ones(shape, layer_.type(x_)), w, 0, w_zero);
    return less(sums, computed_zero(2, 2), unit_sums);
  }

  ValueId product(ValueId x, ValueId w, std::int64_t x_zero, const Ints& w_zero) {
    graph::Attributes attributes{{"x_zero", x_zero},
                                 {"w_zero", w_zero},
                                 {"to", static_cast<std::int64_t>(DataType::kInt32)}};
    attributes.insert(window_.begin(), window_.end());
    return layer_.lower_as(is_conv_ ? "QConv" : "QMatMul", {x, w}, attributes);
  }

  OnnxLayer& layer_;
  bool is_conv_;
  ValueId x_ = graph::kNoValue;
  graph::Attributes window_;  ///< Those that were taken, and that each product needs.
};

void lower_integer_product(OnnxLayer& layer) { layer.set_output(IntegerSums(layer).lower()); }

}  // namespace

DynamicallyQuantised quantise_dynamically(OnnxLayer& layer, ValueId x) {
  if (layer.is_empty(x)) {
    return {layer.empty(DataType::kUint8, layer.dims(x)), layer.scalar(1),
            layer.scalar(0, DataType::kUint8)};
  }
  const ValueId bytes = layer.add("DynamicQuantizeLinear", {x});
  return {bytes, layer.further_output(1), layer.further_output(2)};
}

OperatorTable quantised_operators() {
  return {{"ConvInteger", {lower_integer_product}},
          {"DequantizeLinear", {lower_dequantize}},
          {"DynamicQuantizeLinear", {lower_dynamic_quantize}},
          {"MatMulInteger", {lower_integer_product}},
          {"QLinearConv", {lower_qlinear_conv}},
          {"QLinearMatMul", {lower_qlinear_matmul}},
          {"QuantizeLinear", {lower_quantize}}};
}

OperatorTable microsoft_operators() {
  return {{"DequantizeLinear", {lower_dequantize}},
          {"GatherBlockQuantized", {lower_block_gather}},
          {"MatMulNBits", {lower_block_product}},
          {"QGemm", {lower_qgemm}},
          {"QLinearAdd", {lower_qlinear_binary}},
          {"QLinearAveragePool", {lower_qlinear_unary}},
          {"QLinearConcat", {lower_qlinear_concat}},
          {"QLinearGlobalAveragePool", {lower_qlinear_unary}},
          {"QLinearLeakyRelu", {lower_qlinear_unary}},
          {"QLinearMul", {lower_qlinear_binary}},
          {"QLinearSigmoid", {lower_qlinear_unary}},
          {"QLinearSoftmax", {lower_qlinear_unary}},
          {"QuantizeLinear", {lower_quantize}}};
}

}  // namespace tandem::onnx

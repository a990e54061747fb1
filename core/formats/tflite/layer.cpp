#include "formats/tflite/layer.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/block_weights.hpp"
#include "graph/quantisation.hpp"
#include "passes/passes.hpp"

namespace tandem::tflite {
namespace {

/// An open size counts as more than 1, even if its sample is 1.
double likely_elements(const Dims& shape) {
  double count = 1;
  for (const Dim& dim : shape)
    count *= std::max(static_cast<double>(dim.sample()), dim.is_fixed() ? 0.0 : 2.0);
  return count;
}

}  // namespace

const Placed& Draft::tensor(TensorId id) {
  const TensorRecord& record = model.tensors[id];
  if (!tensors[id]) {
    if (!record.constant) fail("tensor '{}' is read before anything writes it", record.name);
    tensors[id] =
        Placed::dense(graph.add_constant(record.name, *record.constant), record.constant->shape());
  }
  return *tensors[id];
}

TfliteLayer::TfliteLayer(Draft& draft, const Operator& source, std::string name)
    : FileLayer(draft.graph, draft.names, std::move(name), source.name),
      draft_(draft),
      source_(source) {}

void TfliteLayer::refuse(std::string_view cause) const { fail("layer '{}': {}", name(), cause); }

bool TfliteLayer::has_input(std::size_t index) const {
  return index < input_count() && source_.inputs[index] != kNoTensor;
}

Placed TfliteLayer::stored_input(std::size_t index) {
  if (!has_input(index)) refuse(fmt::format("input {} is missing", index));
  if (blocks(index) != nullptr) refuse("it cannot take weights that are quantised by blocks");
  return draft_.tensor(source_.inputs[index]);
}

const BlockWeights* TfliteLayer::blocks(std::size_t index) const {
  return has_input(index) ? record(source_.inputs[index]).blocks.get() : nullptr;
}

Placed TfliteLayer::input(std::size_t index) {
  if (const BlockWeights* weights = blocks(index))
    return Placed::dense(weights->dequantise(*this), record(source_.inputs[index]).shape);
  Placed stored = stored_input(index);
  const TensorId id = source_.inputs[index];
  const auto& scales = draft_.model.tensors[id].scales;
  if (!scales) return stored;
  if (const auto known = draft_.dequantised.find(id); known != draft_.dequantised.end())
    return known->second;
  Placed real = dequantised(stored, *scales);
  if (is_constant(stored)) draft_.dequantised_weights.insert(real.value);
  return draft_.dequantised[id] = real;
}

Placed TfliteLayer::dequantised(const Placed& stored, const graph::Attributes& scales) {
  if (graph::is_8_bit(type(stored)) || type(stored) == DataType::kInt32)
    return unary("Dequantize", stored, scales);
  const auto [scale, zero] = scale_operands(stored, scales);
  const Placed steps = cast(stored, DataType::kFloat32);
  return broadcast("Mul", {zero ? broadcast("Sub", {steps, *zero}) : steps, scale});
}

Placed TfliteLayer::quantised(const Placed& real, graph::Attributes scales, DataType to) {
  if (graph::is_8_bit(to)) {
    scales["to"] = static_cast<std::int64_t>(to);
    return unary("Quantize", real, std::move(scales));
  }
  const auto [scale, zero] = scale_operands(real, scales);
  const Placed steps = unary("Round", broadcast("Div", {real, scale}));
  return cast(zero ? broadcast("Add", {steps, *zero}) : steps, to);  // Stops at the type's limits.
}

std::pair<Placed, std::optional<Placed>> TfliteLayer::scale_operands(
    const Placed& tensor, const graph::Attributes& scales) {
  const auto& scale = std::get<std::vector<float>>(scales.at("scale"));
  const auto& zero = std::get<Ints>(scales.at("zero"));
  if (zero.size() != scale.size()) refuse("a tensor's scales and zero points differ in number");
  Shape shape;
  if (scale.size() > 1) {
    shape.resize(tensor.rank(), 1);
    shape[axis(std::get<std::int64_t>(scales.at("axis")), tensor.rank())] = std::ssize(scale);
  }
  const Placed steps = Placed::dense(add_constant(constant_of(scale, shape)), shape);
  if (std::ranges::count(zero, 0) == std::ssize(zero)) return {steps, std::nullopt};
  return {steps, constant(shape, zero, DataType::kFloat32)};
}

std::vector<Placed> TfliteLayer::inputs() {
  std::vector<Placed> all{input()};
  while (all.size() < input_count()) all.push_back(input(all.size()));
  return all;
}

Placed TfliteLayer::input_of_rank(std::size_t index, std::size_t rank) {
  Placed tensor = input(index);
  if (tensor.rank() != rank) {
    refuse(fmt::format("input {} must have {} dimensions, but is {}", index, rank,
                       to_string(tensor.shape)));
  }
  return tensor;
}

Tensor TfliteLayer::content_of(const Placed& tensor, std::size_t index) {
  const auto content = passes::pinned_content(graph_, dense(tensor));
  if (!content)
    refuse(fmt::format("input {} must not depend on the values of the model's inputs", index));
  graph::check_setting_size(*content);
  return content->read();
}

Dims TfliteLayer::sizes_input(std::size_t index) {
  const Placed tensor = stored_input(index);
  if (type(tensor) == DataType::kInt32 || type(tensor) == DataType::kInt64)
    if (auto open = open_elements(dense(tensor))) return *std::move(open);
  const Tensor content = content_of(tensor, index).converted(DataType::kInt32);
  const auto numbers = content.values<std::int32_t>();
  return Ints(numbers.begin(), numbers.end());
}

Dims TfliteLayer::sizes_input(std::size_t index, std::size_t count) {
  Dims numbers = sizes_input(index);
  if (numbers.size() != count)
    refuse(fmt::format("input {} needs {} number(s), not {}", index, count, numbers.size()));
  return numbers;
}

Ints TfliteLayer::integers(std::size_t index) { return sizes_input(index).pin(); }

Ints TfliteLayer::integers(std::size_t index, std::size_t count) {
  return sizes_input(index, count).pin();
}

float TfliteLayer::real_number(std::size_t index) {
  const Placed tensor = input(index);
  if (tensor.shape.count() != 1) refuse(fmt::format("input {} must be one number", index));
  return content_of(tensor, index).converted(DataType::kFloat32).values<float>()[0];
}

std::int64_t TfliteLayer::axis(std::int64_t number, std::size_t rank) const {
  const std::int64_t count = rank;
  if (number < -count || number >= count)
    refuse(fmt::format("a tensor of {} dimensions has no axis {}", rank, number));
  return number < 0 ? number + count : number;
}

bool TfliteLayer::is_quantised(std::size_t index) const {
  return draft_.model.tensors[source_.inputs[index]].scales.has_value();
}

bool TfliteLayer::is_rectified(ValueId value) const {
  // Each node's results are newer values than those of the nodes before it.
  const auto node = std::ranges::lower_bound(graph_.nodes, value, {},
                                             [](const graph::Node& n) { return n.outputs[0]; });
  return node != graph_.nodes.end() && node->outputs[0] == value &&
         (node->is("Relu") || (node->is("Clip") && node->get<float>("min") >= 0));
}

bool TfliteLayer::is_constant(const Placed& tensor) const {
  return graph_.values[tensor.value].constant || draft_.dequantised_weights.contains(tensor.value);
}

Placed TfliteLayer::constant(const Shape& shape, const Ints& numbers, DataType type) {
  Tensor content(DataType::kInt64, shape);
  std::ranges::copy(numbers, content.values<std::int64_t>().begin());
  return Placed::dense(
      graph_.add_constant(name() + "/constant", graph::Constant::derived(content.converted(type))),
      shape);
}

ValueId TfliteLayer::rearrange(ValueId value, std::string_view op, const Dims& argument) {
  std::vector<const graph::Expression*> open(argument.size());
  std::ranges::transform(argument, open.begin(), &Dim::expression);
  const auto [entry, is_new] = draft_.rearranged.try_emplace({value, op, argument.sample(), open});
  if (!is_new) return entry->second;
  const bool reshapes = op == "Reshape";
  const graph::Value& source = graph_.values[value];
  if (!source.constant)
    return entry->second = add(std::string(op), {value}, {{reshapes ? "shape" : "perm", argument}});
  return entry->second = graph_.add_constant(
             source.name, reshapes ? source.constant->reshaped(argument.pin())
                                   : tflite::transposed(*source.constant, argument.pin()));
}

ValueId TfliteLayer::with_shape(ValueId value, const Dims& wanted) {
  return surely_equal(dims(value), wanted) ? value : rearrange(value, "Reshape", wanted);
}

/// The result has its elements in that order of the view's axes, but may have any shape.
ValueId TfliteLayer::in_order(const Placed& tensor, const Ints& view_order) {
  if (significant(view_order, tensor.view) == significant(tensor.order, tensor.view))
    return tensor.value;
  return rearrange(with_shape(tensor.value, permuted(tensor.view, tensor.order)), "Transpose",
                   permuted(inverse(tensor.order), view_order));
}

ValueId TfliteLayer::arranged(const Placed& tensor, const Ints& order) {
  if (const auto view_order = carry_order(tensor.shape, order, tensor.view))
    return with_shape(in_order(tensor, *view_order), permuted(tensor.shape, order));
  return arranged(Placed::dense(dense(tensor), tensor.shape), order);
}

Placed TfliteLayer::placed(ValueId value, const Ints& order) const {
  const Dims in_file = permuted(dims(value), inverse(order));
  return {value, in_file, in_file, order};
}

Placed TfliteLayer::transposed(const Placed& tensor, const Ints& permutation) {
  const Placed source =
      surely_equal(tensor.view, tensor.shape) ? tensor : Placed::dense(dense(tensor), tensor.shape);
  const Dims result = permuted(source.shape, permutation);
  return {source.value, result, result, permuted(inverse(permutation), source.order)};
}

Ints TfliteLayer::common_order(const std::vector<Placed>& operands) const {
  // Among equals, one that came from a convolution is likely to go on to another.
  const auto weight = [&](const Placed& operand) {
    return std::tuple(!is_constant(operand), likely_elements(operand.shape),
                      !std::ranges::is_sorted(operand.easiest_order()));
  };
  return std::ranges::max_element(operands, {}, weight)->easiest_order();
}

Placed TfliteLayer::unary(const std::string& op, Placed tensor, graph::Attributes attributes) {
  tensor.value = add(op, {tensor.value}, std::move(attributes));
  return tensor;
}

Placed TfliteLayer::broadcast(const std::string& op, std::vector<Placed> operands) {
  const std::size_t rank = std::ranges::max_element(operands, {}, &Placed::rank)->rank();
  for (Placed& operand : operands) operand = operand.with_rank(rank);
  const Ints order = common_order(operands);
  std::vector<ValueId> values;
  values.reserve(operands.size());
  for (const Placed& operand : operands) values.push_back(arranged(operand, order));
  return placed(add(op, values), order);
}

Placed TfliteLayer::along(const std::string& op, const Placed& tensor, std::int64_t axis,
                          graph::Attributes attributes) {
  const Ints order = tensor.easiest_order();
  attributes["axis"] = inverse(order)[axis];
  return placed(add(op, {arranged(tensor, order)}, std::move(attributes)), order);
}

Placed TfliteLayer::pick(const Placed& tensor, std::int64_t axis, ValueId indices) {
  const Ints order = tensor.easiest_order();
  return placed(add("Gather", {arranged(tensor, order), indices}, {{"axis", inverse(order)[axis]}}),
                order);
}

Placed TfliteLayer::clip(const Placed& tensor, float low, float high) {
  return unary("Clip", tensor, {{"min", low}, {"max", high}});
}

Placed TfliteLayer::cast(const Placed& tensor, DataType to) {
  return type(tensor) == to ? tensor : unary("Cast", tensor, {{"to", std::int64_t(to)}});
}

Placed TfliteLayer::cast_input() {
  Placed tensor = stored_input();
  const auto& records = draft_.model.tensors;
  tensor.value =
      LayerWriter::cast(tensor.value, records[source_.inputs[0]].type, records[output_id(0)].type);
  return tensor;
}

Placed TfliteLayer::activated(const Placed& tensor, FusedActivation activation) {
  switch (activation) {
    case FusedActivation::kNone: return tensor;
    case FusedActivation::kRelu: return unary("Relu", tensor);
    case FusedActivation::kClampToOne: return clip(tensor, -1, 1);
    case FusedActivation::kRelu6: return clip(tensor, 0, 6);
    case FusedActivation::kTanh: return unary("Tanh", tensor);
  }
  refuse(fmt::format("fused activation {} is not supported", int(activation)));
}

TensorId TfliteLayer::output_id(std::size_t index) const {
  if (index >= output_count()) refuse(fmt::format("output {} is missing", index));
  return source_.outputs[index];
}

DataType TfliteLayer::output_type(std::size_t index) const {
  return computed_type(draft_.model.tensors[output_id(index)].type);
}

void TfliteLayer::set_output(const Placed& tensor, std::size_t index) {
  const auto& scales = draft_.model.tensors[output_id(index)].scales;
  const Placed result = activated(tensor, options().activation);
  const bool quantises = scales && type(tensor) == DataType::kFloat32;
  set_stored_output(quantises ? quantised(result, *scales, output_type(index)) : result, index);
}

void TfliteLayer::set_stored_output(const Placed& tensor, std::size_t index) {
  if (type(tensor) != output_type(index)) {
    refuse(fmt::format("it gives {}, but the file declares {}", to_string(type(tensor)),
                       to_string(output_type(index))));
  }
  draft_.dequantised.erase(output_id(index));
  draft_.tensors[output_id(index)] = tensor;
}

Lowering giving(std::function<Term(TfliteLayer&)> formula) {
  return [compute = std::move(formula)](TfliteLayer& layer) { compute(layer).set_as_output(); };
}

}  // namespace tandem::tflite

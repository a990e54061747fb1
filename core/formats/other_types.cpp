#include "formats/other_types.hpp"

#include <cmath>
#include <numbers>

namespace tandem {
namespace {

using graph::Node;
using graph::ValueId;

ValueId real_number(LayerWriter& writer, double value) {
  return writer.add_constant(constant_of<double>({value}, {}));
}

ValueId clip_by_extremes(LayerWriter& writer, const Node& clip) {
  ValueId x = clip.inputs[0];
  for (const auto& [bound, op] : {std::pair{"min", "Max"}, {"max", "Min"}})
    if (clip.attributes.contains(bound) && !std::isinf(clip.get<float>(bound)))
      x = writer.add(op, {x, writer.scalar(clip.get<float>(bound), writer.type(x))});
  return x;
}

ValueId where_negative(LayerWriter& writer, ValueId x, ValueId then, ValueId otherwise) {
  return writer.add("Where",
                    {writer.add("Less", {x, writer.scalar(0, writer.type(x))}), then, otherwise});
}

ValueId leaky(LayerWriter& writer, ValueId x, ValueId slope) {
  return where_negative(writer, x, writer.add("Mul", {x, slope}), x);
}

/// Pow alone would give a root of minus infinity.
ValueId float64_root(LayerWriter& writer, ValueId x, int degree) {
  return where_negative(writer, x, real_number(writer, NAN),
                        writer.add("Pow", {x, real_number(writer, 1.0 / degree)}));
}

/// The float32 logarithm, refined by one step of Halley's method.
ValueId float64_log(LayerWriter& writer, ValueId x) {
  constexpr int kDegree = 16;  // This root of any float64 is a normal float32.
  const ValueId root = float64_root(writer, x, kDegree);
  const ValueId rough =
      writer.cast(writer.add("Log", {writer.cast(root, DataType::kFloat32)}), DataType::kFloat64);
  const ValueId power = writer.add("Exp", {rough});
  const ValueId ratio =
      writer.add("Div", {writer.add("Sub", {root, power}), writer.add("Add", {root, power})});
  const ValueId refined = writer.add("Add", {rough, writer.scale(ratio, 2)});
  // The ratio is NaN where the logarithm is infinite.
  return writer.scale(writer.add("Where", {writer.add("Equal", {ratio, ratio}), refined, rough}),
                      kDegree);
}

/// `far` loses the digits of a small x, for which this takes x (1 + x (second + x third)).
ValueId series_near_zero(LayerWriter& writer, ValueId x, double second, double third, ValueId far) {
  ValueId sum = writer.add("Mul", {x, real_number(writer, third)});
  for (const double coefficient : {second, 1.0})
    sum = writer.add("Mul", {x, writer.add("Add", {sum, real_number(writer, coefficient)})});
  const ValueId is_near = writer.add("Less", {writer.add("Abs", {x}), real_number(writer, 2e-4)});
  return writer.add("Where", {is_near, sum, far});
}

std::optional<ValueId> add_for_float64(LayerWriter& writer, const Node& node) {
  const ValueId x = node.inputs[0];
  if (node.is("Sqrt")) return float64_root(writer, x, 2);
  if (node.is("Exp")) return writer.add("Pow", {real_number(writer, std::numbers::e), x});
  if (node.is("Log")) return float64_log(writer, x);
  if (node.is("Expm1"))
    return series_near_zero(writer, x, 1.0 / 2, 1.0 / 6,
                            writer.add("Sub", {writer.add("Exp", {x}), real_number(writer, 1)}));
  if (node.is("Log1p"))
    return series_near_zero(writer, x, -1.0 / 2, 1.0 / 3,
                            float64_log(writer, writer.add("Add", {x, real_number(writer, 1)})));
  return {};
}

ValueId float64_softmax(LayerWriter& writer, const Node& node) {
  const ValueId x = node.inputs[0];
  const ValueId shifted = writer.add("Sub", {x, writer.add("ReduceMax", {x}, node.attributes)});
  const ValueId powers = writer.add("Exp", {shifted});
  return writer.add("Div", {powers, writer.add("ReduceSum", {powers}, node.attributes)});
}

/// It holds every term of every sum at once, so it suits only small matrices.
std::optional<ValueId> product_by_terms(LayerWriter& writer, ValueId a, ValueId b) {
  Dims left = writer.dims(a);
  Dims right = writer.dims(b);
  if (left.size() < 2 || right.size() < 2 || left.back() != right.end()[-2]) return {};
  left.emplace_back(1);
  right.insert(right.end() - 2, 1);
  const ValueId terms = writer.add("Mul", {writer.reshape(a, left), writer.reshape(b, right)});
  Dims shape = writer.dims(terms);
  const ValueId sums = writer.add("ReduceSum", {terms}, {{"axis", std::ssize(shape) - 2}});
  shape.erase(shape.end() - 2);
  return writer.reshape(sums, shape);
}

std::optional<ValueId> add_for_truths(LayerWriter& writer, const Node& node) {
  if (!node.is("ReduceMax") && !node.is("ReduceMin") && !node.is("TopK")) return {};
  ValueId result =
      writer.add(node.op, {writer.cast(node.inputs[0], DataType::kFloat32)}, node.attributes);
  // The greatest of no truths is false, and not minus infinity.
  if (node.is("ReduceMax") && writer.is_empty(node.inputs[0]))
    result = writer.add("Relu", {result});
  return node.is("TopK") ? result : writer.cast(result, DataType::kBool);
}

}  // namespace

std::optional<ValueId> add_for_other_type(LayerWriter& writer, const Node& node) {
  if (node.inputs.empty()) return {};
  const ValueId x = node.inputs[0];
  const DataType type = writer.type(x);
  if (type == DataType::kFloat32) return {};
  if (node.is("PRelu") && node.inputs.size() == 2) return leaky(writer, x, node.inputs[1]);
  if (node.is("MatMul") && node.inputs.size() == 2 && node.attributes.empty())
    return product_by_terms(writer, x, node.inputs[1]);
  if (node.inputs.size() != 1) return {};
  if (node.is("Softmax") && type == DataType::kFloat64 && node.attributes.contains("axis"))
    return float64_softmax(writer, node);
  if (type == DataType::kBool) return add_for_truths(writer, node);
  if (node.is("Clip")) return clip_by_extremes(writer, node);
  // An attribute that the operator does not have is left for its own check to refuse.
  if (!node.attributes.empty()) return {};
  if (node.is("Relu")) return writer.add("Max", {x, writer.scalar(0, type)});
  return type == DataType::kFloat64 ? add_for_float64(writer, node) : std::nullopt;
}

}  // namespace tandem

#include "graph/block_operators.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/decomposition.hpp"

namespace tandem::graph {
namespace {

DataType check_block_types(const rules::Operands& inputs) {
  for (std::size_t i = kBlockWeights; i < inputs.size(); ++i) {
    const Value& input = *inputs[i];
    if (!input.constant) fail("'{}' must be a constant", input.name);
    if ((input.type != DataType::kUint8 || i == kBlockScales) &&
        (input.type != DataType::kFloat32 || i == kBlockWeights))
      fail("'{}' cannot be {}", input.name, to_string(input.type));
  }
  return DataType::kFloat32;
}

DataType block_product_type(const Node& node, const rules::Operands& inputs) {
  rules::floats(node, {inputs[kBlockOperand]});
  return check_block_types(inputs);
}

DataType block_gather_type(const Node& node, const rules::Operands& inputs) {
  rules::indexed(node, {inputs[kBlockWeights], inputs[kBlockOperand]});
  return check_block_types(inputs);
}

/// Gives the number of rows.
std::int64_t check_block_shapes(const Node& node, const rules::InputDims& inputs,
                                std::int64_t width) {
  const auto bits = node.get<std::int64_t>("bits");
  const auto block = node.get<std::int64_t>("block");
  if (bits != 4 && bits != 8) fail("its weights have {} bits, but must have 4 or 8", bits);
  if (block <= 0 || block % kBlockUnit != 0 || block > std::int64_t{kMaxElements})
    fail("its blocks have {} weights, but must have a multiple of {}", block, kBlockUnit);
  const Shape weights = inputs[kBlockWeights].pin();
  const std::int64_t blocks = width <= 0 ? 0 : (width - 1) / block + 1;
  if (blocks == 0 || weights.size() != 2 || weights[1] % (block * bits / 8) != 0 ||
      weights[1] / (block * bits / 8) != blocks) {
    fail("the bytes {} are not rows of {} weights of {} bits, in blocks of {}", to_string(weights),
         width, bits, block);
  }
  for (std::size_t i = kBlockScales; i < inputs.size(); ++i) {
    if (inputs[i].pin() == Shape{weights[0], blocks}) continue;
    fail("its {} are {}, but it has {} rows of {} blocks",
         i == kBlockScales ? "scales" : "zero points", to_string(inputs[i]), weights[0], blocks);
  }
  return weights[0];
}

Dims block_product_shape(Node& node, const rules::InputDims& inputs) {
  Dims shape = inputs[kBlockOperand];
  if (shape.size() < 2) fail("its input must have 2 dimensions or more");
  const auto flag = node.get<std::int64_t>("may_round");
  if (flag != 0 && flag != 1) fail("'may_round' is {}, but must be 0 or 1", flag);
  shape.back() = check_block_shapes(node, inputs, shape.back().pin());
  return shape;
}

Dims block_gather_shape(Node& node, const rules::InputDims& inputs) {
  const auto width = node.get<std::int64_t>("width");
  check_block_shapes(node, inputs, width);
  Dims shape = inputs[kBlockOperand];
  shape.emplace_back(width);
  return shape;
}

double block_product_work(const Node& /*node*/, const rules::Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[kBlockOperand].back());
}

/// The weights in float32. They are computed only while a device reads them.
ValueId real_weights(Decomposer& parts, const Node& node, std::int64_t width) {
  const auto bits = node.get<std::int64_t>("bits");
  const auto block = node.get<std::int64_t>("block");
  const Constant weights = parts.constant(node.inputs[kBlockWeights]);
  const Constant scales = parts.constant(node.inputs[kBlockScales]);
  std::optional<Constant> zeros;
  if (node.inputs.size() > kBlockZeros)
    zeros = parts.constant(node.inputs[kBlockZeros]).converted(DataType::kFloat32);
  const auto read = [=](std::span<std::byte> destination) {
    const Tensor stored = weights.read();
    const Tensor scale_table = scales.read();
    const Tensor zero_table = zeros ? zeros->read() : scale_table;
    const std::uint8_t* bytes = stored.values<std::uint8_t>().data();
    const std::span<const float> scale = scale_table.values<float>();
    const std::span<const float> zero = zero_table.values<float>();
    auto* real = reinterpret_cast<float*>(destination.data());
    for (std::int64_t i = 0; i < std::ssize(scale); ++i, bytes += block * bits / 8) {
      const float offset = zeros ? zero[i] : static_cast<float>(1 << (bits - 1));
      const std::int64_t count = std::min(block, width - i % scales.shape()[1] * block);
      for (std::int64_t k = 0; k < count; ++k) {
        const int number = bits == 8 ? bytes[k] : bytes[k / 2] >> (k % 2 * 4) & 15;
        *real++ = (static_cast<float>(number) - offset) * scale[i];
      }
    }
  };
  const std::string recipe =
      fmt::format("blocks {} {} {} {}", bits, weights.id(), scales.id(), zeros ? zeros->id() : 0);
  return parts.add_constant(
      Constant::derived(DataType::kFloat32, {weights.shape()[0], width}, recipe, read, &weights));
}

std::vector<ValueId> decompose_block_product(Decomposer& parts, const Node& node) {
  const Dims shape = parts.dims(node.inputs[kBlockOperand]);
  const ValueId rows = parts.reshape(node.inputs[kBlockOperand],
                                     {Dims(shape.begin(), shape.end() - 1).count(), shape.back()});
  const ValueId y = parts.add("Gemm", {rows, real_weights(parts, node, shape.back().pin())},
                              {{"transB", std::int64_t{1}}});
  return {parts.reshape(y, parts.dims(node.outputs[0]))};
}

std::vector<ValueId> decompose_block_gather(Decomposer& parts, const Node& node) {
  const ValueId table = real_weights(parts, node, node.get<std::int64_t>("width"));
  return {parts.add("Gather", {table, node.inputs[kBlockOperand]})};
}

}  // namespace

Operator describe_block_product() {
  return {.least_inputs = kBlockScales + 1,
          .most_inputs = kBlockZeros + 1,
          .defaults = {{"bits", std::int64_t{4}},
                       {"block", std::int64_t{32}},
                       {"may_round", std::int64_t{0}}},
          .type = block_product_type,
          .shape = block_product_shape,
          .work = block_product_work,
          .traits = Trait::kAveragesErrors,
          .decomposition = decompose_block_product};
}

Operator describe_block_gather() {
  return {.least_inputs = kBlockScales + 1,
          .most_inputs = kBlockZeros + 1,
          .defaults = {{"bits", std::int64_t{4}}, {"block", std::int64_t{32}}},
          .required_attribute = "width",
          .type = block_gather_type,
          .shape = block_gather_shape,
          .work = fixed_work<2>,
          .traits = Trait::kModestRange,
          .decomposition = decompose_block_gather};
}

}  // namespace tandem::graph

#include "check_plugin/cases/case.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/elements.hpp"

namespace tandem::check {
namespace {

// The standard fixes the engine's numbers but not a distribution's, so the scaling is done here.
Tensor generate(DataType type, const Shape& shape, const Fill& fill, std::uint32_t seed) {
  if (type != DataType::kFloat32 && !fill.values.empty()) {
    return generate(DataType::kFloat32, shape, fill, seed).converted(type);
  }
  Tensor tensor(type, shape);
  std::mt19937 engine(seed);
  if (type != DataType::kFloat32) {
    const unsigned limit = type == DataType::kBool ? 2 : 256;
    for (std::byte& byte : tensor.bytes()) byte = static_cast<std::byte>(engine() % limit);
    return tensor;
  }
  for (float& value : tensor.values<float>()) {
    const auto draw = engine() >> 8;
    const float fraction = static_cast<float>(draw) * 0x1p-24F;
    value = fill.values.empty() ? fill.low + (fill.high - fill.low) * fraction
                                : fill.values[draw % fill.values.size()];
  }
  return tensor;
}

std::uint32_t seed_of(ValueId value, std::uint32_t round) { return round * 1000 + value; }

Fill weights_for(std::int64_t terms) {
  const float limit = std::sqrt(3.0F / static_cast<float>(terms));
  return {-limit, limit};
}

Attributes sliding(const WindowAttributes& window, Attributes attributes) {
  attributes["strides"] = window.strides;
  attributes["pads"] = window.pads;
  attributes["dilations"] = window.dilations;
  return attributes;
}

}  // namespace

Case::Case(std::string its_group, std::string its_name, Accuracy its_accuracy)
    : group(std::move(its_group)), name(std::move(its_name)), accuracy(its_accuracy) {}

ValueId Case::input(const Shape& shape, const Fill& fill, DataType type) {
  fills_.resize(graph.values.size() + 1, fill);
  return graph.add_input("input_" + std::to_string(graph.values.size()), type, shape);
}

ValueId Case::constant(const Shape& shape, const Fill& fill, DataType type) {
  const auto id = static_cast<ValueId>(graph.values.size());
  fills_.resize(id + 1, fill);
  const auto read = [=](std::span<std::byte> destination) {
    std::ranges::copy(generate(type, shape, fill, seed_of(id, 0)).bytes(), destination.begin());
  };
  return graph.add_constant("constant_" + std::to_string(id), {type, shape, read});
}

ValueId Case::op(const std::string& op_name, const std::vector<ValueId>& inputs,
                 const Attributes& attributes) {
  return graph.add_node(
      {op_name + "_" + std::to_string(graph.nodes.size()), op_name, inputs, attributes});
}

ValueId Case::conv(ValueId x, const Filters& filters, const WindowAttributes& window) {
  const std::int64_t depth = graph.values[x].shape[1] / filters.groups;
  const Shape shape{filters.count, depth, window.kernel[0], window.kernel[1]};
  std::vector<ValueId> inputs{x, constant(shape, weights_for(depth * shape[2] * shape[3]))};
  if (filters.bias) inputs.push_back(constant({filters.count}));
  return op("Conv", inputs, sliding(window, {{"group", filters.groups}}));
}

ValueId Case::dense(ValueId x, std::int64_t outputs) {
  const std::int64_t depth = graph.values[x].shape[1];
  return op("Gemm", {x, constant({outputs, depth}, weights_for(depth)), constant({outputs})},
            {{"transB", 1}});
}

ValueId Case::batch_norm(ValueId x, float epsilon) {
  const Shape channels{graph.values[x].shape[1]};
  return op("BatchNormalization",
            {x, constant(channels, {-2, 2}), constant(channels), constant(channels),
             constant(channels, {0.25F, 2})},
            {{"epsilon", epsilon}});
}

ValueId Case::pool(const std::string& op_name, ValueId x, const WindowAttributes& window,
                   Attributes attributes) {
  attributes["kernel_shape"] = window.kernel;
  return op(op_name, {x}, sliding(window, std::move(attributes)));
}

Case& Case::output(ValueId value) {
  graph.add_output(graph.values[value].name, value);
  return *this;
}

Tensor Case::content(ValueId value, const Shape& shape, std::uint32_t round) const {
  return generate(graph.values[value].type, shape, fills_[value], seed_of(value, round));
}

const Cases& edge_cases() {
  static const Cases all = [] {
    Cases cases;
    add_window_cases(cases);
    add_tensor_cases(cases);
    add_graph_cases(cases);
    add_index_cases(cases);
    add_recurrent_cases(cases);
    add_resampling_cases(cases);
    add_transformer_cases(cases);
    add_quantised_cases(cases);
    add_arithmetic_cases(cases);
    add_block_cases(cases);
    return cases;
  }();
  return all;
}

}  // namespace tandem::check

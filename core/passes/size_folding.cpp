// Computes shape arithmetic on open sizes: a layer that reads small lists of them gives another.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/generated.hpp"
#include "passes/passes.hpp"

namespace tandem::passes {
namespace {

using graph::Dim;
using graph::Dims;

bool holds_sizes(DataType type) { return type == DataType::kInt64 || type == DataType::kInt32; }

/// For a layer that only moves the elements of these inputs: runs it on their positions instead.
std::optional<Dims> moved_sizes(graph::Graph layer, const std::vector<graph::ValueId>& data) {
  Dims pool;
  std::set<graph::ValueId> seen;
  for (const graph::ValueId id : data) {
    graph::Value& value = layer.values[id];
    if (!seen.insert(id).second) continue;
    const Dims elements = *graph::elements_of(value);
    Tensor positions(DataType::kInt64, value.shape);
    const auto numbers = positions.values<std::int64_t>();
    std::iota(numbers.begin(), numbers.end(), std::ssize(pool));
    pool.insert(pool.end(), elements.begin(), elements.end());
    value = {value.name, DataType::kInt64, value.shape, graph::Constant(positions)};
  }
  graph::Value& output = layer.values[layer.nodes[0].outputs[0]];
  output.type = DataType::kInt64;
  if (!fold_node(layer, 0) || !output.constant) return {};
  const Tensor positions = output.constant->read();
  Dims moved;
  for (const std::int64_t position : positions.values<std::int64_t>())
    moved.push_back(pool[position]);
  return moved;
}

std::optional<Dims> sizes_through_move(const graph::Graph& graph, graph::NodeId id) {
  graph::Graph layer = graph::extract(graph, {id}, {}, graph.nodes[id].outputs);
  const graph::Node& node = layer.nodes[0];
  std::vector<graph::ValueId> data = node.inputs;
  if (node.is("Where") || node.is("Gather") || node.is("GatherElements")) {
    const auto chooser = data.begin() + (node.is("Where") ? 0 : 1);
    if (!layer.values[*chooser].constant || std::ranges::count(data, *chooser) > 1) return {};
    data.erase(chooser);
  } else if (!node.has(graph::Trait::kRearranges) && !node.is("Concat") && !node.is("Slice") &&
             !node.is("Expand")) {
    return {};
  }
  return moved_sizes(layer, data);
}

Dim magnitude(const Dim& a) { return a < 0 ? -a : a; }

Dim quotient_towards_zero(const Dim& a, const Dim& b) {
  const Dim quotient = magnitude(a) / magnitude(b);
  return (a < 0) == (b < 0) ? quotient : -quotient;
}

/// A truth is always decided, and so guarded: it usually chooses between shapes.
std::optional<Dim> integer_result(const graph::Node& node, const Dim& a, const Dim& b) {
  const std::string& op = node.op;
  if (op == "Add" || op == "ReduceSum") return a + b;
  if (op == "Mul" || op == "ReduceProd") return a * b;
  if (op == "Min" || op == "ReduceMin") return min(a, b);
  if (op == "Max" || op == "ReduceMax") return max(a, b);
  if (op == "Sub") return a - b;
  if (op == "Neg") return -a;
  if (op == "Abs") return max(a, -a);
  if (op == "Equal") return Dim(a == b ? 1 : 0);
  if (op == "Less") return Dim(a < b ? 1 : 0);
  if (op == "LessOrEqual") return Dim(a <= b ? 1 : 0);
  if (op == "Pow" && surely_equal(b, 2)) return a * a;
  if ((op != "Div" && op != "Mod") || b == 0) return {};
  if (op == "Div") return quotient_towards_zero(a, b);
  return node.get<std::int64_t>("fmod") == 0 ? a % b : a - quotient_towards_zero(a, b) * b;
}

std::int64_t element_for(double number, DataType type) {
  if (type == DataType::kFloat32) return graph::encode_real(static_cast<float>(number));
  if (type == DataType::kFloat64) return graph::encode_real(number);
  if (type == DataType::kBool) return number != 0 ? 1 : 0;
  if (std::isnan(number)) return 0;
  if (type == DataType::kInt32)
    return static_cast<std::int64_t>(std::clamp<double>(number, INT32_MIN, INT32_MAX));
  return number >= 0x1p63 ? INT64_MAX : static_cast<std::int64_t>(std::max(number, -0x1p63));
}

/// Sizes that pass through floats are rounded at each step as a device would round them.
std::optional<Dim> real_result(const std::string& op, const Dim& a, const Dim& b, DataType from,
                               DataType to) {
  using Formula = double (*)(double, double);
  static const std::map<std::string_view, Formula> kFormulas{
      {"Add", [](double x, double y) { return x + y; }},
      {"Sub", [](double x, double y) { return x - y; }},
      {"Mul", [](double x, double y) { return x * y; }},
      {"Div", [](double x, double y) { return x / y; }},
      {"Pow", [](double x, double y) { return std::pow(x, y); }},
      {"Min", [](double x, double y) { return x < y || std::isnan(x) ? x : y; }},
      {"Max", [](double x, double y) { return x > y || std::isnan(x) ? x : y; }},
      {"Equal", [](double x, double y) { return x == y ? 1.0 : 0.0; }},
      {"Less", [](double x, double y) { return x < y ? 1.0 : 0.0; }},
      {"LessOrEqual", [](double x, double y) { return x <= y ? 1.0 : 0.0; }},
      {"Cast", [](double x, double) { return x; }},
      {"Neg", [](double x, double) { return -x; }},
      {"Abs", [](double x, double) { return std::abs(x); }},
      {"Sqrt", [](double x, double) { return std::sqrt(x); }},
      {"Log", [](double x, double) { return std::log(x); }},
      {"Floor", [](double x, double) { return std::floor(x); }},
      {"Ceil", [](double x, double) { return std::ceil(x); }},
      {"Round", [](double x, double) { return std::nearbyint(x); }}};
  const auto found = kFormulas.find(op);
  if (found == kFormulas.end()) return {};
  const Dim result = Dim::apply(
      op == "Cast" ? fmt::format("{}_to_{}", to_string(from), to_string(to))
                   : fmt::format("{}_{}", op, to_string(from)),
      {a, b}, [formula = found->second, from, to](std::span<const std::int64_t> x) {
        const auto real = [&](std::int64_t element) {
          return is_float(from) ? graph::decode_real(element) : static_cast<double>(element);
        };
        return element_for(formula(real(x[0]), real(x[1])), to);
      });
  return to == DataType::kBool ? result.pin() : result;
}

std::optional<Dim> size_result(const graph::Node& node, const Dim& a, const Dim& b, DataType from,
                               DataType to) {
  if (!holds_sizes(to) && !is_float(to) && to != DataType::kBool) return {};
  // Such a cast marks a rounding to 16 bits.
  if (node.is("Cast") && from == to) return {};
  if (is_float(from) || (holds_sizes(from) && is_float(to)))
    return real_result(node.op, a, b, from, to);
  if (!holds_sizes(from)) return {};
  std::optional<Dim> result = a;
  if (!node.is("Cast")) result = integer_result(node, a, b);
  if (node.is("Cast") && to == DataType::kBool) result = Dim(a != 0 ? 1 : 0);
  if (result && to == DataType::kInt32 && (*result < INT32_MIN || *result > INT32_MAX)) return {};
  return result;
}

/// Where element `index` of a tensor of the shape `to` comes from in one that is broadcast to it.
std::size_t broadcast_source(std::size_t index, const Shape& from, const Shape& to) {
  std::size_t source = 0;
  std::size_t stride = 1;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    const std::int64_t extent = from[from.size() - i];
    source += index % to[to.size() - i] % extent * stride;
    index /= to[to.size() - i];
    stride *= extent;
  }
  return source;
}

std::optional<Dims> computed_sizes(const graph::Graph& graph, const graph::Node& node) {
  if (node.inputs.size() > 2) return {};
  const graph::Value& first = graph.values[node.inputs.front()];
  const graph::Value& last = graph.values[node.inputs.back()];
  const graph::Value& output = graph.values[node.outputs[0]];
  const Dims a = *graph::elements_of(first);
  const Dims b = *graph::elements_of(last);
  const std::size_t count = element_count(output.shape);
  if (node.has(graph::Trait::kReduces)) {
    std::optional<Dim> total = a[0];
    for (std::size_t i = 1; i < a.size() && total; ++i)
      total = size_result(node, *total, a[i], first.type, output.type);
    return total && count == 1 ? std::optional(Dims{*total}) : std::nullopt;
  }
  if (output.shape.size() < std::max(first.shape.size(), last.shape.size())) return {};
  Dims results;
  for (std::size_t i = 0; i < count; ++i) {
    const auto result =
        size_result(node, a[broadcast_source(i, first.shape, output.shape)],
                    b[broadcast_source(i, last.shape, output.shape)], first.type, output.type);
    if (!result) return {};
    results.push_back(*result);
  }
  return results;
}

}  // namespace

bool fold_sizes(graph::Graph& graph, graph::NodeId id) {
  const graph::Node& node = graph.nodes[id];
  const graph::ValueId output = node.outputs[0];
  const auto is_generated = [&](graph::ValueId v) { return graph.values[v].generator != nullptr; };
  const auto is_listed = [&](graph::ValueId v) {
    return graph::elements_of(graph.values[v]).has_value();
  };
  if (std::ranges::none_of(node.inputs, is_generated) ||
      element_count(graph.values[output].shape) > graph::kMostListedElements ||
      !std::ranges::all_of(node.inputs, is_listed))
    return false;
  auto elements = node.has(graph::Trait::kMovesData) ? sizes_through_move(graph, id)
                                                     : computed_sizes(graph, node);
  if (!elements) return false;
  const graph::Value unknown = graph.values[output];
  graph::add_elements(graph, unknown.name, unknown.type, unknown.shape, *std::move(elements));
  graph.values[output] = std::move(graph.values.back());
  graph.values.pop_back();
  return true;
}

std::optional<graph::Constant> pinned_content(const graph::Graph& graph, graph::ValueId value) {
  if (graph.values[value].constant || !graph.symbols) return graph.values[value].constant;
  std::vector<bool> is_needed(graph.values.size());
  is_needed[value] = true;
  std::vector<graph::NodeId> nodes;
  for (auto id = static_cast<graph::NodeId>(graph.nodes.size()); id-- > 0;) {
    const graph::Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.outputs, [&](graph::ValueId v) { return is_needed[v]; }))
      continue;
    if (!node.domain.empty()) return {};
    for (const graph::ValueId input : node.inputs) is_needed[input] = true;
    nodes.push_back(id);
  }
  for (const graph::Port& port : graph.callers_inputs())
    if (is_needed[port.value]) return {};

  std::ranges::reverse(nodes);
  graph::Graph part = graph::extract(graph, nodes, {}, {value});
  for (const graph::Value& step : part.values) {
    step.open_dims.pin();
    if (step.generator) step.generator->arguments.pin();
  }
  for (const graph::Node& node : part.nodes)
    for (const auto& attribute : node.attributes)
      if (const auto* open = std::get_if<graph::OpenInts>(&attribute.second)) open->dims.pin();
  settle_sizes(part);
  fold_constants(part);
  return part.values[part.outputs[0].value].constant;
}

void settle_sizes(graph::Graph& graph) {
  if (!graph.symbols) return;
  for (graph::Node& node : graph.nodes) graph::settle(node.attributes);
  for (graph::Value& value : graph.values) {
    if (value.open_dims.is_fixed()) value.open_dims.clear();
    if (!value.generator || value.is_open() || !value.generator->arguments.is_fixed()) continue;
    value.constant = graph::generate_sample(value.type, value.shape, *value.generator);
    value.generator.reset();
    std::erase_if(graph.inputs,
                  [&](const graph::Port& port) { return &graph.values[port.value] == &value; });
  }
}

}  // namespace tandem::passes

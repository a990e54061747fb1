// The quantised operators, whose results must be the reference's bit for bit.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "check_plugin/cases/case.hpp"
#include "graph/quantisation.hpp"

namespace tandem::check {
namespace {

using graph::Grid;
using Reals = std::vector<float>;

constexpr DataType kSigned = DataType::kInt8;
constexpr DataType kUnsigned = DataType::kUint8;

/// Types and zero points that go together in some family of models.
struct Scheme {
  std::string name;
  Grid x;
  Grid y;
  Ints w_zeros{0};  ///< Channels take them in turn.
  bool clips = false;
};

const std::vector<Scheme> kSchemes{
    {"int8", {kSigned, 1, -128}, {kSigned, 1, -7}},
    {"uint8-w-zero", {kUnsigned, 1, 119}, {kUnsigned, 1, 131}, {13}},
    {"uint8-clipped", {kUnsigned, 1, 3}, {kUnsigned, 1, 100}, {0}, true},
    {"int8-to-uint8-w-zeros", {kSigned, 1, 21}, {kUnsigned, 1, 128}, {-128, 5, 127, 0, -31}},
    {"uint8-to-int8", {kUnsigned, 1, 128}, {kSigned, 1, 9}},
    {"sums", {kUnsigned, 1, 77}, {DataType::kInt32}, {0, -9}}};
const std::span<const Scheme> kRequantising = std::span(kSchemes).first(5);

Attributes requantising(const Scheme& scheme, const Reals& multipliers, Attributes attributes) {
  const Grid& y = scheme.y;
  attributes["to"] = static_cast<std::int64_t>(y.type);
  if (y.type == DataType::kInt32) return attributes;
  attributes.insert({{"multiplier", multipliers},
                     {"y_zero", y.zero},
                     {"min", scheme.clips ? y.zero - 20 : y.lowest()},
                     {"max", scheme.clips ? y.zero + 70 : y.highest()}});
  return attributes;
}

Case& add_exact(Cases& cases, const std::string& group, const std::string& name) {
  Case& c = cases.emplace_back(group, name, Accuracy::kExact);
  c.is_quantised = true;
  return c;
}

/// A QConv or QMatMul whose multipliers spread random sums over the output's range.
ValueId integer_product(Case& c, const std::string& op, const Scheme& scheme, ValueId x,
                        const Shape& weights, Attributes attributes = {}, bool has_bias = true) {
  const std::int64_t channels = op == "QConv" ? weights[0] : weights.back();
  const auto terms = static_cast<double>(op == "QConv" ? weights[1] * weights[2] * weights[3]
                                                       : weights[weights.size() - 2]);
  constexpr double kSpreadOfBytes = 74;
  const auto x_mean = static_cast<double>(scheme.x.lowest() + 128 - scheme.x.zero);
  Ints w_zero;
  Reals multipliers;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    w_zero.push_back(scheme.w_zeros[channel % scheme.w_zeros.size()]);
    const auto w_mean = static_cast<double>(w_zero.back());
    const double spread = std::hypot(
        std::sqrt(terms) * std::hypot(kSpreadOfBytes, x_mean) * std::hypot(kSpreadOfBytes, w_mean),
        terms * x_mean * w_mean);
    multipliers.push_back(static_cast<float>(static_cast<double>(40 + channel % 23) / spread));
  }
  std::vector<ValueId> inputs{x, c.constant(weights, {}, kSigned)};
  const Fill biases = one_of({-9001, -4097, -300, -1, 0, 77, 2049, 5555, 12345});
  if (has_bias) inputs.push_back(c.constant({channels}, biases, DataType::kInt32));
  attributes.insert({{"x_zero", scheme.x.zero}, {"w_zero", w_zero}});
  return c.op(op, inputs, requantising(scheme, multipliers, attributes));
}

ValueId integer_pair(Case& c, const std::string& op, const Scheme& scheme, ValueId a, ValueId b,
                     std::int64_t b_factor = 20011) {
  const std::int64_t b_zero = Grid{c.graph.values[b].type}.lowest() + 140;
  Attributes attributes{{"a_zero", scheme.x.zero}, {"b_zero", b_zero}};
  if (op == "QAdd") attributes.insert({{"a_factor", 32767}, {"b_factor", b_factor}});
  return c.op(op, {a, b}, requantising(scheme, {op == "QAdd" ? 1.7e-5F : 7.3e-3F}, attributes));
}

Attributes averaging(const Scheme& scheme, float multiplier, Attributes attributes = {}) {
  attributes["x_zero"] = scheme.x.zero;
  return requantising(scheme, {multiplier}, attributes);
}

Attributes scrambling(DataType to) {
  Ints table;
  for (int i = 0; i < 256; ++i) table.push_back((i * 167 + 13) % 256 + Grid{to}.lowest());
  return {{"table", table}, {"to", static_cast<std::int64_t>(to)}};
}

/// The one layer of `original`, with its shapes and window, on integers.
void add_counterpart(Cases& cases, const Case& original, const Scheme& scheme, bool thorough) {
  const graph::Node& node = original.graph.nodes[0];
  const auto shape = [&](std::size_t i) { return original.graph.values[node.inputs[i]].shape; };
  const bool keeps_operator = node.is("MaxPool") || node.is("Pad") || node.is("Concat") ||
                              node.is("Transpose") || node.is("Slice");
  const std::string op = keeps_operator ? node.op : "Q" + node.op;
  Case& c = add_exact(cases, op,
                      keeps_operator
                          ? "type-" + std::string(to_string(scheme.x.type)) + "/" + original.name
                          : original.name + "/" + scheme.name);
  c.thorough = thorough;
  const auto operand = [&](std::size_t i, DataType type) {
    const bool is_constant = original.graph.values[node.inputs[i]].constant.has_value();
    return is_constant ? c.constant(shape(i), {}, type) : c.input(shape(i), {}, type);
  };
  const ValueId x = c.input(shape(0), {}, scheme.x.type);
  if (node.is("Conv") || node.is("MatMul")) {
    const bool has_bias = node.inputs.size() == 3;
    c.output(integer_product(c, op, scheme, x, shape(1), node.attributes, has_bias));
  } else if (node.is("Add") || node.is("Mul")) {
    c.output(integer_pair(c, op, scheme, x, operand(1, scheme.y.type)));
  } else if (node.is("AveragePool")) {
    c.output(c.op(op, {x}, averaging(scheme, scheme.x.zero == -128 ? 0.5F : 1, node.attributes)));
  } else {
    std::vector<ValueId> inputs{x};
    while (inputs.size() < node.inputs.size())
      inputs.push_back(operand(inputs.size(), scheme.x.type));
    Attributes attributes = node.attributes;
    if (node.is("Pad")) attributes["value"] = static_cast<float>(scheme.x.zero);
    c.output(c.op(op, inputs, attributes));
  }
}

/// Each float case of these operators gets the next scheme, and the most used shapes get them all.
void add_counterparts(Cases& cases, const std::vector<std::string>& groups,
                      std::span<const Scheme> schemes) {
  std::size_t turn = 0;
  for (std::size_t i = 0, count = cases.size(); i < count; ++i) {
    const Case& original = cases[i];
    if (std::ranges::count(groups, original.group) == 0 || original.graph.nodes.size() != 1 ||
        original.graph.values[original.graph.outputs[0].value].type != DataType::kFloat32) {
      continue;
    }
    const bool gets_all = original.thorough || original.name == "depthwise-stride-2";
    for (std::size_t k = 0; k < (gets_all ? schemes.size() : 1); ++k) {
      const Scheme& scheme = schemes[turn++ % schemes.size()];
      add_counterpart(cases, original, scheme, original.thorough && k == 0);
    }
  }
}

void add_dense_products(Cases& cases) {
  for (const Scheme& scheme : kSchemes) {
    for (const auto& [name, input, columns] :
         {std::tuple{"one-row/", Shape{1, 203}, 71}, std::tuple{"rows/", Shape{13, 37}, 19}}) {
      Case& c = add_exact(cases, "QMatMul", name + scheme.name);
      const ValueId x = c.input(input, {}, scheme.x.type);
      c.output(integer_product(c, "QMatMul", scheme, x, {input[1], columns}));
    }
  }
}

void add_extreme_products(Cases& cases) {
  const auto add = [&](const std::string& name, const Fill& x, const Fill& w, const Fill& bias,
                       const Scheme& scheme, float multiplier) {
    const auto add_one = [&](const std::string& op, const std::string& kind, const Shape& input,
                             const Shape& weights, Attributes attributes = {}) {
      Case& c = add_exact(cases, op, kind + name);
      attributes.insert({{"x_zero", scheme.x.zero}, {"w_zero", Ints(19, scheme.w_zeros[0])}});
      c.output(c.op(op,
                    {c.input(input, x, scheme.x.type), c.constant(weights, w, kSigned),
                     c.constant({19}, bias, DataType::kInt32)},
                    requantising(scheme, Reals(19, multiplier), attributes)));
    };
    add_one("QMatMul", "", {3, 64}, {64, 19});
    add_one("QConv", "", {1, 64, 3, 3}, {19, 64, 1, 1});
    add_one("QConv", "depthwise-", {1, 19, 4, 5}, {19, 1, 3, 3}, {{"group", 19}});
  };
  const Grid sums{DataType::kInt32};
  const Fill small = one_of({-1, 0, 1, 2});
  add("pairs-do-not-saturate", one_of({255}), one_of({127}), one_of({0}), {"", {}, sums}, 0);
  add("widest-differences", one_of({-128, -128, 127}), one_of({-128, -128, 127}), small,
      {"", {kSigned, 1, 127}, sums, {127}}, 0);
  add("halves-go-to-even", small, small, small, {"", {kSigned}, {kSigned, 1, 3}}, 0.5F);
  add("products-beyond-int32", {}, {}, small, {"", {}, {kUnsigned, 1, 9}}, 1e9F);
  add("sums-beyond-float32", {}, {}, one_of({-1e9F, 3e8F, 2e9F}), {"", {}, {kSigned}}, 5e-8F);
}

void add_conversions(Cases& cases) {
  const auto add = [&](const std::string& name, const Shape& shape, DataType type,
                       const Attributes& scales, const Fill& fill) {
    Case& up = add_exact(cases, "Dequantize", name);
    up.output(up.op("Dequantize", {up.input(shape, {}, type)}, scales)).thorough = name == "int8";
    if (type == DataType::kInt32) return;
    Attributes attributes = scales;
    attributes["to"] = static_cast<std::int64_t>(type);
    Case& down = add_exact(cases, "Quantize", name);
    down.output(down.op("Quantize", {down.input(shape, fill)}, attributes)).thorough = up.thorough;
  };
  const auto one = [](float scale, int zero) {
    return Grid{.scale = scale, .zero = zero}.dequantize_attributes();
  };
  const auto along = [](std::int64_t axis) {
    return Attributes{
        {"scale", Reals{0.011F, 0.3F, 0.07F}}, {"zero", Ints{0, 127, 40}}, {"axis", axis}};
  };
  constexpr float kHuge = std::numeric_limits<float>::infinity();
  add("int8", {2, 19, 5, 7}, kSigned, one(0.0173F, -9), {-3, 3});
  add("uint8-picture", {1, 3, 9, 11}, kUnsigned, one(0.0173F, 121), {-3, 3});
  add("scalar", {}, kUnsigned, one(0.01F, 128), {});
  add("halves-go-to-even", {67}, kSigned, one(1, 0), one_of({.5, 1.5, 2.5, -.5, -1.5, 2.7F}));
  add("odd-zero", {67}, kUnsigned, one(1, 7), one_of({.5, 1.5, 2.5, -.5, -1.5, 2.7F}));
  // A product with the scale's reciprocal rounds some of these the other way.
  Reals near_halves;
  for (int i = -100; i < 100; ++i) near_halves.push_back((static_cast<float>(i) + 0.5F) * 0.037F);
  add("true-division", {401}, kSigned, one(0.037F, 0), one_of(near_halves));
  add("extremes", {67}, kSigned, one(0.5F, 5),
      one_of({kHuge, -kHuge, 3e9F, -3e9F, 4e4F, -4e4F, std::nanf(""), -0.F}));
  add("each-channel", {2, 3, 5, 7}, kSigned, along(1), {-3, 3});
  add("each-column", {11, 3}, kUnsigned, along(1), {-3, 3});
  add("int32", {3, 37}, DataType::kInt32, one(0.0173F, 0), {});

  for (const Scheme& scheme : kRequantising.last(3)) {
    Case& c = add_exact(cases, "Lookup", scheme.name);
    c.output(
        c.op("Lookup", {c.input({2, 19, 5, 7}, {}, scheme.x.type)}, scrambling(scheme.y.type)));
    c.thorough = scheme.clips;
  }
  Case& c = add_exact(cases, "QAdd", "difference");
  const ValueId a = c.input({3, 67}, {}, kSigned);
  c.output(integer_pair(c, "QAdd", kSchemes[0], a, c.input({3, 67}, {}, kSigned), -32767));
}

void add_quantised_network(Cases& cases, const Scheme& scheme) {
  Case& c = add_exact(cases, kQuantisedGraphs, "network/" + scheme.name);
  const auto conv = [&](ValueId x, std::int64_t filters, std::int64_t side, std::int64_t groups) {
    const Shape weights{filters, c.graph.values[x].shape[1] / groups, side, side};
    return integer_product(c, "QConv", scheme, x, weights,
                           {{"group", groups}, {"pads", Ints(4, side / 2)}});
  };
  const Grid real{scheme.x.type, 1.F / 128, scheme.x.lowest() + 128};
  const ValueId picture = c.op("Quantize", {c.input({2, 3, 9, 10})}, real.quantize_attributes());
  const ValueId stem = conv(picture, 20, 3, 1);
  const ValueId block = conv(conv(conv(stem, 36, 1, 1), 36, 3, 36), 20, 1, 1);
  const ValueId sum = integer_pair(c, "QAdd", scheme, block, stem);
  const ValueId gate =
      c.op("Lookup", {c.pool("QAveragePool", sum, {{9, 10}}, averaging(scheme, 1))},
           scrambling(scheme.y.type));
  const ValueId gated = integer_pair(c, "QMul", scheme, sum, gate);
  const ValueId joined = c.op("Concat", {conv(gated, 7, 1, 1), sum, sum}, {{"axis", 1}});
  const ValueId pooled = c.pool("MaxPool", joined, square(3, 3));
  const ValueId flat = c.op("Reshape", {pooled}, {{"shape", Ints{2, -1}}});
  const ValueId scores = integer_product(c, "QMatMul", scheme, flat, {47 * 9, 11});
  c.output(c.op("Dequantize", {scores}, real.dequantize_attributes())).output(joined);
  if (scheme.clips) c.output(block);  // Must survive a fusion with the sum.
}

}  // namespace

void add_quantised_cases(Cases& cases) {
  add_counterparts(cases, {"Conv", "MatMul"}, kSchemes);
  add_counterparts(cases, {"Add", "Mul", "AveragePool"}, kRequantising);
  add_counterparts(cases, {"MaxPool", "Pad", "Concat", "Transpose"}, kRequantising.first(2));
  add_dense_products(cases);
  add_extreme_products(cases);
  add_conversions(cases);
  for (const Scheme& scheme : kRequantising.first(3)) add_quantised_network(cases, scheme);
}

void add_quantised_layers(Cases& cases) {
  for (std::size_t i = 0, count = cases.size(); i < count; ++i) {
    const std::string& name = cases[i].name;
    if (cases[i].group != "Gemm" && (name.starts_with("mobilenet") || name.starts_with("resnet")))
      add_counterpart(cases, cases[i], kSchemes[0], false);
  }
  Case& c = add_exact(cases, "QMatMul", "resnet50/fc/int8");
  c.output(
      integer_product(c, "QMatMul", kSchemes[0], c.input({1, 2048}, {}, kSigned), {2048, 1000}));
}

}  // namespace tandem::check

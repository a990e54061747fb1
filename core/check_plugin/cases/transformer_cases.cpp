// Edge cases of normalisations, reductions and attention, and the blocks of a transformer.
#include <limits>
#include <span>
#include <utility>

#include "check_plugin/cases/adder.hpp"
#include "graph/decomposition.hpp"

namespace tandem::check {
namespace {

void add_layer_norms(Cases& cases) {
  const Adder add{cases, "LayerNormalization", Accuracy::kSummed};
  add("tokens", {in({2, 5, 67}), fixed({67}), fixed({67})}).thorough = true;
  add("scale-only", {in({3, 32}), fixed({32})}, {{"epsilon", 0.5F}});
  add("one-element", {in({3, 1}), fixed({1}), fixed({1})});
  // The mean of the squares less the square of the mean loses every digit here.
  add("far-from-zero", {in({3, 200}, {99, 101})});
  add("instance", {in({2, 19, 4, 5})}, {{"axis", 2}}).thorough = true;
  add("whole-image", {in({2, 3, 4, 5}), fixed({3, 4, 5}), fixed({3, 4, 5})}, {{"axis", 1}});
  add("last-of-four", {in({1, 3, 4, 21}), fixed({21}), fixed({21})});
}

void add_rms_norms(Cases& cases) {
  const Adder add{cases, "RMSNormalization", Accuracy::kSummed};
  add("tokens", {in({2, 5, 67}), fixed({67})}).thorough = true;
  add("unscaled", {in({3, 32}, {0, 4})}, {{"epsilon", 0.5F}});
  add("whole-image", {in({2, 3, 4, 5}), fixed({3, 4, 5})}, {{"axis", 1}});
}

void add_attention(Cases& cases) {
  const auto add = [&](const char* name, const std::vector<CaseInput>& operands,
                       Attributes attributes = {}) -> Case& {
    attributes["scale"] = 0.4F;
    Case& c = Adder{cases, "Attention", Accuracy::kSummed}(name, operands, attributes);
    for (const ValueId present : std::span(c.graph.nodes[0].outputs).subspan(1)) c.output(present);
    return c;
  };
  const CaseInput heads = in({2, 4, 7, 9});
  const CaseInput groups = in({2, 2, 5, 9});
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const Attributes causal{{"is_causal", 1}};
  add("plain", {heads, heads, heads}).thorough = true;
  add("causal", {heads, heads, heads}, causal);
  add("grouped-heads", {heads, groups, in({2, 2, 5, 3})}, causal);
  add("capped", {heads, heads, heads, in({4, 7, 7})}, {{"softcap", 0.5F}});
  add("padded", {heads, heads, heads, in({2, 1, 1, 7}, one_of({0, 0, 0, -1e4F}))});
  add("blind-rows", {heads, groups, groups, in({2, 1, 7, 5}, one_of({1, kHidden, kHidden}))},
      causal);
  add("windows", {in({6, 2, 9, 8}), in({6, 2, 9, 8}), in({6, 2, 9, 8}), fixed({3, 2, 9, 9})},
      {{"nan_guard", 0}});
  // More queries and keys than a kernel is likely to take at a time.
  add("long", {in({1, 2, 70, 64}), in({1, 1, 150, 64}), in({1, 1, 150, 64}),
               in({150}, one_of({0, 0, std::numeric_limits<float>::lowest()}))});
  add("wide-heads", {in({1, 1, 37, 100}), in({1, 1, 37, 100}), in({1, 1, 37, 72})}, causal);
  add("past", {heads, groups, groups, in({7, 8}), in({2, 2, 3, 9}), in({2, 2, 3, 9})}, causal);
  const CaseInput token = in({1, 2, 1, 16});
  const CaseInput cache = in({1, 2, 20, 16});
  add("one-token", {token, token, token, fixed({}, one_of({0})), cache, cache}, causal);
  // As in a context, nothing reads the joined keys and values.
  const CaseInput shared = in({1, 1, 1, 16});
  const CaseInput long_cache = in({1, 1, 150, 16});
  Adder{cases, "Attention", Accuracy::kSummed}(
      "unread-present", {token, shared, shared, in({151}), long_cache, long_cache},
      {{"scale", 0.4F}});
}

/// No number lies near the middle between two steps, where a division's last bit would decide.
void add_dynamic_quantisation(Cases& cases) {
  const auto add = [&](const char* name, const CaseInput& x) {
    Case& c = Adder{cases, "DynamicQuantizeLinear", Accuracy::kPointwise}(name, {x});
    for (const ValueId number : std::span(c.graph.nodes[0].outputs).subspan(1)) c.output(number);
    c.is_quantised = true;
  };
  add("tokens", in({2, 5, 67}, one_of({-0.55F, -0.302F, 0, 0.013F, 1.247F, 2})));
  add("image", in({1, 19, 4, 5}, one_of({0.011F, 0.7F, 2.55F})));
  add("negative", in({131}, one_of({-5.1F, -1.004F, -0.02F})));
  add("zeros", in({3, 4}, one_of({0})));
}

/// What a plugin gets in place of each case from `first` on, if it declines that.
void add_decompositions(Cases& cases, std::size_t first) {
  for (const std::size_t end = cases.size(); first < end; ++first) {
    Case& c = cases.emplace_back(cases[first]);
    c.name = "decomposed-" + std::exchange(c.group, kGraphs) + "-" + c.name;
    c.thorough = false;
    graph::decompose_all(c.graph);
  }
}

void add_running_totals(Cases& cases) {
  for (const std::string op : {"CumSum", "CumProd"}) {
    const Adder add{cases, op, Accuracy::kSummed};
    const Fill fill = op == "CumProd" ? Fill{0.8F, 1.2F} : Fill{-3, 1};
    add("rows", {in({5, 131}, fill)}, {{"axis", 1}});
    add("image", {in({2, 19, 3, 5}, fill)}, {{"axis", 2}}).thorough = op == "CumSum";
    Adder{cases, op, Accuracy::kExact}("type-int64", {typed({3, 6}, DataType::kInt64)},
                                       {{"axis", 0}});
  }
}

void add_reductions(Cases& cases) {
  for (const std::string op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    const Adder add{cases, op, Accuracy::kSummed};
    const Fill fill = op == "ReduceProd" ? Fill{0.8F, 1.2F} : Fill{-3, 1};
    add("rows", {in({5, 131}, fill)}, {{"axis", 1}});
    add("tokens", {in({2, 7, 21}, fill)}, {{"axis", 1}});
    add("channels", {in({2, 19, 3, 5}, fill)}, {{"axis", 1}}).thorough = op == "ReduceSum";
    add("type-int64", {typed({3, 6}, DataType::kInt64, one_of({-3, 1, 2, 5}))}, {{"axis", 1}});
    if (op != "ReduceSum") continue;
    for (const int axis : {0, 2, 3}) {
      add("image-axis-" + std::to_string(axis), {in({2, 19, 3, 5})}, {{"axis", axis}});
    }
  }
}

ValueId linear(Case& c, ValueId x, std::int64_t outputs) {
  const ValueId weights = c.constant({c.graph.values[x].shape.back(), outputs}, {-0.3F, 0.3F});
  return c.op("Add", {c.op("MatMul", {x, weights}), c.constant({outputs})});
}

ValueId normalised(Case& c, ValueId x) {
  const Shape last{c.graph.values[x].shape.back()};
  return c.op("LayerNormalization", {x, c.constant(last), c.constant(last)});
}

ValueId feed_forward(Case& c, ValueId x) {
  const std::int64_t width = c.graph.values[x].shape.back();
  return linear(c, c.op("Gelu", {linear(c, normalised(c, x), 2 * width)}), width);
}

/// In 16 bits the sum stays in float32, and a GPU may normalise it in the launch that writes it.
void add_embeddings(Cases& cases) {
  Case& c = cases.emplace_back(kGraphs, "embeddings", Accuracy::kSummed);
  const auto looked_up = [&] {
    const ValueId tokens = c.input({1, 9}, one_of({0, 1, 2}), DataType::kInt64);
    return c.op("Gather", {c.constant({3, 384}), tokens});
  };
  const ValueId sum = c.op("Add", {looked_up(), looked_up()});
  c.output(linear(c, normalised(c, c.op("Add", {sum, c.constant({1, 9, 384})})), 32));
  c.thorough = true;
}

void add_encoder(Cases& cases) {
  Case& c = cases.emplace_back(kGraphs, "encoder", Accuracy::kSummed);
  const ValueId tokens = c.input({2, 19}, one_of({0, 3, 4, 9}), DataType::kInt64);
  const ValueId x = normalised(c, c.op("Gather", {c.constant({10, 24}), tokens}));
  const auto heads = [&](const Ints& order) {
    const ValueId split = c.op("Reshape", {linear(c, x, 24)}, {{"shape", Ints{2, 19, 3, 8}}});
    return c.op("Transpose", {split}, {{"perm", order}});
  };
  ValueId y = c.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  y = c.op("Mul", {y, c.constant({}, one_of({0.35F}))});
  y = c.op("Add", {y, c.input({2, 1, 1, 19}, one_of({0, 0, -3.4e38F}))});
  y = c.op("MatMul", {c.op("Softmax", {y}), heads({0, 2, 1, 3})});
  y = c.op("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3}}});
  y = c.op("Add", {x, linear(c, c.op("Reshape", {y}, {{"shape", Ints{2, 19, 24}}}), 24)});
  c.output(c.op("Add", {y, feed_forward(c, y)}));
}

void add_channel_mixer(Cases& cases) {
  Case& c = cases.emplace_back(kGraphs, "channel-mixer", Accuracy::kSummed);
  const ValueId x = c.input({2, 19, 4, 5});
  ValueId y = c.conv(x, {19, 19}, square(7, 1, 3));
  y = feed_forward(c, c.op("Transpose", {y}, {{"perm", Ints{0, 2, 3, 1}}}));
  c.output(c.op("Add", {x, c.op("Transpose", {y}, {{"perm", Ints{0, 3, 1, 2}}})}));
}

}  // namespace

void add_transformer_cases(Cases& cases) {
  add_layer_norms(cases);
  const std::size_t first_whole = cases.size();
  add_rms_norms(cases);
  add_attention(cases);
  add_dynamic_quantisation(cases);
  add_decompositions(cases, first_whole);
  add_running_totals(cases);
  add_reductions(cases);
  add_embeddings(cases);
  add_encoder(cases);
  add_channel_mixer(cases);
}

}  // namespace tandem::check

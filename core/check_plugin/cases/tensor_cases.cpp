// Edge cases of the operators that have no window.
#include <limits>

#include "check_plugin/cases/adder.hpp"
#include "graph/functions.hpp"

namespace tandem::check {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

void add_products(Cases& cases) {
  const Adder gemm{cases, "Gemm", Accuracy::kSummed};
  gemm("fully-connected", {in({3, 67}), fixed({35, 67}), fixed({35})}, {{"transB", 1}}).thorough =
      true;
  gemm("one-row", {in({1, 530}), fixed({19, 530}), fixed({1, 19})}, {{"transB", 1}});
  gemm("one-column", {in({17, 9}), fixed({9, 1})});
  gemm("one-element", {in({1, 1}), fixed({1, 1}), fixed({})});
  gemm("scaled", {in({14, 16}), fixed({16, 32}), fixed({14, 32})},
       {{"alpha", 0.5F}, {"beta", -2.F}})
      .thorough = true;
  gemm("transposed-a", {in({7, 5}), fixed({7, 9}), fixed({5, 1})}, {{"transA", 1}});
  gemm("transposed-both", {in({6, 13}), in({10, 6}), in({1})},
       {{"transA", 1}, {"transB", 1}, {"alpha", 3.F}});
  gemm("constant-a", {fixed({5, 8}), in({8, 21}), in({21})}, {{"beta", 0.25F}});

  const Adder matmul{cases, "MatMul", Accuracy::kSummed};
  matmul("matrices", {in({13, 29}), fixed({29, 37})}).thorough = true;
  matmul("depth-1", {in({5, 1}), in({1, 7})});
  matmul("shared-weights", {in({2, 3, 5, 17}), fixed({17, 18})});
  matmul("batched", {in({2, 3, 7, 9}), in({2, 3, 9, 5})});
  matmul("batched-constant", {in({3, 4, 6}), fixed({3, 6, 5})});
  matmul("broadcast", {in({2, 1, 4, 6}), in({3, 6, 5})});
  matmul("constant-a", {fixed({6, 4}), in({3, 4, 19})});
}

void add_normalisations(Cases& cases) {
  const Adder lrn{cases, "LRN", Accuracy::kPointwise};
  lrn("pixel-values", {in({2, 19, 4, 5}, {0, 255})}, {{"size", 5}}).thorough = true;
  lrn("strong", {in({1, 32, 3, 3}, {-3, 3})},
      {{"size", 3}, {"alpha", 0.8F}, {"beta", 0.6F}, {"bias", 2.F}});
  lrn("even-size", {in({1, 9, 2, 3}, {-3, 3})}, {{"size", 4}, {"alpha", 1.F}});
  lrn("size-beyond-channels", {in({1, 2, 3, 7}, {-3, 3})}, {{"size", 7}, {"alpha", 1.F}});

  const auto batch_norm = [&](const char* name, const Shape& shape, float epsilon) -> Case& {
    Case& c = cases.emplace_back("BatchNormalization", name, Accuracy::kSummed);
    return c.output(c.batch_norm(c.input(shape), epsilon));
  };
  batch_norm("image", {2, 19, 5, 3}, 1e-5F).thorough = true;
  batch_norm("large-epsilon", {1, 32, 2, 2}, 0.5F);
  batch_norm("rank-2", {3, 21}, 1e-3F);
  batch_norm("rank-3", {2, 5, 17}, 1e-3F);
  batch_norm("rank-5", {2, 3, 2, 3, 4}, 1e-3F);

  const Adder softmax{cases, "Softmax", Accuracy::kSummed};
  softmax("classes", {in({2, 1001}, {-4, 4})}, {{"axis", 1}}).thorough = true;
  softmax("one-class", {in({3, 1})}, {{"axis", 1}});
  softmax("large-values", {in({3, 21}, {990, 1010})}, {{"axis", 1}});
  softmax("very-negative", {in({3, 5}, {-1010, -990})}, {{"axis", 1}});
  softmax("masked", {in({2, 37}, one_of({-kInfinity, -1e30F, 0, 1, 2}))}, {{"axis", 1}});
  for (const int axis : {0, 1, 2, 3}) {
    softmax("axis-" + std::to_string(axis), {in({2, 19, 3, 5}, {-4, 4})}, {{"axis", axis}});
  }
}

void add_activations(Cases& cases) {
  const Fill extremes =
      one_of({-1e10F, -1e4F, -100, -20, -1e-10F, 0, 1e-10F, 20, 100, 1e4F, 1e10F});
  // Settings that differ from the defaults, which a plugin might have assumed.
  const std::map<std::string_view, Attributes> settings{
      {"Clip", {{"min", -1.5F}, {"max", 2.25F}}},
      {"Elu", {{"alpha", 1.5F}}},
      {"HardSigmoid", {{"alpha", 0.3F}, {"beta", 0.4F}}},
      {"LeakyRelu", {{"alpha", 0.2F}}}};
  const auto adder = [&](std::string_view op) {
    return Adder{cases, std::string(op), Accuracy::kPointwise};
  };
  for (const graph::Function& function : graph::functions()) {
    const Adder add = adder(function.name);
    const Attributes attributes = settings.contains(add.op) ? settings.at(add.op) : Attributes{};
    const auto [low, high, has_extremes] = function.domain;
    add("image", {in({2, 5, 7, 3}, {low, high})}, attributes).thorough = add.op.ends_with("Relu");
    if (has_extremes) add("extremes", {in({83}, extremes)}, attributes);
    if (includes(function.description.traits, graph::Trait::kDiscontinuous)) {
      add("halves", {in({83}, one_of({-2.5F, -1.5F, -0.5F, 0, 0.5F, 1.5F, 2.5F, 3}))});
    }
  }
  adder("Relu")("scalar", {in({}, {1, 2})});
  adder("Relu")("rank-8", {in({2, 1, 2, 3, 1, 2, 2, 3})});
  adder("Clip")("no-upper-bound", {in({83}, extremes)}, {{"min", 0.5F}, {"max", kInfinity}});
  adder("Clip")("no-lower-bound", {in({83}, extremes)}, {{"min", -kInfinity}, {"max", -0.5F}});
  adder("LeakyRelu")("steep", {in({83})}, {{"alpha", 2.5F}});
  adder("Gelu")("tanh", {in({83}, {-4, 4})}, {{"approximate", std::string("tanh")}});
}

void add_arithmetic(Cases& cases) {
  const Shape image{2, 19, 3, 5};
  for (const std::string op : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "PRelu"}) {
    const Adder add{cases, op, Accuracy::kPointwise};
    const Fill a = op == "Pow" ? Fill{0.25F, 3} : Fill{-2, 2};
    const Fill b = op == "Div" ? one_of({-3, -0.7F, 0.3F, 1.1F, 7}) : Fill{-2, 2};
    add("same-shape", {in(image, a), in(image, b)}).thorough = op == "Add";
    add("by-channel", {in(image, a), fixed({19, 1, 1}, b)}).thorough = op == "Mul";
    add("scalar", {in({37}, a), fixed({}, b)});
    // ONNX stretches only the slope of a PRelu.
    if (op != "PRelu") add("both-stretched", {in({3, 1, 5}, a), in({2, 1, 4, 1}, b)});
    if (op == "Pow") add("negative-base", {in({37}, {-3, -1}), in({37}, one_of({-1, 0, 1, 2, 3}))});
    if (op == "Pow") add("square", {in({37}, {-3, 3}), fixed({}, one_of({2}))});
    // How shapes broadcast seldom depends on the operator. This one shows swapped operands.
    if (op != "Sub") continue;
    add("scalars", {in({}), in({})});
    add("constant-first", {fixed({1, 19, 1, 1}), in(image)});
    add("constant-image", {in(image), fixed(image)});
    add("by-column", {in(image), in({5})});
    add("by-pixel", {in(image), in({2, 1, 3, 5})});
    add("by-image-and-channel", {in({2, 19, 1, 1}), in(image)});
    add("rank-8", {in({2, 1, 2, 1, 2, 1, 2, 3}), in({1, 3, 1, 2, 1, 2, 1, 3})});
  }
}

void add_movements(Cases& cases) {
  const Adder concat{cases, "Concat", Accuracy::kExact};
  concat("channels", {in({2, 3, 4, 5}), in({2, 16, 4, 5}), in({2, 1, 4, 5})}, {{"axis", 1}})
      .thorough = true;
  concat("images", {in({1, 3, 2, 5}), in({2, 3, 2, 5})}, {{"axis", 0}});
  concat("rows", {in({2, 3, 1, 5}), fixed({2, 3, 4, 5})}, {{"axis", 2}});
  concat("columns", {in({2, 3, 4, 2}), in({2, 3, 4, 7})}, {{"axis", 3}});
  concat("one-input", {in({3, 5})}, {{"axis", 1}});
  concat("many-inputs", std::vector<CaseInput>(20, in({2, 3})), {{"axis", 1}});

  const Adder reshape{cases, "Reshape", Accuracy::kExact};
  reshape("flatten", {in({2, 5, 3, 4})}, {{"shape", Ints{2, 60}}});
  reshape("to-image", {in({2, 60})}, {{"shape", Ints{2, 5, 3, 4}}});
  reshape("image-to-image", {in({2, 5, 3, 4})}, {{"shape", Ints{1, 6, 10, 2}}}).thorough = true;
  reshape("to-scalar", {in({1, 1})}, {{"shape", Ints{}}});

  const Adder transpose{cases, "Transpose", Accuracy::kExact};
  transpose("matrix", {in({37, 19})}, {{"perm", Ints{1, 0}}});
  transpose("channels-to-last", {in({2, 5, 3, 4})}, {{"perm", Ints{0, 2, 3, 1}}}).thorough = true;
  transpose("channels-to-first", {in({2, 3, 4, 5})}, {{"perm", Ints{0, 3, 1, 2}}});
  transpose("identity", {in({2, 3, 4, 5})}, {{"perm", Ints{0, 1, 2, 3}}});
  transpose("shuffle", {in({1, 3, 4, 2, 5})}, {{"perm", Ints{0, 2, 1, 3, 4}}});
  transpose("rank-8", {in({2, 3, 1, 2, 2, 3, 2, 2})}, {{"perm", Ints{7, 0, 5, 2, 6, 1, 4, 3}}});

  for (const DataType type : {DataType::kUint8, DataType::kFloat16, DataType::kInt64}) {
    const std::string name = "type-" + std::string(to_string(type));
    concat(name, {typed({3, 2, 3}, type), typed({3, 5, 3}, type)}, {{"axis", 1}});
    reshape(name, {typed({3, 7}, type)}, {{"shape", Ints{21}}});
    transpose(name, {typed({3, 5, 7}, type)}, {{"perm", Ints{2, 0, 1}}});
  }
}

}  // namespace

void add_tensor_cases(Cases& cases) {
  add_products(cases);
  add_normalisations(cases);
  add_activations(cases);
  add_arithmetic(cases);
  add_movements(cases);
}

}  // namespace tandem::check

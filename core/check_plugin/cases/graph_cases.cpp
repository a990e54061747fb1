// Graphs of several nodes: where fusion, work in place and shared weights go wrong.
#include <random>

#include "check_plugin/cases/case.hpp"

namespace tandem::check {
namespace {

const Shape kImage{2, 10, 6, 7};
const WindowAttributes kSame = square(3, 1, 1);
const WindowAttributes kPoint = square(1);

/// `build` gets the case and an input of kImage, and returns the last output.
template <class Build>
Case& add(Cases& cases, const std::string& name, const Build& build) {
  Case& c = cases.emplace_back(kGraphs, name, Accuracy::kSummed);
  return c.output(build(c, c.input(kImage)));
}

ValueId relu(Case& c, ValueId x) { return c.op("Relu", {x}); }
ValueId concat(Case& c, const std::vector<ValueId>& parts) {
  return c.op("Concat", parts, {{"axis", 1}});
}

void add_fusions(Cases& cases) {
  Case& residual = add(cases, "residual-block", [](Case& c, ValueId x) {
    const ValueId inner = c.conv(relu(c, c.conv(x, {18}, kSame)), {10}, kSame);
    return relu(c, c.op("Add", {inner, x}));
  });
  residual.thorough = true;
  residual.methods = {"gemm", "direct", "winograd"};
  add(cases, "separable-block", [](Case& c, ValueId x) {
    const Attributes bounds{{"min", 0.F}, {"max", 0.75F}};
    const ValueId spread = c.op("Clip", {c.conv(x, {10, 10}, kSame)}, bounds);
    return c.op("Clip", {c.conv(spread, {20}, kPoint)}, bounds);
  });
  add(cases, "activation-before-sum",
      [](Case& c, ValueId x) { return c.op("Add", {x, relu(c, c.conv(x, {10, 10}, kSame))}); });
  add(cases, "sum-of-convolutions", [](Case& c, ValueId x) {
    return c.op("Add", {c.conv(x, {12}, kPoint), c.conv(x, {12}, kSame)});
  });
  add(cases, "stretched-sum", [](Case& c, ValueId x) {
    return c.op("Add", {c.conv(x, {10}, kPoint), c.input({2, 10, 1, 1})});
  });
  add(cases, "two-activations", [](Case& c, ValueId x) {
    return c.op("LeakyRelu", {c.op("Tanh", {c.conv(x, {10}, kPoint)})}, {{"alpha", 0.3F}});
  });
  add(cases, "batch-norm-between", [](Case& c, ValueId x) {
    return c.op("HardSwish", {c.batch_norm(c.conv(x, {10}, kPoint))});
  });
  add(cases, "swish", [](Case& c, ValueId x) {
    const ValueId y = c.conv(x, {10}, kPoint);
    return c.op("Mul", {y, c.op("Sigmoid", {y})});
  });
  add(cases, "squeeze-and-excite", [](Case& c, ValueId x) {
    const ValueId mean = c.pool("AveragePool", x, {{6, 7}});
    return c.op("Mul", {c.op("Sigmoid", {c.conv(mean, {10}, kPoint)}), x});
  });
  add(cases, "classifier", [](Case& c, ValueId x) {
    const ValueId pooled = c.pool("MaxPool", c.conv(x, {6}, kSame), square(2, 2));
    const ValueId flat = c.op("Reshape", {pooled}, {{"shape", Ints{2, 54}}});
    return c.op("Softmax", {c.dense(relu(c, c.dense(flat, 17)), 5)}, {{"axis", 1}});
  });
  add(cases, "product-with-bias", [](Case& c, ValueId x) {
    return relu(c, c.op("Add", {c.op("MatMul", {x, c.constant({7, 10})}), c.constant({10})}));
  });
}

/// Element-wise layers in a row, on operands of every origin and broadcast.
ValueId random_chain(Case& c, ValueId x, unsigned seed) {
  std::mt19937 random(seed);
  const char* const arithmetic[] = {"Add", "Sub", "Mul", "Max", "Min", "PRelu"};
  const char* const functions[] = {"Tanh", "Softplus", "Neg", "HardSwish"};
  const Shape shapes[] = {{}, {1}, {10, 1, 1}, {7}, kImage};
  const ValueId start = seed % 2 == 0 ? c.conv(x, {10}, kPoint) : c.op("Add", {x, x});
  ValueId y = start;
  for (int link = 0; link < 7; ++link) {
    if (random() % 4 == 0) {
      y = c.op(functions[random() % 4], {y});
      continue;
    }
    const Shape& shape = shapes[random() % 5];
    const auto origin = random() % 4;
    const ValueId operand = origin == 0 ? start : origin == 1 ? c.input(shape) : c.constant(shape);
    const std::string op = arithmetic[random() % 6];
    y = op != "PRelu" && random() % 2 == 0 ? c.op(op, {operand, y}) : c.op(op, {y, operand});
  }
  return y;
}

void add_chains(Cases& cases) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    add(cases, "chain-" + std::to_string(seed),
        [&](Case& c, ValueId x) { return random_chain(c, x, seed); });
  }
  for (const std::int64_t batch : {1, 2}) {
    add(cases, "attention-of-" + std::to_string(batch), [&](Case& c, ValueId x) {
      c.output(relu(c, x));
      const ValueId tokens = c.input({batch, 6, 12});
      const auto heads = [&](const Ints& order) {
        const ValueId all =
            c.op("Add", {c.op("MatMul", {tokens, c.constant({12, 12})}), c.constant({12})});
        return c.op("Transpose", {c.op("Reshape", {all}, {{"shape", Ints{batch, 6, 3, 4}}})},
                    {{"perm", order}});
      };
      ValueId scores = c.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
      if (batch == 2) scores = c.op("Mul", {scores, c.constant({})});
      const ValueId weights =
          c.op("Softmax", {c.op("Add", {scores, c.input({batch, 1, 1, 6})})}, {{"axis", 3}});
      const ValueId mixed = c.op("Transpose", {c.op("MatMul", {weights, heads({0, 2, 1, 3})})},
                                 {{"perm", Ints{0, 2, 1, 3}}});
      const ValueId joined = c.op("Reshape", {mixed}, {{"shape", Ints{batch, 6, 12}}});
      return c.op("Add", {c.op("MatMul", {joined, c.constant({12, 12})}), tokens});
    });
  }
}

void add_shared_values(Cases& cases) {
  add(cases, "value-read-twice", [](Case& c, ValueId x) {
    const ValueId y = c.conv(x, {10}, kPoint);
    return c.op("Add", {relu(c, y), y});
  });
  add(cases, "value-added-to-itself", [](Case& c, ValueId x) {
    const ValueId y = c.conv(x, {10}, kPoint);
    return c.op("Add", {y, y});
  });
  add(cases, "inner-value-as-output", [](Case& c, ValueId x) {
    const ValueId y = c.conv(x, {10}, kPoint);
    c.output(y);
    return relu(c, y);
  }).thorough = true;
  add(cases, "unread-value", [](Case& c, ValueId x) {
    c.op("Neg", {x});
    return relu(c, x);
  });
  add(cases, "unconnected-nodes", [](Case& c, ValueId x) {
    c.output(relu(c, c.input({3, 5})));
    return relu(c, x);
  });
  add(cases, "view-outlives-its-source", [](Case& c, ValueId x) {
    const Attributes flat{{"shape", Ints{2, 420}}};
    const ValueId y = c.op("Neg", {x});
    const ValueId view = c.op("Reshape", {y}, flat);
    return c.op("Sub", {view, c.op("Reshape", {c.op("Abs", {relu(c, y)})}, flat)});
  });
  add(cases, "inception-block", [](Case& c, ValueId x) {
    const ValueId pooled = c.pool("MaxPool", x, kSame);
    const ValueId joined =
        concat(c, {relu(c, c.conv(x, {5}, kPoint)), c.conv(x, {16}, kSame), pooled});
    return c.conv(joined, {4}, kPoint);
  }).methods = {"winograd"};
  add(cases, "nested-concatenations", [](Case& c, ValueId x) {
    const ValueId y = relu(c, x);
    const ValueId twice = concat(c, {y, y});
    c.output(c.op("Neg", {twice}));
    return concat(c, {twice, x, y});
  });
  add(cases, "weights-packed-two-ways", [](Case& c, ValueId x) {
    const ValueId filters = c.constant({10, 1, 3, 3});
    c.output(c.op("Conv", {c.input({1, 1, 5, 5}), filters}));
    return c.op("Conv", {x, filters}, {{"group", 10}});
  });
  add(cases, "matrix-packed-two-ways", [](Case& c, ValueId x) {
    const ValueId rows = c.op("Reshape", {x}, {{"shape", Ints{40, 21}}});
    const ValueId matrix = c.constant({21, 21});
    c.output(c.op("Gemm", {rows, matrix}, {{"alpha", 2.F}}));
    return c.op("Gemm", {c.op("Gemm", {rows, matrix}), matrix}, {{"transB", 1}});
  });
}

}  // namespace

void add_graph_cases(Cases& cases) {
  add_fusions(cases);
  add_chains(cases);
  add_shared_values(cases);
}

}  // namespace tandem::check

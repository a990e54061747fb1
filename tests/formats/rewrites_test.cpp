// The rewrites that tidy what exporters write.
#include <algorithm>
#include <functional>
#include <random>

#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

using namespace tandem;
using namespace tandem::test;
using graph::Ints;
using graph::ValueId;

namespace {

using Body = std::function<ValueId(GraphMaker&, ValueId)>;

/// The operators left after the rewrites, which must keep the result. Given a constant in place of
/// its input, the body is computed layer by layer before any rewrite sees it.
std::string rewritten(const Shape& shape, const Body& body) {
  static const Runtime runtime(on_devices({"reference"}));
  const Tensor input = random_tensor(shape, 7, -3, 3);
  GraphMaker make;
  const Network network = make.finish({body(make, make.input(shape))});
  GraphMaker plain;
  const Network folded = plain.finish({body(plain, plain.constant(input))});
  CHECK(relative_error(runtime.load(network).run({input})[0],
                       runtime.load(folded).run(std::vector<Tensor>())[0]) < 1e-5);
  std::string operators;
  for (const auto& node : Internals::optimise(runtime, network).nodes)
    operators.append(operators.empty() ? "" : " ").append(node.op);
  return operators;
}

ValueId with(GraphMaker& make, const std::string& op, ValueId x, float number) {
  return make.op(op, {x, make.constant(float_tensor({}, {number}))});
}

ValueId weights(GraphMaker& make, const Shape& shape) {
  return make.constant(random_tensor(shape, 3));
}

ValueId reshape(GraphMaker& make, ValueId x, const Ints& shape) {
  return make.op("Reshape", {x}, {{"shape", shape}});
}

ValueId transpose(GraphMaker& make, ValueId x, const Ints& order) {
  return make.op("Transpose", {x}, {{"perm", order}});
}

}  // namespace

TEST_CASE("the formulas of GELU become one operator, and near misses stay") {
  const auto exact = [](float root, bool halves_first) {
    return [=](GraphMaker& m, ValueId x) {
      const ValueId gate = with(m, "Add", m.op("Erf", {with(m, "Div", x, root)}), 1);
      return halves_first ? m.op("Mul", {gate, with(m, "Mul", x, 0.5F)})
                          : with(m, "Mul", m.op("Mul", {x, gate}), 0.5F);
    };
  };
  CHECK(rewritten({3, 5}, exact(1.41421356F, true)) == "Gelu");
  CHECK(rewritten({3, 5}, exact(1.41421356F, false)) == "Gelu");
  CHECK(rewritten({3, 5}, exact(1.41F, false)) == "Div Erf Add Mul Mul");
  CHECK(rewritten({3, 5}, [](GraphMaker& m, ValueId x) {
          const ValueId cubic = m.op("Add", {x, with(m, "Mul", with(m, "Pow", x, 3), 0.044715F)});
          const ValueId gate =
              with(m, "Add", m.op("Tanh", {with(m, "Mul", cubic, 0.79788456F)}), 1);
          return m.op("Mul", {x, with(m, "Mul", gate, 0.5F)});
        }) == "Gelu");
  CHECK(rewritten({3, 5}, [](GraphMaker& m, ValueId x) {
          return m.op("Mul", {x, m.op("HardSigmoid", {x}, {{"alpha", 1.F / 6}})});
        }) == "HardSwish");
}

TEST_CASE("hard swish written with a Clip becomes one operator, and near misses stay") {
  const auto clipped = [](float top, float divisor, bool divides_last) {
    return [=](GraphMaker& m, ValueId x) {
      const ValueId gate = m.op("Clip", {with(m, "Add", x, 3)}, {{"min", 0.F}, {"max", top}});
      return divides_last ? with(m, "Div", m.op("Mul", {x, gate}), divisor)
                          : m.op("Mul", {with(m, "Div", gate, divisor), x});
    };
  };
  CHECK(rewritten({3, 5}, clipped(6, 6, true)) == "HardSwish");
  CHECK(rewritten({3, 5}, clipped(6, 6, false)) == "HardSwish");
  CHECK(rewritten({3, 5}, clipped(5, 6, true)) == "Add Clip Mul Div");
  CHECK(rewritten({3, 5}, clipped(6, 5, true)) == "Add Clip Mul Div");
}

TEST_CASE("the formula of layer normalisation becomes one operator along the last axis alone") {
  const auto along = [](std::int64_t axis) {
    return [=](GraphMaker& m, ValueId x) {
      const ValueId centred = m.op("Sub", {x, m.op("ReduceMean", {x}, {{"axis", axis}})});
      const ValueId variance = m.op("ReduceMean", {with(m, "Pow", centred, 2)}, {{"axis", axis}});
      const ValueId y = m.op("Div", {centred, m.op("Sqrt", {with(m, "Add", variance, 0.25F)})});
      return m.op("Add", {weights(m, {6}), m.op("Mul", {y, weights(m, {6})})});
    };
  };
  CHECK(rewritten({2, 6, 6}, along(2)) == "LayerNormalization");
  CHECK_THAT(rewritten({2, 6, 6}, along(1)), !contains("LayerNormalization"));
}

TEST_CASE("PyTorch's packed attention becomes three projections without a scale") {
  CHECK(rewritten(
            {5, 1, 8},
            [](GraphMaker& m, ValueId x) {
              x = m.op("Add", {m.op("MatMul", {x, weights(m, {8, 24})}), weights(m, {24})});
              x = reshape(m, transpose(m, reshape(m, x, {1, 5, 1, 3, 8}), {3, 1, 2, 0, 4}),
                          {3, 5, 1, 8});
              const auto heads = [&](std::int64_t part, const Ints& order, const Ints& shape) {
                const ValueId cut = m.op(
                    "Slice", {x}, {{"starts", Ints{part, 0, 0, 0}}, {"shape", Ints{1, 5, 1, 8}}});
                return reshape(m, transpose(m, reshape(m, cut, {5, 2, 4}), order), shape);
              };
              const ValueId queries = with(m, "Mul", heads(0, {1, 0, 2}, {1, 2, 5, 4}), 0.7F);
              const ValueId keys = heads(1, {1, 2, 0}, {1, 2, 4, 5});
              const ValueId scores = with(m, "Div", m.op("MatMul", {queries, keys}), 3);
              return m.op("MatMul", {m.op("Softmax", {scores}), heads(2, {1, 0, 2}, {1, 2, 5, 4})});
            }) ==
        "MatMul Add Reshape Transpose MatMul Add Reshape Transpose MatMul Softmax MatMul Add "
        "Reshape Transpose MatMul");
}

TEST_CASE("only zero padding of rows and columns goes into a convolution") {
  const auto padded = [](const Ints& pads, float value) {
    return [=](GraphMaker& m, ValueId x) {
      x = m.op("Pad", {x}, {{"pads", pads}, {"value", value}});
      return m.op("Conv", {x, weights(m, {2, m.shape(x)[1], 3, 3})}, {{"pads", Ints{1, 0, 0, 0}}});
    };
  };
  CHECK(rewritten({1, 2, 4, 4}, padded({0, 0, 0, 1, 0, 0, 2, 3}, 0)) == "Conv");
  CHECK(rewritten({1, 2, 4, 4}, padded({0, 0, 0, 1, 0, 0, 2, 3}, 1)) == "Pad Conv");
  CHECK(rewritten({1, 2, 4, 4}, padded({0, 0, 0, 1, 0, 1, 2, 3}, 0)) == "Pad Conv");
}

TEST_CASE("random chains of reshapes, transposes and slices keep their result") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    rewritten({4, 1, 6, 8}, [seed](GraphMaker& m, ValueId x) {
      std::mt19937 random(seed);
      if (seed % 2 == 0) x = m.op("MatMul", {x, weights(m, {8, 12})});
      for (int step = 0; step < 7; ++step) {
        Shape shape = m.shape(x);
        const std::size_t axis = random() % shape.size();
        Ints list(shape.size(), 0);
        if (const auto kind = random() % 5; kind < 2) {
          for (std::int64_t i = 0; i < std::ssize(list); ++i) list[i] = i;
          std::ranges::shuffle(list, random);
          x = transpose(m, x, list);
        } else if (kind == 2) {
          list[axis] = static_cast<std::int64_t>(random() % shape[axis] / 2);
          shape[axis] = (shape[axis] + 1) / 2;
          x = m.op("Slice", {x}, {{"starts", list}, {"shape", shape}});
        } else if (shape[axis] % 2 == 0) {
          shape[axis] /= 2;
          shape[random() % shape.size()] *= 2;
          x = reshape(m, x, shape);
        }
      }
      return with(m, "Mul", x, 2);
    });
  }
}

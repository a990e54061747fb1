// Variables, which only a context keeps. tests/python compares each recurrent operator with LiteRT.
#include <tandem/profile.hpp>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

/// An SVDF with one filter, which gives 100 x[t - 2] + 10 x[t - 1] + x[t].
struct Digits : FileMaker {
  explicit Digits(std::int64_t batch = 1) {
    const int x = input({batch, 1});
    state = tensor({1, 3});
    tensors[state].is_variable = true;
    op(kSvdf, {x, numbers({1, 1}, {1}), numbers({1, 3}, {100, 10, 1}), -1, state},
       {kSvdfOptions, {1}});
  }

  int state;
};

std::vector<Tensor> digit(float x) { return {float_tensor({1, 1}, {x})}; }

TEST_CASE("a variable lives in a context, and every other run starts from zero") {
  const Network network = Digits(GENERATE(1, -1)).load();
  const Runtime runtime(on_devices({"cpu"}));
  for (const Model& model : {runtime.load(network), runtime.load(network.fixed_for({}))}) {
    REQUIRE(model.inputs().size() == 1);
    REQUIRE(model.outputs().size() == 1);
    Context context(model);
    context.run(digit(1));
    Context fork = context;
    context.run(digit(2));
    CHECK(floats(context.run(digit(3)).at(0))[0] == 123);
    CHECK(floats(context.run(digit(4)).at(0))[0] == 234);
    CHECK(floats(fork.run(digit(9)).at(0))[0] == 19);
    CHECK_THROWS_WITH(context.truncate(0), contains("its model has variables"));
    context.reset();
    CHECK(floats(context.run(digit(5)).at(0))[0] == 5);

    CHECK(model.run(digit(6)).size() == 1);
    CHECK(floats(model.run(digit(6))[0])[0] == 6);
    CHECK(model.submit(digit(7)).get().size() == 1);
    std::vector<Tensor> outputs = model.create_outputs();
    model.run(std::span<const Tensor>(digit(8)), outputs);
    CHECK(floats(outputs.at(0))[0] == 8);
    CHECK(model.create_inputs().size() == 1);
    CHECK_FALSE(profile(model, digit(1)).empty());
    CHECK_THROWS_WITH(model.run({}), contains("the model has 1 input(s), but 0 were given"));
  }
}

TEST_CASE("a state must be a variable of one layer, and have its shape") {
  Digits m;
  SECTION("no variable") {
    m.tensors[m.state].is_variable = false;
    CHECK_THROWS_WITH(m.load(), contains("is the state of a SVDF, but is not a variable"));
  }
  SECTION("another reader") {
    m.op(kNeg, {m.state});
    CHECK_THROWS_WITH(m.load(), contains("tensor 't1' keeps state between runs"));
  }
  SECTION("another shape") {
    m.tensors[m.state].shape = {1, 4};
    CHECK_THROWS_WITH(m.load(), contains("input 4 must be 1x3, but is 1x4"));
  }
}

}  // namespace
}  // namespace tandem::test

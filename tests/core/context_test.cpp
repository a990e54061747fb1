// Contexts whose state is pairs of inputs and outputs. tests/formats/tflite has those with
// variables.

#include <future>

#include "core/faulty.hpp"
#include "core/simulated.hpp"
#include "formats/models.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Floats = std::vector<float>;

/// A size that starts with a letter is open.
onnx::ValueInfo named_port(const std::string& name, const std::vector<std::string>& sizes) {
  onnx::ValueInfo port{name, DataType::kFloat32, std::vector<onnx::Dimension>()};
  for (const std::string& size : sizes) {
    const bool is_number = !size.empty() && std::isdigit(size[0]) != 0;
    port.shape->push_back(is_number ? onnx::Dimension{std::stol(size)} : onnx::Dimension{{}, size});
  }
  return port;
}

Model load_stream(std::vector<onnx::ValueInfo> inputs, std::vector<onnx::ValueInfo> outputs,
                  std::vector<onnx::Node> nodes, const Config& config = on_devices({"cpu"})) {
  OnnxFile file(17, {}, std::move(nodes));
  file.model.inputs = std::move(inputs);
  file.model.outputs = std::move(outputs);
  return Runtime(config).load(file.load());
}

/// Gives the negated sum of all its inputs so far.
Model running_sum(const std::string& before = "state", const std::string& after = "stateN",
                  const Config& config = on_devices({"cpu"})) {
  return load_stream({named_port(before, {"", "2"}), named_port("x", {"batch", "2"})},
                     {named_port(after, {"", "2"}), named_port("y", {"batch", "2"})},
                     {{"Add", "Add", {before, "x"}, {after}}, {"Neg", "Neg", {after}, {"y"}}},
                     config);
}

/// Gives all its inputs so far, negated.
Model growing_cache(const Config& config = on_devices({"cpu"})) {
  return load_stream(
      {named_port("x", {"batch", "new"}), named_port("past_key_values.0.key", {"batch", "past"})},
      {named_port("y", {"batch", "all"}), named_port("present.0.key", {"batch", "all"})},
      {{"", "Concat", {"past_key_values.0.key", "x"}, {"present.0.key"}, {{"axis", integer(1)}}},
       {"", "Neg", {"present.0.key"}, {"y"}}},
      config);
}

Floats next_of(Context& context, const Floats& x, std::int64_t rows = 1) {
  return floats(context.run({float_tensor({rows, std::ssize(x) / rows}, x)}).at(0));
}

TEST_CASE("a context hands each run's state to the next, until it is reset") {
  Context context(running_sum());
  CHECK(context.inputs().size() == 1);
  CHECK(context.inputs()[0].name == "x");
  CHECK(context.outputs().at(0).name == "y");
  CHECK(next_of(context, {1, 2}) == Floats{-1, -2});
  CHECK(next_of(context, {10, 20}) == Floats{-11, -22});
  CHECK(context.length() == 0);

  Context fork = context;
  CHECK(next_of(fork, {1, 1}) == Floats{-12, -23});
  CHECK(next_of(context, {2, 2}) == Floats{-13, -24});

  CHECK_THROWS_WITH(next_of(context, {1, 2, 3, 4}, 2),
                    contains("output 'stateN' is 2x2, so it cannot follow input 'state'"));
  CHECK_THROWS_WITH(context.run({}), contains("the context has 1 input(s), but 0 were given"));
  CHECK_THROWS_WITH(context.truncate(0), contains("input 'state' does not hold every position"));
  CHECK(next_of(context, {0, 0}) == Floats{-13, -24});
  context.reset();
  CHECK(next_of(context, {1, 2, 3, 4}, 2) == Floats{-1, -2, -3, -4});
}

TEST_CASE("a context pairs the usual names, or else those that it is given") {
  const auto is_paired = [](const std::string& before, const std::string& after) {
    return Context(running_sum(before, after)).inputs().size() == 1;
  };
  CHECK(is_paired("h0", "hn"));
  CHECK(is_paired("cached_key_0", "new_cached_key_0"));
  CHECK(is_paired("state_in", "state_out"));
  CHECK_FALSE(is_paired("image_in", "image_out"));
  CHECK_FALSE(is_paired("hidden_states", "hidden_states_out"));

  using Pairs = std::map<std::string, std::string>;
  CHECK(Context(running_sum(), {.pairs = Pairs()}).inputs().size() == 2);
  const Model model = running_sum("a", "b");
  Context context(model, {.pairs = Pairs{{"a", "b"}}});
  next_of(context, {1, 2});
  CHECK(next_of(context, {1, 2}) == Floats{-2, -4});
  CHECK_THROWS_WITH(Context(model, {.pairs = Pairs{{"b", "b"}}}), contains("the input 'b', which"));
  CHECK_THROWS_WITH(Context(model, {.pairs = Pairs{{"a", "a"}}}),
                    contains("the output 'a', which"));
  CHECK_THROWS_WITH(Context(model, {.capacity = 4}), contains("none of its state grows"));
}

TEST_CASE("a cache starts empty, grows up to its capacity, and can be cut back") {
  Context context(growing_cache(), {.capacity = 4});
  CHECK(next_of(context, {1, 2, 5, 6}, 2) == Floats{-1, -2, -5, -6});
  CHECK(next_of(context, {3, 7}, 2) == Floats{-1, -2, -3, -5, -6, -7});
  CHECK_THROWS_WITH(next_of(context, {0, 0, 0, 0}, 2),
                    contains("to 5 positions, past its capacity of 4"));
  CHECK(context.length() == 3);
  CHECK_THROWS_WITH(context.truncate(4), contains("has 3 positions"));

  const Context longer = context;
  context.truncate(1);
  CHECK(next_of(context, {8, 9}, 2) == Floats{-1, -8, -5, -9});
  CHECK(longer.length() == 3);
  context.truncate(0);
  CHECK(next_of(context, {8, 9}, 2) == Floats{-8, -9});
}

TEST_CASE("copies of a context that share a cache's memory never see each other's positions") {
  Context first(
      growing_cache(simulated({GENERATE(as<std::string>(), "cpu", kOwnMemory, kShared)})));
  next_of(first, {1, 2, 5, 6}, 2);
  Context second = first;
  CHECK(next_of(first, {3, 7}, 2) == Floats{-1, -2, -3, -5, -6, -7});
  CHECK(next_of(second, {4, 8}, 2) == Floats{-1, -2, -4, -5, -6, -8});
  Context third = first;
  first.truncate(1);
  CHECK(next_of(first, {9, 9}, 2) == Floats{-1, -9, -5, -9});
  CHECK(next_of(third, {1, 1}, 2) == Floats{-1, -2, -3, -1, -5, -6, -7, -1});
  second.truncate(1);
  CHECK(next_of(second, {2, 3}, 2) == Floats{-1, -2, -5, -3});
}

TEST_CASE("copies of one context append at once") {
  Context prompt(growing_cache());
  next_of(prompt, {1, 2});
  const auto continue_with = [](Context context, float token) {
    for (int i = 0; i < 9; ++i) next_of(context, {token});
    Floats expected(12, -token);
    std::ranges::copy(Floats{-1, -2}, expected.begin());
    return next_of(context, {token}) == expected;
  };
  auto other = std::async(std::launch::async, continue_with, prompt, 3.F);
  CHECK(continue_with(prompt, 4));
  CHECK(other.get());
}

/// Its result does not read the cache, so a device needs only the new positions.
Model unread_cache(const Config& config) {
  return load_stream(
      {named_port("x", {"1", "new", "4"}), named_port("past_0", {"1", "past", "4"})},
      {named_port("y", {"1", "new", "4"}), named_port("present_0", {"1", "all", "4"})},
      {{"", "Neg", {"x"}, {"y"}},
       {"", "Concat", {"past_0", "y"}, {"present_0"}, {{"axis", integer(1)}}}},
      config);
}

std::uint64_t bytes_to_append(const Model& model, Context& context, std::int64_t positions) {
  const std::uint64_t before = model.bytes_copied();
  context.run({Tensor(DataType::kFloat32, {1, positions, 4})});
  return model.bytes_copied() - before;
}

/// Has two caches, of its inputs and of twice those.
Model summed_caches(const Config& config, DataType type = DataType::kFloat32) {
  std::vector inputs{named_port("x", {"1", "new", "2"}), named_port("past_0", {"1", "past", "2"}),
                     named_port("past_1", {"1", "past", "2"})};
  std::vector outputs{named_port("y", {"1", "1", "2"}), named_port("present_0", {"1", "all", "2"}),
                      named_port("present_1", {"1", "all", "2"})};
  for (auto* ports : {&inputs, &outputs}) {
    for (onnx::ValueInfo& port : *ports) port.type = type;
  }
  return load_stream(
      inputs, outputs,
      {{"Double", "Add", {"x", "x"}, {"twice"}},
       {"Keys", "Concat", {"past_0", "x"}, {"present_0"}, {{"axis", integer(1)}}},
       {"Values", "Concat", {"past_1", "twice"}, {"present_1"}, {{"axis", integer(1)}}},
       {"Both", "Add", {"present_0", "present_1"}, {"both"}},
       {"Largest", "ReduceMax", {"both"}, {"y"}, {{"axes", integers({1})}}}},
      config);
}

/// Three times the largest of each column so far.
Floats feed(Context& context, const Floats& x) {
  const Tensor input = float_tensor({1, std::ssize(x) / 2, 2}, x);
  const Tensor y = context.run({input.converted(context.inputs()[0].type)})[0];
  const Tensor wide = y.converted(DataType::kFloat32);
  return {wide.values<float>().begin(), wide.values<float>().end()};
}

void check_stays_on_its_device(const Config& config, bool can_append) {
  const Model model = summed_caches(config);
  Context context(model);
  Floats prompt(600, 1);
  prompt[3] = 2;
  CHECK(feed(context, prompt) == Floats{3, 6});
  CHECK(feed(context, {5, 0}) == Floats{15, 6});
  const std::uint64_t before = model.bytes_copied();
  Context fork = context;
  CHECK(feed(context, {0, 7}) == Floats{15, 21});
  CHECK(feed(fork, {6, 0}) == Floats{18, 6});
  CHECK(feed(context, {0, 0}) == Floats{15, 21});
  CHECK(model.bytes_copied() - before == 3 * 4 * sizeof(float));

  context.truncate(300);
  CHECK(feed(context, {0, 3}) == Floats{3, 9});
  CHECK((model.bytes_copied() - before == 4 * 4 * sizeof(float)) == can_append);
  CHECK(feed(context, Floats(800, 2)) == Floats{6, 9});
  CHECK(feed(fork, {0, 0}) == Floats{18, 6});
  CHECK(context.length() == 701);
  context.reset();
  CHECK(feed(context, {-1, -2}) == Floats{-3, -6});
}

TEST_CASE("caches stay and grow on a device with its own memory") {
  check_stays_on_its_device(simulated({kOwnMemory}), true);
}

TEST_CASE("caches stay on a device that shares memory but imports none") {
  check_stays_on_its_device(simulated({kShared}, {}, {{"imports", "false"}}), true);
}

TEST_CASE("caches stay on a device that can neither copy nor take open shapes, as under ABI 1.0") {
  check_stays_on_its_device(simulated({kOwnMemory}, {}, {{"copies", "false"}, {"shapes", "false"}}),
                            false);
}

TEST_CASE("a device that imports tensors shares the host's caches") {
  const Model model = summed_caches(simulated({kShared}));
  Context context(model);
  feed(context, {1, 2, 3, 4});
  CHECK(feed(context, {5, 0}) == Floats{15, 12});
  CHECK(model.bytes_copied() == 0);
}

TEST_CASE("caches that two devices read are kept on both") {
  const Model model =
      summed_caches(simulated({kOwnMemory, "cpu"}, {{"*", kOwnMemory}, {"Values", "cpu"}}));
  Context context(model);
  feed(context, {1, 2, 3, 4});
  CHECK(feed(context, {5, 0}) == Floats{15, 12});
  context.truncate(1);
  CHECK(feed(context, {0, 3}) == Floats{3, 9});
  CHECK(feed(context, {2, 0}) == Floats{6, 9});
}

TEST_CASE("between a prompt's device and a token's, only the new positions move") {
  const bool has_prompts = GENERATE(false, true);
  const std::string device = GENERATE(kOwnMemory, kShared);
  const std::vector<std::string> devices{has_prompts ? device : "cpu",
                                         has_prompts ? "cpu" : device};
  const Model model = summed_caches(simulated(devices));
  Context context(model, {.token_device = devices[1]});
  feed(context, Floats(200, 1));
  CHECK(feed(context, {5, 0}) == Floats{15, 3});
  const std::uint64_t before = model.bytes_copied();
  CHECK(feed(context, {0, 2, 0, 4}) == Floats{15, 12});
  CHECK(feed(context, {6, 0}) == Floats{18, 12});
  CHECK((model.bytes_copied() == 0) == (device == kShared));
  CHECK(model.bytes_copied() - before <= 18 * sizeof(float));
  CHECK_THROWS_WITH(Context(model, {.token_device = "reference"}),
                    contains("not among those listed"));
  CHECK_THROWS_WITH(Context(running_sum(), {.token_device = "cpu"}),
                    contains("no key-value cache"));
}

TEST_CASE("caches that find no room on their device go on without it") {
  const Model model =
      summed_caches(simulated({kOwnMemory, "cpu"}, {}, {{"buffer_limit", "1000000"}}));
  Context context(model, {.capacity = 1'000'000});
  CHECK(feed(context, {1, 2}) == Floats{3, 6});
  CHECK(model.bytes_copied() > 0);
  CHECK(feed(context, {5, 0}) == Floats{15, 6});
  CHECK(feed(context, {0, 7}) == Floats{15, 21});
}

TEST_CASE("caches in float16 stay on their device too") {
  const Model model = summed_caches(simulated({kOwnMemory}), DataType::kFloat16);
  Context context(model);
  feed(context, Floats(64, 1));
  const std::uint64_t before = model.bytes_copied();
  CHECK(feed(context, {2, 0}) == Floats{6, 3});
  CHECK(model.bytes_copied() - before == 4 * sizeof(float));
}

TEST_CASE("the caches of a merged decoder grow in place") {
  const auto branch = [](const onnx::Node& first) {
    const onnx::Node largest{"", "ReduceMax", {"all"}, {"largest"}, {{"axes", integers({1})}}};
    return std::make_shared<const onnx::Model>(
        onnx::Model{.outputs = {{"all"}, {"largest"}}, .nodes = {first, largest}});
  };
  onnx::Node choice{"choice", "If", {"use_cache_branch"}, {"present_0", "y"}};
  choice.subgraphs = {
      {"then_branch", branch({"", "Concat", {"past_0", "x"}, {"all"}, {{"axis", integer(1)}}})},
      {"else_branch", branch({"", "Neg", {"x"}, {"all"}})}};
  const std::string device = GENERATE(kSynchronous, kOwnMemory);
  const Model model =
      load_stream({named_port("x", {"1", "new", "2"}), named_port("past_0", {"1", "past", "2"}),
                   onnx::describe({"use_cache_branch", DataType::kBool, {1}})},
                  {named_port("y", {"1", "1", "2"}), named_port("present_0", {"1", "all", "2"})},
                  {choice}, simulated({device}));
  Context context(model);
  const auto next = [&](const Floats& x, bool uses_cache) {
    Tensor flag(DataType::kBool, {1});
    flag.values<bool>()[0] = uses_cache;
    return floats(context.run({float_tensor({1, std::ssize(x) / 2, 2}, x), flag})[0]);
  };
  CHECK(next({1, -2, -3, 4}, false) == Floats{3, 2});
  const std::uint64_t before = model.bytes_copied();
  CHECK(next({0, 5}, true) == Floats{3, 5});
  CHECK(model.bytes_copied() - before <= 4 * sizeof(float));
  CHECK(context.length() == 3);
  // That branch starts the cache anew.
  CHECK(next({1, 1, 2, 2}, false) == Floats{-1, -1});
  CHECK(next({0, -5}, true) == Floats{0, -1});
  CHECK(context.length() == 3);
}

TEST_CASE("a recurrent state stays on its device") {
  const Model model = running_sum("state", "stateN", simulated({kOwnMemory}));
  Context context(model);
  next_of(context, {1, 2});
  const std::uint64_t before = model.bytes_copied();
  Context fork = context;
  CHECK(next_of(context, {10, 20}) == Floats{-11, -22});
  CHECK(next_of(context, {1, 1}) == Floats{-12, -23});
  CHECK(next_of(fork, {0, 0}) == Floats{-1, -2});
  CHECK(model.bytes_copied() - before == 3 * 4 * sizeof(float));
}

TEST_CASE("a state that decides a shape reaches the host") {
  const auto count = [](const std::string& name) {
    return onnx::describe({name, DataType::kInt64, {1}});
  };
  Context context(load_stream(
      {count("state"), count("step")}, {count("stateN"), named_port("y", {"length"})},
      {{"", "Add", {"state", "step"}, {"stateN"}}, {"", "ConstantOfShape", {"state"}, {"y"}}},
      simulated({kOwnMemory})));
  Tensor step(DataType::kInt64, {1});
  step.values<std::int64_t>()[0] = 3;
  for (const std::int64_t length : {0, 3, 6}) CHECK(context.run({step})[0].shape()[0] == length);
}

TEST_CASE("a context whose device fails says that its state is lost, until it is reset") {
  const bool falls_back = GENERATE(false, true);
  Fault fault("faulty:2", "run", 3);
  fault.config.pins = {{"*", "faulty:2"}};
  fault.config.fallback = falls_back;
  const Model model = running_sum("state", "stateN", fault.config);
  Context context(model);
  Context other(model);
  next_of(context, {1, 2});
  next_of(other, {1, 2});
  CHECK_THROWS_WITH(next_of(context, {10, 20}), contains("the context's state is lost"));
  CHECK_THROWS_WITH(next_of(context, {10, 20}), contains("the context's state is lost"));
  CHECK_THROWS_WITH(next_of(other, {10, 20}), contains("the context's state is lost"));
  context.reset();
  next_of(context, {1, 2});
  CHECK(next_of(context, {10, 20}) == Floats{-11, -22});
}

TEST_CASE("caches stay in an isolated plugin, and are lost with its process", "[large]") {
  SKIP_UNLESS(emulator().empty(), "an emulator cannot start the child");
  const bool can_append = GENERATE(true, false);
  Config config = simulated({kOwnMemory}, {}, {{"copies", can_append ? "true" : "false"}});
  config.plugins["sim"].isolate = true;
  check_stays_on_its_device(config, can_append);

  Fault fault("faulty:2", "run", 2, "crash");
  fault.config.pins = {{"*", "faulty:2"}};
  fault.config.plugins["faulty"].isolate = true;
  fault.config.fallback = true;
  Context context(summed_caches(fault.config));
  feed(context, {1, 2});
  CHECK_THROWS_WITH(feed(context, {3, 4}), contains("the context's state is lost"));
  context.reset();
  CHECK(feed(context, {3, 4}) == Floats{9, 12});
}

TEST_CASE("prompts and single tokens may go to different devices", "[large]") {
  // The first takes 100 us an element and the second 10 ms a run, so they tie at 100 elements.
  Config config = simulated({kSynchronous, kOwnMemory}, {}, {{"paced", "true"}});
  config.goal = Goal::kLatency;
  const Model model = unread_cache(config);
  Context context(model);
  CHECK(bytes_to_append(model, context, 64) > 0);
  CHECK(bytes_to_append(model, context, 1) == 64 * 4 * sizeof(float));
  CHECK(bytes_to_append(model, context, 1) == 0);
  CHECK(context.length() == 66);
}

TEST_CASE("an encoder's keys stay when the model gives none") {
  const std::string past = "past_key_values.0.encoder.key";
  const std::string present = "present.0.encoder.key";
  Context context(load_stream({named_port("x", {"1", "new"}), named_port(past, {"1", "kept"})},
                              {named_port("y", {"1", "kept"}), named_port(present, {"1", "new"})},
                              {{"", "Neg", {"x"}, {present}}, {"", "Neg", {past}, {"y"}}}));
  CHECK(next_of(context, {1, 2}).empty());
  CHECK(next_of(context, {}) == Floats{1, 2});
  CHECK(context.length() == 0);
  context.truncate(0);
  CHECK(next_of(context, {}) == Floats{1, 2});
}

TEST_CASE("contexts of one model run at once") {
  const Model model = running_sum();
  const auto sum_of = [&](float step) {
    Context context(model);
    for (int i = 0; i < 49; ++i) next_of(context, {step, 1});
    return next_of(context, {step, 1});
  };
  auto other = std::async(std::launch::async, sum_of, 2.F);
  CHECK(sum_of(3) == Floats{-150, -50});
  CHECK(other.get() == Floats{-100, -50});
}

TEST_CASE("a run that fails or is cancelled leaves the context's state as it was") {
  Fault fault("faulty:2", "run", 2);
  fault.config.pins = {{"Neg", "faulty:2"}};
  Context context(running_sum("state", "stateN", fault.config));
  next_of(context, {1, 2});
  CHECK_THROWS_WITH(next_of(context, {10, 20}), contains("the planted fault"));
  std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(context.run({float_tensor({1, 2}, {5, 5})}, stop.get_token()), Cancelled);
  CHECK(next_of(context, {10, 20}) == Floats{-11, -22});
}

}  // namespace
}  // namespace tandem::test

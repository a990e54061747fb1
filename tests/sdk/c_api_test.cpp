// The C API. install_test.cpp runs its examples on the shared library.
#include <tandem/tandem.h>

#include <array>
#include <memory>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

using Words = std::vector<const char*>;
using OwnedResults = std::unique_ptr<TandemResults, void (*)(TandemResults*)>;

/// Empty after a success.
std::string text_of(TandemError* error) {
  std::string text = tandem_error_text(error);
  tandem_error_free(error);
  return text;
}

std::vector<float> floats_of(const TandemArray* array) {
  const auto* const first = static_cast<const float*>(array->data);
  const std::span values(first, array->size / sizeof(float));
  return {values.begin(), values.end()};
}

/// From `step` and `state`, to `difference` and their sum `stateN`.
struct Accumulator {
  explicit Accumulator(const Words& load_options = {nullptr}) {
    GraphMaker maker;
    const auto step = maker.input({2});
    const auto state = maker.input({2});
    maker.graph.inputs[0].name = "step";
    maker.graph.inputs[1].name = "state";
    maker.graph.add_output("difference", maker.op("Sub", {step, state}));
    maker.graph.add_output("stateN", maker.op("Add", {step, state}));
    maker.finish({}).save(file);
    const Words options{"devices", "reference", "threads", "1", nullptr};
    REQUIRE(text_of(tandem_runtime_create(options.data(), &runtime)).empty());
    REQUIRE(text_of(tandem_model_load(runtime, file.c_str(), load_options.data(), &model)).empty());
  }
  Accumulator(const Accumulator&) = delete;
  ~Accumulator() {
    tandem_runtime_free(runtime);
    tandem_model_free(model);
  }

  TandemArray input(std::size_t index, const std::array<float, 2>& values) const {
    TandemArray array = *tandem_model_input(model, index);
    array.data = values.data();
    array.size = sizeof(values);
    return array;
  }

  TemporaryFolder folder;
  std::filesystem::path file = folder / "accumulator.onnx";
  TandemRuntime* runtime = nullptr;
  TandemModel* model = nullptr;
};

constexpr std::array<float, 2> kSteps{1, 2};
constexpr std::array<float, 2> kStates{10, 20};

}  // namespace

TEST_CASE("the C API takes inputs by name or position, and results outlive their model") {
  TandemResults* results = nullptr;
  {
    const Accumulator loaded;
    CHECK(tandem_model_input(loaded.model, 2) == nullptr);
    CHECK(tandem_model_output(loaded.model, 1)->name == std::string("stateN"));
    std::array inputs{loaded.input(0, kSteps), loaded.input(1, kStates)};
    if (GENERATE(false, true)) {
      std::swap(inputs[0], inputs[1]);
    } else {
      inputs[0].name = inputs[1].name = nullptr;
    }
    REQUIRE(text_of(tandem_model_run(loaded.model, inputs.data(), 2, &results)).empty());
  }
  const OwnedResults owner(results, tandem_results_free);
  const TandemArray* const first = tandem_result(results, 0);
  CHECK(first->name == std::string("difference"));
  CHECK(first->type == TANDEM_FLOAT32);
  CHECK(Shape(first->shape, first->shape + first->rank) == Shape{2});
  CHECK(floats_of(first) == std::vector<float>{-9, -18});
  CHECK(floats_of(tandem_result(results, 1)) == std::vector<float>{11, 22});
  CHECK(tandem_result(results, 2) == nullptr);
  CHECK(tandem_version() == std::string(TANDEM_VERSION));
}

TEST_CASE("a context of the C API carries state until it is reset") {
  const Accumulator loaded;
  const Words options = GENERATE(Words{nullptr}, Words{"pair", "state=stateN", nullptr});
  TandemContext* context = nullptr;
  REQUIRE(text_of(tandem_context_create(loaded.model, options.data(), &context)).empty());
  CHECK(tandem_context_input(context, 0)->name == std::string("step"));
  CHECK(tandem_context_input(context, 1) == nullptr);
  CHECK(tandem_context_output(context, 1) == nullptr);
  const auto next = [&] {
    const TandemArray input = loaded.input(0, kSteps);
    TandemResults* results = nullptr;
    REQUIRE(text_of(tandem_context_run(context, &input, 1, &results)).empty());
    const OwnedResults owner(results, tandem_results_free);
    return floats_of(tandem_result(results, 0));
  };
  CHECK(next() == std::vector<float>{1, 2});
  CHECK(next() == std::vector<float>{0, 0});
  CHECK(next() == std::vector<float>{-1, -2});
  CHECK(text_of(tandem_context_reset(context)).empty());
  CHECK(next() == std::vector<float>{1, 2});
  tandem_context_free(context);

  const Words unpaired{"pair", "none", nullptr};
  REQUIRE(text_of(tandem_context_create(loaded.model, unpaired.data(), &context)).empty());
  CHECK(tandem_context_input(context, 1) != nullptr);
  tandem_context_free(context);
}

TEST_CASE("the C API cuts a model") {
  const Accumulator loaded({"output", "stateN", "shape", "step=2", nullptr});
  CHECK(tandem_model_output(loaded.model, 0)->name == std::string("stateN"));
  CHECK(tandem_model_output(loaded.model, 1) == nullptr);
}

TEST_CASE("the C API reports wrong inputs as text") {
  const Accumulator loaded;
  const auto error_with = [&](void (*spoil)(TandemArray&), std::size_t count = 2) {
    std::array inputs{loaded.input(0, kSteps), loaded.input(1, kStates)};
    spoil(inputs[1]);
    auto* results = reinterpret_cast<TandemResults*>(&inputs);
    std::string text = text_of(tandem_model_run(loaded.model, inputs.data(), count, &results));
    CHECK(results == nullptr);
    return text;
  };
  CHECK_THAT(error_with([](TandemArray&) {}, 1), contains("takes 2 input(s), but was given 1"));
  CHECK_THAT(error_with([](TandemArray& a) { a.name = "step"; }),
             contains("'state' was not given"));
  CHECK_THAT(error_with([](TandemArray& a) { a.type = 99; }), contains("must be float32"));
  CHECK_THAT(error_with([](TandemArray& a) { a.size = 4; }), contains("takes 8 bytes, but 4"));
  CHECK_THAT(error_with([](TandemArray& a) { a.data = nullptr; }), contains("its data is NULL"));
  CHECK_THAT(error_with([](TandemArray& a) { a.shape = nullptr; }), contains("its shape is NULL"));
  CHECK_THAT(error_with([](TandemArray& a) { a.rank = 0, a.size = 4; }), contains("'state'"));
  CHECK_THAT(text_of(tandem_model_run(loaded.model, nullptr, 0, nullptr)), contains("is NULL"));
  CHECK_THAT(text_of(tandem_context_reset(nullptr)), contains("the context is NULL"));
}

TEST_CASE("the C API reports wrong options as text") {
  const Accumulator loaded;
  const auto of_runtime = [](const Words& options) {
    TandemRuntime* runtime = nullptr;
    return text_of(tandem_runtime_create(options.data(), &runtime));
  };
  CHECK_THAT(of_runtime({"colour", "red", nullptr}), contains("'colour' is not one of config, "));
  CHECK_THAT(of_runtime({"threads", nullptr}), contains("option 'threads': it has no value"));
  CHECK_THAT(of_runtime({"threads", "-1", nullptr}), contains("'-1' is not a count"));
  CHECK_THAT(of_runtime({"devices", "cpu,", nullptr}), contains("has an empty part"));
  CHECK_THAT(of_runtime({"pin", "cpu", nullptr}), contains("like 'conv*=opencl'"));
  CHECK_THAT(of_runtime({"memory", "cpu=5X", nullptr}), contains("such as 512M"));
  CHECK_THAT(of_runtime({"memory", "absent=5M", nullptr}), contains("the limit on memory"));
  CHECK_THAT(of_runtime({"adapt", "no", nullptr}), contains("one of true, false"));
  CHECK_THAT(of_runtime({"max_error", "1e-2", nullptr}), contains("at least one sample"));
  CHECK_THAT(of_runtime({"sample", "absent.npy", nullptr}), contains("absent.npy"));
  CHECK_THAT(of_runtime({"precision", "f8", nullptr}), contains("one of f32, f16, bf16"));
  CHECK_THAT(of_runtime({"goal", "listed", "config", "a", nullptr}), contains("must come first"));

  const auto of_model = [&](const Words& options) {
    TandemModel* model = nullptr;
    return text_of(tandem_model_load(loaded.runtime, loaded.file.c_str(), options.data(), &model));
  };
  CHECK_THAT(of_model({"shape", "step=2xa", nullptr}), contains("'a' is not a count"));
  CHECK_THAT(of_model({"shape", "step=3", nullptr}), contains("step"));
  CHECK_THAT(of_model({"dim", "batch=1..2..3", nullptr}), contains("neither a size nor a range"));
  CHECK_THAT(of_model({"dim", "batch=1..2", nullptr}), contains("batch"));
}

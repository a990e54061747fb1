// What is particular to the CPU plugins. `tandem check-plugin` covers the operators themselves.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>
#include <utility>

#include "configs.hpp"
#include "graph/replay.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

// The plugins get all their weights and tensors from the aligned operator new, in cache lines.
namespace {
std::atomic<std::size_t> aligned_bytes;
}

void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  if (static_cast<std::size_t>(alignment) > alignof(std::max_align_t)) aligned_bytes += bytes;
  void* memory = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
  return posix_memalign(&memory, boundary, bytes) == 0 ? memory : nullptr;
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  void* memory = operator new(bytes, alignment, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

namespace tandem::test {
namespace {

using graph::Ints;
using graph::ValueId;
using Methods = std::vector<std::string>;

constexpr double kTolerance = 2e-5;

graph::Attributes padded(std::int64_t y, std::int64_t x) { return {{"pads", Ints{y, x, y, x}}}; }

void hint(GraphMaker& maker, const std::string& method) {
  maker.graph.nodes.back().hints["method"] = method;
}

/// The method of each step that computes a layer, once the result has been checked.
Methods checked_methods(const Network& network, const Config& config) {
  CHECK(error_against_reference(network, config) < kTolerance);
  const Model model = Runtime(config).load(network);
  std::vector<Tensor> outputs = model.create_outputs();
  Methods methods;
  for (const StepProfile& step : Internals::profile(model, random_inputs(network), outputs)) {
    if (!step.layers.empty()) methods.push_back(step.method);
  }
  return methods;
}

/// In channels-last order, so that no step begins by changing the layout.
ValueId image(GraphMaker& maker, std::int64_t batch, std::int64_t size, std::int64_t channels) {
  return maker.op("Transpose", {maker.input({batch, size, size, channels})},
                  {{"perm", Ints{0, 3, 1, 2}}});
}

TEST_CASE("a residual sum and its activation join the convolution") {
  GraphMaker maker;
  const ValueId x = maker.conv(image(maker, 2, 5, 8), 20, 1, 1);
  const ValueId inner = maker.op("Relu", {maker.conv(x, 7, 1, 1)});
  const ValueId sum = maker.op("Add", {x, maker.conv(inner, 20, 1, 1)});
  const ValueId swish = maker.op("Mul", {sum, maker.op("Sigmoid", {sum})});
  CHECK(checked_methods(maker.finish({swish}), cpu()) ==
        Methods{"in place", "gemm", "gemm", "gemm"});
}

TEST_CASE("sibling convolutions run as one, straight into their concatenation") {
  GraphMaker maker;
  const ValueId x = image(maker, GENERATE(1, 3), 5, 24);
  const ValueId pooled = maker.op("AveragePool", {x},
                                  {{"kernel_shape", Ints{3, 3}},
                                   {"pads", Ints{1, 1, 1, 1}},
                                   {"count_include_pad", std::int64_t{GENERATE(0, 1)}}});
  const ValueId inner = maker.op("Concat", {maker.conv(x, 5, 1, 1), maker.conv(x, 33, 1, 1)},
                                 {{"axis", std::int64_t{1}}});
  const ValueId all = maker.op("Concat", {inner, maker.op("Relu", {maker.conv(pooled, 9, 1, 1)})},
                               {{"axis", std::int64_t{1}}});
  CHECK(checked_methods(maker.finish({maker.conv(all, 4, 1, 1)}), cpu()) ==
        Methods{"in place", "gemm", "in place", "pool", "in place", "gemm"});
}

TEST_CASE("a depthwise convolution feeds a pointwise one in bands, unless its result is wanted") {
  GraphMaker maker;
  const std::int64_t stride = GENERATE(1, 2);
  const ValueId depthwise = maker.op("Relu", {maker.conv(image(maker, 2, 27, 20), 20, 3, 3,
                                                         {{"group", std::int64_t{20}},
                                                          {"strides", Ints{stride, stride}},
                                                          {"pads", Ints{0, 1, 1, 1}}})});
  const ValueId pointwise = maker.conv(depthwise, 12, 1, 1);
  GraphMaker with_both = maker;
  CHECK(checked_methods(maker.finish({pointwise}), cpu(2)) ==
        Methods{"in place", "depthwise and gemm in bands"});
  CHECK(checked_methods(with_both.finish({pointwise, depthwise}), cpu(2)) ==
        Methods{"in place", "depthwise", "gemm"});
}

TEST_CASE("a scale and a shift after its activation join any kind of convolution") {
  const std::string activation = GENERATE("HardSwish", "Relu");
  GraphMaker maker;
  const auto rescaled = [&](ValueId x) {
    const ValueId scaled = maker.op("Mul", {maker.random_constant({1}), maker.op(activation, {x})});
    return maker.op("Add", {scaled, maker.random_constant({})});
  };
  ValueId x = rescaled(maker.conv(image(maker, 1, 12, 32), 32, 3, 3, padded(1, 1)));
  x = rescaled(maker.conv(x, 32, 3, 3, {{"group", std::int64_t{32}}}));
  const Methods methods = checked_methods(maker.finish({rescaled(maker.conv(x, 9, 1, 1))}), cpu());
  REQUIRE(methods.size() == 3);
  CHECK_THAT(methods[1], contains("winograd"));
  CHECK(methods[2] == "depthwise and gemm in bands");
}

TEST_CASE("a transposed convolution whose taps tile the output is one GEMM") {
  const std::int64_t channels = GENERATE(1, 7, 24);
  GraphMaker maker;
  const ValueId y = maker.op(
      "Sigmoid", {maker.op("ConvTranspose",
                           {image(maker, 2, 5, 6), maker.random_constant({6, channels, 2, 3}),
                            maker.random_constant({channels})},
                           {{"strides", Ints{2, 3}}})});
  // As part of a concatenation, its pixels have gaps between them.
  GraphMaker joined = maker;
  const ValueId both = joined.op("Concat", {y, joined.op("Neg", {y})}, {{"axis", std::int64_t{1}}});
  for (const Config& config : each_instruction_set(2)) {
    CHECK(checked_methods(GraphMaker(maker).finish({y}), config).at(1) ==
          "gemm and depth to space");
    CHECK(error_against_reference(GraphMaker(joined).finish({both}), config) < kTolerance);
  }
}

TEST_CASE("Winograd is chosen by cost, and an option or a hint turns it off") {
  GraphMaker maker;
  const ValueId y = maker.conv(image(maker, 1, 12, 32), 32, 3, 3, padded(1, 1));
  GraphMaker hinted = maker;
  hint(hinted, GENERATE("gemm", "direct"));
  const Network network = maker.finish({y});
  CHECK_THAT(checked_methods(network, cpu()).back(), contains("winograd"));
  CHECK(checked_methods(network, cpu(1, {{"winograd", "false"}})).back() == "pad, gemm");
  CHECK(checked_methods(hinted.finish({y}), cpu()).back() == "pad, gemm");

  GraphMaker one_pixel;
  const ValueId z = one_pixel.conv(image(one_pixel, 1, 3, 32), 32, 3, 3);
  CHECK(checked_methods(one_pixel.finish({z}), cpu()).back() == "gemm");
}

TEST_CASE("every Winograd transform keeps its accuracy on inputs up to 255") {
  struct Case {
    std::int64_t kernel_height, kernel_width, height, width;
    const char* method;
  };
  for (const Case& c : std::vector<Case>{{3, 3, 2, 4, "F(2x4, 3x3)"},
                                         {3, 3, 5, 6, "F(5x6, 3x3)"},
                                         {3, 3, 6, 6, "F(6x6, 3x3)"},
                                         {4, 4, 4, 4, "F(4x4, 4x4)"},
                                         {5, 5, 4, 2, "F(4x2, 5x5)"},
                                         {1, 7, 3, 6, "F(1x6, 1x7)"},
                                         {7, 1, 2, 3, "F(2x1, 7x1)"}}) {
    CAPTURE(c.method);
    GraphMaker maker;
    const ValueId x =
        maker.input({24, 9, c.height + c.kernel_height - 1, c.width + c.kernel_width - 1});
    const ValueId y =
        maker.op("Conv", {x, maker.random_constant({5, 9, c.kernel_height, c.kernel_width})});
    hint(maker, "winograd");
    const std::vector<Tensor> inputs{random_tensor(maker.shape(x), 1, 0, 255)};
    const Network network = maker.finish({y});
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    CHECK_THAT(checked_methods(network, cpu()).back(), contains(c.method));
    for (const Config& config : each_instruction_set(1)) {
      CHECK(relative_error(run(network, config, inputs)[0], expected) < kTolerance);
    }
  }
}

TEST_CASE("threads divide the weights of a Winograd layer with few tiles") {
  SKIP_UNLESS(Internals::thread_count(Runtime(cpu(2))) == 2, "the process has one core");
  GraphMaker maker;
  const ValueId x = image(maker, 1, 4, 3 * 200);
  graph::Attributes attributes = padded(1, 1);
  attributes["group"] = std::int64_t{3};
  const ValueId y = maker.conv(x, 3 * 75, 3, 3, attributes);
  hint(maker, "winograd");
  const Network network = maker.finish({maker.op("Add", {y, maker.input(maker.shape(y))})});
  for (const Config& config : each_instruction_set(2)) {
    CHECK_THAT(checked_methods(network, config).back(), contains("in phases"));
  }
}

TEST_CASE("Strassen's algorithm takes odd rows, ragged columns and a residual", "[large]") {
  const bool after_depthwise = GENERATE(false, true);
  GraphMaker maker;
  ValueId x = image(maker, 1, 15, 384);
  if (after_depthwise) {
    x = maker.conv(x, 384, 3, 3, {{"group", std::int64_t{384}}, {"pads", Ints{1, 1, 1, 1}}});
  }
  const ValueId y = maker.conv(x, 379, 1, 1);
  const Network network =
      maker.finish({maker.op("Tanh", {maker.op("Add", {y, maker.input(maker.shape(y))})})});
  for (const Config& config : each_instruction_set(1)) {
    CHECK_THAT(checked_methods(network, config).back(),
               contains(multiplies_in_pairs(config) ? "paired gemm" : "strassen"));
  }
  CHECK_THAT(checked_methods(network, cpu(1, {{"winograd", "false"}})).back(),
             contains("gemm") && !contains("paired"));
}

TEST_CASE("a linear layer takes its bias and residual, and never Strassen's algorithm", "[large]") {
  GraphMaker maker;
  const ValueId x = maker.input({2, 98, 384});
  const ValueId product = maker.op("MatMul", {x, maker.random_constant({384, 384})});
  const ValueId y = maker.op("Add", {maker.op("Add", {maker.random_constant({384}), product}), x});
  CHECK(checked_methods(maker.finish({y}), cpu()) == Methods{"gemm"});
}

TEST_CASE("a NaN in one image leaves the rest of the batch alone") {
  const std::int64_t size = GENERATE(7, 8);
  GraphMaker maker;
  const ValueId wide = maker.conv(image(maker, 2, size, 256), 256, 1, 1);
  const Network network = maker.finish({maker.conv(wide, 8, 3, 3, padded(1, 1))});
  std::vector<float> pixels = floats(random_inputs(network)[0]);
  pixels[pixels.size() / 2 - 1] = NAN;
  const std::vector<float> y =
      floats(run(network, cpu(), {float_tensor({2, size, size, 256}, pixels)})[0]);
  const auto is_nan = [](float value) { return std::isnan(value); };
  CHECK(std::any_of(y.begin(), y.begin() + std::ssize(y) / 2, is_nan));
  CHECK(std::none_of(y.begin() + std::ssize(y) / 2, y.end(), is_nan));
}

TEST_CASE("random blocks match the reference however many threads divide them") {
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto up_to = [&](unsigned most) { return static_cast<std::int64_t>(1 + random() % most); };
  GraphMaker maker;
  ValueId x = maker.input({up_to(2), up_to(20), 8 + up_to(12), 8 + up_to(12)});
  for (int block = 0; block < 3; ++block) {
    const std::int64_t channels = maker.shape(x)[1];
    const std::int64_t y = up_to(3) - 1;
    const std::int64_t z = up_to(4) - 1;
    const ValueId thin = maker.op("Relu", {maker.conv(x, up_to(12), 1, 1)});
    const ValueId residual =
        maker.op("Add", {maker.conv(thin, channels, 2 * y + 1, 2 * z + 1, padded(y, z)), x});
    graph::Attributes depthwise = padded(y, y);
    depthwise["group"] = channels;
    const ValueId separable =
        maker.conv(maker.conv(x, channels, 2 * y + 1, 2 * y + 1, depthwise), up_to(20), 1, 1);
    x = maker.op("Concat", {residual, separable}, {{"axis", std::int64_t{1}}});
  }
  const Network network = maker.finish({x});
  const std::vector<Tensor> inputs = random_inputs(network);
  const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
  // 0 threads means every core.
  for (const Config& config : each_instruction_set(seed % 3)) {
    CHECK(relative_error(run(network, config, inputs)[0], expected) < kTolerance);
  }
}

/// One more layer on one of the images so far. Most only make a view, so their strides pile up.
ValueId add_random_layer(GraphMaker& maker, ValueId x, std::mt19937& random) {
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random() % end); };
  const std::int64_t axis = below(4);
  Shape shape = maker.shape(x);
  Ints order{0, 1, 2, 3};
  std::swap(order[axis], order[below(4)]);
  switch (below(14)) {
    case 0: return maker.op("Transpose", {x}, {{"perm", order}});
    case 1:
      for (int i = 0; i < 4; ++i) order[i] = shape[order[i]];
      return maker.op("Reshape", {x}, {{"shape", order}});
    case 2: {
      Ints starts(4), steps(4, 1);
      starts[axis] = below(shape[axis]);
      steps[axis] = std::array{1, 2, -1}[below(3)];
      shape[axis] =
          steps[axis] < 0 ? starts[axis] + 1 : (shape[axis] - starts[axis] - 1) / steps[axis] + 1;
      return maker.op("Slice", {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
    }
    case 3: std::ranges::replace(shape, 1, 2); return maker.op("Expand", {x}, {{"shape", shape}});
    case 4: return maker.op("Concat", {maker.op("Tanh", {x}), x}, {{"axis", axis}});
    case 5: {
      Ints pads(8);
      pads[below(8)] = pads[below(8)] = 1;
      return maker.op("Pad", {x}, {{"pads", pads}, {"value", 0.5F}});
    }
    case 6: return maker.op("Mul", {x, maker.op("ReduceMax", {x}, {{"axis", axis}})});
    case 7: return maker.op("Add", {maker.conv(x, shape[1], 1, 1), x});
    case 8: return maker.conv(x, 1 + below(6), 3, 3, padded(1, 1));
    case 9: return maker.op("MaxPool", {x}, {{"kernel_shape", Ints{1, shape[3]}}});
    case 10: return maker.op("Softmax", {x}, {{"axis", axis}});
    case 11:
      return maker.op("MatMul", {x, maker.op("Transpose", {x}, {{"perm", Ints{0, 1, 3, 2}}})});
    case 12:
      return maker.op("ConvTranspose", {x, maker.random_constant({shape[1], 3, 2, 1})},
                      {{"strides", Ints{2, 1}}});
    default: return maker.op("Sigmoid", {x});
  }
}

TEST_CASE("every step reads and writes views with any strides") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    GraphMaker maker;
    std::vector<ValueId> images{maker.input({1 + seed % 2, 5, 3, 4})};
    while (images.size() < 9) {
      const std::size_t back = std::min<std::size_t>(random() % 4 / 3, images.size() - 1);
      images.push_back(add_random_layer(maker, images[images.size() - 1 - back], random));
    }
    const Network network = maker.finish({images.back(), images[1 + random() % 7]});
    CHECK(error_against_reference(network, cpu()) < kTolerance);
  }
}

TEST_CASE("an index out of range fails that run only") {
  GraphMaker maker;
  const ValueId indices = maker.graph.add_input("indices", DataType::kInt64, {1});
  const ValueId table = maker.constant(float_tensor({3}, {5, 6, 7}));
  const Model model = Runtime(cpu()).load(maker.finish({maker.op("Gather", {table, indices})}));
  const auto look_up = [&](std::int64_t index) {
    Tensor input(DataType::kInt64, {1});
    std::memcpy(input.bytes().data(), &index, sizeof index);
    return floats(model.run({input})[0]);
  };
  CHECK_THROWS_WITH(look_up(3), contains("'Gather_0': index 3 is out of range"));
  CHECK(look_up(-1) == std::vector<float>{7});
}

TEST_CASE("models share packed weights, and runs after the first allocate no tensors") {
  GraphMaker maker;
  const ValueId weights = maker.random_constant({256, 256});
  const Network network = maker.finish({maker.op("MatMul", {maker.input({3, 256}), weights})});
  constexpr std::size_t kWeightBytes = sizeof(float) * 256 * 256;
  const Runtime runtime(cpu(2));
  const auto bytes_of = [](const auto& action) {
    const std::size_t before = aligned_bytes;
    action();
    return aligned_bytes - before;
  };
  std::vector<Model> models;
  const auto load = [&] { models.push_back(runtime.load(network)); };
  CHECK(bytes_of(load) >= kWeightBytes);
  CHECK(bytes_of(load) < kWeightBytes);

  const std::vector<Tensor> inputs = random_inputs(network);
  std::vector<Tensor> outputs = models[1].create_outputs();
  models[1].run(inputs, outputs);
  models.erase(models.begin());
  CHECK(bytes_of([&] { models[0].run(inputs, outputs); }) == 0);
  CHECK(relative_error(outputs[0], run(network, on_devices({"reference"}), inputs)[0]) <
        kTolerance);
}

/// A model whose input has an open batch, height and width, and whose weights count their reads.
struct OpenImages {
  ValueId conv(ValueId x, std::int64_t channels, std::int64_t taps, std::int64_t groups = 1) {
    const Shape shape{channels, maker.shape(x)[1] / groups, taps, taps};
    const Tensor content =
        random_tensor(shape, static_cast<std::uint32_t>(maker.graph.nodes.size()), -0.1F, 0.1F);
    const graph::Constant weights(DataType::kFloat32, shape,
                                  [content, count = reads](std::span<std::byte> bytes) {
                                    ++*count;
                                    std::ranges::copy(content.bytes(), bytes.begin());
                                  });
    graph::Attributes attributes = padded(taps / 2, taps / 2);
    attributes["group"] = groups;
    return maker.op("Conv", {x, maker.graph.add_constant("weights", weights)}, attributes);
  }

  /// It is compiled for one image of `size` by `size` pixels.
  Model load(ValueId y, std::int64_t channels, std::int64_t size, Config config = cpu(2)) {
    maker.graph.add_output("y", y);
    source = graph::replayed(maker.graph, {{graph::kOpen, channels, graph::kOpen, graph::kOpen}});
    source.input_dimensions[source.inputs[0].name] = {"", "", "height", "width"};
    config.dimensions = {{"height", {1, 2 * size}}, {"width", {1, 2 * size}}};
    return Runtime(config).load(Internals::network(source, {}));
  }

  Tensor expected(const Tensor& input) const {
    return run(Internals::network(source.build({{input.shape()}})), on_devices({"reference"}),
               {input})[0];
  }

  GraphMaker maker;
  graph::Source source;
  std::shared_ptr<std::atomic<int>> reads = std::make_shared<std::atomic<int>>(0);
};

TEST_CASE("a new shape reads no weights, and allocates nothing after the largest") {
  OpenImages open;
  const ValueId x = open.conv(open.conv(open.maker.input({1, 3, 8, 8}), 24, 3), 24, 3);
  const ValueId separable = open.conv(open.conv(x, 24, 3, 24), 24, 1);
  const ValueId pooled = open.maker.op("AveragePool", {open.maker.op("Add", {separable, x})},
                                       {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
  const Model model = open.load(open.conv(pooled, 5, 1), 3, 16);
  bool is_largest = true;
  for (const Shape& shape : std::vector<Shape>{
           {2, 3, 19, 18}, {1, 3, 1, 1}, {3, 3, 5, 1}, {1, 3, 13, 11}, {2, 3, 2, 7}}) {
    CAPTURE(shape);
    const std::vector<Tensor> inputs{random_tensor(shape, 1)};
    std::vector<Tensor> outputs{Tensor(DataType::kFloat32, {shape[0], 5, shape[2], shape[3]})};
    const int reads_before = *open.reads;
    const std::size_t bytes_before = aligned_bytes;
    model.run(inputs, outputs);
    CHECK(*open.reads == reads_before);
    if (!std::exchange(is_largest, false)) CHECK(aligned_bytes == bytes_before);
    CHECK(relative_error(outputs[0], open.expected(inputs[0])) < kTolerance);
  }
}

TEST_CASE("weights packed for fewer products serve small images and odd batches", "[large]") {
  const Config config = GENERATE(from_range(each_instruction_set(2)));
  OpenImages open;
  const Model model =
      open.load(open.conv(open.maker.input({1, 384, 4, 4}), 384, 1), 384, 16, config);
  const int reads = *open.reads;
  std::vector<Tensor> inputs{random_tensor({3, 384, 3, 1}, 1)};
  std::vector<Tensor> outputs{Tensor(DataType::kFloat32, inputs[0].shape())};
  CHECK_THAT(Internals::profile(model, inputs, outputs).at(0).method,
             contains(multiplies_in_pairs(config) ? "paired gemm" : "strassen"));
  CHECK(*open.reads == reads);
  CHECK(relative_error(outputs[0], open.expected(inputs[0])) < kTolerance);

  // The first image's last pixel would share a pair of rows with the second's first.
  inputs[0].values<float>()[2] = NAN;
  model.run(inputs, outputs);
  const std::vector<float> y = floats(outputs[0]);
  CHECK(std::isnan(y[2]));
  CHECK(
      std::none_of(y.begin() + std::ssize(y) / 3, y.end(), [](float v) { return std::isnan(v); }));
}

TEST_CASE("open graphs that are compiled for different sizes share one packing") {
  OpenImages open;
  open.maker.graph.add_output("y", open.conv(open.maker.input({1, 168, 4, 4}), 160, 1));
  Config config = cpu(1);
  config.dimensions = {{"height", {1, 4}}};
  const Runtime runtime(config);
  const auto load = [&](std::int64_t width) {
    open.source = graph::replayed(open.maker.graph, {{1, 168, graph::kOpen, width}});
    open.source.input_dimensions[open.source.inputs[0].name] = {"", "", "height", ""};
    return runtime.load(Internals::network(open.source, {}));
  };
  const std::int64_t first_width = GENERATE(1, 48);
  const std::int64_t second_width = 48 / first_width;
  const Model first = load(first_width);
  const int reads = *open.reads;
  const Model second = load(second_width);
  CHECK(*open.reads == reads);
  const Tensor input = random_tensor({1, 168, 3, second_width}, 1);
  CHECK(relative_error(second.run({input})[0], open.expected(input)) < kTolerance);
}

TEST_CASE("options are checked") {
  GraphMaker maker;
  const Network network = maker.finish({maker.op("Relu", {maker.input({4})})});
  CHECK_THROWS_WITH(Runtime(cpu(1, {{"winograd", "maybe"}})).load(network), contains("winograd"));
  CHECK_THROWS_WITH(Runtime(cpu(1, {{"isa", "mmx"}})).load(network), contains("isa"));
#if defined(__x86_64__)
  const std::vector<PluginInfo> plugins = Runtime(cpu(1, {{"isa", "sse2"}})).plugins();
  const auto x86 = std::ranges::find(plugins, "x86", &PluginInfo::name);
  REQUIRE(x86 != plugins.end());
  CHECK_THAT(x86->devices.at(0).description, contains("sse2"));
#endif
}

}  // namespace
}  // namespace tandem::test

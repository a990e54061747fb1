// A driver that computes kernels wrongly. CMakeLists.txt runs these with planted/miscompiler.cpp.
#include <cstdlib>
#include <filesystem>

#include "helpers.hpp"

namespace tandem::test {
namespace {

/// Plants a fault for as long as it lives, and keeps its verdicts out of the other tests' cache.
class Miscompilation {
 public:
  Miscompilation(const char* fields, const char* in, const char* not_in = "no_such_function") {
    setenv("MISCOMPILE", fields, 1);
    setenv("MISCOMPILE_IN", in, 1);
    setenv("MISCOMPILE_NOT_IN", not_in, 1);
  }
  Miscompilation(const Miscompilation&) = delete;
  Miscompilation& operator=(const Miscompilation&) = delete;
  ~Miscompilation() { unsetenv("MISCOMPILE"); }

  Config config(const std::map<std::string, std::string>& options = {}) const {
    Config config = on_gpu(options);
    config.cache_folder = cache.path();
    return config;
  }

  const TemporaryFolder cache;
};

// Functions that only some kernels have.
constexpr const char* kEveryProduct = "accumulate";
constexpr const char* kStagedProducts = "deposit";
constexpr const char* kSlidingWindows = "fold_strip";
constexpr const char* kMaps = "evaluate";

const std::map<std::string, std::string> kOneTile{{"test_tile", "direct32x32"}};

/// Its sides all differ, so that each fault would show in its result.
Network lopsided_network() {
  GraphMaker g;
  const graph::Attributes window{
      {"pads", Ints{2, 0, 0, 1}}, {"strides", Ints{2, 1}}, {"dilations", Ints{1, 2}}};
  const auto x = g.conv(g.input({1, 4, 9, 9}), 8, 3, 3, window);
  return g.finish({g.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{1, 2}}})});
}

auto blames(const std::string& kernel) { return contains(kernel + "' wrongly"); }

/// How messages start to name the driver.
std::string the_driver() {
  const std::string description = gpu_device().description;
  const std::size_t begin = description.rfind(" (") + 2;
  return "the driver " + description.substr(begin, description.find_first_of(",)", begin) - begin);
}

}  // namespace

TEST_CASE("a wrong kernel gives way to the next best, and its verdict is kept", "[.planted]") {
  const Miscompilation fault("pad_top pad_left", kEveryProduct, kStagedProducts);
  const auto log_of_a_load = [&] {
    return log_of([&] {
      const Methods methods = checked_launches(lopsided_network(), fault.config());
      CHECK(count_of(methods, "direct") == 0);
      CHECK(count_of(methods, "staged") == 1);
    });
  };
  SKIP_UNLESS(gpu_device().kind == "cpu", "a GPU starts with the staged tiles");
  CHECK_THAT(log_of_a_load(), contains("warning: " + gpu_plugin() + ": " + the_driver()) &&
                                  blames("direct32x32") && contains("checked"));
  CHECK_THAT(log_of_a_load(), blames("direct32x32") && !contains("checked"));

  for (const auto& entry : std::filesystem::recursive_directory_iterator(fault.cache.path())) {
    std::string text = entry.is_regular_file() ? read_text(entry.path()) : "";
    const std::size_t verdict = text.find("\nwrong: ");
    if (verdict == std::string::npos) continue;
    fault.cache.write(entry.path().string(), text.replace(verdict, 7, "\nright\n"));
  }
  CHECK_THAT(log_of_a_load(), blames("direct32x32") && contains("checked"));
}

TEST_CASE("with no right kernel left, the error names layer, driver and kernel", "[.planted]") {
  const char* fields = GENERATE("pad_top pad_left", "stride_y stride_x", "dilation_y dilation_x");
  const Miscompilation fault(fields, kEveryProduct);
  CHECK_THROWS_WITH(Runtime(fault.config(kOneTile)).load(lopsided_network()),
                    contains("no device takes layer 'Conv_0'") && contains(the_driver()) &&
                        blames("direct32x32"));
}

TEST_CASE("a layer with no right kernel goes to another device", "[.planted]") {
  const Miscompilation fault("pad_top pad_left", kEveryProduct);
  Config config = fault.config(kOneTile);
  config.devices.emplace_back("cpu");
  config.plugins[gpu_plugin()].isolate = GENERATE(false, true);
  const Plan plan = Runtime(config).load(lopsided_network()).plan();
  CHECK_THAT(plan.layers[0].reason, blames("direct32x32"));
  CHECK_THAT(plan.layers[0].device, !contains(gpu_plugin()));
  CHECK_THAT(plan.layers[1].device, contains(gpu_plugin()));
  CHECK(error_against_reference(lopsided_network(), config) < 1e-5);

  config.goal = Goal::kLatency;
  CHECK_THAT(Runtime(config).plan(lopsided_network()).layers[0].device, !contains(gpu_plugin()));
  config.pins = {{"Conv*", gpu_plugin()}};
  CHECK_THROWS_WITH(Runtime(config).load(lopsided_network()),
                    contains("pin") && blames("direct32x32"));
}

TEST_CASE("kernels other than products are checked too", "[.planted]") {
  const auto load = [](const Miscompilation& fault) {
    Runtime(fault.config({{"local_memory", "false"}})).load(lopsided_network());
  };
  CHECK_THROWS_WITH(load({"stride_y stride_x", kSlidingWindows}),
                    contains("no device takes layer 'MaxPool_1'") && blames("plain128"));
  CHECK_THROWS_WITH(load({"pitch batch_pitch", kMaps}),
                    contains("no device takes layer 'Conv_0'") && contains("kernel 'map"));
}

TEST_CASE("a hinted method whose kernels are wrong gives way", "[.planted]") {
  const Miscompilation fault("pad_top pad_left", "transform");
  GraphMaker g;
  const auto y = g.conv(g.input({1, 4, 8, 8}), 8, 3, 3, {{"pads", Ints{1, 0, 1, 2}}});
  g.graph.nodes.back().hints["method"] = "winograd";
  Methods methods;
  const auto run = [&] { methods = checked_launches(g.finish({y}), fault.config()); };
  CHECK_THAT(log_of(run), contains("kernel 'winograd"));
  CHECK(count_of(methods, "winograd") == 0);
}

TEST_CASE("a tuned choice that fails its check is reported", "[.planted]") {
  const Miscompilation fault("pad_top pad_left", kStagedProducts);
  const std::string entry = "launch f32 7,0,0,1,30,8,36,9,3,3,2,1";
  const std::string text = tuning_text({entry + "\tstaged32x32x16w64\trapid"});
  const std::filesystem::path file = fault.cache.write("old.tuning", text);
  const Network network = lopsided_network();
  CHECK_THAT(log_of([&] { checked_launches(network, fault.config({{"tuner_file", file}})); }),
             contains("old.tuning': the choice 'staged32x32x16w64' for '" + entry) &&
                 contains("failed its check"));
  CHECK(read_text(file) == text);
}

TEST_CASE("chains keep their fences unless the driver passes messages without", "[.planted]") {
  SKIP_UNLESS(gpu_plugin() == "vulkan", "OpenCL's chains always have their fences");
  const bool passes = GENERATE(true, false);
  const Miscompilation fault("columns depth", passes ? "no_such_function" : "count_other_than");
  const std::string chain =
      "launch f32 7,0,0,1,36,8,8,6,1,1,1,1\tchained-staged32x32x32w128\trapid";
  const Config config = fault.config(
      {{"chain", "true"}, {"tuner_file", fault.cache.write("chain.tuning", tuning_text({chain}))}});
  GraphMaker g;
  auto x = g.input({1, 8, 6, 6});
  for (int level = 0; level < 3; ++level) x = g.op("Relu", {g.conv(x, 8, 1, 1)});
  const Network network = g.finish({x});
  const auto run = [&] { CHECK(count_of(checked_launches(network, config), "levels") == 1); };
  const auto verdict = contains(passes ? "chains leave out" : "chains keep");
  CHECK_THAT(log_of(run), verdict && contains("ran the litmus test"));
  CHECK_THAT(log_of(run), verdict && !contains("ran the litmus test"));
}

}  // namespace tandem::test

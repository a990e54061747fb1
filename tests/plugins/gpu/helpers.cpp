#include "helpers.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/internals.hpp"

namespace tandem::test {
namespace {

// CMakeLists.txt fails a test in which the layer speaks.
[[maybe_unused]] const bool kIsValidated =
    gpu_plugin() == "vulkan" && setenv("VK_INSTANCE_LAYERS", kValidationLayer, 0) == 0;

}  // namespace

std::string gpu_plugin() {
  const char* name = std::getenv("TANDEM_TEST_PLUGIN");
  return name != nullptr ? name : "opencl";
}

std::string matrix_option() { return gpu_plugin() == "opencl" ? "ptx" : "matrices"; }

Config on_gpu(const std::map<std::string, std::string>& options, Precision precision) {
  Config config = on_devices({gpu_plugin()});
  config.plugins[gpu_plugin()].options = options;
  config.precision = precision;
  return config;
}

DeviceInfo gpu_device() {
  const std::vector<PluginInfo> plugins = Runtime(on_gpu()).plugins();
  const auto plugin = std::ranges::find(plugins, gpu_plugin(), &PluginInfo::name);
  REQUIRE(plugin != plugins.end());
  return plugin->devices.at(0);
}

Methods checked_launches(const Network& network, const Config& config) {
  const Model model = Runtime(config).load(network);
  std::vector<Tensor> inputs;
  for (const std::uint32_t seed : {1, 20}) {
    inputs = random_inputs(network, seed);
    const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
    const std::vector<Tensor> actual = model.run(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO("output " << i << " for seed " << seed);
      CHECK(relative_error(actual[i], expected[i]) <
            (config.precision == Precision::kFloat16 ? 3e-3 : 1e-5));
    }
  }
  std::vector<Tensor> outputs = model.create_outputs();
  Methods methods;
  for (const StepProfile& step : Internals::profile(model, inputs, outputs)) {
    if (step.method != "uploads" && step.method != "downloads") methods.push_back(step.method);
  }
  return methods;
}

int count_of(const Methods& methods, const std::string& text) {
  return static_cast<int>(std::ranges::count_if(
      methods, [&](const std::string& method) { return method.find(text) != std::string::npos; }));
}

int run_again(const std::string& environment, const std::string& tag) {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  return std::system((environment + " '" + self + "' '" + tag + "'").c_str());
}

Network small_network(std::int64_t channels) {
  GraphMaker g;
  auto x = g.conv(g.input({1, 4, 8, 8}), channels, 3, 3, kPadded);
  x = g.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}});
  return g.finish({g.op("Softmax", {x}, {{"axis", std::int64_t{1}}})});
}

}  // namespace tandem::test

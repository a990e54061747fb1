#include "helpers.hpp"

#include <algorithm>

#include "runtime/internals.hpp"

namespace tandem::test {

Config opencl(const std::map<std::string, std::string>& options, Precision precision) {
  Config config = on_devices({"opencl"});
  config.plugins["opencl"].options = options;
  config.precision = precision;
  return config;
}

DeviceInfo opencl_device() {
  const std::vector<PluginInfo> plugins = Runtime(opencl()).plugins();
  const auto plugin = std::ranges::find(plugins, "opencl", &PluginInfo::name);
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

Network small_network(std::int64_t channels) {
  GraphMaker g;
  auto x = g.conv(g.input({1, 4, 8, 8}), channels, 3, 3, kPadded);
  x = g.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}});
  return g.finish({g.op("Softmax", {x}, {{"axis", std::int64_t{1}}})});
}

}  // namespace tandem::test

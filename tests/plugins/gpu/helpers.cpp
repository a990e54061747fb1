#include "helpers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/log.hpp"
#include "runtime/internals.hpp"

namespace tandem::test {
namespace {

// CMakeLists.txt fails a test in which the layer speaks.
[[maybe_unused]] const bool kIsValidated =
    gpu_plugin() == "vulkan" && setenv("VK_INSTANCE_LAYERS", kValidationLayer, 0) == 0;

class Redirection {
 public:
  explicit Redirection(const std::filesystem::path& file) {
    const int opened = open(file.c_str(), O_WRONLY | O_APPEND);
    dup2(opened, STDERR_FILENO);
    close(opened);
    set_log_level(LogLevel::kDebug);
  }
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;
  ~Redirection() {
    set_log_level(level_);
    dup2(standard_error_, STDERR_FILENO);
    close(standard_error_);
  }

 private:
  int standard_error_ = dup(STDERR_FILENO);
  LogLevel level_ = log_level();
};

}  // namespace

std::string gpu_plugin() {
  const char* name = std::getenv("TANDEM_TEST_PLUGIN");
  return name != nullptr ? name : "opencl";
}

std::string matrix_option() { return gpu_plugin() == "opencl" ? "ptx" : "matrices"; }

Config on_gpu(const std::map<std::string, std::string>& options, Precision precision) {
  Config config = on_devices({gpu_plugin()});
  config.plugins[gpu_plugin()].options = options;
  if (const char* board = std::getenv("TANDEM_TEST_BOARD"))
    config.plugins[gpu_plugin()].options.emplace("imitate", board);
  config.precision = precision;
  return config;
}

DeviceInfo gpu_device() {
  const std::vector<PluginInfo> plugins = Runtime(on_gpu()).plugins();
  const auto plugin = std::ranges::find(plugins, gpu_plugin(), &PluginInfo::name);
  REQUIRE(plugin != plugins.end());
  return plugin->devices.at(0);
}

bool device_is(const std::string& name) {
  return gpu_device().description.find(name) != std::string::npos;
}

bool has_coherent_groups() {
  return device_is("NVIDIA") || device_is("Oclgrind") || std::getenv("LP_NUM_THREADS") != nullptr;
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

std::string log_of(const std::function<void()>& action) {
  const TemporaryFolder folder;
  const Redirection redirection(folder.write("log", ""));
  action();
  return read_text(folder / "log");
}

std::string tuning_text(const std::vector<std::string>& entries) {
  const std::string description = gpu_device().description;
  const std::string device = description.substr(0, description.rfind(" (")) +
                             (gpu_plugin() == "vulkan" ? " (Vulkan)" : "");
  std::string text = "tandem-tuning 1\n";
  for (const std::string& entry : entries) text.append(device).append("\t").append(entry) += '\n';
  return text;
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

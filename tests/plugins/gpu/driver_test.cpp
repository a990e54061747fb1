// Drivers that are installed but cannot load. A loader reads its list of drivers once, so each case
// needs a process of its own.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "helpers.hpp"

namespace tandem::test {
namespace {

/// Writes the ICD file or manifest of a driver.
void install_driver(const TemporaryFolder& folder, const std::string& library) {
  if (gpu_plugin() == "opencl") {
    folder.write("broken.icd", library + '\n');
  } else {
    folder.write("broken.json", R"({"file_format_version": "1.0.0", "ICD": {"library_path": ")" +
                                    library + R"(", "api_version": "1.3.0"}})");
  }
}

int run_with_drivers(const TemporaryFolder& folder, const std::string& reason, const char* tag) {
  const std::string drivers = "='" + folder.path().string() + "' ";
  return run_again(
      "TANDEM_TEST_REASON='" + reason + "' OCL_ICD_VENDORS" + drivers + "VK_DRIVER_FILES" + drivers,
      tag);
}

PluginInfo gpu_plugin_info() {
  const std::vector<PluginInfo> plugins = Runtime().plugins();
  return *std::ranges::find(plugins, gpu_plugin(), &PluginInfo::name);
}

}  // namespace

TEST_CASE("a driver that cannot load is reported with the loader's reason", "[large][broken]") {
  const char* const reason = std::getenv("TANDEM_TEST_REASON");
  if (reason == nullptr) {
    const std::string unloadable = build_path("test-plugins/unloadable/");
    const std::pair<std::string, std::string> drivers[] = {
        {"libno_such_driver.so", "libno_such_driver.so: cannot open shared object file"},
        {unloadable + "missing_dependency.so", "libtandem_absent.so: cannot open"},
        {build_path("test-plugins/libunbound_driver.so"), "undefined symbol: absent_table"},
        {"libm.so.6", gpu_plugin() == "opencl" ? "clGetExtensionFunctionAddress" : "ProcAddr"}};
    for (const auto& [library, expected] : drivers) {
      INFO(library);
      const TemporaryFolder folder;
      install_driver(folder, library);
      CHECK(run_with_drivers(folder, expected, "[broken]") == 0);
    }
    return;
  }
  CHECK_THAT(gpu_plugin_info().refusal, contains("driver cannot load") && contains(reason));
  CHECK_THROWS_WITH(Runtime(on_gpu()).load(small_network()), contains(reason));
  CHECK(error_against_reference(small_network(), {}) < 1e-5);

  Config with_options = on_gpu({{"cache", "false"}});
  CHECK_THROWS_WITH(Runtime(with_options).load(small_network()), contains(reason));
  with_options.devices = {"cpu"};
  const auto run_on_cpu = [&] {
    CHECK(error_against_reference(small_network(), with_options) < 1e-5);
  };
  CHECK_THAT(log_of(run_on_cpu), !contains("warning"));
}

TEST_CASE("without a GPU, drivers start only when their device is used", "[large][remembered]") {
  const auto has_driver = [] {
    const char* const name = gpu_plugin() == "opencl" ? "libpocl" : "libvulkan_lvp";
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(name) != std::string::npos) return true;
    }
    return false;
  };
  const auto description = [] { return gpu_plugin_info().devices.at(0).description; };
  if (const char* const listed = std::getenv("TANDEM_TEST_DEVICE")) {
    CHECK(description() == listed);
    CHECK(error_against_reference(small_network(), {}) < 1e-5);
    CHECK_FALSE(has_driver());
    CHECK(error_against_reference(small_network(), on_gpu()) < 1e-5);
    CHECK(has_driver());
    return;
  }
  const TemporaryFolder folder;
  Config config;
  config.cache_folder = folder.path();
  Runtime(config).plugins();
  SKIP_UNLESS(std::filesystem::exists(folder / gpu_plugin()),
              "the machine has a GPU, or its environment chooses the drivers");
  CHECK(run_again("TANDEM_TEST_DEVICE='" + description() + "'", "[remembered]") == 0);
}

TEST_CASE("a driver that cannot load leaves the others in use", "[large][beside]") {
  const char* const reason = std::getenv("TANDEM_TEST_REASON");
  if (reason == nullptr) {
    CHECK_THAT(log_of(gpu_plugin_info), !contains("cannot load"));
    const TemporaryFolder folder;
    const char* const installed =
        gpu_plugin() == "opencl" ? "/etc/OpenCL/vendors" : "/usr/share/vulkan/icd.d";
    std::filesystem::copy(installed, folder.path());
    install_driver(folder, "libno_such_driver.so");
    CHECK(run_with_drivers(folder, "libno_such_driver.so: cannot open", "[beside]") == 0);
    return;
  }
  const auto list_devices = [] { CHECK(!gpu_plugin_info().devices.empty()); };
  CHECK_THAT(log_of(list_devices), contains("warning") && contains(reason));
}

}  // namespace tandem::test

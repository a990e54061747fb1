// Plugins that are linked into the program.
#include <cstdlib>
#include <filesystem>
#include <map>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;

const fs::path& this_program() {
  static const fs::path file = fs::read_symlink("/proc/self/exe");
  return file;
}

std::map<std::string, fs::path> files_in_use(const Config& config) {
  std::map<std::string, fs::path> files;
  for (const PluginInfo& plugin : Runtime(config).plugins()) {
    if (plugin.refusal.empty()) files[plugin.name] = plugin.file;
  }
  return files;
}

TEST_CASE("linked plugins fold constants and run a network", "[.][alone]") {
  REQUIRE(files_in_use({}).size() == 3);
  GraphMaker maker;
  const graph::ValueId folded = maker.op("Neg", {maker.random_constant({1, 4, 1, 1})});
  const graph::ValueId image = maker.conv(maker.input({1, 3, 6, 6}), 4, 3, 3);
  const Network network = maker.finish({maker.op("Relu", {maker.op("Mul", {image, folded})})});
  CHECK(error_against_reference(network, on_devices({"cpu"})) < 1e-5);
}

TEST_CASE("a program with linked plugins needs no other file") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "bin");
  fs::copy_file(this_program(), folder / "bin/program");
  const std::string command = emulator() + " '" + (folder / "bin/program").string() +
                              "' '[alone]' > '" + (folder / "log").string() + "' 2>&1";
  const int status = std::system(command.c_str());
  const std::string log = read_text(folder / "log");
  CAPTURE(log);
  CHECK(status == 0);
  CHECK_THAT(log, contains("All tests passed"));
}

TEST_CASE("a linked plugin comes before an installed one, and after a config's") {
  Config config;
  for (const char* gpu : {"opencl", "vulkan"}) {
    if (is_built(gpu)) config.plugins[gpu].enabled = false;
  }
  CHECK(files_in_use(config).at("reference") == this_program());
  CHECK(files_in_use(config).at("toy") == this_program());
  config.plugin_files = {build_path("lib/tandem/reference.so")};
  CHECK(files_in_use(config).at("reference") == config.plugin_files[0]);
}

TEST_CASE("isolation that cannot be had is an error") {
  Config config;
  config.plugins["toy"].isolate = true;
  CHECK_THROWS_WITH(Runtime(config), contains("'toy' cannot be isolated, since it is linked into"));
  config.plugin_files = {build_path("lib/tandem/reference.so")};
  CHECK_THROWS_WITH(Runtime(config), contains("built with TANDEM_BUILD_ISOLATION off"));
}

}  // namespace
}  // namespace tandem::test

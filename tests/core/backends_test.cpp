#include <algorithm>
#include <future>

#include "backends/disk_cache.hpp"
#include "base/file.hpp"
#include "core/simulated.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;

PluginInfo plugin_in(const std::vector<PluginInfo>& plugins, std::string_view file_name) {
  const auto found = std::ranges::find_if(
      plugins, [&](const PluginInfo& plugin) { return plugin.file.filename() == file_name; });
  REQUIRE(found != plugins.end());
  return *found;
}

Config without_opencl() {
  Config config;
  config.plugins["opencl"].enabled = false;
  return config;
}

constexpr std::string_view kFullConfig = R"(version = 1
threads = 3
precision = "f16"
goal = "throughput"
planning_seconds = 5
plan_file = "plan.toml"
max_in_flight = 7
core_groups = { big = "2-3", little = [0, 1] }
devices = ["opencl:1", "cpu"]
plugin_folders = ["my plugins", "/opt/é"]
plugin_files = ["npu.so"]
cache_folder = ""

[plugins.vulkan]
enabled = false

[plugins.npu.options]
mode = "fast"
lanes = 4
gain = 0.5
trace = true

[[pins]]
layers = "conv*"
device = "cpu"
)";

TEST_CASE("a config file's choices ignore case, as the flags' do") {
  const TemporaryFolder folder;
  const Config config =
      Config::load(folder.write("a.toml", "version = 1\ngoal = 'Listed'\nprecision = 'BF16'"));
  CHECK(config.goal == Goal::kListed);
  CHECK(config.precision == Precision::kBfloat16);
  CHECK_THROWS_WITH(Config::load(folder.write("b.toml", "version = '1'")),
                    contains("without quotes"));
}

TEST_CASE("a config file gives every setting, however an editor saved it") {
  std::string text(kFullConfig);
  if (GENERATE(false, true)) {
    text = "\xEF\xBB\xBF";
    for (const char c : kFullConfig) text += c == '\n' ? std::string("\r\n") : std::string(1, c);
  }
  const TemporaryFolder folder;
  const Config config = Config::load(folder.write("tandem.toml", text));
  CHECK(config.threads == 3);
  CHECK(config.goal == Goal::kThroughput);
  CHECK(config.planning_seconds == 5);
  CHECK(config.plan_file == folder / "plan.toml");
  CHECK(config.max_in_flight == 7);
  CHECK(config.core_groups == decltype(config.core_groups){{"big", {2, 3}}, {"little", {0, 1}}});
  CHECK(config.precision == Precision::kFloat16);
  CHECK(config.devices == std::vector<std::string>{"opencl:1", "cpu"});
  CHECK(config.plugin_folders == std::vector<fs::path>{folder / "my plugins", "/opt/é"});
  CHECK(config.plugin_files == std::vector{folder / "npu.so"});
  CHECK(config.cache_folder == fs::path());
  CHECK_FALSE(config.plugins.at("vulkan").enabled);
  CHECK(config.plugins.at("npu").options ==
        std::map<std::string, std::string>{
            {"mode", "fast"}, {"lanes", "4"}, {"gain", "0.5"}, {"trace", "true"}});
  REQUIRE(config.pins.size() == 1);
  CHECK(config.pins[0].pattern == "conv*");
  CHECK(config.pins[0].device == "cpu");
}

TEST_CASE("a config file sets isolation, fallback and the precision of layers") {
  const TemporaryFolder folder;
  const Config config = Config::load(folder.write("tandem.toml", R"(version = 1
fallback = true
layer_precisions = [{layers = "head*", precision = "bf16"}]
plugins.npu = {isolate = true, deadline_seconds = 2.5})"));
  CHECK(config.fallback);
  CHECK(config.layer_precisions.at(0).pattern == "head*");
  CHECK(config.layer_precisions.at(0).precision == Precision::kBfloat16);
  CHECK(config.plugins.at("npu").isolate);
  CHECK(config.plugins.at("npu").deadline_seconds == 2.5);
}

TEST_CASE("a wrong config file is refused with its name, line and cause") {
  const auto [text, message] = GENERATE(table<const char*, const char*>({
      {"threads = 1", ": must begin with the line 'version = 1'"},
      {"version = 2", ":1: this Tandem reads only version = 1"},
      {"version = 1\ndevice = ['cpu']", ":2: unknown key 'device'; the keys here are: version, "},
      {"version = 1\n[plugins.x86]\nisa = 'avx2'",
       ":3: unknown key 'isa'; the keys here are: enabled"},
      {"version = 1\ndevices = 'cpu'", ":2: 'devices' must be a list"},
      {"version = 1\nthreads = -1", ":2: 'threads' must be a whole number"},
      {"version = 1\nprecision = 'int8'", ":2: 'precision' is 'int8'"},
      {"version = 1\n[[pins]]\nlayers = '*'", ":2: a pin needs both"},
      {"version = 1\ndevices = [cpu]", ":2: is not TOML"},
      {"version = 1\n[.plugins]", ":2: is not TOML"},
      {"version = 1\nthreads = 2\u00e9", ":2: is not TOML"},
  }));
  const TemporaryFolder folder;
  const fs::path file = folder.write("tandem.toml", text);
  CHECK_THROWS_WITH(Config::load(file), contains(file.string() + message));
}

TEST_CASE("a key too deep for the stack is refused") {
  std::string text = "version = 1\n";
  for (int part = 0; part < 200'000; ++part) text += "a.";
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(Config::load(folder.write("tandem.toml", text + "a = 1")),
                    contains("tandem.toml:2: has over 4096 dots"));
}

TEST_CASE("settings for a plugin or an option that does not exist are errors") {
  Config config;
  SECTION("plugin") {
    config.plugins["opnecl"].options["cache"] = "false";
    CHECK_THROWS_WITH(Runtime(config), contains("a plugin 'opnecl', but the plugins found are: "));
  }
  SECTION("option") {
    config.plugins["cpu"].options["turbo"] = "true";
    CHECK_THROWS_WITH(Runtime(config), contains("unknown option 'turbo'"));
  }
  SECTION("folder") {
    config.plugin_folders = {"/no/such/folder"};
    CHECK_THROWS_WITH(Runtime(config), contains("plugin folder /no/such/folder: No such file"));
  }
  SECTION("a disabled device that is asked for") {
    config = on_devices({"cpu"});
    config.plugins["cpu"].enabled = false;
    CHECK_THROWS_WITH(Runtime(config), "device 'cpu' is not available: the config disables it");
  }
}

TEST_CASE("a library that is no usable plugin is refused with the cause, and the others load") {
  const TemporaryFolder folder;
  folder.write("empty.so", "");
  Config config = without_opencl();
  config.plugin_folders = {build_path("test-plugins/unloadable"), folder.path()};
  const auto plugins = Runtime(config).plugins();
  CHECK(plugin_in(plugins, "reference.so").devices.size() == 1);

  const auto [name, cause] = GENERATE(table<const char*, const char*>({
      {"newer_major.so", "was built for ABI 2.0, but this runtime has ABI 1."},
      {"short_table.so", "its table is too short"},
      {"no_entry.so", "has no symbol tandem_plugin_entry"},
      {"missing_entries.so", "its table lacks 'create'"},
      {"missing_symbol.so", "symbol_that_nobody_defines"},
      {"missing_dependency.so", "libtandem_absent.so"},
      {"empty.so", "is cut short"},
  }));
  const PluginInfo refused = plugin_in(plugins, name);
  CHECK_THAT(refused.refusal, contains(cause));
  config.plugin_files = {refused.file};
  CHECK_THROWS_WITH(Runtime(config), contains(name) && contains(cause));
}

TEST_CASE("the first plugin with a name wins, and one that cannot start is reported") {
  const TemporaryFolder folder;
  fs::copy_file(build_path("lib/tandem/reference.so"), folder / "mine.so");
  Config config = without_opencl();
  config.plugin_folders = {folder.path(), build_path("test-plugins/simulated")};
  const auto plugins = Runtime(config).plugins();
  CHECK(plugin_in(plugins, "mine.so").devices.size() == 1);
  CHECK_THAT(plugin_in(plugins, "reference.so").refusal, contains("mine.so came first"));
  CHECK_THAT(plugin_in(plugins, "sim.so").refusal, contains("must name the reference plugin"));
}

TEST_CASE("a damaged cache entry is a miss, and an unwritable cache is no error") {
  const TemporaryFolder folder;
  const std::string data("two\nlines\0and a zero", 20);
  backends::store_cached(folder.path(), "key", data);
  CHECK(backends::load_cached(folder.path(), "key") == data);
  CHECK_FALSE(backends::load_cached(folder.path(), "another key"));

  const fs::path entry = fs::directory_iterator(folder.path())->path();
  const std::string whole = read_text(entry);
  const std::string damaged = GENERATE_COPY(std::string(), whole.substr(0, 10),
                                            whole.substr(0, whole.size() - 1), whole + "x");
  replace_file(entry, damaged);
  CHECK_FALSE(backends::load_cached(folder.path(), "key"));

  backends::store_cached(entry / "below a file", "key", data);
  CHECK_FALSE(backends::load_cached(entry / "below a file", "key"));
}

TEST_CASE("readers never see half an entry while others write it") {
  const TemporaryFolder folder;
  const std::string data(100'000, 'x');
  std::vector<std::future<bool>> writers(8);
  for (auto& writer : writers) {
    writer = std::async(std::launch::async, [&] {
      backends::store_cached(folder / "cold", "key", data);
      return backends::load_cached(folder / "cold", "key") == data;
    });
  }
  for (auto& writer : writers) CHECK(writer.get());
  CHECK(std::distance(fs::directory_iterator(folder / "cold"), {}) == 1);
}

TEST_CASE("a write that fails leaves the old file, and a full disk is named") {
  const TemporaryFolder folder;
  const fs::path file = folder.write("plan", "old");
  CHECK_THROWS_AS(replace_file(file,
                               [](std::ostream& stream) {
                                 stream << "half";
                                 stream.setstate(std::ios::badbit);
                               }),
                  Error);
  CHECK(read_text(file) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  CHECK_THROWS_WITH(replace_file("/dev/full", "text"), contains("No space left"));
}

TEST_CASE("an open file keeps its bytes when replaced, and fails when rewritten in place") {
  const TemporaryFolder folder;
  const InputFile file(folder.write("weights", "old"));
  std::string read(3, '\0');
  SECTION("replaced") {
    replace_file(file.path(), "new");
    file.read(0, std::as_writable_bytes(std::span(read)));
    CHECK(read == "old");
  }
  SECTION("rewritten") {
    folder.write("weights", "other");
    CHECK_THROWS_WITH(file.read(0, std::as_writable_bytes(std::span(read))), contains("changed"));
  }
}

}  // namespace
}  // namespace tandem::test

// Transfers, the tuning file, the program cache, and the surroundings of the process.
#include <clocale>
#include <cstdlib>
#include <filesystem>
#include <locale>

#include "helpers.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;

std::map<fs::path, std::string> files_under(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path()] = read_text(entry.path());
  }
  return files;
}

Network rectifier() {
  GraphMaker g;
  return g.finish({g.op("Relu", {g.input({3, 5})})});
}

Config caching_in(const fs::path& folder, Precision precision = Precision::kFloat32) {
  Config config = on_gpu({}, precision);
  config.cache_folder = folder;
  return config;
}

Config tuned(const std::string& effort, const fs::path& file) {
  return on_gpu({{"tuner", effort}, {"tuner_file", file}});
}

}  // namespace

TEST_CASE("shared memory is mapped, not copied", "[opencl]") {
  SKIP_UNLESS(gpu_device().memory == "shared", "the device has memory of its own");
  const Network network = small_network();
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const auto bytes_copied = [&](Config config) {
    config.devices.emplace_back("reference");
    config.pins = {{"MaxPool*", "reference"}};
    const Model model = Runtime(config).load(network);
    CHECK(relative_error(model.run(inputs)[0], expected[0]) < 1e-5);
    return model.bytes_copied();
  };
  CHECK(bytes_copied(on_gpu()) == 0);
  const std::size_t elements = 4 * 8 * 8 + 8 * 8 * 8 + 2 * 8 * 7 * 7;
  CHECK(bytes_copied(on_gpu({{"zero_copy", "false"}})) == elements * sizeof(float));
}

TEST_CASE("memory that is given twice is imported once, and copied once", "[opencl]") {
  GraphMaker g;
  const Network network = g.finish({g.op("Add", {g.input({64}), g.input({64})})});
  const Model model = Runtime(on_devices({gpu_plugin()})).load(network);
  const std::vector<Tensor> inputs = random_inputs(network);
  model.run(inputs);
  SKIP_UNLESS(model.bytes_copied() == 0, "the device does not share the host's memory");
  CHECK(floats(model.run({inputs[0], inputs[0]})[0])[5] == 2 * floats(inputs[0])[5]);
  CHECK(model.bytes_copied() == 256);
}

TEST_CASE("pinned and ordinary memory give the same results") {
  GraphMaker g;
  const Network network = g.finish({g.op("Neg", {g.input({700'001})})});
  const Model model = Runtime(on_gpu({{"zero_copy", "false"}})).load(network);
  std::vector<Tensor> pinned_inputs = model.create_inputs();
  std::vector<Tensor> pinned_outputs = model.create_outputs();
  for (const std::uint32_t seed : {1, 2}) {
    const std::vector<Tensor> inputs = random_inputs(network, seed);
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    std::ranges::copy(inputs[0].bytes(), pinned_inputs[0].bytes().begin());
    model.run(pinned_inputs, pinned_outputs);
    CHECK(relative_error(pinned_outputs[0], expected) == 0);
    CHECK(relative_error(model.run(inputs)[0], expected) == 0);
  }
}

TEST_CASE("the tuner's choices are saved and followed", "[large]") {
  const TemporaryFolder folder;
  const fs::path file = folder / "tuning.txt";
  const Methods chosen = checked_launches(rectifier(), tuned("rapid", file));
  std::string text = read_text(file);
  REQUIRE(text.starts_with("tandem-tuning 1\n"));
  const std::size_t choice = text.find("\tplain");
  REQUIRE(choice != std::string::npos);
  CHECK(checked_launches(rectifier(), tuned("off", file)) == chosen);

  // As an editor on Windows would save it. A rapid tuner never tries work-groups of 16.
  const std::string problem = text.substr(text.find('\n') + 1, choice - text.find('\n'));
  folder.write("tuning.txt",
               "\xef\xbb\xbftandem-tuning 1\r\n" + problem + "plain16\tnormal\r\n\r\n");
  CHECK(checked_launches(rectifier(), tuned("off", file)) == Methods{"map plain16"});
  CHECK(checked_launches(rectifier(), tuned("rapid", file)) == Methods{"map plain16"});

  folder.write("tuning.txt",
               "tandem-tuning 1\n" + problem + "unheard-of\tnormal\nother\tx\ty\trapid\n");
  checked_launches(rectifier(), tuned("off", file));
  checked_launches(rectifier(), tuned("exhaustive", file));
  CHECK_THAT(read_text(file), contains("\texhaustive\n") && contains("other\tx\ty\trapid\n") &&
                                  !contains("unheard-of"));
}

TEST_CASE("a tuning file that cannot be used is an error that names it") {
  const TemporaryFolder folder;
  const auto load = [](const fs::path& file) { Runtime(tuned("rapid", file)).load(rectifier()); };
  CHECK_THROWS_WITH(load(folder.write("newer", "tandem-tuning 2\n")),
                    contains("newer") && contains("version"));
  CHECK_THROWS_WITH(load(folder.write("cut", "tandem-tuning 1\ndevice\tlau")),
                    contains("cut") && contains("line 2"));
  CHECK_THROWS_WITH(load(folder / "absent/file"), contains("absent/file") && contains("written"));
  CHECK_THROWS_WITH(Runtime(on_gpu({{"test_tile", "round"}})).load(rectifier()),
                    contains("direct32x32"));
}

TEST_CASE("programs are cached by all that they depend on") {
  const TemporaryFolder folder;
  Config config = caching_in(folder.path());
  config.plugins[gpu_plugin()].options["cache"] = "false";
  checked_launches(rectifier(), config);
  CHECK(files_under(folder.path()).empty());

  checked_launches(rectifier(), caching_in(folder.path()));
  const auto entries = files_under(folder.path());
  REQUIRE(!entries.empty());
  const fs::path entry = entries.begin()->first;
  const auto long_ago = fs::last_write_time(entry) - std::chrono::hours(1);
  fs::last_write_time(entry, long_ago);
  checked_launches(rectifier(), caching_in(folder.path()));
  CHECK(fs::last_write_time(entry) == long_ago);

  checked_launches(rectifier(), caching_in(folder.path(), Precision::kFloat16));
  CHECK(files_under(folder.path()).size() == entries.size() + 1);
}

TEST_CASE("a damaged or unwritable cache costs only time") {
  const TemporaryFolder folder;
  checked_launches(rectifier(), caching_in(folder.path()));
  for (const int thirds : {0, 2}) {
    for (const auto& [path, text] : files_under(folder.path())) {
      fs::resize_file(path, text.size() * thirds / 3);
    }
    const auto damaged = files_under(folder.path());
    checked_launches(rectifier(), caching_in(folder.path()));
    for (const auto& [path, text] : damaged) CHECK(fs::file_size(path) > text.size());
  }
  checked_launches(rectifier(), caching_in(folder.write("file", "") / "cache"));
}

TEST_CASE("models with other weights or shapes never get each other's constants") {
  const Runtime runtime(on_gpu());
  std::vector<Model> alive;
  for (const std::int64_t batch : {1, 2, 2}) {
    GraphMaker g;
    const Tensor weights = random_tensor({4, 4, 1, 1}, alive.size());
    const Network network =
        g.finish({g.op("Conv", {g.input({batch, 4, 2, 2}), g.constant(weights)})});
    alive.push_back(runtime.load(network));
    const std::vector<Tensor> inputs = random_inputs(network);
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    CHECK(relative_error(alive.back().run(inputs)[0], expected) < 1e-5);
  }
}

TEST_CASE("a decimal comma changes neither kernels nor the tuning file", "[large]") {
  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\1"; }
  };
  GraphMaker g;
  const Network network = g.finish({g.op("LeakyRelu", {g.input({1234})}, {{"alpha", 0.25F}})});
  const TemporaryFolder folder;
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new Comma));
  std::setlocale(LC_NUMERIC, "de_DE.UTF-8");
  checked_launches(network, tuned("rapid", folder / "tuning.txt"));
  std::setlocale(LC_NUMERIC, "C");
  std::locale::global(before);
  CHECK_THAT(read_text(folder / "tuning.txt"), contains(",1234,"));
}

TEST_CASE("without a driver there are no devices, and the CPU works", "[no-driver]") {
  // The loader reads its list of drivers once, so this needs a process of its own.
  if (std::getenv("TANDEM_TEST_NO_DRIVER") == nullptr) {
    const TemporaryFolder empty;
    const std::string folder = "='" + empty.path().string() + "' ";
    CHECK(run_again("TANDEM_TEST_NO_DRIVER=1 OCL_ICD_VENDORS" + folder + "VK_DRIVER_FILES" + folder,
                    "[no-driver]") == 0);
    return;
  }
  std::vector<PluginInfo> plugins;
  CHECK_THAT(log_of([&] { plugins = Runtime().plugins(); }), !contains("warning"));
  int found = 0;
  for (const PluginInfo& plugin : plugins) {
    if (plugin.name != gpu_plugin()) continue;
    ++found;
    CHECK(plugin.refusal.empty());
    CHECK(plugin.devices.empty());
  }
  CHECK(found == 1);
  CHECK(error_against_reference(small_network(), {}) < 1e-5);
  CHECK_THROWS_WITH(Runtime(on_gpu()).load(small_network()), contains(gpu_plugin()));
}

}  // namespace tandem::test

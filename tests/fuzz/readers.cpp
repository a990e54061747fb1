#include "fuzz/readers.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <tandem/npy.hpp>
#include <tandem/sdk/failure.hpp>

#include "backends/disk_cache.hpp"
#include "base/digest.hpp"
#include "formats/tflite/import.hpp"
#include "gpu/tuning_file.hpp"
#include "graph/quantisation.hpp"
#include "io/picture.hpp"
#include "passes/passes.hpp"
#include "placement/costs.hpp"
#include "placement/plan_file.hpp"
#include "runtime/internals.hpp"
#include "runtime/state.hpp"
#include "support/networks.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;
using graph::Ints;

const TemporaryFolder& workshop() {
  static const TemporaryFolder folder;
  return folder;
}

const Network& sample_network() {
  static const Network network = [] {
    GraphMaker g;
    const graph::Grid grid{DataType::kUint8, 0.5F, 3};
    const auto rounded = [&](graph::ValueId x) {
      return g.op("Dequantize", {g.op("Quantize", {x}, grid.quantize_attributes())},
                  grid.dequantize_attributes());
    };
    const auto x = rounded(g.conv(g.input({1, 2, 4, 4}), 2, 3, 3, {{"pads", Ints{1, 1, 1, 1}}}));
    const auto joined = g.op("Concat", {x, rounded(g.op("Relu", {x}))}, {{"axis", 1L}});
    const auto pooled = g.op("MaxPool", {joined}, {{"kernel_shape", Ints{2, 2}}});
    const auto flat = g.op("Reshape", {pooled}, {{"shape", Ints{1, -1}}});
    return g.finish({g.op("Softmax", {g.op("Gemm", {flat, g.random_constant({36, 2})})})});
  }();
  return network;
}

/// Weights are read late, so they are part of reading a model.
void digest_model(const Network& network) {
  if (Internals::is_open(network)) return;
  graph::Graph graph = Internals::graph(network);
  passes::optimise(graph);
  for (const graph::Value& value : graph.values) {
    if (value.constant && value.bytes() < 1 << 20) value.constant->read();
  }
}

Files onnx_seeds() {
  sample_network().save(workshop() / "seed");
  return {read_text(workshop() / "seed")};
}

Files tflite_seeds() {
  FileMaker m;
  const int x = m.input({1, 4, 4, 2});
  const int y = m.op(kConv, {x, m.constant(random_tensor({2, 3, 3, 2}, 1)), m.numbers({2}, {1, 2})},
                     {kConvOptions, {kSame, 1, 1, 1}});
  m.op(kMean,
       {m.op(kPad, {m.op(kAdd, {x, y}), m.constant(float_tensor({4, 2}, {0, 0, 1, 1, 0, 1, 0, 0})
                                                       .converted(DataType::kInt32))}),
        m.list({1, 2})});
  return {m.bytes()};
}

Files stored_seeds(std::initializer_list<const char*> names) {
  Files files;
  for (const char* name : names) files.push_back(read_text(source_path("tests/io/data") / name));
  return files;
}

Config reference_without_cache() {
  Config config = on_devices({"reference"});
  config.cache_folder = "";
  return config;
}

void read_plan(const fs::path& file) {
  static const graph::Graph optimised = [] {
    graph::Graph graph = Internals::graph(sample_network());
    passes::optimise(graph);
    return graph;
  }();
  // Most inputs end here, before the far slower start of a runtime.
  placement::parse_plan("plan", read_text(file), optimised);
  Config config = reference_without_cache();
  config.plan_file = file;
  Runtime(config).plan(sample_network());
}

void read_tuning(const fs::path& file) {
  gpu::TuningFile tuning(file);
  tuning.record("device", "problem", {"choice", gpu::Effort::kRapid});
  tuning.save();
  try {
    if (gpu::TuningFile(file).find("device", "problem") != nullptr) return;
  } catch (const sdk::Failure&) {  // NOLINT(bugprone-empty-catch): it is reported below.
  }
  throw std::logic_error("a tuning file that was saved does not open again");
}

/// As a whole entry, and then as the planner's figures in an entry that is intact.
void read_cache(const fs::path& file) {
  static backends::Registry registry(reference_without_cache(),
                                     std::make_shared<backends::ThreadPool>(1));
  const auto device = registry.find("reference");
  const std::string key = "costs 1 " + device->identity();
  const std::string content = read_text(file);
  workshop().write(digest(key), content);
  backends::load_cached(workshop().path(), key);

  backends::store_cached(workshop().path(), key, content);
  const graph::Graph& graph = Internals::graph(sample_network());
  const std::vector<std::string> signatures = placement::layer_signatures(graph);
  const placement::DeviceCosts costs(device, backends::AbiGraph(graph), signatures,
                                     workshop().path());
  const placement::CostModel::Device links = costs.links();
  for (const double time : {links.handover, links.upload, links.download, costs.nanoseconds(0)}) {
    if (!std::isfinite(time * time) || time < 0) throw std::logic_error("a cached time is no time");
  }
}

Files cache_seeds() {
  return {"handover 5000\nhop 900\nupload 0.1\ndownload 2e-2\n" +
          placement::layer_signatures(Internals::graph(sample_network()))[0] + " 12.5\n"};
}

}  // namespace

bool FileReader::accepts(const std::string& content) const {
  try {
    read(workshop().write("input", content));
    return true;
  } catch (const Error&) {
    return false;
  } catch (const sdk::Failure&) {
    return false;
  }
}

const std::vector<FileReader>& file_readers() {
  static const std::vector<FileReader> readers{
      {"onnx", onnx_seeds, [](const fs::path& file) { digest_model(Network::load(file)); }},
      {"tflite", tflite_seeds,
       [](const fs::path& file) { digest_model(Internals::network(tflite::open(file), {})); }},
      {"npy",
       [] {
         return stored_seeds({"float32.npy", "float16_v2.npy", "float64_v3.npy",
                              "big_endian_fortran.npy", "scalar.npy"});
       },
       [](const fs::path& file) { load_npy(file); }},
      {"plan",
       [] {
         return Files{
             placement::plan_text(Runtime(reference_without_cache()).plan(sample_network()))};
       },
       read_plan},
      {"tuning",
       [] { return Files{"tandem-tuning 1\nA GPU\t7,0,0,1,49\tstaged32x32x16w64\trapid\n"}; },
       read_tuning},
      {"cache", cache_seeds, read_cache},
      {"netpbm", [] { return Files{"P6 2 1 255 abcdef", "P2\n# grey\n2 2\n999\n1 2 3 999\n"}; },
       [](const fs::path& file) { io::load_picture(file); }}};
  return readers;
}

namespace {

/// For libFuzzer, which scripts/fuzz.sh tells through the environment.
const FileReader& chosen_reader() {
  static const FileReader& reader = []() -> const FileReader& {
    const char* name = std::getenv("FUZZ_READER");
    const auto found =
        std::ranges::find(file_readers(), name != nullptr ? name : "", &FileReader::name);
    if (found == file_readers().end()) throw std::invalid_argument("FUZZ_READER names no reader");
    return *found;
  }();
  return reader;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  set_log_level(LogLevel::kError);
  for (const std::string& seed : chosen_reader().seeds())
    std::ofstream(fs::path("corpus") / digest(seed)) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  chosen_reader().accepts({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tandem::test

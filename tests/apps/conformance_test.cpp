// Tandem's own plugins under check-plugin, with what each must claim.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "apps/program.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

using namespace tandem::test;

namespace {

#if defined(__x86_64__)
const std::string kCpu = "x86";
#else
const std::string kCpu = "neon";
#endif

Words each_after(const std::string& flag, const Words& values) {
  Words words;
  for (const std::string& value : values) words.insert(words.end(), {flag, value});
  return words;
}

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// Globs for the cases that a plugin may not decline.
Words required_of(const std::string& plugin) {
  if (plugin == "reference")
    return {"*", "!*+gemm", "!*+direct", "!*+winograd", "!*+f16", "!*+bf16"};
  Words globs;
  for (const std::string group :
       {"Conv",  "Gemm",      "MatMul",  "MaxPool",   "AveragePool", "LRN",
        "Relu",  "Sigmoid",   "Tanh",    "Softplus",  "HardSwish",   "BatchNormalization",
        "Abs",   "Neg",       "Sqrt",    "Exp",       "Log",         "Erf",
        "Clip",  "LeakyRelu", "Elu",     "Gelu",      "HardSigmoid", "Add",
        "Sub",   "Mul",       "Div",     "Pow",       "Min",         "Max",
        "PRelu", "Concat",    "Reshape", "Transpose", "Softmax",     "Graphs"}) {
    globs.push_back("*/" + group + "/*");
  }
  for (const std::string group : {"ConvTranspose", "LayerNormalization", "Resize", "Pad", "Slice",
                                  "Expand", "Gather*", "Reduce*", "Where", "Sin", "Cos", "Floor",
                                  "Ceil", "Round", "Sign", "Q*", "Dequantize", "Lookup"}) {
    globs.push_back("*/" + group + "/*");
  }
  if (plugin == "opencl" || plugin == "vulkan") {
    for (const std::string group : {"Cast", "Equal", "Less*", "And", "Or"}) {
      globs.push_back("*/" + group + "/*");
    }
  }
  return globs + Words{"!*/type-*", "!*+f16", "!*+bf16", "!*/depthwise*+gemm"};
}

Outcome conform(const std::string& plugin, const Words& cases, const Words& more = {},
                const Words& launcher = {}) {
  Outcome outcome = run_program("tandem",
                                Words{"check-plugin", plugin} + each_after("--case", cases) +
                                    each_after("--require", required_of(plugin)) + more,
                                launcher);
  CAPTURE(outcome.err);
  INFO(outcome.out);
  CHECK(outcome.status == 0);
  return outcome;
}

const Words kSmall{"contract/*", "edges/*"};
const Words kLarge{"layers/*"};

#if defined(__x86_64__)
void conform_with_isa(const std::string& isa, const Words& cases) {
  const bool has_it = isa == "avx512" ? __builtin_cpu_supports("avx512f")
                      : isa == "avx2" ? __builtin_cpu_supports("avx2")
                                      : true;
  SKIP_UNLESS(has_it, "this processor has no " + isa);
  CHECK_THAT(conform("x86", cases, {"--plugin-option", "isa=" + isa}).out, contains(isa));
}
#endif

void conform_under_validation(const Words& cases, const Words& more = {}) {
  SKIP_UNLESS(is_built("vulkan"), "the Vulkan plugin is not built");
  const Words environment{"VK_INSTANCE_LAYERS=" + std::string(kValidationLayer),
                          "VK_LOADER_DEBUG=layer", "LP_NUM_THREADS=1"};
  const Outcome outcome = conform("vulkan", cases, more, environment);
  CHECK_THAT(outcome.err, contains("Inserted device layer"));
  CHECK_THAT(outcome.out + outcome.err,
             !contains("Validation Error") && !contains("Validation Warning"));
}

const std::string kPrecisions = "Reduced precisions";

/// For each group, "yes", "partly" or "no", and the methods that are followed. Under
/// kPrecisions, those that are followed anywhere.
std::map<std::string, std::string> support_of(const std::string& plugin) {
  const Outcome outcome =
      tandem_ok({"check-plugin", plugin, "--query-only", "--json", "--case", "edges/*"});
  // Each look-up parses the report again, so it is cut down to the part that is needed.
  Outcome table = outcome;
  table.out = outcome.out.substr(0, outcome.out.find("\"cases\"")) + "\"cases\": []}";
  std::map<std::string, std::string> cells;
  std::set<std::string> precisions;
  for (std::size_t i = 0; i < table.count("/support"); ++i) {
    const std::string row = "/support/" + std::to_string(i);
    std::string& cell = cells[table.text(row + "/group")] = table.text(row + "/support");
    for (std::size_t hint = 0; hint < table.count(row + "/hints"); ++hint) {
      const std::string name = table.text(row + "/hints/" + std::to_string(hint));
      if (name.ends_with("f16")) {
        precisions.insert(name);
      } else {
        cell += (cell.find(';') == std::string::npos ? "; " : ", ") + name;
      }
    }
  }
  cells[kPrecisions] = precisions.empty() ? "none" : tandem::join(precisions);
  return cells;
}

/// The rows of a table of the folder of real networks, without its heading.
std::vector<Words> shared_table(const std::string& name) {
  std::istringstream text(read_text(shared_path("networks/" + name)));
  std::vector<Words> rows;
  for (std::string line; std::getline(text, line);) {
    std::istringstream cells(line);
    rows.emplace_back();
    for (std::string cell; std::getline(cells, cell, '\t');) rows.back().push_back(cell);
  }
  return {rows.begin() + 1, rows.end()};
}

}  // namespace

TEST_CASE("reference conforms on edge shapes") { conform("reference", kSmall); }
TEST_CASE("reference conforms on real layers", "[large]") { conform("reference", kLarge); }

#if defined(__x86_64__)
TEST_CASE("x86 with AVX-512 conforms on edge shapes") { conform_with_isa("avx512", kSmall); }
TEST_CASE("x86 with AMX and with AVX-VNNI conforms on products", "[large]") {
  const std::string isa = GENERATE("amx", "avxvnni");
  const Outcome devices = tandem_ok({"devices", "--plugin-option", "cpu.isa=" + isa});
  SKIP_UNLESS(devices.out.find("by " + isa) != std::string::npos, "this processor has no " + isa);
  conform("x86", {"*/Q*", "*+bf16"}, {"--plugin-option", "isa=" + isa});
}
TEST_CASE("x86 with AVX2 conforms on edge shapes") { conform_with_isa("avx2", kSmall); }
TEST_CASE("x86 with SSE2 conforms on edge shapes") { conform_with_isa("sse2", kSmall); }
TEST_CASE("x86 with AVX-512 conforms on real layers", "[large]") {
  conform_with_isa("avx512", kLarge);
}
TEST_CASE("x86 with AVX2 conforms on real layers", "[large]") { conform_with_isa("avx2", kLarge); }
TEST_CASE("x86 with SSE2 conforms on real layers", "[large]") { conform_with_isa("sse2", kLarge); }
#else
TEST_CASE("neon conforms on edge shapes") { conform("neon", kSmall); }
TEST_CASE("neon conforms on real layers", "[large]") { conform("neon", kLarge); }
TEST_CASE("each NEON extension conforms on a processor that has it") {
  const auto [processor, kernels] =
      GENERATE(table<std::string, std::string>({{"cortex-a53", "8 bits by neon"},
                                                {"cortex-a76", "8 bits by dotprod; f16"},
                                                {"max", "8 bits by i8mm; f16; bf16"}}));
  SKIP_UNLESS(!emulator().empty(), "only an emulator can be each processor");
  const Words cases{"edges/Q*", "edges/Dequantize/*", "edges/*16"};
  CHECK_THAT(conform("neon", cases, {}, {"env", "QEMU_CPU=" + processor}).out, contains(kernels));
}
TEST_CASE("neon chooses its loops by the core, and each kind conforms") {
  // QEMU 7 has no Cortex-A55 of its own, so another core gets its identity.
  const auto [processor, core] = GENERATE(table<std::string, std::string>(
      {{"cortex-a72", "an out-of-order core"}, {"cortex-a76,midr=0x412fd050", "a Cortex-A55"}}));
  SKIP_UNLESS(!emulator().empty(), "only an emulator can be each processor");
  const Words launcher{"env", "QEMU_CPU=" + processor};
  CHECK_THAT(run_program("tandem", {"devices", "--verbose"}, launcher).err,
             contains("loops for " + core));
  conform("neon", {"edges/Conv/*", "edges/QConv/*"}, {}, launcher);
}
// Few enough for an emulator.
TEST_CASE("neon conforms on one Inception block") { conform("neon", {"layers/*/inception_4a/*"}); }
#endif

TEST_CASE("the CPU plugin conforms on one thread") {
  conform(kCpu, {"contract/*", "edges/Graphs/*"}, {"--threads", "1"});
}

TEST_CASE("the plugins on the CPU take new shapes", "[large]") {
  CHECK_THAT(conform(GENERATE(std::string("reference"), kCpu), {"shapes/*"}).out,
             !contains("\n0 passed"));
}

TEST_CASE("the GPU plugins take new shapes", "[full]") {
  const std::string plugin = GENERATE("opencl", "vulkan");
  SKIP_UNLESS(is_built(plugin), "the plugin is not built");
  CHECK_THAT(conform(plugin, {"shapes/*"}).out, !contains("\n0 passed"));
}

TEST_CASE("opencl keeps the contract") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  conform("opencl", {"contract/*"});
}

TEST_CASE("opencl conforms on edge shapes", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  conform("opencl", {"edges/*"});
}

TEST_CASE("opencl conforms on real layers", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  conform("opencl", kLarge);
}

TEST_CASE("vulkan keeps the contract") { conform_under_validation({"contract/*"}); }
TEST_CASE("vulkan conforms on edge shapes", "[large]") { conform_under_validation({"edges/*"}); }
TEST_CASE("vulkan conforms on real layers", "[large]") { conform_under_validation(kLarge); }

TEST_CASE("vulkan conforms with the kernels that a GPU gets", "[full]") {
  conform_under_validation({"edges/Graphs/*", "edges/*Pool/*", "edges/Softmax/*"},
                           {"--plugin-option", "chain=true"});
}

TEST_CASE("vulkan puts no barrier between launches that are independent", "[large]") {
  SKIP_UNLESS(is_built("vulkan"), "the Vulkan plugin is not built");
  GraphMaker g;
  const auto x = g.op("Relu", {g.input({1, 8, 4, 4})});
  const auto normal = g.op("LRN", {x}, {{"size", std::int64_t{3}}});
  const TemporaryFolder folder;
  g.finish({g.op("Add", {g.conv(x, 8, 1, 1), g.op("Softmax", {x})}), normal})
      .save(folder / "fork.onnx");
  CHECK_THAT(tandem_ok({"verify", folder / "fork.onnx", "--devices=vulkan", "--verbose"}).err,
             contains("6 launches in 5 groups"));
}

TEST_CASE("the support table in the docs is current", "[large]") {
  SKIP_UNLESS(is_built("opencl") && is_built("vulkan"), "a GPU plugin is not built");
  const std::string heading =
      "| Operator | `reference` | `cpu` | `opencl` | `vulkan` |\n|---|---|---|---|---|\n";
  const auto reference = support_of("reference");
  auto cpu = support_of(kCpu);
  cpu[kPrecisions] = "[by processor](quantisation.md#16-bits)";
  const auto opencl = support_of("opencl");
  const auto vulkan = support_of("vulkan");
  const auto answers = [&](const std::string& name) {
    // The plugins must take the cases of the decompositions, which are among the graphs.
    const auto* entry = tandem::graph::find_operator({.op = name});  // Null for kPrecisions.
    const bool has_parts = entry != nullptr && entry->decomposition != nullptr;
    const auto of = [&](const auto& support) -> std::string {
      return has_parts && support.at(name) == "no" ? "decomposed" : support.at(name);
    };
    return of(reference) + " | " + of(cpu) + " | " + of(opencl) + " | " + of(vulkan);
  };
  // Operators with the same answers share a row.
  std::map<std::string, std::string> rows;
  for (const std::string_view op : tandem::graph::core_operators()) {
    const std::string name(op);
    INFO("check-plugin must have cases for " << name);
    REQUIRE(reference.contains(name));
    std::string& names = rows[answers(name)];
    names += (names.empty() ? "" : ", ") + name;
  }
  std::string table = heading;
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    table += "| " + row->second + " | " + row->first + " |\n";
  }
  table += "| " + kPrecisions + " | " + answers(kPrecisions) + " |\n";

  const std::string page = read_text(source_path("docs/operators.md"));
  const std::string current = page.substr(0, page.find(heading)) + table;
  std::ofstream(build_path("operators.md")) << current;
  INFO("to bring it up to date, copy " << build_path("operators.md") << " to docs/");
  const bool is_current = page == current;
  CHECK(is_current);
}

TEST_CASE("opencl conforms under Oclgrind", "[large]") {
  SKIP_UNLESS(is_built("opencl") && std::filesystem::exists("/usr/bin/oclgrind"),
              "this needs the OpenCL plugin and Oclgrind");
  // All the edge cases would take many minutes; these have the most irregular addresses.
  const Words cases{"edges/Transpose/*", "edges/Concat/*", "edges/Gemm/*",
                    "edges/Conv/1x1-padded*"};
  const Words small_gpu{"oclgrind", "--data-races",     "--max-wgsize",
                        "64",       "--local-mem-size", "8192"};
  const Outcome outcome = conform("opencl", cases, {}, small_gpu);
  CHECK_THAT(outcome.out, contains("Oclgrind"));
  // It reports a bad access or a race with the kernel's name, but leaves the exit status alone.
  CHECK_THAT(outcome.err, !contains("Kernel: "));
}

TEST_CASE("the real layers hold the Arm Compute Library's data sets", "[large]") {
  SKIP_UNLESS(std::filesystem::exists(shared_path("networks")), "the data sets are absent");
  const std::string report =
      tandem_ok({"check-plugin", "reference", "--query-only", "--json", "--case", "layers/*"}).out;
  Words names;
  for (const Words& row : shared_table("googlenet_convolutions.tsv")) {
    const std::string method = row[0] == "general" ? "gemm" : row[0];
    names.push_back("Conv/googlenet/" + row[1].substr(0, row[1].find(',')) + "+" + method);
  }
  for (const Words& row : shared_table("activations.tsv")) {
    names.push_back("Relu/" + row[0] + "/1x" + row[2]);
  }
  CHECK(names.size() == 107 + 39);
  for (const std::string& name : names) {
    CAPTURE(name);
    CHECK(report.find("\"layers/" + name + '"') != std::string::npos);
  }
}

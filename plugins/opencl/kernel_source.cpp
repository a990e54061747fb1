#include "opencl/kernel_source.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string_view>
#include <tandem/sdk/failure.hpp>

namespace tandem::opencl {
namespace {

using gpu::Engine;
using gpu::Kind;

struct File {
  std::string_view name;
  std::string_view text;
};

constexpr File kFiles[] = {
#include "kernel_files.inc"
};

/// A file with those that it includes. The marks make a compiler's messages name the original file
/// and line.
std::string expand(std::string_view name, std::string_view left_out = {}) {
  if (name == left_out) return {};
  constexpr std::string_view kInclude = "\n#include \"";
  const File* file = std::ranges::find(kFiles, name, &File::name);
  if (file == std::end(kFiles)) throw std::logic_error("no kernel file " + std::string(name));
  const std::string_view text = file->text;
  std::string whole;
  for (std::size_t begin = 0;;) {
    const auto line = std::ranges::count(text.substr(0, begin), '\n') + 1;
    whole.append("\n#line " + std::to_string(line) + " \"").append(name).append("\"\n");
    const std::size_t include = text.find(kInclude, begin);
    whole.append(text.substr(begin, include - begin));
    if (include == std::string_view::npos) return whole;
    const std::size_t first = include + kInclude.size();
    begin = text.find('"', first) + 1;
    whole += expand(text.substr(first, begin - 1 - first), left_out);
  }
}

/// Leaves room on a multiprocessor for two large work-groups, or three or four small ones.
int register_cap(const gpu::Tile& tile) {
  if (tile.is_light) return 80;
  if (tile.item_rows * tile.item_columns > 64) return std::min(255, 8192 / tile.threads() * 8);
  return tile.threads() >= 256 || (tile.warpgroups && tile.columns == 64) ? 128 : 168;
}

}  // namespace

std::string label_of(const gpu::Kernel& kernel) {
  return kernel.source_name() + (kernel.bytes ? " 8-bit " : " ") + gpu::Variant{kernel}.name();
}

Source kernel_source(const gpu::Kernel& kernel, bool ptx) {
  const std::string file = kernel.source_name();
  Source source{.label = label_of(kernel)};
  const bool has_routines = kernel.with_rows || kernel.with_excitation || kernel.head > 0;
  source.text = expand("job.h") + expand("dialect.cl") + expand("common.kernel") +
                expand(file + (file == "staged" || kernel.warpgroups ? ".cl" : ".kernel"),
                       has_routines ? "" : "levels.kernel") +
                expand("entry.cl");

  source.options = "-cl-std=CL1.2 -w";
  const auto define = [&](const char* name, int value) {
    source.options += std::string(" -D") + name + '=' + std::to_string(value);
  };
  define("PTX", ptx);
  const bool has_warpgroups = kernel.tile != nullptr ? kernel.tile->warpgroups : kernel.warpgroups;
  if (ptx && (has_warpgroups || kernel.local_bytes() > 48 << 10))
    source.sm_90a_local_bytes = kernel.local_bytes();
  define("SM_90A", source.sm_90a_local_bytes > 0);
  define("HALF", kernel.half);
  define("GENERAL", kernel.general);
  define("GATED", kernel.gated);
  define("BYTES", kernel.bytes);
  define("QUANTISES", kernel.quantises);
  define("THREADS", kernel.threads);
  define("LANES", kernel.lanes);
  define("LOCAL_BYTES", static_cast<int>(kernel.local_bytes()));
  define("WINOGRAD_INPUT", kernel.kind == Kind::kWinogradIn);
  define("DEPTHWISE", kernel.kind == Kind::kDepthwise);
  define("STRIPS", kernel.strips);
  define("STRIP_SIDE", kernel.strip_side);
  define("CHAINED", kernel.chained);
  define("OMITTED", kernel.omitted);
  define("WITH_ROWS", kernel.with_rows);
  define("WITH_EXCITATION", kernel.with_excitation);
  define("WITH_ATTENTION", kernel.head > 0);
  define("HEAD", kernel.head > 0 ? kernel.head : 32);
  define("QUERIES", kernel.head > 0 ? kernel.queries : 2);
  define("WARPGROUPS", has_warpgroups);
  if (kernel.warpgroups) source.options += " -cl-nv-maxrregcount=128";
  if (ptx && file == "token") source.options += " -cl-nv-maxrregcount=128";
  if (kernel.tile == nullptr) return source;

  const gpu::Tile& tile = *kernel.tile;
  define("MATRIX_UNITS", tile.engine == Engine::kMatrix);
  define("HALF_PRODUCTS", kernel.half_products);
  define("WEIGHT_IMAGE", kernel.weight_image);
  define("TILE_ROWS", tile.rows);
  define("TILE_COLUMNS", tile.columns);
  define("TILE_DEPTH", tile.depth);
  define("ITEM_ROWS", tile.item_rows);
  define("ITEM_COLUMNS", tile.item_columns);
  define("SLICES", tile.slices);
  define("STAGES", tile.stages);
  define("WITH_SPLIT", kernel.with_split);
  define("WITH_POOLING", kernel.with_pooling);
  define("WITH_DEPTHWISE", kernel.with_depthwise);
  if (ptx) source.options += " -cl-nv-maxrregcount=" + std::to_string(register_cap(tile));
  return source;
}

std::string for_sm_90a(std::string ptx, std::size_t local_bytes) {
  const auto replace = [&](std::string_view from, const std::string& to) {
    int count = 0;
    for (std::size_t at = 0; (at = ptx.find(from, at)) != std::string::npos; at += to.size()) {
      ptx.replace(at, from.size(), to);
      ++count;
    }
    return count;
  };
  replace("//sm_90a ", "");
  // The marks and the stand-in size are those of sm_90a.cl.
  if (replace(".target sm_90", ".target sm_90a") != 1 || replace("exit; //until sm_90a", "") != 1 ||
      replace("[47984]", '[' + std::to_string(local_bytes) + ']') != 1) {
    throw sdk::Failure(TANDEM_FAILED, "the driver's binary is not the expected PTX for sm_90");
  }
  return ptx;
}

bool has_acquire_fence(const std::string& ptx) {
  const auto number_after = [&](std::string_view mark) {
    double number = 0;
    if (const std::size_t at = ptx.find(mark); at != std::string::npos)
      std::from_chars(ptx.data() + at + mark.size(), ptx.data() + ptx.size(), number);
    return number;
  };
  return number_after(".version ") >= 8.6 && number_after(".target sm_") >= 90;
}

Source probe_source() { return {"probe.cl", expand("probe.cl"), "-cl-std=CL1.2"}; }

Source sm_90a_probe_source() {
  return {"probe_sm_90a.cl", expand("probe_sm_90a.cl"), "-cl-std=CL1.2", kSm90aLocalBytes};
}

}  // namespace tandem::opencl

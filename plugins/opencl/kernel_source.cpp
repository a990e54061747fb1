#include "opencl/kernel_source.hpp"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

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

/// The marks make a compiler's messages name the original file and line.
std::string join(const std::vector<std::string_view>& names) {
  std::string text;
  for (const std::string_view name : names) {
    text.append("#line 1 \"").append(name).append("\"\n");
    text.append(std::ranges::find(kFiles, name, &File::name)->text);
  }
  return text;
}

std::vector<std::string_view> files_of(const gpu::Kernel& kernel) {
  switch (kernel.kind) {
    case Kind::kMap: return {"axes.cl", "map.cl"};
    case Kind::kSoftmax: return {"axes.cl", "lanes.cl", "softmax.cl"};
    case Kind::kRows: return {"axes.cl", "lanes.cl", "rows.cl"};
    case Kind::kResample: return {"axes.cl", "resample.cl"};
    case Kind::kPick: return {"axes.cl", "typed.cl", "pick.cl"};
    case Kind::kBytes: return {"typed.cl", "bytes.cl"};
    case Kind::kLrn: return {"axes.cl", "lrn.cl"};
    case Kind::kPool:
    case Kind::kDepthwise: return {"window.cl", "slide.cl"};
    case Kind::kWinogradIn:
    case Kind::kWinogradOut: return {"winograd.cl"};
    case Kind::kProduct: break;
  }
  if (kernel.tile->engine == Engine::kDirect) {
    return {"window.cl", "chain.cl", "tile.cl", "product_direct.cl", "product.cl"};
  }
  return {"window.cl", "chain.cl", "tile.cl", "stage.cl", "product_staged.cl", "product.cl"};
}

/// Leaves room on a multiprocessor for two large work-groups, or three small ones.
int register_cap(const gpu::Tile& tile) {
  if (tile.item_rows * tile.item_columns > 64) return 255;
  return tile.threads() >= 256 ? 128 : 168;
}

}  // namespace

std::string label_of(const gpu::Kernel& kernel) {
  return std::string(files_of(kernel).back()) + ' ' + gpu::Variant{kernel}.name();
}

Source kernel_source(const gpu::Kernel& kernel, bool ptx) {
  std::vector<std::string_view> files = files_of(kernel);
  Source source{.label = label_of(kernel)};
  files.insert(files.begin(), {"job.h", "common.cl"});
  files.emplace_back("entry.cl");
  source.text = join(files);

  source.options = "-cl-std=CL1.2 -w";
  const auto define = [&](const char* name, int value) {
    source.options += std::string(" -D") + name + '=' + std::to_string(value);
  };
  define("PTX", ptx);
  define("HALF", kernel.half);
  define("GENERAL", kernel.general);
  define("THREADS", kernel.threads);
  define("LANES", kernel.lanes);
  define("LOCAL_BYTES", static_cast<int>(kernel.local_bytes()));
  define("WINOGRAD_INPUT", kernel.kind == Kind::kWinogradIn);
  define("DEPTHWISE", kernel.kind == Kind::kDepthwise);
  define("STRIPS", kernel.strips);
  define("CHAINED", kernel.chained);
  if (kernel.tile == nullptr) return source;

  const gpu::Tile& tile = *kernel.tile;
  define("MATRIX_UNITS", tile.engine == Engine::kMatrix);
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

Source probe_source() { return {"probe.cl", join({"probe.cl"}), "-cl-std=CL1.2"}; }

}  // namespace tandem::opencl

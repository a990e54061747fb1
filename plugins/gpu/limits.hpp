// What planning needs to know of a device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/tiles.hpp"

namespace tandem::gpu {

/// The GPUs of Arm boards.
enum class Family { kOther, kMali, kAdreno, kVideoCore };

struct Limits {
  const Catalogue* catalogue = nullptr;
  int compute_units = 1;
  int max_threads = 1;          ///< In a work-group.
  std::size_t local_bytes = 0;  ///< 0 rules out the kernels that use local memory.
  std::size_t max_buffer_bytes = 0;
  /// False where local memory is only the cache under another name.
  bool fast_local_memory = false;
  /// Has matrix units for halves.
  bool matrix_units = false;
  /// Their registers have the layout of PTX's, and a warp's work-items can exchange numbers.
  bool warps = false;
  /// Besides, its chained kernels can hold attention.
  bool chains_attention = false;
  /// Besides, it has the attention kernel whose warps share the keys.
  bool shares_keys = false;
  /// Has them for int8 too.
  bool byte_matrix_units = false;
  /// Has the matrix units of NVIDIA's compute capability 9.0, which four warps use together.
  bool warpgroups = false;
  /// Its kernel for squeeze-and-excite has not turned out wrong.
  bool excites = true;
  /// Can run the 8-bit forms of the tiled kernels.
  bool dot_products = true;
  /// A work-group can read what another of the same launch wrote before an atomic operation.
  bool coherent = false;
  /// Besides, work-groups start in order, so one may wait for those before it.
  bool chains = false;
  /// What one partition's chains hold besides products and windows: maps and rows,
  /// squeeze-and-excite, and attention with heads of up to so many numbers.
  bool chains_rows = false;
  bool chains_excitation = false;
  int chained_head = 0;
  /// It has a use for the chain of token.kernel.
  bool chains_tokens = false;
  /// The code that one partition's kernels do without, as job.h's bits.
  int omitted = 0;
  /// Launches that do not depend on each other run at once.
  bool overlaps = false;
  /// Kernels build slowly, and speed matters little: prefer few, general kernels.
  bool emulated = false;
  /// If not 0, kernels are built one at a time, and a partition's should take no longer than this.
  double build_seconds = 0;
  Family family = Family::kOther;
  /// A board that multiplies halves, and one whose texture cache is the faster way to weights.
  bool half_arithmetic = false;
  bool weight_images = false;
  /// The most multiply-adds that one submission may hold, lest a watchdog end it. 0 is no limit.
  std::int64_t submission_work = 0;
  /// False for a driver that compiles kernels but executes nothing.
  bool checks_kernels = true;
};

}  // namespace tandem::gpu

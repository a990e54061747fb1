// The OpenCL devices of this machine, and what can be known of them without opening one.
#pragma once

#include <cstddef>
#include <string>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

#include "gpu/boards.hpp"
#include "gpu/limits.hpp"
#include "opencl/api.hpp"

namespace tandem::opencl {

/// The plugin's options, other than the tuner's. Each switches off something that a device has.
struct Settings {
  explicit Settings(sdk::Options& options);

  bool cache;
  bool zero_copy;
  bool local_memory;
  bool ptx;
  std::string chain;
  int most_groups;  ///< If not 0, a large GPU stands in for a small one in a benchmark.
  gpu::BoardSettings board;
};

/// Which of the host's memory a device that shares it can work on without a copy.
enum class InPlace {
  kAnyMemory,  ///< At its alignment.
  kOwnMemory,  ///< What the driver has allocated, and maps at the same address each time.
  kNone
};

struct Hardware {
  cl_device_id id = nullptr;
  std::string name;
  std::string driver;       ///< Changes whenever the compiler may have.
  std::string driver_name;  ///< For messages.
  sdk::DeviceInfo info;
  bool has_arm_dot = false;
  bool has_khr_dot = false;
  bool is_compact = false;           ///< See COMPACT in common.kernel.
  bool needs_job_in_memory = false;  ///< See entry.cl.
  bool has_few_groups = false;       ///< A launch has only one for each compute unit.
  bool has_int64 = true;
  bool has_clock = true;
  InPlace in_place = InPlace::kNone;
  gpu::Limits limits;
  std::size_t constant_bytes = 0;  ///< The largest buffer in constant memory.
  std::size_t alignment = 0;       ///< Of a buffer's address, in bytes.
};

/// Every usable device of every platform, GPUs first. Reports the drivers that cannot load.
std::vector<Hardware> find_hardware(const Settings& settings, const sdk::Host& host);

}  // namespace tandem::opencl

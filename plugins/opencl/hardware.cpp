#include "opencl/hardware.hpp"

#include <CL/cl_ext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <tuple>

#include "gpu/broken_drivers.hpp"
#include "gpu/identity.hpp"
#include "gpu/job.h"
#include "opencl/drivers.hpp"

namespace tandem::opencl {
namespace {

template <class T>
T property(cl_device_id device, cl_device_info name) {
  return info<T>(clGetDeviceInfo, device, name);
}

bool has_extension(cl_device_id device, const std::string& name) {
  const std::string list = ' ' + property<std::string>(device, CL_DEVICE_EXTENSIONS) + ' ';
  return list.find(' ' + name + ' ') != std::string::npos;
}

/// The UUID that Vulkan would give for the same chip, where the driver tells it.
std::string identity(cl_device_id device, const std::string& name) {
  if (!has_extension(device, "cl_khr_device_uuid")) return name;
  return gpu::identity(property<std::array<cl_uchar, 16>>(device, CL_DEVICE_UUID_KHR));
}

gpu::Limits read_limits(cl_device_id device, const std::string& platform, bool is_cpu,
                        const Settings& settings) {
  gpu::Limits limits{&gpu::kOpenClCatalogue};
  limits.compute_units = static_cast<int>(property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS));
  limits.max_threads = static_cast<int>(
      std::min(property<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
               property<std::vector<std::size_t>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES).at(0)));
  limits.max_buffer_bytes = property<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (settings.local_memory) {
    limits.local_bytes = property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE);
    // Rusticl calls it global on every chip.
    limits.fast_local_memory =
        property<cl_device_local_mem_type>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL ||
        (platform == "rusticl" && !is_cpu);
  }
  // Until the device is open and the probe kernel has been built, this is only an expectation.
  limits.matrix_units = settings.ptx && !settings.board.imitates() &&
                        has_extension(device, "cl_nv_device_attribute_query") &&
                        property<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) >= 8;
  limits.byte_matrix_units = limits.matrix_units;
  limits.warpgroups = limits.matrix_units && settings.local_memory &&
                      property<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) == 9;
  limits.emulated = is_cpu;
  // PoCL 3.1 miscompiles a chained kernel's conditional barriers, and Oclgrind takes its counters
  // for races unless it is told not to look.
  const bool simulated =
      !is_cpu && (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  limits.warps = limits.chains_attention = limits.matrix_units;
  limits.chains =
      limits.matrix_units ? settings.chain != "false" : simulated && settings.chain == "true";
  limits.chains &= !settings.board.imitates();
  limits.coherent = limits.matrix_units || limits.chains;
  gpu::fit_to_board(limits, property<std::string>(device, CL_DEVICE_NAME), true, settings.board);
  return limits;
}

void find_board_features(cl_device_id device, gpu::Limits& limits) {
  if (limits.family == gpu::Family::kOther) return;
  limits.half_arithmetic = has_extension(device, "cl_khr_fp16");
  // Of an Adreno's paths to memory, only that for images has a first-level cache.
  if (limits.family != gpu::Family::kAdreno ||
      property<cl_bool>(device, CL_DEVICE_IMAGE_SUPPORT) == CL_FALSE)
    return;
  const std::size_t reach =
      property<std::size_t>(device, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE) * 4 * sizeof(cl_half);
  limits.weight_images = reach >= std::min(limits.max_buffer_bytes, std::size_t{1} << 29);
  if (limits.weight_images) limits.max_buffer_bytes = std::min(limits.max_buffer_bytes, reach);
}

/// The boards' drivers accept CL_MEM_USE_HOST_PTR, but then allocate a buffer and copy.
InPlace in_place_on(gpu::Family family, const std::string& platform) {
  if (family == gpu::Family::kOther) return InPlace::kAnyMemory;
  const bool keeps_addresses =
      platform == "ARM Platform" || platform == "Portable Computing Language";
  return family == gpu::Family::kMali && keeps_addresses ? InPlace::kOwnMemory : InPlace::kNone;
}

Hardware describe(cl_platform_id platform, cl_device_id device, const Settings& settings) {
  const auto version = property<std::string>(device, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
    throw sdk::Unsupported("it has " + version + ", and 1.2 is needed");
  }
  if (property<cl_bool>(device, CL_DEVICE_AVAILABLE) == CL_FALSE ||
      property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) {
    throw sdk::Unsupported("it is unavailable or has no compiler");
  }
  // All of these hold on a little-endian device of the full profile.
  constexpr cl_device_fp_config kRounding = CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN;
  if (property<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) == CL_FALSE ||
      (property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & kRounding) !=
          kRounding ||
      property<cl_ulong>(device, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE) <
          gpu::kMaxJobsPerLevel * sizeof(gpu::Job)) {
    throw sdk::Unsupported("it is big-endian, or lacks IEEE rounding or constant memory");
  }
  const auto type = property<cl_device_type>(device, CL_DEVICE_TYPE);
  const bool is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0;
  const bool is_cpu = !is_gpu && (type & CL_DEVICE_TYPE_CPU) != 0;
  const bool shared =
      settings.zero_copy && property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE;

  Hardware found{.id = device, .name = property<std::string>(device, CL_DEVICE_NAME)};
  found.driver = property<std::string>(device, CL_DRIVER_VERSION) + ' ' + version + ' ' +
                 info<std::string>(clGetPlatformInfo, platform, CL_PLATFORM_VERSION);
  const auto platform_name = info<std::string>(clGetPlatformInfo, platform, CL_PLATFORM_NAME);
  found.limits = read_limits(device, platform_name, is_cpu, settings);
  if (settings.most_groups > 0) {
    found.has_few_groups = true;
    found.limits.compute_units = settings.most_groups;
    found.limits.chains = false;
    found.limits.submission_work = 0;
  }
  const gpu::Family imitated = settings.board.imitated;
  found.has_int64 = (property<std::string>(device, CL_DEVICE_PROFILE) == "FULL_PROFILE" ||
                     has_extension(device, "cles_khr_int64")) &&
                    imitated != gpu::Family::kVideoCore;
  found.has_clock = property<std::size_t>(device, CL_DEVICE_PROFILING_TIMER_RESOLUTION) > 0 &&
                    imitated != gpu::Family::kMali && imitated != gpu::Family::kVideoCore;
  if (shared) found.in_place = in_place_on(found.limits.family, platform_name);
  found.constant_bytes = property<cl_ulong>(device, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
  found.has_arm_dot = has_extension(device, "cl_arm_integer_dot_product_int8");
  found.has_khr_dot = found.limits.family != gpu::Family::kOther && !found.has_arm_dot &&
                      version.starts_with("OpenCL 3") &&
                      has_extension(device, "cl_khr_integer_dot_product");
  found.is_compact = found.limits.family != gpu::Family::kOther || platform_name == "rusticl";
  found.needs_job_in_memory = found.driver.find("PoCL 6.0") != std::string::npos;
  find_board_features(device, found.limits);
  found.alignment = property<cl_uint>(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  found.driver_name = platform_name + ' ' + property<std::string>(device, CL_DRIVER_VERSION);
  found.info.description = found.name + " (" + platform_name + ')';
  found.info.hardware = is_cpu ? "cpu" : identity(device, found.name);
  found.info.kind = is_gpu ? TANDEM_KIND_GPU : is_cpu ? TANDEM_KIND_CPU : TANDEM_KIND_ACCELERATOR;
  found.info.memory = shared ? TANDEM_MEMORY_SHARED : TANDEM_MEMORY_DEVICE;
  found.info.flags = TANDEM_DEVICE_CHANNELS_LAST;
  // A simulator claims to be of every type.
  if ((type & CL_DEVICE_TYPE_CPU) != 0) found.info.flags |= TANDEM_DEVICE_ONLY_WHEN_NAMED;
  return found;
}

/// A failure means an empty list: it is how OpenCL says that there is no driver or no device.
template <class Id, class Function, class... Arguments>
std::vector<Id> list(Function function, Arguments... arguments) {
  cl_uint count = 0;
  if (function(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  if (function(arguments..., count, ids.data(), nullptr) != CL_SUCCESS) return {};
  return ids;
}

}  // namespace

Settings::Settings(sdk::Options& options)
    : cache(options.flag("cache", true)),
      zero_copy(options.flag("zero_copy", true)),
      local_memory(options.flag("local_memory", true)),
      ptx(options.flag("ptx", true)),
      chain(options.choice("chain", {"auto", "true", "false"})),
      most_groups(std::stoi(options.choice("test_groups", {"0", "4", "8", "16", "32", "64"}))),
      board(options) {}

std::vector<Hardware> find_hardware(const Settings& settings, const sdk::Host& host) {
  // Some drivers give an empty list to a thread that asks while another starts them.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<Hardware> found;
  if (!open_loader()) return found;
  for (cl_platform_id platform : list<cl_platform_id>(clGetPlatformIDs)) {
    for (cl_device_id device : list<cl_device_id>(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      try {
        found.push_back(describe(platform, device, settings));
      } catch (const sdk::Failure& failure) {
        host.log(TANDEM_LOG_WARNING, std::string("a device is left out: ") + failure.what());
      }
    }
  }
  gpu::report_broken_drivers(broken_drivers(), !found.empty(), host);
  std::ranges::stable_sort(found, {}, [](const Hardware& hardware) {
    return std::tuple((hardware.info.flags & TANDEM_DEVICE_ONLY_WHEN_NAMED) != 0,
                      hardware.info.kind != TANDEM_KIND_GPU, hardware.info.memory);
  });
  return found;
}

}  // namespace tandem::opencl

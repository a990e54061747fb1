// The Vulkan devices of this machine, and what can be known of them without opening one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

#include "api.hpp"
#include "gpu/boards.hpp"
#include "gpu/limits.hpp"

namespace tandem::vulkan {

/// The plugin's options, other than the tuner's.
struct Settings {
  explicit Settings(sdk::Options& options);

  bool cache;
  bool zero_copy;
  bool local_memory;
  bool matrices;
  std::string chain;
  gpu::BoardSettings board;
};

/// The cooperative matrices that both the device and the built shaders have.
struct Matrices {
  std::string extension;  ///< "KHR" or "NV"; empty if there are none.
  int side = 0;
  std::uint32_t subgroup = 0;
  bool takes_bytes = false;
  bool as_khr = false;  ///< The NV shaders are rewritten; see khr_matrices.hpp.
};

/// The best memory that the host can map.
enum class HostMemory {
  kCached,
  kCachedIncoherent,  ///< The host must flush and invalidate its caches.
  kUncached           ///< Reading it is many times slower, so CPU kernels must not work in it.
};

struct Hardware {
  std::shared_ptr<VkInstance_T> instance;
  VkPhysicalDevice id = nullptr;
  VkPhysicalDeviceProperties properties{};
  std::uint32_t version = 0;  ///< Of Vulkan: the lesser of the device's and the instance's.
  bool is_basic = false;      ///< It gets the shaders that need no more than Vulkan 1.0.
  VkPhysicalDeviceMemoryProperties memory{};
  HostMemory host_memory = HostMemory::kCached;
  std::uint32_t family_index = 0;
  VkQueueFamilyProperties family{};
  Matrices matrices;
  VkDriverId driver = VK_DRIVER_ID_MAX_ENUM;
  std::string driver_name;  ///< With its version, for messages.
  sdk::DeviceInfo info;
  gpu::Limits limits;
};

/// Every usable device, GPUs first. Reports the drivers that cannot load.
std::vector<Hardware> find_hardware(const Settings& settings, const sdk::Host& host);

}  // namespace tandem::vulkan

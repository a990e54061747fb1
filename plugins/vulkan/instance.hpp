// Starting the Vulkan loader.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api.hpp"

namespace tandem::vulkan {

struct StartedInstance {
  std::shared_ptr<VkInstance_T> instance;   ///< Null without a driver that loads.
  std::vector<std::string> broken_drivers;  ///< What the loader said of them.
  std::uint32_t version = VK_API_VERSION_1_0;
  /// Null with Vulkan 1.0 unless it has their extension.
  PFN_vkGetPhysicalDeviceProperties2 get_properties = nullptr;
  PFN_vkGetPhysicalDeviceFeatures2 get_features = nullptr;
};

/// With the latest version that the loader has, up to that one.
StartedInstance create_instance(std::uint32_t latest_version);

}  // namespace tandem::vulkan

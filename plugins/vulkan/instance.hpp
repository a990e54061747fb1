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
};

StartedInstance create_instance();

}  // namespace tandem::vulkan

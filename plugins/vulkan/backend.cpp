// The entry point of the Vulkan plugin.
#include "gpu/backend.hpp"

#include <tandem/plugin.hpp>

#include "device.hpp"
#include "hardware.hpp"

namespace tandem::vulkan {
using Backend = gpu::Backend<Settings, Hardware, Device, gpu::kVulkanCatalogue>;
}  // namespace tandem::vulkan

TANDEM_PLUGIN(tandem::vulkan::Backend, "vulkan", TANDEM_VERSION)

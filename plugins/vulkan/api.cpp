#include "api.hpp"

#include <atomic>
#include <string>
#include <tandem/sdk/failure.hpp>

#include "gpu/loader.hpp"

namespace tandem::vulkan {
namespace {

bool find_functions() {
  // The second is Android's.
  for (const char* file : {"libvulkan.so.1", "libvulkan.so"}) {
    const gpu::Loader loader(file);
    if (!loader.exists()) continue;
#define TANDEM_FIND(name) name = loader.require(loader.find<PFN_##name>(#name), #name);
    TANDEM_VULKAN_FUNCTIONS(TANDEM_FIND)
#undef TANDEM_FIND
    return true;
  }
  return false;
}

}  // namespace

bool open_loader() {
  static const bool is_open = find_functions();
  return is_open;
}

void check(VkResult result, const char* call) {
  if (result >= VK_SUCCESS) return;
  const std::string prefix = std::string(call) + ": ";
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      throw sdk::Failure(TANDEM_OUT_OF_MEMORY, prefix + "out of memory");
    case VK_ERROR_DEVICE_LOST:
      throw sdk::Failure(TANDEM_DEVICE_LOST, prefix + "the device is lost");
    default: throw sdk::Failure(TANDEM_FAILED, prefix + "Vulkan error " + std::to_string(result));
  }
}

std::uint64_t new_serial() {
  static std::atomic<std::uint64_t> last;
  return ++last;
}

}  // namespace tandem::vulkan

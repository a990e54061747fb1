#include "context.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace tandem::vulkan {
namespace {

constexpr std::array kPriorities{0.5F, 0.5F, 0.5F, 0.5F};

VkDevice create_device(const Hardware& hardware, const VkDeviceCreateInfo& info) {
  VkDevice device = nullptr;
  check(vkCreateDevice(hardware.id, &info, nullptr, &device), "vkCreateDevice");
  return device;
}

VkDevice open_basic_device(const Hardware& hardware, const VkDeviceQueueCreateInfo& queues) {
  const VkPhysicalDeviceFeatures features{.shaderStorageBufferArrayDynamicIndexing = VK_TRUE};
  const VkPhysicalDeviceTimelineSemaphoreFeatures timelines{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, nullptr, VK_TRUE};
  const char* const extension = VK_KHR_TIMELINE_SEMAPHORE_EXTENSION_NAME;
  return create_device(hardware,
                       {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                        .pNext = &timelines,
                        .queueCreateInfoCount = 1,
                        .pQueueCreateInfos = &queues,
                        .enabledExtensionCount = hardware.version < VK_API_VERSION_1_2 ? 1U : 0U,
                        .ppEnabledExtensionNames = &extension,
                        .pEnabledFeatures = &features});
}

VkDevice open_device(const Hardware& hardware, std::uint32_t queue_count) {
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = hardware.family_index,
                                       .queueCount = queue_count,
                                       .pQueuePriorities = kPriorities.data()};
  if (hardware.is_basic) return open_basic_device(hardware, queues);
  VkPhysicalDeviceVulkan12Features features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .timelineSemaphore = VK_TRUE,
      .bufferDeviceAddress = VK_TRUE,
      .vulkanMemoryModel = VK_TRUE};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .pNext = &features,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queues};

  VkPhysicalDeviceVulkan13Features later{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
      .shaderIntegerDotProduct = VK_TRUE};
  if (hardware.version >= VK_API_VERSION_1_3) extend(info, later);
  // The features of both extensions have this layout.
  VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV,
      .cooperativeMatrix = VK_TRUE};
  const bool is_khr = hardware.matrices.extension == "KHR" || hardware.matrices.as_khr;
  // Older headers lack the name of this number.
  if (is_khr) matrices.sType = static_cast<VkStructureType>(1000506000);
  const char* extension_name = is_khr ? "VK_KHR_cooperative_matrix" : "VK_NV_cooperative_matrix";
  if (hardware.limits.half_arithmetic) features.shaderFloat16 = VK_TRUE;
  if (hardware.limits.matrix_units) {
    features.shaderFloat16 = VK_TRUE;
    features.shaderInt8 = hardware.matrices.takes_bytes ? VK_TRUE : VK_FALSE;
    later.subgroupSizeControl = later.computeFullSubgroups = VK_TRUE;
    extend(info, matrices);
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &extension_name;
  }
  return create_device(hardware, info);
}

}  // namespace

Context::Context(Hardware hardware)
    : hardware_(std::move(hardware)),
      lanes_(std::min<std::size_t>(hardware_.family.queueCount, kPriorities.size())),
      device_(open_device(hardware_, lanes_.size()),
              [](VkDevice done) { vkDestroyDevice(done, nullptr); }) {
  for (std::uint32_t i = 0; i < lanes_.size(); ++i) {
    vkGetDeviceQueue(device(), hardware_.family_index, i, &lanes_[i].queue);
  }
  const auto find = [&]<class Function>(Function& function, std::string name) {
    if (hardware_.version < VK_API_VERSION_1_2) name += "KHR";
    function = reinterpret_cast<Function>(vkGetDeviceProcAddr(device(), name.c_str()));
    if (function == nullptr) throw sdk::Failure(TANDEM_FAILED, "the driver lacks " + name);
  };
  find(functions_.wait_for_semaphores, "vkWaitSemaphores");
  find(functions_.get_semaphore_value, "vkGetSemaphoreCounterValue");
  if (!hardware_.is_basic) find(functions_.get_buffer_address, "vkGetBufferDeviceAddress");
}

}  // namespace tandem::vulkan

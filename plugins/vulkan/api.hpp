// Vulkan's C API with ownership and exceptions.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace tandem::vulkan {

// The functions of Vulkan 1.0 that the plugin calls. Each is a pointer of the same name.
// clang-format off
#define TANDEM_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory) \
  X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) \
  X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdFillBuffer) \
  X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) \
  X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) \
  X(vkCreateDescriptorPool) X(vkCreateDescriptorSetLayout) X(vkCreateDevice) \
  X(vkCreateInstance) X(vkCreatePipelineCache) X(vkCreatePipelineLayout) X(vkCreateQueryPool) \
  X(vkCreateSemaphore) X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) \
  X(vkDestroyDescriptorPool) X(vkDestroyDescriptorSetLayout) X(vkDestroyDevice) \
  X(vkDestroyInstance) X(vkDestroyPipeline) X(vkDestroyPipelineCache) \
  X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) X(vkDestroySemaphore) \
  X(vkDestroyShaderModule) X(vkEndCommandBuffer) X(vkEnumerateDeviceExtensionProperties) \
  X(vkEnumerateInstanceExtensionProperties) X(vkEnumeratePhysicalDevices) \
  X(vkFlushMappedMemoryRanges) X(vkFreeMemory) X(vkGetBufferMemoryRequirements) \
  X(vkGetDeviceProcAddr) X(vkGetDeviceQueue) X(vkGetInstanceProcAddr) \
  X(vkGetPhysicalDeviceFeatures) X(vkGetPhysicalDeviceMemoryProperties) \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkGetPipelineCacheData) X(vkGetQueryPoolResults) X(vkInvalidateMappedMemoryRanges) \
  X(vkMapMemory) X(vkQueueSubmit) X(vkResetCommandPool) X(vkResetDescriptorPool) \
  X(vkUpdateDescriptorSets)
// clang-format on
#define TANDEM_DECLARE(name) inline PFN_##name name = nullptr;
TANDEM_VULKAN_FUNCTIONS(TANDEM_DECLARE)
#undef TANDEM_DECLARE

/// Sets them, once. False if the machine has no Vulkan.
bool open_loader();

/// Throws sdk::Failure, naming the call, if the result is an error.
void check(VkResult result, const char* call);

/// Never the same twice, unlike a handle or an address.
std::uint64_t new_serial();

/// An object of a device.
template <class Handle, auto& Destroy>
class Owned {
 public:
  /// Takes a function of the form vkCreateThing(device, info, allocator, thing).
  template <class Create, class Info>
  Owned(const char* call, Create create, VkDevice device, const Info& info) : device_(device) {
    check(create(device, &info, nullptr, &handle_), call);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { Destroy(device_, handle_, nullptr); }

  const Handle& get() const { return handle_; }

 private:
  VkDevice device_;
  Handle handle_ = VK_NULL_HANDLE;
};

/// Calls a function whose last two parameters are a count and an array. Each entry starts as
/// `blank`.
template <class T, class Function, class... Arguments>
std::vector<T> enumerate(T blank, Function function, Arguments... arguments) {
  std::uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<T> list(count, blank);
  if (count > 0) function(arguments..., &count, list.data());
  list.resize(count);
  return list;
}

/// Puts `link` into the chain of extensions that starts at `head`.
template <class Head, class Link>
void extend(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(std::exchange(head.pNext, &link)));
}

}  // namespace tandem::vulkan

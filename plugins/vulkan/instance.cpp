#include "instance.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <string_view>
#include <utility>

namespace tandem::vulkan {
namespace {

/// The loader calls back when the instance is destroyed too, so it is given no pointer to keep.
thread_local std::vector<std::string>* loader_errors = nullptr;

VKAPI_ATTR VkBool32 VKAPI_CALL note_error(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                          VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                          const VkDebugUtilsMessengerCallbackDataEXT* data,
                                          void* /*context*/) {
  if (loader_errors != nullptr && std::ranges::count(*loader_errors, data->pMessage) == 0) {
    loader_errors->emplace_back(data->pMessage);
  }
  return VK_FALSE;
}

/// The loader also counts it as an error that there are no drivers, or that a layer is broken.
bool is_about_a_driver(const std::string& error) {
  const auto has = [&](std::string_view text) { return error.find(text) != std::string::npos; };
  return !has("Found no drivers") && !has("ayer") && !has("ELFCLASS32");
}

}  // namespace

StartedInstance create_instance() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Tandem",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT,
      .pfnUserCallback = note_error};
  // The loader itself provides this extension.
  const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pNext = &messenger,
                                  .pApplicationInfo = &application,
                                  .enabledExtensionCount = 1,
                                  .ppEnabledExtensionNames = &extension};
  VkInstance instance = nullptr;
  std::vector<std::string> errors;
  loader_errors = &errors;
  const VkResult result = vkCreateInstance(&info, nullptr, &instance);
  loader_errors = nullptr;
  std::erase_if(errors, std::not_fn(is_about_a_driver));
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER || (result != VK_SUCCESS && !errors.empty())) {
    return {nullptr, std::move(errors)};
  }
  check(result, "vkCreateInstance");
  // The first one stays, to keep the drivers loaded: Mesa's leak each time they are unloaded.
  static std::atomic<VkInstance> first;
  if (VkInstance none = nullptr; first.compare_exchange_strong(none, instance))
    return {{instance, [](VkInstance) {}}, std::move(errors)};
  return {{instance, [](VkInstance done) { vkDestroyInstance(done, nullptr); }}, std::move(errors)};
}

}  // namespace tandem::vulkan

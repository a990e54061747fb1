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

template <class Function>
Function instance_function(VkInstance instance, const char* name) {
  return reinterpret_cast<Function>(vkGetInstanceProcAddr(instance, name));
}

std::uint32_t loader_version() {
  std::uint32_t version = VK_API_VERSION_1_0;
  const auto ask =
      instance_function<PFN_vkEnumerateInstanceVersion>(nullptr, "vkEnumerateInstanceVersion");
  if (ask != nullptr) ask(&version);
  return version;
}

bool loader_offers(std::string_view extension) {
  return std::ranges::any_of(
      enumerate(VkExtensionProperties{}, vkEnumerateInstanceExtensionProperties, nullptr),
      [&](const VkExtensionProperties& offered) { return offered.extensionName == extension; });
}

/// The first one stays, to keep the drivers loaded: Mesa's leak each time they are unloaded.
std::shared_ptr<VkInstance_T> own(VkInstance instance) {
  static std::atomic<VkInstance> first;
  if (VkInstance none = nullptr; first.compare_exchange_strong(none, instance))
    return {instance, [](VkInstance) {}};
  return {instance, [](VkInstance done) { vkDestroyInstance(done, nullptr); }};
}

}  // namespace

StartedInstance create_instance(std::uint32_t latest_version) {
  StartedInstance started;
  if (!open_loader()) return started;
  started.version = std::min(loader_version(), latest_version);
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Tandem",
                                      .apiVersion = started.version};
  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT,
      .pfnUserCallback = note_error};
  constexpr const char* kQuestions = VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME;
  std::vector<const char*> extensions{kQuestions, VK_EXT_DEBUG_UTILS_EXTENSION_NAME};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application,
                            .ppEnabledExtensionNames = extensions.data()};
  VkInstance instance = nullptr;
  std::vector<std::string>& errors = started.broken_drivers;
  const auto create = [&](bool listens) {
    info.pNext = listens ? &messenger : nullptr;
    info.enabledExtensionCount = extensions.size();
    loader_errors = &errors;
    const VkResult outcome = vkCreateInstance(&info, nullptr, &instance);
    loader_errors = nullptr;
    return outcome;
  };
  // Asking what is offered loads every driver once more, so that waits until it is needed.
  VkResult result = create(true);
  if (result == VK_ERROR_EXTENSION_NOT_PRESENT) {
    std::erase_if(extensions, std::not_fn(loader_offers));
    result = create(loader_offers(VK_EXT_DEBUG_UTILS_EXTENSION_NAME));
  }
  std::erase_if(errors, std::not_fn(is_about_a_driver));
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER || (result != VK_SUCCESS && !errors.empty()))
    return started;
  check(result, "vkCreateInstance");
  started.instance = own(instance);

  const bool by_extension = std::ranges::count(extensions, std::string_view(kQuestions)) > 0;
  if (!by_extension && started.version < VK_API_VERSION_1_1) return started;
  started.get_properties = instance_function<PFN_vkGetPhysicalDeviceProperties2>(
      instance,
      by_extension ? "vkGetPhysicalDeviceProperties2KHR" : "vkGetPhysicalDeviceProperties2");
  started.get_features = instance_function<PFN_vkGetPhysicalDeviceFeatures2>(
      instance, by_extension ? "vkGetPhysicalDeviceFeatures2KHR" : "vkGetPhysicalDeviceFeatures2");
  return started;
}

}  // namespace tandem::vulkan

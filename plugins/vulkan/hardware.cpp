#include "hardware.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <tuple>

#include "gpu/broken_drivers.hpp"
#include "gpu/identity.hpp"
#include "instance.hpp"
#include "memory.hpp"
#include "shader.hpp"

namespace tandem::vulkan {
namespace {

bool is_cpu(const Hardware& hardware) {
  return hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/// The answers of a device.
class Survey {
 public:
  Survey(const Hardware& hardware, const StartedInstance& started)
      : hardware_(hardware), started_(started) {
    for (const auto& extension : enumerate(
             VkExtensionProperties{}, vkEnumerateDeviceExtensionProperties, hardware.id, nullptr)) {
      extensions_.emplace(extension.extensionName);
    }
  }

  /// Whether the device has the extension, or a version of Vulkan that includes it.
  bool has(const char* extension, std::uint32_t included_in) const {
    return hardware_.version >= included_in || extensions_.contains(extension);
  }

  template <class T>
  T properties(VkStructureType type) const {
    T part{type};  // NOLINT(bugprone-invalid-enum-default-initialization): the driver fills it.
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &part};
    started_.get_properties(hardware_.id, &all);
    return part;
  }

  template <class T>
  T features(VkStructureType type) const {
    T part{type};
    VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &part};
    started_.get_features(hardware_.id, &all);
    return part;
  }

  /// Core Vulkan does not tell it, and it only guides the choice of tiles.
  std::uint32_t compute_units() const {
    if (extensions_.contains("VK_NV_shader_sm_builtins")) {
      return properties<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
                 VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
          .shaderSMCount;
    }
    if (extensions_.contains("VK_AMD_shader_core_properties2")) {
      return properties<VkPhysicalDeviceShaderCoreProperties2AMD>(
                 VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
          .activeComputeUnitCount;
    }
    return hardware_.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 4 : 32;
  }

  Matrices matrices() const {
    if (hardware_.version < VK_API_VERSION_1_3) return {};
    const auto subgroups = properties<VkPhysicalDeviceVulkan13Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    if ((subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) return {};
    for (const Matrices& kind :
         {Matrices{"NV", 16, 32}, Matrices{"KHR", 16, 32}, Matrices{"KHR", 8, 8}}) {
      if (kind.subgroup >= subgroups.minSubgroupSize &&
          kind.subgroup <= subgroups.maxSubgroupSize &&
          extensions_.contains("VK_" + kind.extension + "_cooperative_matrix") &&
          has_matrix_shaders(kind) && multiplies(kind, false)) {
        Matrices found = kind;
        found.takes_bytes = kind.extension == "NV" && multiplies(kind, true);
        found.as_khr = kind.extension == "NV" && extensions_.contains("VK_KHR_cooperative_matrix");
        return found;
      }
    }
    return {};
  }

 private:
  template <class Shape, class Function>
  std::vector<Shape> shapes(VkStructureType type, const char* function) const {
    return enumerate(
        Shape{type},  // NOLINT(bugprone-invalid-enum-default-initialization): the driver fills it.
        reinterpret_cast<Function>(vkGetInstanceProcAddr(hardware_.instance.get(), function)),
        hardware_.id);
  }

  /// Whether a subgroup multiplies halves into floats at this size, or else twice as many int8 into
  /// int32. Both extensions number the types and the scopes alike.
  bool multiplies(const Matrices& kind, bool bytes) const {
    const auto factor = bytes ? VK_COMPONENT_TYPE_SINT8_NV : VK_COMPONENT_TYPE_FLOAT16_NV;
    const auto sum = bytes ? VK_COMPONENT_TYPE_SINT32_NV : VK_COMPONENT_TYPE_FLOAT32_NV;
    const auto side = static_cast<std::uint32_t>(kind.side);
    const std::uint32_t columns = kind.extension == "NV" ? 8 : side;  // As the shader.
    const auto fits = [&](const auto& shape, auto result_type) {
      return shape.MSize == side && shape.NSize == columns &&
             shape.KSize == (bytes ? 2 * side : side) && shape.AType == factor &&
             shape.BType == shape.AType && shape.CType == sum && result_type == shape.CType &&
             shape.scope == VK_SCOPE_SUBGROUP_NV;
    };
    if (kind.extension == "NV") {
      return std::ranges::any_of(shapes<VkCooperativeMatrixPropertiesNV,
                                        PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesNV>(
                                     VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV,
                                     "vkGetPhysicalDeviceCooperativeMatrixPropertiesNV"),
                                 [&](const auto& shape) { return fits(shape, shape.DType); });
    }
#ifdef VK_KHR_cooperative_matrix
    return std::ranges::any_of(shapes<VkCooperativeMatrixPropertiesKHR,
                                      PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
                                   VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
                                   "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"),
                               [&](const auto& shape) { return fits(shape, shape.ResultType); });
#else
    return false;
#endif
  }

  const Hardware& hardware_;
  const StartedInstance& started_;
  std::set<std::string> extensions_;
};

void choose_family(Hardware& hardware) {
  const auto families =
      enumerate(VkQueueFamilyProperties{}, vkGetPhysicalDeviceQueueFamilyProperties, hardware.id);
  // Queues that also draw take turns on the chip, where those that only compute share it.
  const auto found = std::ranges::max_element(families, {}, [](const auto& family) {
    return std::tuple((family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
                      family.timestampValidBits != 0,
                      (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0);
  });
  if ((found->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0)
    throw sdk::Unsupported("it runs no compute shaders");
  hardware.family = *found;
  hardware.family_index = static_cast<std::uint32_t>(found - families.begin());
}

gpu::Limits limits_of(const Hardware& hardware, const Survey& survey, const Settings& settings) {
  const VkPhysicalDeviceLimits& stated = hardware.properties.limits;
  gpu::Limits limits{&gpu::kVulkanCatalogue};
  // A CPU that is asked to chain stands in for a GPU, so that tests reach a GPU's kernels.
  const bool stands_in = is_cpu(hardware) && settings.chain == "true";
  limits.emulated = is_cpu(hardware) && !stands_in;
  limits.compute_units = static_cast<int>(survey.compute_units());
  limits.max_threads = static_cast<int>(
      std::min(stated.maxComputeWorkGroupInvocations, stated.maxComputeWorkGroupSize[0]));
  limits.local_bytes = settings.local_memory ? stated.maxComputeSharedMemorySize : 0;
  limits.fast_local_memory = settings.local_memory && !limits.emulated;
  limits.matrix_units = !hardware.matrices.extension.empty();
  // Vulkan 1.3 requires the dot products of the tiled 8-bit shaders. Basic ones spell them out.
  limits.dot_products = hardware.version >= VK_API_VERSION_1_3 || hardware.is_basic;
  limits.byte_matrix_units = hardware.matrices.takes_bytes;
  limits.warps = limits.shares_keys =
      hardware.matrices.as_khr && hardware.driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY;
  limits.overlaps = true;
  // Vulkan does not promise that work-groups start in order. NVIDIA's do, and on a CPU they do if
  // it is given one thread.
  limits.chains = stands_in ||
                  (hardware.driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY && settings.chain != "false");
  limits.chains &= !hardware.is_basic && !settings.board.imitates();
  gpu::fit_to_board(limits, hardware.properties.deviceName, false, settings.board);
  if (limits.family != gpu::Family::kOther && !hardware.is_basic) {
    limits.half_arithmetic = survey
                                 .features<VkPhysicalDeviceVulkan12Features>(
                                     VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)
                                 .shaderFloat16 == VK_TRUE;
  }
  limits.coherent = !limits.emulated && !hardware.is_basic;
  return limits;
}

void choose_shaders(Hardware& hardware, const Survey& survey, const Settings& settings) {
  hardware.is_basic = true;
  if (hardware.version >= VK_API_VERSION_1_2) {
    const auto floats = survey.properties<VkPhysicalDeviceVulkan12Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    const auto has = survey.features<VkPhysicalDeviceVulkan12Features>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    hardware.is_basic = has.bufferDeviceAddress == VK_FALSE || has.vulkanMemoryModel == VK_FALSE ||
                        floats.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE;
    if (!hardware.is_basic && settings.matrices && !settings.board.imitates() &&
        has.shaderFloat16 == VK_TRUE) {
      hardware.matrices = survey.matrices();
    }
    hardware.matrices.takes_bytes &= has.shaderInt8 == VK_TRUE;
  }
  if (!hardware.is_basic) return;
  VkPhysicalDeviceFeatures features{};
  vkGetPhysicalDeviceFeatures(hardware.id, &features);
  if (features.shaderStorageBufferArrayDynamicIndexing == VK_FALSE ||
      hardware.properties.limits.maxPerStageDescriptorStorageBuffers < kBoundBuffers) {
    throw sdk::Unsupported(
        "it has neither Vulkan 1.2 with buffer addresses and the memory model, nor arrays of "
        "storage buffers that a shader can index");
  }
}

HostMemory host_memory_of(const Hardware& hardware, gpu::Family imitated) {
  const auto has = [&](VkMemoryPropertyFlags flags) {
    return std::ranges::any_of(
        std::span(hardware.memory.memoryTypes, hardware.memory.memoryTypeCount),
        [&](const VkMemoryType& type) { return (type.propertyFlags & flags) == flags; });
  };
  if (!has(kCachedMemory) || imitated == gpu::Family::kMali || imitated == gpu::Family::kVideoCore)
    return HostMemory::kUncached;
  return has(kCachedMemory | kCoherentMemory) && imitated != gpu::Family::kAdreno
             ? HostMemory::kCached
             : HostMemory::kCachedIncoherent;
}

std::size_t largest_buffer(const Hardware& hardware, const Survey& survey) {
  VkDeviceSize most = 1 << 30;  // What every device allows.
  if (survey.has("VK_KHR_maintenance3", VK_API_VERSION_1_1)) {
    most = survey
               .properties<VkPhysicalDeviceMaintenance3Properties>(
                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
               .maxMemoryAllocationSize;
  }
  // Some compilers work out a shader's offsets in 32 bits.
  const VkDeviceSize reach =
      hardware.is_basic ? hardware.properties.limits.maxStorageBufferRange : 1ULL << 32;
  return std::min(most, reach) - 2 * kBlockAlignment;
}

/// The UUID that OpenCL would give for the same chip, where the driver tells it.
std::string identity_of(const Hardware& hardware, const Survey& survey) {
  if (is_cpu(hardware)) return "cpu";
  if (hardware.version < VK_API_VERSION_1_1) return hardware.properties.deviceName;
  return gpu::identity(
      survey
          .properties<VkPhysicalDeviceIDProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES)
          .deviceUUID);
}

void describe(Hardware& hardware, const StartedInstance& started, const Settings& settings) {
  hardware.version = std::min(hardware.properties.apiVersion, started.version);
  const Survey survey(hardware, started);
  if (started.get_properties == nullptr ||
      !survey.has("VK_KHR_timeline_semaphore", VK_API_VERSION_1_2)) {
    throw sdk::Unsupported("it has neither Vulkan 1.2 nor VK_KHR_timeline_semaphore");
  }
  choose_shaders(hardware, survey, settings);
  choose_family(hardware);
  vkGetPhysicalDeviceMemoryProperties(hardware.id, &hardware.memory);
  hardware.host_memory = host_memory_of(hardware, settings.board.imitated);
  std::string maker = "Vulkan";
  hardware.driver_name = maker + ' ' + std::to_string(hardware.properties.driverVersion);
  if (survey.has("VK_KHR_driver_properties", VK_API_VERSION_1_2)) {
    const auto driver = survey.properties<VkPhysicalDeviceDriverProperties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    maker = driver.driverName;
    hardware.driver = driver.driverID;
    hardware.driver_name = maker + ' ' + driver.driverInfo;
  }
  hardware.limits = limits_of(hardware, survey, settings);
  hardware.limits.max_buffer_bytes = largest_buffer(hardware, survey);

  const bool is_integrated =
      is_cpu(hardware) || hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  sdk::DeviceInfo& info = hardware.info;
  info.description = std::string(hardware.properties.deviceName) + " (" + maker +
                     (hardware.limits.matrix_units ? ", cooperative matrices)" : ")");
  info.hardware = identity_of(hardware, survey);
  info.kind = is_cpu(hardware) ? TANDEM_KIND_CPU : TANDEM_KIND_GPU;
  info.memory = is_integrated && settings.zero_copy ? TANDEM_MEMORY_SHARED : TANDEM_MEMORY_DEVICE;
  info.flags = TANDEM_DEVICE_CHANNELS_LAST | (is_cpu(hardware) ? TANDEM_DEVICE_ONLY_WHEN_NAMED : 0);
}

}  // namespace

Settings::Settings(sdk::Options& options)
    : cache(options.flag("cache", true)),
      zero_copy(options.flag("zero_copy", true)),
      local_memory(options.flag("local_memory", true)),
      matrices(options.flag("matrices", true)),
      chain(options.choice("chain", {"auto", "true", "false"})),
      board(options) {}

std::vector<Hardware> find_hardware(const Settings& settings, const sdk::Host& host) {
  const StartedInstance started = create_instance(
      settings.board.imitated == gpu::Family::kMali ? VK_API_VERSION_1_0 : VK_API_VERSION_1_3);
  const auto& instance = started.instance;
  std::vector<VkPhysicalDevice> ids;
  if (instance) ids = enumerate(VkPhysicalDevice{}, vkEnumeratePhysicalDevices, instance.get());
  std::vector<Hardware> found;
  for (VkPhysicalDevice id : ids) {
    Hardware hardware{instance, id};
    vkGetPhysicalDeviceProperties(id, &hardware.properties);
    try {
      describe(hardware, started, settings);
      found.push_back(hardware);
    } catch (const sdk::Failure& failure) {
      host.log(TANDEM_LOG_WARNING,
               std::string(hardware.properties.deviceName) + " is left out: " + failure.what());
    }
  }
  gpu::report_broken_drivers(started.broken_drivers, !found.empty(), host);
  std::ranges::stable_sort(found, {}, [](const Hardware& hardware) {
    return std::tuple(is_cpu(hardware),
                      hardware.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU);
  });
  return found;
}

}  // namespace tandem::vulkan

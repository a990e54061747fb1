#include "pipelines.hpp"

#include <string>

#include "khr_matrices.hpp"

namespace tandem::vulkan {
namespace {

constexpr VkPushConstantRange kArguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Arguments)};

constexpr VkDescriptorSetLayoutBinding storage_binding(std::uint32_t number) {
  return {number, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kBindingSizes[number],
          VK_SHADER_STAGE_COMPUTE_BIT};
}

constexpr std::array kBindings{storage_binding(0), storage_binding(1), storage_binding(2)};

}  // namespace

Pipelines::Pipelines(const Context& context, const sdk::Host& host, bool use_cache)
    : context_(context),
      host_(host),
      use_cache_(use_cache),
      set_layout_("vkCreateDescriptorSetLayout", vkCreateDescriptorSetLayout, context.device(),
                  VkDescriptorSetLayoutCreateInfo{
                      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                      .bindingCount = kBindings.size(),
                      .pBindings = kBindings.data()}),
      layout_("vkCreatePipelineLayout", vkCreatePipelineLayout, context.device(),
              VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = context.hardware().is_basic ? 1U : 0U,
                                         .pSetLayouts = &set_layout_.get(),
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &kArguments}),
      mover_(context.hardware().is_basic ? nullptr : build_mover()) {}

bool Pipelines::is_too_large(const gpu::Kernel& kernel) const {
  return shared_bytes(kernel) > context_.hardware().limits.local_bytes;
}

std::string Pipelines::cache_key(const Recipe& recipe) const {
  const VkPhysicalDeviceProperties& device = context_.hardware().properties;
  std::string key = "pipeline 2 ";
  const auto add = [&](const auto& numbers) {
    const auto bytes = std::as_bytes(std::span(numbers));
    key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  add(std::array{device.vendorID, device.deviceID, device.driverVersion});
  add(device.pipelineCacheUUID);
  add(recipe.constants);
  add(recipe.shader.code);
  return key;
}

std::optional<std::string> Pipelines::build(const gpu::Kernel& kernel, const Recipe& recipe,
                                            const std::optional<std::string>& binary) {
  Built built = load_or_compile(recipe, binary);
  built_.get(kernel, [&] { return built.pipeline; });
  return std::move(built.fresh_binary);
}

std::shared_ptr<Pipelines::Pipeline> Pipelines::build_mover() const {
  const std::string key = cache_key(move_recipe());
  const Built built =
      load_or_compile(move_recipe(), use_cache_ ? host_.cache_load(key) : std::nullopt);
  if (use_cache_ && built.fresh_binary) host_.cache_store(key, *built.fresh_binary);
  return built.pipeline;
}

Pipelines::Built Pipelines::load_or_compile(const Recipe& recipe,
                                            const std::optional<std::string>& binary) const {
  if (!use_cache_) return {compile(recipe, VK_NULL_HANDLE), ""};
  std::string content = binary.value_or("");
  const Owned<VkPipelineCache, vkDestroyPipelineCache> cache(
      "vkCreatePipelineCache", vkCreatePipelineCache, context_.device(),
      VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                .initialDataSize = content.size(),
                                .pInitialData = content.data()});
  auto pipeline = compile(recipe, cache.get());
  if (binary) return {pipeline};

  std::size_t bytes = 0;
  check(vkGetPipelineCacheData(context_.device(), cache.get(), &bytes, nullptr),
        "vkGetPipelineCacheData");
  content.resize(bytes);
  check(vkGetPipelineCacheData(context_.device(), cache.get(), &bytes, content.data()),
        "vkGetPipelineCacheData");
  return {pipeline, content.substr(0, bytes)};
}

std::shared_ptr<Pipelines::Pipeline> Pipelines::compile(const Recipe& recipe,
                                                        VkPipelineCache cache) const {
  std::vector<std::uint32_t> words(recipe.shader.code.begin(), recipe.shader.code.end());
  if (recipe.subgroup != 0 && context_.hardware().matrices.as_khr) words = with_khr_matrices(words);
  const Owned<VkShaderModule, vkDestroyShaderModule> code(
      "vkCreateShaderModule", vkCreateShaderModule, context_.device(),
      VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                               .codeSize = std::span(words).size_bytes(),
                               .pCode = words.data()});

  const std::vector<std::int32_t>& constants = recipe.constants;
  std::vector<VkSpecializationMapEntry> entries(constants.size());
  for (std::uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, 4 * id, 4};
  const VkSpecializationInfo specialisation{static_cast<std::uint32_t>(entries.size()),
                                            entries.data(), 4 * constants.size(), constants.data()};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = code.get(),
                .pName = "main",
                .pSpecializationInfo = &specialisation},
      .layout = layout()};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      recipe.subgroup};
  if (recipe.subgroup != 0) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    extend(info.stage, subgroup);
  }
  const auto create = [&](VkDevice device, auto... rest) {
    return vkCreateComputePipelines(device, cache, 1, rest...);
  };
  const std::string call = "building the shader " + recipe.name;
  return std::make_shared<Pipeline>(call.c_str(), create, context_.device(), info);
}

}  // namespace tandem::vulkan

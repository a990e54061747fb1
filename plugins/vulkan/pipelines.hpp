// A device's built kernels. A kernel's binary is the content of a pipeline cache of its own.
#pragma once

#include <optional>
#include <string>

#include "context.hpp"
#include "gpu/once_map.hpp"
#include "shader.hpp"

namespace tandem::vulkan {

class Pipelines {
 public:
  Pipelines(const Context& context, const sdk::Host& host, bool use_cache);

  VkPipelineLayout layout() const { return layout_.get(); }
  /// Only basic shaders have a descriptor set.
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  // As gpu::Workbench has them.
  bool is_too_large(const gpu::Kernel& kernel) const;
  std::string cache_key(const Recipe& recipe) const;
  std::optional<std::string> build(const gpu::Kernel& kernel, const Recipe& recipe,
                                   const std::optional<std::string>& binary);

  VkPipeline of(const gpu::Kernel& built) const { return built_.find(built)->get(); }
  /// For small copies and fills, unless the shaders are basic.
  VkPipeline mover() const { return mover_->get(); }

 private:
  using Pipeline = Owned<VkPipeline, vkDestroyPipeline>;

  struct Built {
    std::shared_ptr<Pipeline> pipeline;
    std::optional<std::string> fresh_binary;
  };

  std::shared_ptr<Pipeline> build_mover() const;
  Built load_or_compile(const Recipe& recipe, const std::optional<std::string>& binary) const;
  std::shared_ptr<Pipeline> compile(const Recipe& recipe, VkPipelineCache cache) const;

  const Context& context_;
  sdk::Host host_;
  bool use_cache_;
  Owned<VkDescriptorSetLayout, vkDestroyDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout, vkDestroyPipelineLayout> layout_;
  std::shared_ptr<Pipeline> mover_;
  gpu::OnceMap<gpu::Kernel, Pipeline, std::shared_ptr> built_;
};

}  // namespace tandem::vulkan

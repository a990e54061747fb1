// A device's built kernels. Each is built once, with the driver's help from the host's disk cache.
#pragma once

#include <span>

#include "context.hpp"
#include "gpu/once_map.hpp"
#include "shader.hpp"

namespace tandem::vulkan {

class Pipelines {
 public:
  Pipelines(const Context& context, const sdk::Host& host, bool use_cache);

  VkPipelineLayout layout() const { return layout_.get(); }
  bool is_too_large(const gpu::Kernel& kernel) const;
  void build(std::span<const gpu::Kernel> kernels);
  VkPipeline of(const gpu::Kernel& built) const { return built_.find(built)->get(); }
  /// For small copies and fills.
  VkPipeline mover() const { return mover_->get(); }

 private:
  using Pipeline = Owned<VkPipeline, vkDestroyPipeline>;

  std::shared_ptr<Pipeline> load_or_compile(const Recipe& recipe) const;
  std::shared_ptr<Pipeline> compile(const Recipe& recipe, VkPipelineCache cache) const;

  const Context& context_;
  sdk::Host host_;
  bool use_cache_;
  Owned<VkPipelineLayout, vkDestroyPipelineLayout> layout_;
  std::shared_ptr<Pipeline> mover_;
  gpu::OnceMap<gpu::Kernel, Pipeline, std::shared_ptr> built_;
};

}  // namespace tandem::vulkan

// An open device as the host sees it, and as the planner does.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "gpu/once_map.hpp"
#include "gpu/planner.hpp"
#include "memory.hpp"
#include "pipelines.hpp"
#include "queue.hpp"

namespace tandem::vulkan {

class Device final : public sdk::Device, private gpu::Workbench {
 public:
  Device(const Hardware& hardware, const Settings& settings, gpu::Tuning& tuning,
         gpu::Refusals& refusals, const sdk::Host& host);

  const sdk::Host& host() const { return host_; }
  Context& context() { return context_; }
  const Pipelines& pipelines() const { return pipelines_; }
  /// What shaders work on.
  Pool& memory() { return memory_; }
  /// The host's memory, where the device can reach it.
  Pool& pinned() { return pinned_; }
  /// Throws sdk::Unsupported if the driver would cut one of the plan's loops short.
  void refuse_long_loops(const gpu::LaunchPlan& plan) const;

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override;
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& open) override;
  std::unique_ptr<sdk::Queue> create_queue() override;
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override;
  std::unique_ptr<sdk::Buffer> import(void* address, std::size_t bytes,
                                      std::int32_t access) override;
  void* allocate_pinned(std::size_t bytes) override;
  void release_pinned(void* address) noexcept override;
  std::uint64_t limit_memory(std::uint64_t most) override;

 private:
  const gpu::Limits& limits() const override { return context_.hardware().limits; }
  std::string name() const override;
  std::string driver() const override { return context_.hardware().driver_name; }
  std::string label(const gpu::Kernel& kernel) const override { return recipe(kernel).name; }
  void for_each(std::size_t count, const std::function<void(std::size_t)>& body) const override {
    host_.parallel_for(count, body);
  }
  std::string cache_key(const gpu::Kernel& kernel) const override {
    return pipelines_.cache_key(recipe(kernel));
  }
  std::optional<std::string> build(const gpu::Kernel& kernel,
                                   const std::optional<std::string>& binary) override {
    return pipelines_.build(kernel, recipe(kernel), binary);
  }
  bool is_too_large(const gpu::Kernel& kernel) const override {
    return pipelines_.is_too_large(kernel);
  }
  void run(const gpu::LaunchPlan& plan, gpu::Spaces& memory) override;
  std::vector<double> measure(const gpu::LaunchPlan& plan, int repeats) override;

  bool shares_memory() const { return context_.hardware().info.memory == TANDEM_MEMORY_SHARED; }
  Recipe recipe(const gpu::Kernel& kernel) const {
    return recipe_of(kernel, context_.hardware(), skips_acquire_);
  }
  /// A block of `memory` whose content `fill` has written over zeros.
  Block upload(std::size_t bytes, const std::function<void(std::byte*)>& fill);
  /// Packs and uploads a block, unless a living program already has.
  Block resident(const gpu::ConstantBlock& block);

  sdk::Host host_;
  gpu::Tuning& tuning_;
  gpu::Refusals& refusals_;
  Context context_;
  Pipelines pipelines_;
  gpu::CheckedKernels kernels_;
  gpu::MemoryAccount account_;
  Pool memory_;
  Pool pinned_;
  Pool handed_over_;  ///< For the buffers between partitions, on a device that shares memory.
  std::mutex uploading_;
  Queue uploads_;
  gpu::OnceMap<std::string, const Range, std::weak_ptr> constants_;
  std::mutex mutex_;
  std::map<void*, Block> lent_;
  bool skips_acquire_ = false;
};

}  // namespace tandem::vulkan

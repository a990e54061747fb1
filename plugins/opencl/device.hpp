// An open device as the host sees it, and as the planner does.
#pragma once

#include <memory>
#include <mutex>
#include <new>
#include <string>

#include "gpu/once_map.hpp"
#include "gpu/planner.hpp"
#include "opencl/context.hpp"
#include "opencl/kernel_library.hpp"
#include "opencl/program.hpp"

namespace tandem::opencl {

class Device : public sdk::Device, private gpu::Workbench {
 public:
  Device(const Hardware& hardware, const Settings& settings, gpu::Tuning& tuning,
         gpu::Refusals& refusals, const sdk::Host& host);

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override;
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& open) override;
  std::unique_ptr<sdk::Queue> create_queue() override;
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override;
  std::unique_ptr<sdk::Buffer> import(void* address, std::size_t bytes,
                                      std::int32_t access) override;
  void* allocate_pinned(std::size_t bytes) override;
  void release_pinned(void* address) noexcept override;
  std::uint64_t limit_memory(std::uint64_t most) override {
    return context_.account().set_limit(most);
  }

 private:
  const gpu::Limits& limits() const override { return library_.limits(); }
  std::string name() const override { return context_.hardware().name; }
  std::string driver() const override { return context_.hardware().driver_name; }
  std::string label(const gpu::Kernel& kernel) const override { return label_of(kernel); }
  void for_each(std::size_t count, const std::function<void(std::size_t)>& body) const override {
    context_.for_each(count, body);
  }
  std::string cache_key(const gpu::Kernel& kernel) const override {
    return library_.cache_key(kernel);
  }
  std::optional<std::string> build(const gpu::Kernel& kernel,
                                   const std::optional<std::string>& binary) override {
    return library_.build(kernel, binary);
  }
  bool is_too_large(const gpu::Kernel& kernel) const override {
    return library_.is_too_large(kernel);
  }
  void run(const gpu::LaunchPlan& plan, gpu::Spaces& memory) override;
  std::vector<double> measure(const gpu::LaunchPlan& plan, int repeats) override;

  bool shares_memory() const { return context_.hardware().info.memory == TANDEM_MEMORY_SHARED; }
  InPlace in_place() const { return context_.hardware().in_place; }
  /// For memory that is to be imported. Some drivers copy whatever does not start a page.
  std::align_val_t import_alignment() const;
  /// Packs and uploads a block, unless a living program already has.
  SharedMemory resident(const gpu::ConstantBlock& block);

  sdk::Host host_;
  gpu::Tuning& tuning_;
  gpu::Refusals& refusals_;
  Context context_;
  KernelLibrary library_;
  gpu::CheckedKernels kernels_;
  gpu::OnceMap<std::string, _cl_mem, std::weak_ptr> constants_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const std::span<const std::byte>>> borrowed_;
};

}  // namespace tandem::opencl

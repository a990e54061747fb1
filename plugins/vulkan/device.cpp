#include "device.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "litmus.hpp"
#include "program.hpp"
#include "queue.hpp"

namespace tandem::vulkan {
namespace {

std::uint64_t largest_heap(const Hardware& hardware) {
  std::uint64_t own = 0;
  for (const VkMemoryHeap& heap :
       std::span(hardware.memory.memoryHeaps, hardware.memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ||
        hardware.info.memory == TANDEM_MEMORY_SHARED)
      own = std::max<std::uint64_t>(own, heap.size);
  }
  return own;
}

}  // namespace

Device::Device(const Hardware& hardware, const Settings& settings, gpu::Tuning& tuning,
               gpu::Refusals& refusals, const sdk::Host& host)
    : host_(host),
      tuning_(tuning),
      refusals_(refusals),
      context_(hardware),
      pipelines_(context_, host, settings.cache),
      kernels_(*this, host, settings.cache),
      account_(largest_heap(hardware)),
      memory_(context_, shares_memory() ? kCoherentMemory : 0, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
              &account_),
      pinned_(context_, kCoherentMemory, kCachedMemory),
      handed_over_(
          context_,
          hardware.host_memory == HostMemory::kCachedIncoherent ? kCachedMemory : kCoherentMemory,
          kCachedMemory, &account_),
      uploads_(context_, pipelines_, pinned_) {
  // The test itself runs without the fences.
  skips_acquire_ = hardware.limits.chains;
  if (skips_acquire_) skips_acquire_ = passes_litmus_test(*this, host, settings.cache);
}

std::uint64_t Device::limit_memory(std::uint64_t most) {
  memory_.free_spare_slabs();
  handed_over_.free_spare_slabs();
  return account_.set_limit(most);
}

std::string Device::name() const {
  return context_.hardware().properties.deviceName + std::string(" (Vulkan)");
}

std::unique_ptr<sdk::Program> Device::compile(const sdk::Graph& graph) {
  gpu::LaunchPlan plan =
      gpu::plan_partition(graph, gpu::LayerPlan(graph), kernels_, tuning_, refusals_, host_).plan;
  refuse_long_loops(plan);
  const auto waiting = std::ranges::count_if(plan.launches, &gpu::Launch::waits);
  host_.log(TANDEM_LOG_DEBUG, std::to_string(plan.launches.size()) + " launches in " +
                                  std::to_string(waiting) + " groups between barriers");
  std::vector<Block> constants(plan.launches.size());
  host_.parallel_for(constants.size(),
                     [&](std::size_t i) { constants[i] = resident(plan.launches[i].constants); });
  return std::make_unique<Program>(*this, std::move(plan), std::move(constants));
}

std::unique_ptr<sdk::Program> Device::compile_open(const sdk::Graph& graph,
                                                   const sdk::OpenShapes& open) {
  auto shapes = std::make_unique<gpu::OpenPlan>(graph, open, kernels_, tuning_, refusals_, host_);
  gpu::ShapeWorkspace workspace;
  gpu::LaunchPlan typical = shapes->plan(graph, workspace);
  refuse_long_loops(typical);
  std::vector constants{resident(shapes->take_constants())};
  return std::make_unique<Program>(*this, std::move(typical), std::move(constants),
                                   std::move(shapes));
}

/// lavapipe silently ends a shader's loops after 65,535 turns in all. The counts err on the high
/// side.
void Device::refuse_long_loops(const gpu::LaunchPlan& plan) const {
  if (context_.hardware().driver != VK_DRIVER_ID_MESA_LLVMPIPE) return;
  for (const gpu::Launch& launch : plan.launches) {
    const gpu::Kind kind = launch.kernel.kind;
    for (const gpu::Job& job : launch.jobs) {
      const std::int64_t taps =
          std::int64_t{job.window.kernel_height} * job.window.kernel_width.value;
      std::int64_t turns =
          kind == gpu::Kind::kPick
              ? 0
              : job.depth / (launch.kernel.bytes && kind == gpu::Kind::kProduct ? 4 : 1) + 3 * taps;
      if (kind == gpu::Kind::kSoftmax) turns = std::int64_t{3} * job.columns / launch.kernel.lanes;
      if (job.routine == gpu::kRowRoutine || job.routine == gpu::kColumnRoutine)
        turns = std::int64_t{7} * job.columns / job.lanes;
      if (kind == gpu::Kind::kAttention)
        turns = gpu::divide_up(job.depth, 4) * (job.channels.value / 4 + 16);
      if (kind == gpu::Kind::kBytes && job.operation == gpu::kConvolve)
        turns += taps * gpu::divide_up(job.channels.value, 4);
      if (turns > 60'000) {
        throw sdk::Unsupported(
            "a layer sums over too many elements for lavapipe, which cuts long loops short");
      }
    }
  }
}

Block Device::upload(std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  Block block = memory_.allocate(bytes);
  if (block->mapped != nullptr) {
    // The block may be uncached, and packing reads and writes here and there.
    std::vector<std::byte> content(bytes);
    fill(content.data());
    std::ranges::copy(content, block->mapped);
    return block;
  }
  const Block mapped = pinned_.allocate(bytes);
  std::fill_n(mapped->mapped, bytes, std::byte{});
  fill(mapped->mapped);
  const std::lock_guard lock(uploading_);
  uploads_.copy(*mapped, *block, bytes);
  uploads_.finish();
  return block;
}

Block Device::resident(const gpu::ConstantBlock& block) {
  if (block.bytes == 0) return std::make_shared<Range>();
  return constants_.get(block.key, [&] {
    host_.log(TANDEM_LOG_DEBUG, "packing " + std::to_string(block.bytes) + " bytes of constants");
    return upload(block.bytes, [&](std::byte* content) {
      host_.parallel_for(block.parts.size(), [&](std::size_t i) {
        const auto& [offset, storage] = block.parts[i];
        storage.fill(content + offset);
      });
    });
  });
}

void Device::run(const gpu::LaunchPlan& plan, gpu::Spaces& memory) {
  const std::vector<std::byte>& content = memory[gpu::kConstants];
  const Block constants =
      upload(content.size(), [&](std::byte* block) { std::ranges::copy(content, block); });
  Program(*this, plan, {constants}).run(memory);
}

std::vector<double> Device::measure(const gpu::LaunchPlan& plan, int repeats) {
  std::size_t bytes = 0;
  for (const gpu::Launch& launch : plan.launches) bytes = std::max(bytes, launch.constants.bytes);
  return Program(*this, plan, {memory_.allocate(bytes)}).measure(repeats);
}

std::unique_ptr<sdk::Queue> Device::create_queue() {
  return std::make_unique<Queue>(context_, pipelines_, pinned_);
}

std::unique_ptr<sdk::Buffer> Device::allocate(std::size_t bytes) {
  if (!shares_memory()) return std::make_unique<Buffer>(memory_.allocate(bytes));
  Block block = handed_over_.allocate(bytes);
  // What its last owner left in the host's caches must not land on the device's results.
  flush(context_, *block, block->bytes);
  return std::make_unique<Buffer>(std::move(block));
}

std::unique_ptr<sdk::Buffer> Device::import(void* address, std::size_t bytes, std::int32_t access) {
  std::optional<Range> range = shares_memory() ? pinned_.find(address, bytes) : std::nullopt;
  if (!range || reinterpret_cast<std::uintptr_t>(address) % kBlockAlignment != 0)
    throw sdk::Unsupported("the device works in place only on aligned memory that it allocated");
  // Shaders write whole words, and the host may be working on the bytes that follow.
  if (access != TANDEM_ACCESS_READ && bytes % 4 != 0)
    throw sdk::Unsupported("the memory ends within a word");
  range->bytes = gpu::round_up(static_cast<std::int64_t>(bytes), kBlockAlignment);
  return std::make_unique<Buffer>(std::make_shared<Range>(*range));
}

void* Device::allocate_pinned(std::size_t bytes) {
  if (context_.hardware().host_memory != HostMemory::kCached)
    throw sdk::Unsupported("the device has no memory that is both cached and coherent");
  const Block block = pinned_.allocate(bytes);
  const std::lock_guard lock(mutex_);
  return lent_.emplace(block->mapped, block).first->first;
}

void Device::release_pinned(void* address) noexcept {
  const std::lock_guard lock(mutex_);
  lent_.erase(address);
}

}  // namespace tandem::vulkan

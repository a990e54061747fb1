#include "opencl/device.hpp"

#include <algorithm>
#include <utility>

#include "opencl/queue.hpp"

namespace tandem::opencl {

Device::Device(const Hardware& hardware, const Settings& settings, gpu::Tuning& tuning,
               gpu::Refusals& refusals, const sdk::Host& host)
    : host_(host),
      tuning_(tuning),
      refusals_(refusals),
      context_(hardware, host),
      library_(context_, host, settings.cache),
      kernels_(*this, host, settings.cache) {}

std::unique_ptr<sdk::Program> Device::compile(const sdk::Graph& graph) {
  std::vector<SharedMemory> constants;
  const auto pack = [&](const gpu::LaunchPlan& plan) {
    constants.assign(plan.launches.size(), nullptr);
    context_.for_each(constants.size(),
                      [&](std::size_t i) { constants[i] = resident(plan.launches[i].constants); });
  };
  gpu::LaunchPlan plan =
      gpu::plan_partition(graph, gpu::LayerPlan(graph), kernels_, tuning_, refusals_, host_, pack)
          .plan;
  return std::make_unique<Program>(context_, library_, std::move(plan), std::move(constants));
}

std::unique_ptr<sdk::Program> Device::compile_open(const sdk::Graph& graph,
                                                   const sdk::OpenShapes& open) {
  auto shapes = std::make_unique<gpu::OpenPlan>(graph, open, kernels_, tuning_, refusals_, host_);
  gpu::ShapeWorkspace workspace;
  gpu::LaunchPlan typical = shapes->plan(graph, workspace);
  std::vector constants{resident(shapes->take_constants())};
  return std::make_unique<Program>(context_, library_, std::move(typical), std::move(constants),
                                   std::move(shapes));
}

SharedMemory Device::resident(const gpu::ConstantBlock& block) {
  return constants_.get(block.key, [&] {
    host_.log(TANDEM_LOG_DEBUG, "packing " + std::to_string(block.bytes) + " bytes of constants");
    SharedMemory memory = context_.allocate(block.bytes, CL_MEM_READ_ONLY);
    context_.for_each(block.parts.size(), [&](std::size_t i) {
      const auto& [offset, storage] = block.parts[i];
      std::vector<std::byte> content(storage.bytes());
      storage.fill(content.data());
      context_.write_now(memory.get(), offset, content);
    });
    return memory;
  });
}

void Device::run(const gpu::LaunchPlan& plan, gpu::Spaces& memory) {
  const SharedMemory constants = context_.upload(memory[gpu::kConstants], CL_MEM_READ_ONLY);
  Program(context_, library_, plan, {constants}).run(memory);
}

std::vector<double> Device::measure(const gpu::LaunchPlan& plan, int repeats) {
  std::size_t bytes = 0;
  for (const gpu::Launch& launch : plan.launches) bytes = std::max(bytes, launch.constants.bytes);
  return Program(context_, library_, plan, {context_.allocate(bytes)}).measure(repeats);
}

std::unique_ptr<sdk::Queue> Device::create_queue() { return std::make_unique<Queue>(context_); }

std::unique_ptr<sdk::Buffer> Device::allocate(std::size_t bytes) {
  const cl_mem_flags flags = CL_MEM_READ_WRITE | (shares_memory() ? CL_MEM_ALLOC_HOST_PTR : 0);
  return std::make_unique<Buffer>(context_, bytes, flags, nullptr);
}

std::unique_ptr<sdk::Buffer> Device::import(void* address, std::size_t bytes, std::int32_t access) {
  OwnedMemory pinned;
  if (in_place() == InPlace::kOwnMemory) pinned = context_.pinned_buffer(address, bytes);
  if (!pinned && in_place() != InPlace::kAnyMemory)
    throw sdk::Unsupported("the device cannot work on this memory in place");
  const std::size_t alignment = context_.hardware().alignment;
  if (!pinned && reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    throw sdk::Unsupported("the address is no multiple of " + std::to_string(alignment));
  }
  const cl_mem_flags use = access == TANDEM_ACCESS_READ ? CL_MEM_READ_ONLY : CL_MEM_READ_WRITE;
  const auto range = std::make_shared<const std::span<const std::byte>>(
      static_cast<const std::byte*>(address), bytes);
  const std::lock_guard lock(mutex_);
  std::erase_if(borrowed_, [](const auto& other) { return other.expired(); });
  for (const auto& entry : borrowed_) {
    // OpenCL leaves commands on two buffers over the same memory undefined.
    const auto other = entry.lock();
    if (other && other->data() < range->data() + bytes &&
        range->data() < other->data() + other->size()) {
      throw sdk::Unsupported("another buffer lies over this memory");
    }
  }
  auto buffer = pinned
                    ? std::make_unique<Buffer>(context_, std::move(pinned), address)
                    : std::make_unique<Buffer>(context_, bytes, use | CL_MEM_USE_HOST_PTR, address);
  borrowed_.push_back(buffer->borrowed = range);
  return buffer;
}

std::align_val_t Device::import_alignment() const {
  return std::align_val_t{std::max<std::size_t>(context_.hardware().alignment, 4096)};
}

void* Device::allocate_pinned(std::size_t bytes) {
  if (in_place() == InPlace::kAnyMemory) return ::operator new(bytes, import_alignment());
  if (shares_memory() && in_place() == InPlace::kNone)
    throw sdk::Unsupported("the device copies all memory alike");
  return context_.allocate_pinned(bytes);
}

void Device::release_pinned(void* address) noexcept {
  if (in_place() == InPlace::kAnyMemory) return ::operator delete(address, import_alignment());
  context_.release_pinned(address);
}

}  // namespace tandem::opencl

#include "commands.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace tandem::vulkan {
namespace {

constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kAccesses =
    kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// Beyond this, a transfer is better left to the copy engine, which works beside the shaders.
constexpr std::size_t kMostMovedBytes = std::size_t{2} << 20;

constexpr std::uint32_t kSetsInAPool = 64;

void record_barrier(VkCommandBuffer buffer, VkPipelineStageFlags stages, VkAccessFlags accesses) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  vkCmdPipelineBarrier(buffer, kStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

Commands::Commands(const Context& context, const Pipelines& pipelines)
    : context_(context),
      pipelines_(pipelines),
      pool_("vkCreateCommandPool", vkCreateCommandPool, context_.device(),
            VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = context.hardware().family_index}) {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(context_.device(), &info, &buffer_), "vkAllocateCommandBuffers");
}

void Commands::begin() {
  check(vkResetCommandPool(context_.device(), pool_.get(), 0), "vkResetCommandPool");
  for (const auto& pool : set_pools_)
    check(vkResetDescriptorPool(context_.device(), pool.get(), 0), "vkResetDescriptorPool");
  sets_ = 0;
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(buffer_, &info), "vkBeginCommandBuffer");
}

void Commands::barrier() { record_barrier(buffer_, kStages, kAccesses); }

template <class Constants>
void Commands::dispatch(VkPipeline pipeline, const Constants& constants, std::int64_t groups) {
  vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vkCmdPushConstants(buffer_, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                     &constants);
  vkCmdDispatch(buffer_, groups, 1, 1);
}

bool Commands::can_move(const Range& range, std::size_t bytes) const {
  return !context_.hardware().is_basic && bytes <= kMostMovedBytes &&
         (range.address | bytes) % 4 == 0;
}

void Commands::move(const Move& words) {
  dispatch(pipelines_.mover(), words, gpu::divide_up(words.words, kMoveThreads));
}

void Commands::copy(const Range& from, const Range& to, std::size_t bytes) {
  if (bytes == 0) return;
  if (can_move(from, bytes) && can_move(to, bytes))
    return move({from.address, to.address, static_cast<std::uint32_t>(bytes / 4), 0});
  const VkBufferCopy region{from.offset, to.offset, bytes};
  vkCmdCopyBuffer(buffer_, from.buffer, to.buffer, 1, &region);
}

void Commands::fill(const Range& range, std::uint32_t word) {
  if (can_move(range, range.bytes))
    return move({0, range.address, static_cast<std::uint32_t>(range.bytes / 4), word});
  vkCmdFillBuffer(buffer_, range.buffer, range.offset, range.bytes, word);
}

VkDescriptorSet Commands::new_set() {
  if (sets_ == set_pools_.size() * kSetsInAPool) {
    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                    kSetsInAPool * kBoundBuffers};
    set_pools_.emplace_back(
        "vkCreateDescriptorPool", vkCreateDescriptorPool, context_.device(),
        VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = kSetsInAPool,
                                   .poolSizeCount = 1,
                                   .pPoolSizes = &size});
  }
  VkDescriptorSetLayout layout = pipelines_.set_layout();
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                         set_pools_[sets_++ / kSetsInAPool].get(), 1, &layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  check(vkAllocateDescriptorSets(context_.device(), &info, &set), "vkAllocateDescriptorSets");
  return set;
}

void Commands::bind_buffers(const LaunchMemory& memory) {
  const auto describe = [&](const Range& range) {
    // Every descriptor must name some buffer.
    const Range& named = range.bytes > 0 ? range : memory.arena;
    return VkDescriptorBufferInfo{named.buffer, named.offset, named.bytes};
  };
  const std::array<VkDescriptorBufferInfo, kBoundBuffers> buffers{
      describe(memory.arena),  describe(memory.constants), describe(memory.input),
      describe(memory.output), describe(memory.jobs),      describe(memory.counters)};
  VkDescriptorSet set = new_set();
  for (std::uint32_t binding = 0, first = 0; binding < kBindingSizes.size(); ++binding) {
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set,
                                     .dstBinding = binding,
                                     .descriptorCount = kBindingSizes[binding],
                                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                     .pBufferInfo = &buffers[first]};
    vkUpdateDescriptorSets(context_.device(), 1, &write, 0, nullptr);
    first += kBindingSizes[binding];
  }
  vkCmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, 1, &set,
                          0, nullptr);
}

void Commands::launch(const gpu::Launch& launch, const gpu::LaunchPart& part,
                      const LaunchMemory& memory) {
  if (context_.hardware().is_basic) bind_buffers(memory);
  Arguments arguments{.arena = memory.arena.address,
                      .constants = memory.constants.address,
                      .input = memory.input.address,
                      .output = memory.output.address,
                      .jobs = memory.jobs.address,
                      .owners = memory.jobs.address + launch.jobs.size() * sizeof(gpu::Job),
                      .counters = memory.counters.address};
  arguments.first_groups.fill(std::numeric_limits<std::int32_t>::max());
  if (!launch.kernel.chained)
    std::ranges::transform(launch.jobs, arguments.first_groups.begin(), &gpu::Job::first_group);
  const std::int64_t most = context_.hardware().properties.limits.maxComputeWorkGroupCount[0];
  for (std::int64_t done = 0; done < part.groups; done += most) {
    arguments.skipped_groups = static_cast<std::int32_t>(part.first_group + done);
    dispatch(pipelines_.of(launch.kernel), arguments, std::min(part.groups - done, most));
  }
}

void Commands::end() {
  record_barrier(buffer_, kStages | VK_PIPELINE_STAGE_HOST_BIT,
                 kAccesses | VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(vkEndCommandBuffer(buffer_), "vkEndCommandBuffer");
}

}  // namespace tandem::vulkan

#include "commands.hpp"

#include <algorithm>

namespace tandem::vulkan {
namespace {

constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kAccesses =
    kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// Beyond this, a transfer is better left to the copy engine, which works beside the shaders.
constexpr std::size_t kMostMovedBytes = std::size_t{2} << 20;

bool can_move(const Range& range, std::size_t bytes) {
  return bytes <= kMostMovedBytes && (range.address | bytes) % 4 == 0;
}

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

void Commands::launch(const gpu::Kernel& kernel, Arguments arguments, std::int64_t groups) {
  const std::int64_t most = context_.hardware().properties.limits.maxComputeWorkGroupCount[0];
  for (std::int64_t done = 0; done < groups; done += most) {
    arguments.skipped_groups = static_cast<std::int32_t>(done);
    dispatch(pipelines_.of(kernel), arguments, std::min(groups - done, most));
  }
}

void Commands::end() {
  record_barrier(buffer_, kStages | VK_PIPELINE_STAGE_HOST_BIT,
                 kAccesses | VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(vkEndCommandBuffer(buffer_), "vkEndCommandBuffer");
}

}  // namespace tandem::vulkan

#include "commands.hpp"

namespace tandem::vulkan {
namespace {

constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kAccesses =
    kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

void record_barrier(VkCommandBuffer buffer, VkPipelineStageFlags stages, VkAccessFlags accesses) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  vkCmdPipelineBarrier(buffer, kStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

Commands::Commands(const Context& context)
    : device_(context.device()),
      pool_("vkCreateCommandPool", vkCreateCommandPool, device_,
            VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = context.hardware().family_index}) {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(device_, &info, &buffer_), "vkAllocateCommandBuffers");
}

void Commands::begin() {
  check(vkResetCommandPool(device_, pool_.get(), 0), "vkResetCommandPool");
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(buffer_, &info), "vkBeginCommandBuffer");
}

void Commands::barrier() { record_barrier(buffer_, kStages, kAccesses); }

void Commands::copy(const Range& from, const Range& to, std::size_t bytes) {
  const VkBufferCopy region{from.offset, to.offset, bytes};
  if (bytes > 0) vkCmdCopyBuffer(buffer_, from.buffer, to.buffer, 1, &region);
}

void Commands::fill(const Range& range, std::uint32_t word) {
  vkCmdFillBuffer(buffer_, range.buffer, range.offset, range.bytes, word);
}

void Commands::end() {
  record_barrier(buffer_, kStages | VK_PIPELINE_STAGE_HOST_BIT,
                 kAccesses | VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(vkEndCommandBuffer(buffer_), "vkEndCommandBuffer");
}

}  // namespace tandem::vulkan

// Pooled memory. A driver allows few allocations and makes them slowly, so blocks are cut from
// slabs.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "context.hpp"
#include "gpu/memory_account.hpp"

namespace tandem::vulkan {

constexpr std::size_t kBlockAlignment = 256;
constexpr VkMemoryPropertyFlags kCoherentMemory =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCachedMemory =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

struct Range {
  Range from(std::size_t skipped) const;

  VkBuffer buffer = VK_NULL_HANDLE;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  VkDeviceAddress address = 0;
  std::byte* mapped = nullptr;                 ///< Null if the host cannot reach it.
  std::uint64_t slab = 0;                      ///< Its serial.
  VkDeviceMemory incoherent = VK_NULL_HANDLE;  ///< Its memory, if that needs the next two.
};

/// After the host has written the first bytes of a range, and before it reads them.
void flush(const Context& context, const Range& range, std::size_t bytes);
void invalidate(const Context& context, const Range& range, std::size_t bytes);

/// Goes back to its pool with its last owner.
using Block = std::shared_ptr<const Range>;

class Pool : public sdk::Object {
 public:
  /// Uses the first type of memory that has the `needed` properties, and if possible the `wanted`.
  Pool(const Context& context, VkMemoryPropertyFlags needed, VkMemoryPropertyFlags wanted,
       const gpu::MemoryAccount* account = nullptr);
  ~Pool() override;

  /// At least `bytes`, in whole units of the alignment.
  Block allocate(std::size_t bytes);
  /// The range that is mapped at this address, if it is the pool's.
  std::optional<Range> find(const void* address, std::size_t bytes) const;
  void free_spare_slabs();

 private:
  class Slab;

  std::size_t slab_bytes() const;
  void release(Slab& slab, const Range& range);

  const Context& context_;
  VkMemoryPropertyFlags needed_;
  VkMemoryPropertyFlags wanted_;
  const gpu::MemoryAccount* account_;  ///< Null for the host's memory.
  mutable std::mutex mutex_;
  std::list<Slab> slabs_;
};

}  // namespace tandem::vulkan

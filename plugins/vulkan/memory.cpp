#include "memory.hpp"

#include <algorithm>
#include <map>
#include <string>

#include "gpu/view.hpp"

namespace tandem::vulkan {
namespace {

constexpr std::size_t kSlabBytes = std::size_t{16} << 20;

std::uint32_t memory_type(const Hardware& hardware, std::uint32_t allowed,
                          VkMemoryPropertyFlags needed, VkMemoryPropertyFlags wanted) {
  for (const VkMemoryPropertyFlags flags : {needed | wanted, needed}) {
    for (std::uint32_t i = 0; i < hardware.memory.memoryTypeCount; ++i) {
      if ((allowed >> i & 1) != 0 &&
          (hardware.memory.memoryTypes[i].propertyFlags & flags) == flags)
        return i;
    }
  }
  throw sdk::Failure(TANDEM_FAILED, "the device has no memory for storage buffers");
}

VkBufferUsageFlags buffer_usage(const Hardware& hardware) {
  const VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  return hardware.is_basic ? usage : usage | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
}

void maintain_caches(PFN_vkFlushMappedMemoryRanges maintain, const Context& context,
                     const Range& range, std::size_t bytes) {
  if (range.incoherent == VK_NULL_HANDLE || bytes == 0) return;
  const VkMappedMemoryRange lines{
      VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, range.incoherent, range.offset,
      static_cast<VkDeviceSize>(gpu::round_up(static_cast<std::int64_t>(bytes), kBlockAlignment))};
  check(maintain(context.device(), 1, &lines), "maintaining the host's caches");
}

}  // namespace

void flush(const Context& context, const Range& range, std::size_t bytes) {
  maintain_caches(vkFlushMappedMemoryRanges, context, range, bytes);
}

void invalidate(const Context& context, const Range& range, std::size_t bytes) {
  maintain_caches(vkInvalidateMappedMemoryRanges, context, range, bytes);
}

/// One allocation, with one buffer over all of it.
class Pool::Slab {
 public:
  Slab(const Pool& pool, std::size_t bytes)
      : charge_(pool.account_ != nullptr ? pool.account_->charge(bytes) : nullptr),
        buffer_("vkCreateBuffer", vkCreateBuffer, pool.context_.device(),
                VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = bytes + kBlockAlignment,
                                   .usage = buffer_usage(pool.context_.hardware())}),
        memory_("vkAllocateMemory", vkAllocateMemory, pool.context_.device(), allocation(pool)) {
    VkDevice device = pool.context_.device();
    const Hardware& hardware = pool.context_.hardware();
    check(vkBindBufferMemory(device, buffer_.get(), memory_.get(), 0), "vkBindBufferMemory");
    const VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                         buffer_.get()};
    void* mapped = nullptr;
    if ((pool.needed_ & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) != 0) {
      check(vkMapMemory(device, memory_.get(), 0, VK_WHOLE_SIZE, 0, &mapped), "vkMapMemory");
    }
    whole_ = {buffer_.get(),
              0,
              bytes + kBlockAlignment,
              hardware.is_basic ? 0 : pool.context_.functions().get_buffer_address(device, &info),
              static_cast<std::byte*>(mapped),
              new_serial(),
              pool.needed_ == kCachedMemory ? memory_.get() : VK_NULL_HANDLE};
    // A driver may map at any multiple of 64.
    whole_ = whole_.from(-reinterpret_cast<std::uintptr_t>(mapped) % kBlockAlignment);
    const VkPhysicalDeviceLimits& limits = hardware.properties.limits;
    if ((hardware.is_basic && whole_.offset % limits.minStorageBufferOffsetAlignment != 0) ||
        (pool.needed_ == kCachedMemory && whole_.offset % limits.nonCoherentAtomSize != 0)) {
      throw sdk::Failure(TANDEM_FAILED, "the driver maps memory at less than its own alignment");
    }
    whole_.bytes = gaps_[0] = bytes;
  }

  const Range& whole() const { return whole_; }
  bool is_unused() const { return gaps_.contains(0) && gaps_.at(0) == whole_.bytes; }

  std::optional<Range> take(std::size_t bytes) {
    const auto gap =
        std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= bytes; });
    if (gap == gaps_.end()) return std::nullopt;
    Range range = whole_.from(gap->first);
    range.bytes = bytes;
    if (gap->second > bytes) gaps_[gap->first + bytes] = gap->second - bytes;
    gaps_.erase(gap);
    return range;
  }

  void give_back(const Range& range) {
    const auto gap = gaps_.emplace(range.offset - whole_.offset, range.bytes).first;
    const auto join_next = [&](auto first) {
      const auto next = std::next(first);
      if (next == gaps_.end() || first->first + first->second != next->first) return;
      first->second += next->second;
      gaps_.erase(next);
    };
    join_next(gap);
    if (gap != gaps_.begin()) join_next(std::prev(gap));
  }

 private:
  VkMemoryAllocateInfo allocation(const Pool& pool) const {
    static constexpr VkMemoryAllocateFlagsInfo kAddressed{
        VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(pool.context_.device(), buffer_.get(), &needs);
    return {
        VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        pool.context_.hardware().is_basic ? nullptr : &kAddressed, needs.size,
        memory_type(pool.context_.hardware(), needs.memoryTypeBits, pool.needed_, pool.wanted_)};
  }

  gpu::MemoryCharge charge_;
  Owned<VkBuffer, vkDestroyBuffer> buffer_;
  Owned<VkDeviceMemory, vkFreeMemory> memory_;
  Range whole_;
  std::map<std::size_t, std::size_t> gaps_;  ///< Their lengths by their starts.
};

Range Range::from(std::size_t skipped) const {
  return {buffer,
          offset + skipped,
          bytes - skipped,
          address + skipped,
          mapped == nullptr ? nullptr : mapped + skipped,
          slab,
          incoherent};
}

Pool::Pool(const Context& context, VkMemoryPropertyFlags needed, VkMemoryPropertyFlags wanted,
           const gpu::MemoryAccount* account)
    : context_(context), needed_(needed), wanted_(wanted), account_(account) {}

Pool::~Pool() = default;

// What is unused in a slab counts against the limit too.
std::size_t Pool::slab_bytes() const {
  constexpr std::uint64_t kSlabsInALimit = 32;
  if (account_ == nullptr) return kSlabBytes;
  return std::min<std::uint64_t>(
      kSlabBytes, account_->limit() / kSlabsInALimit / kBlockAlignment * kBlockAlignment);
}

void Pool::free_spare_slabs() {
  const std::lock_guard lock(mutex_);
  slabs_.remove_if([](const Slab& slab) { return slab.is_unused(); });
}

Block Pool::allocate(std::size_t bytes) {
  if (const std::size_t most = context_.hardware().limits.max_buffer_bytes; bytes > most) {
    throw sdk::Failure(TANDEM_OUT_OF_MEMORY,
                       "a buffer of " + std::to_string(bytes) +
                           " bytes is needed, but the most that the device allows is " +
                           std::to_string(most));
  }
  bytes =
      gpu::round_up(std::max<std::int64_t>(static_cast<std::int64_t>(bytes), 1), kBlockAlignment);
  std::unique_lock lock(mutex_);
  for (auto slab = slabs_.begin();; ++slab) {
    if (slab == slabs_.end()) slab = slabs_.emplace(slab, *this, std::max(bytes, slab_bytes()));
    const std::optional<Range> range = slab->take(bytes);
    if (!range) continue;
    lock.unlock();
    return {new Range(*range), [this, slab](const Range* done) {
              release(*slab, *done);
              delete done;
            }};
  }
}

void Pool::release(Slab& slab, const Range& range) {
  const std::lock_guard lock(mutex_);
  slab.give_back(range);
  // One spare slab saves a program that allocates and frees in a loop from the driver.
  if (slab.is_unused() &&
      (slab.whole().bytes > slab_bytes() || std::ranges::count_if(slabs_, &Slab::is_unused) > 1)) {
    slabs_.remove_if([&](const Slab& other) { return &other == &slab; });
  }
}

std::optional<Range> Pool::find(const void* address, std::size_t bytes) const {
  const std::lock_guard lock(mutex_);
  for (const Slab& slab : slabs_) {
    const Range& whole = slab.whole();
    const std::uintptr_t distance =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(whole.mapped);
    if (distance < whole.bytes && bytes <= whole.bytes - distance) return whole.from(distance);
  }
  return std::nullopt;
}

}  // namespace tandem::vulkan

// Working memory that a device's programs borrow for one run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "simd/runtime/memory.hpp"

namespace tandem::simd {

/// The block that came back last goes out first, so the many partitions of a split plan all work in
/// one that is still in the cache.
class ScratchPool {
  struct Block {
    std::shared_ptr<float> memory;
    std::size_t floats = 0;
  };

 public:
  class Loan {
   public:
    Loan(ScratchPool& pool, std::size_t floats) : pool_(pool) {
      if (const std::lock_guard lock(pool.mutex_); !pool.idle_.empty()) {
        block_ = std::move(pool.idle_.back());
        pool.idle_.pop_back();
      }
      if (!block_.memory || block_.floats < floats) {
        // Room to spare, or ever larger shapes would each fault all their pages in anew. A page
        // takes no memory until it is touched.
        constexpr std::size_t kMostSpareFloats = std::size_t{64} << 20;
        const std::size_t room =
            floats + (block_.memory ? std::min(2 * floats, kMostSpareFloats) : 0);
        block_ = {};
        block_ = {allocate_floats(room), room};
      }
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      const std::lock_guard lock(pool_.mutex_);
      pool_.idle_.push_back(std::move(block_));
    }

    float* data() const { return block_.memory.get(); }

   private:
    ScratchPool& pool_;
    Block block_;
  };

 private:
  std::mutex mutex_;
  std::vector<Block> idle_;
};

}  // namespace tandem::simd

// A runtime's share of the process's one pool of TBB workers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace tandem::backends {

class ThreadPool {
 public:
  /// 0 means every core that the process may use, which is also the most.
  explicit ThreadPool(unsigned threads);
  ~ThreadPool();

  unsigned thread_count() const { return thread_count_; }
  void parallel_for(std::uint64_t count, void (*body)(void*, std::uint64_t), void* context);
  /// TBB work that `body` starts stays within this pool.
  void execute(const std::function<void()>& body);

 private:
  struct Arena;

  unsigned thread_count_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace tandem::backends

// A runtime's share of the process's one pool of TBB workers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/cores.hpp"

namespace tandem {
class JobThread;
}

namespace tandem::backends {

/// Within the affinity mask and any container's limit.
unsigned usable_cores();

class ThreadPool {
 public:
  /// 0 means every core that the process may use, which is also the most.
  explicit ThreadPool(unsigned threads);
  /// A thread bound to each of these cores.
  explicit ThreadPool(const Cores& cores);
  ~ThreadPool();

  const Cores& cores() const { return cores_; }
  /// With cores of its own, the thread that must start its work. Otherwise null.
  JobThread* driver() const { return driver_.get(); }

  unsigned thread_count() const { return thread_count_; }
  void parallel_for(std::uint64_t count, void (*body)(void*, std::uint64_t), void* context);
  /// Has the workers spin until the next `parallel_for`, or for so long. They do nothing else.
  void keep_awake(double nanoseconds);
  /// TBB work that `body` starts stays within this pool.
  void execute(const std::function<void()>& body);

 private:
  struct Arena;

  unsigned thread_count_;
  Cores cores_;
  std::unique_ptr<Arena> arena_;
  std::unique_ptr<JobThread> driver_;
};

}  // namespace tandem::backends

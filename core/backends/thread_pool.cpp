#include "backends/thread_pool.hpp"

#include <fmt/core.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <tbb/task_scheduler_observer.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>

#include "base/clock.hpp"
#include "base/handover.hpp"
#include "base/job_thread.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

// Of all pools, since a worker that is kept awake for one may be needed by another.
constinit std::atomic<unsigned> loops_started = 0;

unsigned usable_threads(unsigned wanted) {
  const auto cores = usable_cores();
  if (wanted > cores) {
    log_warning(fmt::format("{} threads were asked for, but the process may use only {} cores",
                            wanted, cores));
  }
  return wanted == 0 || wanted > cores ? cores : wanted;
}

/// Workers wander between arenas, so each is bound as it enters this one and freed as it leaves.
class Binder : public tbb::task_scheduler_observer {
 public:
  Binder(tbb::task_arena& arena, const Cores& cores) : task_scheduler_observer(arena), own_(cores) {
    hand_over(this);
    observe(true);
  }
  ~Binder() override {
    // A worker that is still inside would stay bound for good. An idle one leaves in moments.
    for (int polls = 0; workers_inside_ != 0 && polls < 1000; ++polls) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    observe(false);
    take_over(this);
  }

  void on_scheduler_entry(bool is_worker) override {
    if (is_worker) rebind(own_, 1);
  }
  void on_scheduler_exit(bool is_worker) override {
    if (is_worker) rebind(all_, -1);
  }

 private:
  void rebind(const Cores& cores, int arrivals) {
    take_over(this);
    bind_this_thread(cores);
    workers_inside_ += arrivals;
    hand_over(this);
  }

  std::atomic<int> workers_inside_ = 0;
  const Cores own_;
  const Cores all_ = allowed_cores();
};

}  // namespace

unsigned usable_cores() {
  static const std::optional<unsigned> limit = container_core_limit();
  const auto cores = static_cast<unsigned>(tbb::info::default_concurrency());
  return std::min(cores, limit.value_or(cores));
}

struct ThreadPool::Arena : tbb::task_arena {
  explicit Arena(unsigned threads) : task_arena(static_cast<int>(threads)) { initialize(); }

  std::optional<Binder> binder;
};

ThreadPool::ThreadPool(unsigned threads)
    : thread_count_(usable_threads(threads)), arena_(std::make_unique<Arena>(thread_count_)) {}

ThreadPool::ThreadPool(const Cores& cores) : ThreadPool(static_cast<unsigned>(cores.size())) {
  cores_ = cores;
  arena_->binder.emplace(*arena_, cores);
  driver_ = std::make_unique<JobThread>(cores);
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::parallel_for(std::uint64_t count, void (*body)(void*, std::uint64_t),
                              void* context) {
  if (count == 1 || thread_count_ == 1) {
    for (std::uint64_t i = 0; i < count; ++i) body(context, i);
    return;
  }
  loops_started.fetch_add(1, std::memory_order_relaxed);
  execute([&] {
    char start = 0;
    char end = 0;
    hand_over(&start);
    // Without isolation, a thread that waits here could take up a whole other partition.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(std::uint64_t{0}, count, [&](std::uint64_t i) {
        take_over(&start);
        body(context, i);
        hand_over(&end);
      });
    });
    take_over(&end);
  });
}

void ThreadPool::keep_awake(double nanoseconds) {
  const auto spin = [bedtime = now_ns() + nanoseconds,
                     loops = loops_started.load(std::memory_order_relaxed)] {
    while (loops_started.load(std::memory_order_relaxed) == loops && now_ns() < bedtime) {
    }
  };
  for (unsigned worker = 1; worker < thread_count_; ++worker) arena_->enqueue(spin);
}

// When the arena is full, another thread runs the body.
void ThreadPool::execute(const std::function<void()>& body) {
  char place = 0;
  hand_over(&place);
  arena_->execute([&] {
    take_over(&place);
    body();
    hand_over(&place);
  });
  take_over(&place);
}

}  // namespace tandem::backends

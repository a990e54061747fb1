#include "backends/thread_pool.hpp"

#include <fmt/core.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "base/handover.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

unsigned usable_threads(unsigned wanted) {
  const auto cores = static_cast<unsigned>(tbb::info::default_concurrency());
  if (wanted > cores) {
    log_warning(fmt::format("{} threads were asked for, but the process may use only {} cores",
                            wanted, cores));
  }
  return wanted == 0 || wanted > cores ? cores : wanted;
}

}  // namespace

struct ThreadPool::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

ThreadPool::ThreadPool(unsigned threads)
    : thread_count_(usable_threads(threads)),
      arena_(std::make_unique<Arena>(static_cast<int>(thread_count_))) {
  arena_->initialize();
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::parallel_for(std::uint64_t count, void (*body)(void*, std::uint64_t),
                              void* context) {
  if (count == 1 || thread_count_ == 1) {
    for (std::uint64_t i = 0; i < count; ++i) body(context, i);
    return;
  }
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

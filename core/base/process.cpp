#include "base/process.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "base/fail.hpp"

namespace tandem {
namespace {

struct Holder {
  std::shared_ptr<void> object;
  ProcessCheck process;
  Holder* next_abandoned = nullptr;
};

std::atomic<bool> exiting;
// Kept reachable, so that a leak checker does not blame the application.
std::atomic<Holder*> abandoned;

void release(Holder* holder) {
  if (exiting || holder->process.in_forked_child()) {
    holder->next_abandoned = abandoned.exchange(holder);
  } else {
    delete holder;
  }
}

}  // namespace

ProcessCheck::ProcessCheck() : owner_(getpid()) {}

bool ProcessCheck::in_forked_child() const { return getpid() != owner_; }

void ProcessCheck::require_same_process() const {
  if (in_forked_child()) {
    fail("a runtime or model cannot be used after fork(); create it in the process that uses it");
  }
}

std::shared_ptr<void> hold_unless_stranded(std::shared_ptr<void> object) {
  // Exit runs this before the destructor of any static that exists by now.
  [[maybe_unused]] static const int registered = std::atexit([] { exiting = true; });
  return {new Holder{std::move(object)}, release};
}

}  // namespace tandem

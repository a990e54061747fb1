#include "base/cancellation.hpp"

#include <tandem/error.hpp>
#include <utility>

namespace tandem {
namespace {

thread_local const CancellationScope* innermost_scope = nullptr;

}  // namespace

CancellationScope::CancellationScope(std::stop_token stop)
    : stop_(std::move(stop)), outer_(std::exchange(innermost_scope, this)) {}

CancellationScope::~CancellationScope() { innermost_scope = outer_; }

void throw_if_cancelled() {
  for (const CancellationScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->stop_.stop_requested()) throw Cancelled();
  }
}

}  // namespace tandem

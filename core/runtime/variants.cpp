#include "runtime/variants.hpp"

#include <algorithm>

#include "base/cancellation.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

// Beside the first engine. In a stage, each set of empty inputs needs one.
constexpr std::size_t kMostVariants = 8;
constexpr std::size_t kMostStageVariants = 32;

}  // namespace

Variants::Variants(std::shared_ptr<Internals::RuntimeState> runtime,
                   std::shared_ptr<Compiler> compiler, BuildFor build_for)
    : runtime_(std::move(runtime)),
      compiler_(std::move(compiler)),
      build_for_(std::move(build_for)) {}

Engine* Variants::first() const {
  const std::lock_guard lock(looking_up_);
  return entries_.empty() ? nullptr : entries_[0].engine.get();
}

std::uint64_t Variants::bytes_copied() const {
  const std::lock_guard lock(looking_up_);
  std::uint64_t bytes = bytes_copied_by_dropped_;
  for (const Entry& entry : entries_) bytes += entry.engine->bytes_copied();
  return bytes;
}

Variants::Match Variants::find(std::span<const Tensor> inputs, std::uint64_t after) {
  for (Match match{.number = after};;) {
    std::unique_lock lock(looking_up_);
    const auto next = std::ranges::upper_bound(entries_, match.number, {}, &Entry::number);
    if (next == entries_.end()) return {};
    std::shared_ptr<Engine> engine = next->engine;
    match.number = next->number;
    lock.unlock();

    match.sizing = engine->size_for(inputs);
    if (!match.sizing) continue;
    match.engine = std::move(engine);
    if (match.number == 1) return match;
    lock.lock();
    const auto entry = std::ranges::find(entries_, match.number, &Entry::number);
    if (entry != entries_.end()) entry->last_used = ++uses_;
    return match;
  }
}

Variants::Match Variants::find_or_make(std::span<const Tensor> inputs, const std::stop_token& stop,
                                       std::uint64_t after) {
  if (Match match = find(inputs, after); match.engine) return match;
  // Runs on the other engines go on meanwhile.
  const std::lock_guard one_at_a_time(making_);
  if (Match match = find(inputs, after); match.engine) return match;
  if (const Engine* engine = first(); engine != nullptr && after == 0)
    log_debug("building a variant of the model, since " + engine->why_not(inputs));

  const CancellationScope scope(stop);
  throw_if_cancelled();
  Match made = add(build_for_(inputs), Occasion::kRunning);
  made.sizing = made.engine->size_for(inputs);
  if (!made.sizing) fail("the model cannot run at these sizes: {}", made.engine->why_not(inputs));
  return made;
}

Variants::Match Variants::add(graph::Graph graph, Occasion occasion) {
  return add_optimised(
      runtime_->optimise(std::move(graph), compiler_->saved_plan(), compiler_->is_for_a_stage(),
                         compiler_->precisions().get()),
      occasion);
}

Variants::Match Variants::add_optimised(graph::Graph graph, Occasion occasion) {
  auto engine = std::make_shared<Engine>(std::move(graph), compiler_, occasion);
  std::shared_ptr<Engine> dropped;  // After the unlock.
  const std::lock_guard lock(looking_up_);
  if (entries_.size() > (compiler_->is_for_a_stage() ? kMostStageVariants : kMostVariants)) {
    const auto oldest =
        std::ranges::min_element(entries_.begin() + 1, entries_.end(), {}, &Entry::last_used);
    dropped = std::move(oldest->engine);
    bytes_copied_by_dropped_ += dropped->bytes_copied();
    entries_.erase(oldest);
  }
  entries_.push_back({engine, ++made_, ++uses_});
  return {std::move(engine), nullptr, made_, true};
}

}  // namespace tandem

#include "simd/runtime/program.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "simd/runtime/arena.hpp"
#include "simd/runtime/little_cores.hpp"
#include "simd/runtime/memory.hpp"

namespace tandem::simd {
namespace {

using Clock = std::chrono::steady_clock;

struct alignas(kCacheLineBytes) Counter {
  std::atomic<size_t> value;
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Where threads wait for the end of a phase. Most waits last microseconds, and are spun. A long
/// one may mean that the awaited thread has no core, so it is slept, which frees a core for that
/// thread. Yielding would instead hand a busy neighbour the core for a whole time slice.
class alignas(kCacheLineBytes) PhaseBarrier {
 public:
  void wait_until(const Counter& counter, size_t target) {
    constexpr int kSpinsBetweenClocks = 200;
    constexpr std::chrono::microseconds kStayAwake{200};
    const auto is_reached = [&] { return counter.value.load() >= target; };
    const auto spin = [&] {
      for (int i = 0; i < kSpinsBetweenClocks; ++i, relax()) {
        if (is_reached()) return true;
      }
      return false;
    };
    if (spin()) return;
    for (const auto bedtime = Clock::now() + kStayAwake; Clock::now() < bedtime;) {
      if (spin()) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    reached_.wait(lock, is_reached);
    --sleepers_;
  }

  /// Call it after a sequentially consistent change of the counter, or a sleeper could be missed.
  void wake_all() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    reached_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable reached_;
};

/// Each phase's items are dealt out in consecutive ranges, one to each thread's queue, so a thread
/// tends to read what it wrote itself. A queue numbers its items through all phases.
struct WorkShare {
  size_t first_item;
  Range tickets;
};

/// A schedule for one shape, with its memory laid out and its items shared among threads.
struct ExecutionPlan {
  explicit ExecutionPlan(Schedule lowered)
      : schedule(std::move(lowered)), arena_floats(plan_arena(schedule)) {
    // Waking a thread takes about this long.
    constexpr double kLeastShareNs = 20e3;
    double cost_ns = 0;
    for (const Phase& phase : schedule.phases) {
      // Beside other threads, a phase too small to share is several times slower, since its data
      // moves between their caches.
      constexpr double kLossOfSmallPhase = 3;
      cost_ns += phase.cost_ns * (schedule.threads_for(phase.cost_ns) > 1 ? 1 : -kLossOfSmallPhase);
      scratch_floats = std::max(scratch_floats, round_up(phase.scratch_floats, kCacheLineFloats));
    }
    threads = std::clamp<size_t>(static_cast<size_t>(std::max(cost_ns, 0.0) / kLeastShareNs), 1,
                                 schedule.threads());

    std::vector<size_t> dealt(threads);
    sharers_of_phase.reserve(schedule.phases.size());
    work_shares.reserve(schedule.phases.size() * threads);
    for (const Phase& phase : schedule.phases) {
      const size_t sharers = std::min({threads, phase.items, schedule.threads_for(phase.cost_ns)});
      sharers_of_phase.push_back(sharers);
      for (size_t thread = 0; thread < threads; ++thread) {
        const Range items = thread < sharers ? share(phase.items, sharers, thread) : Range{};
        work_shares.push_back({items.begin, {dealt[thread], dealt[thread] + items.size()}});
        dealt[thread] += items.size();
      }
    }
  }

  size_t floats() const { return arena_floats + threads * scratch_floats; }

  Schedule schedule;
  size_t arena_floats;
  size_t scratch_floats = 0;
  size_t threads;
  std::vector<size_t> sharers_of_phase;
  std::vector<WorkShare> work_shares;  ///< By phase, then thread.
};

struct Program : sdk::Program {
  Program(Schedule schedule, Constants loaded, Relower lower, sdk::Host lender, ScratchPool& shared)
      : constants(std::move(loaded)),
        first_plan(std::move(schedule)),
        relower(std::move(lower)),
        host(lender),
        pool(shared) {}

  std::unique_ptr<sdk::Instance> instantiate() const override;

  Constants constants;
  ExecutionPlan first_plan;
  Relower relower;
  sdk::Host host;
  ScratchPool& pool;
  const CoreSpeeds speeds = core_speeds();
};

class Instance : public sdk::Instance {
 public:
  explicit Instance(const Program& program)
      : program_(program), plan_(&program.first_plan), next_tickets_(plan_->schedule.threads()) {
    // So that a lack of memory shows now. The first shape of an open program may never be run.
    if (!program.relower) ScratchPool::Loan(program.pool, plan_->floats());
  }

  void reshape(const sdk::Graph& graph) override {
    if (!program_.relower) return sdk::Instance::reshape(graph);
    if (!relower_) relower_ = program_.relower;
    plan_ = &program_.first_plan;
    std::optional<Schedule> earlier;
    if (own_plan_) earlier = std::move(own_plan_->schedule);
    own_plan_.reset();
    plan_ = &own_plan_.emplace(relower_(graph, program_.constants, std::move(earlier)));
  }

  void run(const sdk::Arguments& arguments) override { run(arguments, nullptr); }

  std::vector<sdk::StepTime> profile(const sdk::Arguments& arguments) override {
    const Schedule& schedule = plan_->schedule;
    std::vector<Clock::time_point> starts(schedule.phases.size() + 1, Clock::now());
    run(arguments, starts.data() + 1);

    std::vector<sdk::StepTime> times;
    for (size_t i = 0; i < schedule.steps.size(); ++i) {
      const auto [first_node, first] = schedule.steps[i];
      const auto [end_node, end] =
          i + 1 < schedule.steps.size()
              ? schedule.steps[i + 1]
              : ProfileLine{schedule.step_nodes.size(), schedule.phases.size()};
      std::string method = first == end ? "in place" : "";
      for (size_t phase = first; phase < end; ++phase) {
        const std::string& part = schedule.phases[phase].method;
        if (!method.ends_with(part)) method.append(method.empty() ? "" : ", ").append(part);
      }
      const std::chrono::duration<double, std::nano> time = starts[end] - starts[first];
      times.push_back(
          {{schedule.step_nodes.data() + first_node, schedule.step_nodes.data() + end_node},
           method,
           std::max(time.count(), 0.0)});
    }
    return times;
  }

 private:
  void run(const sdk::Arguments& arguments, Clock::time_point* phase_ends) {
    const ScratchPool::Loan loan(program_.pool, plan_->floats());
    addresses_.resize(plan_->schedule.buffers.size());
    memory_ = loan.data();
    for (size_t i = 0; i < addresses_.size(); ++i) {
      const Buffer& buffer = plan_->schedule.buffers[i];
      if (buffer.kind == Buffer::Kind::kTemporary) {
        addresses_[i] = memory_ + buffer.position;
      } else if (buffer.kind == Buffer::Kind::kInput) {
        addresses_[i] = const_cast<float*>(arguments.input<float>(buffer.position));
      } else if (buffer.kind == Buffer::Kind::kOutput) {
        addresses_[i] = arguments.output<float>(buffer.position);
      } else {
        addresses_[i] = const_cast<float*>(buffer.data);
      }
    }
    finished_items_.value.store(0, std::memory_order_relaxed);
    for (Counter& ticket : next_tickets_) ticket.value.store(0, std::memory_order_relaxed);
    if (plan_->threads == 1) {
      work(0, phase_ends);
    } else {
      program_.host.parallel_for(plan_->threads, [&](size_t thread) { work(thread, phase_ends); });
    }
    fault_.throw_if_reported();
  }

  /// A thread waits only once every item of the phase is taken, or left to a thread at work on a
  /// big core, so the run ends even if the other threads come late or never.
  void work(size_t thread, Clock::time_point* phase_ends) {
    Frame frame{addresses_.data(), memory_ + plan_->arena_floats + thread * plan_->scratch_floats,
                &fault_};
    CrewMember member(crew_, program_.speeds, thread == 0);
    size_t target = 0;
    Lookahead ahead;
    for (size_t phase = 0; phase < plan_->schedule.phases.size(); ++phase) {
      if (phase >= ahead.phase) ahead = look_ahead(phase + 1, thread, frame);
      target += plan_->schedule.phases[phase].items;
      const size_t sharers = plan_->sharers_of_phase[phase];
      member.start_phase();
      // A thread with no share of a small phase leaves it to the others, unless they are absent.
      if (thread >= sharers && !member.stands_in()) {
        fetch_until(target, ahead.weights);
        linger(target);
      }
      for (size_t i = 0; i < sharers; ++i) {
        const size_t done = drain(phase, (thread + i) % sharers, thread, member, frame);
        const size_t finished = done == 0 ? finished_items_.value.load(std::memory_order_relaxed)
                                          : finished_items_.value.fetch_add(done) + done;
        if (finished < target) continue;
        if (done != 0 && phase_ends != nullptr) phase_ends[phase] = Clock::now();
        if (done != 0) barrier_.wake_all();
        break;
      }
      fetch_until(target, ahead.weights);
      barrier_.wait_until(finished_items_, target);
    }
  }

  /// The next phase that streams its weights, and those that one thread has yet to fetch for it.
  struct Lookahead {
    size_t phase = 0;
    std::span<const float> weights;
  };

  Lookahead look_ahead(size_t first_phase, size_t thread, const Frame& frame) const {
    // More would push itself out of a small L2 cache.
    constexpr size_t kMostFloats = 32 << 10;
    const std::vector<Phase>& phases = plan_->schedule.phases;
    if (plan_->threads == 1) return {phases.size()};
    for (size_t phase = first_phase; phase < phases.size(); ++phase) {
      if (!phases[phase].streams_weights) continue;
      const WorkShare& own = plan_->work_shares[phase * plan_->threads + thread];
      if (own.tickets.size() == 0) return {phase};
      const std::span weights = phases[phase].first_weights(frame, own.first_item);
      return {phase, weights.first(std::min(weights.size(), kMostFloats))};
    }
    return {phases.size()};
  }

  /// Keeps the memory busy while the thread waits for the others.
  void fetch_until(size_t target, std::span<const float>& weights) const {
    constexpr size_t kFloatsBetweenPolls = 8 * kCacheLineFloats;
    constexpr int kIntoL2 = 2;
    while (weights.size() >= kFloatsBetweenPolls &&
           finished_items_.value.load(std::memory_order_relaxed) < target) {
      for (size_t i = 0; i < kFloatsBetweenPolls; i += kCacheLineFloats)
        __builtin_prefetch(&weights[i], 0, kIntoL2);
      weights = weights.subspan(kFloatsBetweenPolls);
    }
  }

  void linger(size_t target) const {
    constexpr int kPolls = 4000;
    for (int i = 0; i < kPolls; ++i) {
      if (finished_items_.value.load(std::memory_order_relaxed) >= target) return;
    }
  }

  size_t untaken_items(size_t phase) const {
    size_t untaken = 0;
    for (size_t queue = 0; queue < plan_->sharers_of_phase[phase]; ++queue) {
      const size_t end = plan_->work_shares[phase * plan_->threads + queue].tickets.end;
      untaken += end - std::min(end, next_tickets_[queue].value.load(std::memory_order_relaxed));
    }
    return untaken;
  }

  /// Runs what is left of a phase in one queue, and returns how many items that was.
  size_t drain(size_t phase, size_t queue, size_t thread, const CrewMember& member, Frame& frame) {
    const WorkShare& work_share = plan_->work_shares[phase * plan_->threads + queue];
    std::atomic<size_t>& next = next_tickets_[queue].value;
    size_t done = 0;
    for (size_t ticket = next.load(std::memory_order_relaxed); ticket < work_share.tickets.end;) {
      if (!member.may_take(plan_->schedule.phases[phase].items,
                           [&] { return untaken_items(phase); }))
        break;
      if (!next.compare_exchange_weak(ticket, ticket + 1, std::memory_order_relaxed)) continue;
      const Range items{work_share.first_item + ticket++ - work_share.tickets.begin,
                        work_share.first_item + work_share.tickets.size()};
      frame.next_weights = weights_after(phase, items, thread, frame);
      plan_->schedule.phases[phase].run(frame, items.begin);
      ++done;
    }
    return done;
  }

  /// The weights that a thread will probably need after those of the first of `items`. With many
  /// threads they are seldom the next in memory, since those go to another thread.
  std::span<const float> weights_after(size_t phase, Range items, size_t thread,
                                       const Frame& frame) const {
    const std::vector<Phase>& phases = plan_->schedule.phases;
    const auto& weights_of = phases[phase].first_weights;
    if (!weights_of) return {};
    if (items.size() > 1) return weights_of(frame, items.begin + 1);
    constexpr size_t kPhasesAhead = 4;
    for (size_t next = phase + 1; next < std::min(phases.size(), phase + kPhasesAhead); ++next) {
      const WorkShare& own = plan_->work_shares[next * plan_->threads + thread];
      if (phases[next].first_weights && own.tickets.size() != 0)
        return phases[next].first_weights(frame, own.first_item);
    }
    return {};
  }

  const Program& program_;
  Relower relower_;  ///< It is large, so it is copied only for a second shape.
  std::optional<ExecutionPlan> own_plan_;
  const ExecutionPlan* plan_;
  float* memory_ = nullptr;
  std::vector<float*> addresses_;
  std::vector<Counter> next_tickets_;
  Fault fault_;
  Crew crew_;
  Counter finished_items_;
  PhaseBarrier barrier_;
};

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this);
}

}  // namespace

std::unique_ptr<sdk::Program> make_program(Schedule schedule, Constants constants, Relower relower,
                                           sdk::Host host, ScratchPool& pool) {
  return std::make_unique<Program>(std::move(schedule), std::move(constants), std::move(relower),
                                   host, pool);
}

}  // namespace tandem::simd

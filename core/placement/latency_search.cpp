// The graph is cut into sections at the units that everything passes through. A section is solved
// for each pair of devices at its two ends, by list scheduling and then local improvement, and a
// shortest path joins the sections. That is exact for a chain, so a few layers move to another
// device only if they repay both transfers.

#include <algorithm>
#include <numeric>
#include <random>

#include "placement/cost_model.hpp"

namespace tandem::placement {
namespace {

constexpr double kSimulatedUnitsInAll = 4e6;
constexpr double kMostTriesASection = 3000;
constexpr std::uint32_t kLongestMove = 6;

/// The end of each section.
std::vector<std::uint32_t> find_sections(const CostModel& model) {
  const auto count = static_cast<std::uint32_t>(model.units.size());
  std::vector<std::uint32_t> last_use(count);
  std::uint32_t needed_until = 0;
  for (const CostModel::Value& value : model.values) {
    std::uint32_t& last = value.producer == kCaller ? needed_until : last_use[value.producer];
    if (value.is_output) last = count;
    for (const std::uint32_t reader : value.readers) last = std::max(last, reader);
  }
  std::vector<std::uint32_t> ends;
  for (std::uint32_t unit = 0; unit < count; ++unit) {
    if (needed_until <= unit || unit + 1 == count) ends.push_back(unit + 1);
    needed_until = std::max(needed_until, last_use[unit]);
  }
  return ends;
}

/// Solves one section in place. The devices of its last unit and of the one before it are given.
class SectionSolver {
 public:
  explicit SectionSolver(const CostModel& model)
      : assignment(model.all_on(0)),
        model_(model),
        simulator_(model),
        remaining_(model.units.size()),
        done_at_(model.units.size()) {
    for (std::uint32_t device = 0; device < model.devices.size(); ++device) {
      uniform_.push_back(model.all_on(device));
    }
    for (std::size_t unit = model.units.size(); unit-- > 0;) {
      for (const std::uint32_t output : model.units[unit].outputs) {
        for (const std::uint32_t reader : model.values[output].readers) {
          remaining_[unit] = std::max(remaining_[unit], remaining_[reader]);
        }
      }
      // Never 0, so that a unit ranks above its readers.
      remaining_[unit] += std::ranges::min(model.units[unit].cost) + 1;
    }
    const double sections_solved = static_cast<double>(uniform_.size() * uniform_.size());
    tries_a_section_ = static_cast<int>(
        std::min(kMostTriesASection, kSimulatedUnitsInAll / sections_solved / model.units.size()));
  }

  /// Gives the section's time, and leaves its best placement in `assignment`.
  double solve(std::uint32_t first, std::uint32_t end) {
    first_ = first;
    last_ = end - 1;
    best_time_ = kNever;
    tries_left_ = tries_a_section_;
    if (first_ == last_) return evaluate();

    schedule_by_earliest_finish();
    improve();
    for (const Assignment& uniform : uniform_) {
      std::copy(&uniform[first_], &uniform[last_], &assignment[first_]);
      improve();
    }
    while (tries_left_ > 0) {
      std::ranges::copy(best_, &assignment[first_]);
      for (int kick = 0; kick < 3; ++kick) {
        const std::uint32_t start = first_ + random_() % (last_ - first_);
        move(start, 1 + random_() % 3, random_() % uniform_.size());
      }
      improve();
    }
    std::ranges::copy(best_, &assignment[first_]);
    return best_time_;
  }

  Assignment assignment;

 private:
  double evaluate() {
    --tries_left_;
    const double time = simulator_.run(assignment, first_, last_ + 1);
    if (time < best_time_) {
      best_time_ = time;
      best_.assign(&assignment[first_], &assignment[last_]);
    }
    return time;
  }

  /// Units with the longest way still to go choose first.
  void schedule_by_earliest_finish() {
    std::vector<std::uint32_t> order(last_ - first_);
    std::iota(order.begin(), order.end(), first_);
    std::ranges::stable_sort(order, std::greater{}, [&](auto unit) { return remaining_[unit]; });
    std::vector<double> free_at(uniform_.size());
    for (const std::uint32_t unit : order) {
      done_at_[unit] = kNever;
      for (std::uint32_t device = 0; device < uniform_.size(); ++device) {
        double start = free_at[model_.devices[device].resource];
        for (const std::uint32_t input : model_.units[unit].inputs) {
          const CostModel::Value& value = model_.values[input];
          const bool is_callers = value.producer == kCaller;
          const double ready = is_callers || value.producer < first_ ? 0 : done_at_[value.producer];
          const std::uint32_t from = is_callers ? kCaller : assignment[value.producer];
          start = std::max(start, ready + model_.delay(value, from, device));
        }
        if (const double done = start + model_.units[unit].cost[device]; done < done_at_[unit]) {
          done_at_[unit] = done;
          assignment[unit] = device;
        }
      }
      free_at[model_.devices[assignment[unit]].resource] = done_at_[unit];
    }
  }

  /// Whether any unit moved.
  bool move(std::uint32_t start, std::uint32_t length, std::uint32_t device) {
    bool moved = false;
    for (std::uint32_t unit = start; unit < std::min(start + length, last_); ++unit) {
      if (model_.units[unit].cost[device] == kNever || assignment[unit] == device) continue;
      assignment[unit] = device;
      moved = true;
    }
    return moved;
  }

  /// Moves runs of units while that helps. A branch is such a run, as exporters write it.
  void improve() {
    double time = evaluate();
    for (double before = kNever; time < before;) {
      before = time;
      for (std::uint32_t start = first_; start < last_ && tries_left_ > 0; ++start) {
        const std::uint32_t longest = std::min(kLongestMove, last_ - start);
        for (std::uint32_t device = 0; device < uniform_.size(); ++device) {
          kept_.assign(&assignment[start], &assignment[start + longest]);
          for (std::uint32_t step = 0; step < longest; ++step) {
            if (!move(start + step, 1, device)) continue;
            if (const double tried = evaluate(); tried < time) {
              time = tried;
              kept_.assign(&assignment[start], &assignment[start + longest]);
            }
          }
          std::ranges::copy(kept_, &assignment[start]);
        }
      }
    }
  }

  const CostModel& model_;
  Simulator simulator_;
  std::vector<Assignment> uniform_;
  std::vector<double> remaining_;
  std::vector<double> done_at_;
  std::minstd_rand random_;
  int tries_a_section_ = 0;
  int tries_left_ = 0;
  std::uint32_t first_ = 0;
  std::uint32_t last_ = 0;
  double best_time_ = kNever;
  Assignment best_;
  Assignment kept_;
};

/// The best way to reach a section's end on one device.
struct Arrival {
  double time = kNever;
  std::uint32_t entry = 0;
  Assignment section;
};

}  // namespace

Assignment search_latency(const CostModel& model) {
  const std::size_t devices = model.devices.size();
  SectionSolver solver(model);
  std::vector<std::vector<Arrival>> arrivals{std::vector<Arrival>(devices)};
  arrivals[0][0].time = 0;
  std::uint32_t first = 0;
  for (const std::uint32_t end : find_sections(model)) {
    std::vector<Arrival> best(devices);
    for (std::uint32_t entry = 0; entry < devices; ++entry) {
      const double so_far = arrivals.back()[entry].time;
      for (std::uint32_t exit = 0; exit < devices && so_far != kNever; ++exit) {
        if (model.units[end - 1].cost[exit] == kNever) continue;
        if (first != 0) solver.assignment[first - 1] = entry;
        solver.assignment[end - 1] = exit;
        const double time = so_far + solver.solve(first, end);
        const auto begin = solver.assignment.begin();
        if (time < best[exit].time) best[exit] = {time, entry, {begin + first, begin + end}};
      }
    }
    arrivals.push_back(std::move(best));
    first = end;
  }

  Assignment assignment(model.units.size());
  auto position = assignment.end();
  std::size_t device =
      std::ranges::min_element(arrivals.back(), {}, &Arrival::time) - arrivals.back().begin();
  for (; arrivals.size() > 1; arrivals.pop_back()) {
    const Arrival& arrival = arrivals.back()[device];
    position = std::ranges::copy_backward(arrival.section, position).out;
    device = arrival.entry;
  }
  return assignment;
}

}  // namespace tandem::placement

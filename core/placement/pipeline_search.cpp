// For each order of the devices, stages are first cut to equal time, and the cuts then slide to
// where transfers make the busiest stage shortest.

#include <algorithm>
#include <numeric>

#include "placement/cost_model.hpp"

namespace tandem::placement {
namespace {

constexpr std::size_t kMostStages = 4;
constexpr int kFarthestSlide = 6;
constexpr int kMostPasses = 4;

struct PipelineStage {
  Assignment alone;  ///< The whole graph on this stage's device.
  double period = 0;
  std::uint32_t device = 0;
  std::ptrdiff_t end = 0;
};

using Stages = std::vector<PipelineStage>;

Assignment assemble(const Stages& stages) {
  Assignment assignment;
  for (const PipelineStage& stage : stages) {
    assignment.insert(assignment.end(), stage.alone.begin() + std::ssize(assignment),
                      stage.alone.begin() + stage.end);
  }
  return assignment;
}

/// Whether the graph fits when no stage may take longer than `limit`. The last takes the rest.
bool cut_at(const CostModel& model, Stages& stages, double limit) {
  std::ptrdiff_t unit = 0;
  for (PipelineStage& stage : stages) {
    for (double load = 0; unit < std::ssize(stage.alone); ++unit) {
      load += model.units[unit].cost[stage.alone[unit]];
      if (load > limit) break;
    }
    stage.end = unit;
  }
  stages.back().end = std::ssize(model.units);
  return unit == stages.back().end;
}

double balance(const CostModel& model, Stages& stages) {
  double low = 0;
  double high = predict_latency(model, stages[0].alone) * static_cast<double>(stages.size());
  for (int halving = 0; halving < 20; ++halving) {
    const double middle = (low + high) / 2;
    (cut_at(model, stages, middle) ? high : low) = middle;
  }
  cut_at(model, stages, high);

  double period = predict_period(model, assemble(stages));
  double before = kNever;
  for (int pass = 0; pass < kMostPasses && period < before; ++pass) {
    before = period;
    for (std::size_t i = 0; i + 1 < stages.size(); ++i) {
      std::ptrdiff_t best = stages[i].end;
      const std::ptrdiff_t last = std::min(best + kFarthestSlide, stages[i + 1].end);
      for (stages[i].end = std::max(best - kFarthestSlide, i == 0 ? 0 : stages[i - 1].end);
           stages[i].end <= last; ++stages[i].end) {
        if (const double tried = predict_period(model, assemble(stages)); tried < period) {
          period = tried;
          best = stages[i].end;
        }
      }
      stages[i].end = best;
    }
  }
  return period;
}

}  // namespace

Assignment search_pipeline(const CostModel& model) {
  Stages fastest_first;
  for (std::uint32_t device = 0; device < model.devices.size(); ++device) {
    Assignment alone = model.all_on(device);
    if (std::ranges::count(alone, device) == 0) continue;
    const double period = predict_period(model, alone);
    fastest_first.push_back({std::move(alone), period, device});
  }
  std::ranges::stable_sort(fastest_first, {}, &PipelineStage::period);

  Stages stages;
  for (const PipelineStage& stage : fastest_first) {
    const auto shares_hardware = [&](const PipelineStage& other) {
      return model.devices[other.device].resource == model.devices[stage.device].resource;
    };
    if (stages.size() < kMostStages && std::ranges::none_of(stages, shares_hardware)) {
      stages.push_back(stage);
    }
  }

  Assignment best = stages[0].alone;
  double best_period = stages[0].period;
  std::ranges::sort(stages, {}, &PipelineStage::device);
  do {
    if (const double period = balance(model, stages); period < best_period) {
      best_period = period;
      best = assemble(stages);
    }
  } while (std::ranges::next_permutation(stages, {}, &PipelineStage::device).found);
  return best;
}

}  // namespace tandem::placement

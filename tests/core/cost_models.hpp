// Random cost models with simulated devices, and their best placements by trying them all.
#pragma once

#include <algorithm>
#include <random>

#include "placement/cost_model.hpp"

namespace tandem::test {

/// Devices differ by up to 3x and layers suit them unevenly; a transfer costs up to half a layer.
inline placement::CostModel random_cost_model(std::uint32_t seed, std::uint32_t units,
                                              std::uint32_t devices, std::uint32_t reach = 4) {
  std::mt19937 engine(seed);
  const auto between = [&](double low, double high) {
    return low + (high - low) * static_cast<double>(engine() % 1000) / 1000;
  };
  placement::CostModel model;
  std::vector<double> slowness;
  for (std::uint32_t device = 0; device < devices; ++device) {
    model.devices.push_back(
        {device, device == 0, between(0, 20), between(0, 0.2), between(0, 0.2)});
    slowness.push_back(between(1, 3));
  }
  model.add_value(placement::kCaller, 100);
  for (std::uint32_t unit = 0; unit < units; ++unit) {
    const double work = between(10, 100);
    model.units.emplace_back();
    for (std::uint32_t device = 0; device < devices; ++device) {
      const bool refuses = device != 0 && engine() % 10 == 0;
      model.units[unit].cost.push_back(refuses ? placement::kNever
                                               : work * slowness[device] * between(0.5, 1.5));
    }
    for (int inputs = engine() % 3 == 0 ? 2 : 1; inputs > 0; --inputs) {
      model.connect(unit - engine() % std::min(unit + 1, reach), unit);
    }
    model.add_value(unit, between(10, 150));
  }
  for (placement::CostModel::Value& value : model.values) value.is_output = value.readers.empty();
  return model;
}

inline double best_latency(const placement::CostModel& model) {
  placement::Simulator simulator(model);
  placement::Assignment assignment(model.units.size());
  for (double best = placement::kNever;;) {
    best = std::min(best, simulator.run(assignment, 0, assignment.size()));
    auto digit = assignment.begin();
    for (; digit != assignment.end() && ++*digit == model.devices.size(); ++digit) *digit = 0;
    if (digit == assignment.end()) return best;
  }
}

}  // namespace tandem::test

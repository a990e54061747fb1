#include "placement/precision_search.hpp"

#include <algorithm>
#include <cmath>

#include "placement/cost_model.hpp"

namespace tandem::placement {
namespace {

/// A shortest path along the layers, where a squared error of 1 costs as much as `price` of time.
PrecisionChoice cheapest_at(const std::vector<PrecisionCosts>& layers, double price) {
  const std::size_t count = layers[0].options.size();
  std::vector<double> totals(count);
  std::vector<PrecisionChoice> came_from;
  for (const PrecisionCosts& layer : layers) {
    const auto best = std::ranges::min_element(totals);
    const std::size_t best_precision = best - totals.begin();
    const double after_a_change = *best + layer.change_time;
    PrecisionChoice& origins = came_from.emplace_back(count);
    for (std::size_t precision = 0; precision < count; ++precision) {
      const auto& [time, error] = layer.options[precision];
      origins[precision] = totals[precision] <= after_a_change ? precision : best_precision;
      totals[precision] = std::min(totals[precision], after_a_change) +
                          (error ? time + price * *error * *error : kNever);
    }
  }
  PrecisionChoice choice(layers.size());
  std::size_t precision = std::ranges::min_element(totals) - totals.begin();
  for (std::size_t i = layers.size(); i-- > 0; precision = came_from[i][precision])
    choice[i] = precision;
  return choice;
}

}  // namespace

std::vector<PrecisionChoice> precision_ladder(const std::vector<PrecisionCosts>& layers) {
  double lowest_price = kNever;
  double highest_price = 0;
  for (const PrecisionCosts& layer : layers) {
    for (const auto& [time, error] : layer.options) {
      const double saved = layer.options[0].time - time;
      if (!error || *error == 0 || std::isinf(*error) || saved <= 0) continue;
      lowest_price = std::min(lowest_price, saved / (*error * *error));
      highest_price = std::max(highest_price, saved / (*error * *error));
    }
  }
  if (highest_price == 0) lowest_price = highest_price = 1;

  constexpr int kRungs = 400;
  constexpr double kMargin = 100;
  const double span = highest_price / lowest_price * kMargin * kMargin;
  std::vector<PrecisionChoice> ladder;
  for (int rung = 0; rung <= kRungs; ++rung) {
    const double price =
        lowest_price / kMargin * std::pow(span, static_cast<double>(rung) / kRungs);
    PrecisionChoice choice = cheapest_at(layers, price);
    if (ladder.empty() || choice != ladder.back()) ladder.push_back(std::move(choice));
  }
  return ladder;
}

}  // namespace tandem::placement

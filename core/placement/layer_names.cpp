#include "placement/layer_names.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "graph/operators.hpp"

namespace tandem::placement {

std::optional<std::string_view> layer_of_step(std::string_view name) {
  static const std::vector<std::string_view> operators = graph::core_operators();
  const std::size_t slash = name.rfind('/');
  if (slash == std::string_view::npos) return std::nullopt;
  std::string_view step = name.substr(slash + 1);
  const std::size_t mark = step.find_last_not_of("0123456789");
  if (mark != std::string_view::npos && step[mark] == '_') step = step.substr(0, mark);
  if (std::ranges::count(operators, step) == 0) return std::nullopt;
  return name.substr(0, slash);
}

bool matches_a_name(const std::string& pattern, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

bool could_match_a_step(const std::string& pattern, const std::vector<std::string>& layers) {
  for (auto layer = layer_of_step(pattern); layer; layer = layer_of_step(*layer)) {
    if (matches_a_name(std::string(*layer), layers)) return true;
  }
  return std::ranges::any_of(graph::core_operators(), [&](std::string_view op) {
    std::vector<std::string> steps = layers;
    for (std::string& step : steps) step.append("/").append(op);
    return matches_a_name(pattern, steps);
  });
}

}  // namespace tandem::placement

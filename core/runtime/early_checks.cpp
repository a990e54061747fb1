#include "runtime/early_checks.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "graph/patterns.hpp"
#include "placement/layer_names.hpp"
#include "placement/placer.hpp"
#include "placement/plan_file.hpp"

namespace tandem {
namespace {

void check_pattern(const graph::Source& source, const std::string& pattern,
                   const std::string& setting) {
  if (placement::matches_a_name(pattern, source.layer_names)) return;
  // Only a graph shows which steps the layers become. An empty one matches nothing.
  if (!placement::could_match_a_step(pattern, source.layer_names)) {
    graph::match_layers(graph::Graph(), pattern, setting, false);
  } else {
    log_warning(setting +
                " matches no layer of the file; a request fails unless it matches one of the steps "
                "that they become");
  }
}

}  // namespace

void check_settings(const graph::Source& source, const Config& config, std::string_view saved_plan,
                    backends::Registry& registry) {
  for (const LayerPrecision& rule : config.layer_precisions) {
    check_pattern(source, rule.pattern, placement::title_of(rule));
  }
  for (const Pin& pin : config.pins) {
    placement::devices_of(pin, config, registry);
    check_pattern(source, pin.pattern, placement::title_of(pin));
  }
  if (!config.plan_file) return;
  const std::string file = config.plan_file->string();
  for (const std::string& device : placement::check_plan(file, saved_plan, source.layer_names)) {
    in_context(file, [&] { registry.find(device); });
    // Pins may take all the layers from a device that is not listed.
    if (config.pins.empty())
      placement::find_allowed(device, fmt::format("{}: '{}'", file, device), config, registry);
  }
}

}  // namespace tandem

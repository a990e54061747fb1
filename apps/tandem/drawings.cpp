#include "drawings.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "common/json.hpp"
#include "common/reports.hpp"
#include "io/messages.hpp"

namespace tandem::app {
namespace {

/// Graphviz gives meaning to backslashes and to HTML's entities, even inside quotes.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (c == '"' || c == '\\') safe += '\\';
    safe += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    if (c == '&') safe += "amp;";
  }
  return safe;
}

}  // namespace

void write_dot(const std::filesystem::path& file, const Plan& plan) {
  // Pale tints of Okabe and Ito's colours, which colour-blind readers can tell apart.
  constexpr std::array kColours{"#a9d8f3", "#f5d08a", "#99d8c7", "#e8c2d9", "#f8f2a6", "#cccccc"};
  std::map<std::string, const char*> colours;
  std::string dot =
      "digraph plan {\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n";
  for (std::size_t id = 0; id < plan.layers.size(); ++id) {
    const Plan::Layer& layer = plan.layers[id];
    const char* colour =
        colours.try_emplace(layer.device, kColours[colours.size() % kColours.size()]).first->second;
    dot += fmt::format("  n{} [label=\"{}\\n{} on {}\", fillcolor=\"{}\"];\n", id,
                       escaped(layer.name), escaped(layer.op), escaped(device_text(layer)), colour);
    for (const std::size_t source : layer.after) {
      const bool changes_device = plan.layers[source].device != layer.device;
      dot += fmt::format("  n{} -> n{}{};\n", source, id, changes_device ? " [style=dashed]" : "");
    }
  }
  write_file(file, dot + "}\n");
}

void write_trace(const std::filesystem::path& file,
                 const std::vector<std::vector<StepProfile>>& requests) {
  std::vector<std::pair<const StepProfile*, std::size_t>> steps;
  for (std::size_t request = 0; request < requests.size(); ++request) {
    for (const StepProfile& step : requests[request]) steps.emplace_back(&step, request);
  }
  std::ranges::stable_sort(steps, {}, [](const auto& entry) { return entry.first->start_ns; });

  // Slices in a row may not overlap, so a device that serves requests at once gets further rows.
  struct Track {
    std::string device;
    double busy_until = 0;
  };
  std::vector<Track> rows;
  Json::Array events;
  for (const auto& entry : steps) {
    const StepProfile& step = *entry.first;
    const double start = step.start_ns - steps[0].first->start_ns;
    auto row = std::ranges::find_if(rows, [&](const Track& known) {
      return known.device == step.device && known.busy_until <= start + 1;
    });
    if (row == rows.end()) {
      row = rows.insert(row, {step.device});
      events.emplace_back(Json::Object{{"ph", "M"},
                                       {"name", "thread_name"},
                                       {"pid", 1},
                                       {"tid", rows.size()},
                                       {"args", Json::Object{{"name", step.device}}}});
    }
    row->busy_until = start + step.nanoseconds;
    const Json::Object details{
        {"request", entry.second}, {"method", step.method}, {"layers", step.layers}};
    events.emplace_back(Json::Object{{"ph", "X"},
                                     {"name", step.layers.empty() ? step.method : step.layers[0]},
                                     {"pid", 1},
                                     {"tid", row - rows.begin() + 1},
                                     {"ts", start / 1e3},
                                     {"dur", step.nanoseconds / 1e3},
                                     {"args", details}});
  }
  write_file(file, json_text({{"displayTimeUnit", "ms"}, {"traceEvents", events}}));
}

}  // namespace tandem::app

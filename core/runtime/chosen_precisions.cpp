#include "runtime/chosen_precisions.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <sstream>

#include "passes/passes.hpp"
#include "passes/precision.hpp"

namespace tandem {
namespace {

// A stream reads no infinity.
constexpr double kUnbounded = -1;

}  // namespace

bool leads_precision(const graph::Node& node) { return node.has(graph::Trait::kProduct); }

void ChosenPrecisions::hint(graph::Graph& graph) const {
  const graph::Uses uses(graph);
  Precision narrowest = Precision::kFloat32;
  for (graph::Node& node : graph.nodes) {
    std::string precision;
    if (const auto found = by_layer.find(node.name); found != by_layer.end()) {
      precision = found->second;
    } else if (!leads_precision(node)) {
      std::optional<graph::NodeId> last;
      for (const graph::ValueId input : node.inputs) {
        if (input != graph::kNoValue && uses.producer[input] != graph::kNoNode)
          last = std::max(last.value_or(0), uses.producer[input]);
      }
      if (last && graph.nodes[*last].hints.contains("precision"))
        precision = graph.nodes[*last].hints.at("precision");
    }
    if (precision.empty() || precision == "int8") continue;
    node.hints["precision"] = precision;
    if (narrowest != Precision::kFloat16)
      narrowest = precision == "f16" ? Precision::kFloat16 : Precision::kBfloat16;
  }
  passes::exempt_fragile_layers(graph, narrowest);
}

void ChosenPrecisions::quantise(graph::Graph& graph) const {
  if (shows_ranges) {
    for (const graph::ValueId value : passes::QdqForm(graph).rounded_values())
      graph.add_output(graph.values[value].name, value);
    return;
  }
  const auto is_chosen = [&](const graph::Node& node) {
    const auto found = by_layer.find(node.name);
    return found != by_layer.end() && found->second == "int8";
  };
  if (std::ranges::none_of(graph.nodes, is_chosen)) return;
  const passes::QdqForm form(
      graph, is_chosen, [&](const graph::Value& value) { return ranges.contains(value.name); });
  graph = form.write([&](graph::ValueId id) { return ranges.at(graph.values[id].name); },
                     DataType::kUint8);
  passes::optimise(graph);
}

std::string ChosenPrecisions::text() const {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::setprecision(std::numeric_limits<double>::max_digits10) << report->error << ' '
      << report->milliseconds << ' ' << report->float32_milliseconds << ' '
      << report->options.size() << ' ' << ranges.size() << '\n';
  for (const Plan::Accuracy::Option& option : report->options) {
    out << std::quoted(option.layer) << ' ' << option.precision << ' ' << option.milliseconds << ' '
        << (std::isinf(option.error) ? kUnbounded : option.error) << ' ' << option.is_chosen
        << '\n';
  }
  for (const auto& [name, range] : ranges)
    out << std::quoted(name) << ' ' << range.low << ' ' << range.high << '\n';
  return std::move(out).str();
}

std::optional<ChosenPrecisions> ChosenPrecisions::parse(const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  ChosenPrecisions chosen;
  Plan::Accuracy& read = chosen.report.emplace(Plan::Accuracy{});
  std::size_t option_count = 0;
  std::size_t range_count = 0;
  in >> read.error >> read.milliseconds >> read.float32_milliseconds >> option_count >> range_count;
  while (in && read.options.size() < option_count) {
    Plan::Accuracy::Option& option = read.options.emplace_back();
    in >> std::quoted(option.layer) >> option.precision >> option.milliseconds >> option.error >>
        option.is_chosen;
    if (option.error == kUnbounded) option.error = std::numeric_limits<double>::infinity();
    if (option.is_chosen && option.precision != "f32")
      chosen.by_layer[option.layer] = option.precision;
  }
  for (std::string name; range_count > 0 && in >> std::quoted(name); --range_count)
    in >> chosen.ranges[name].low >> chosen.ranges[name].high;
  if (!in) return std::nullopt;
  return chosen;
}

}  // namespace tandem

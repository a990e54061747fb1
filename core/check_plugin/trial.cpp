#include "check_plugin/trial.hpp"

#include <algorithm>

namespace tandem::check {
namespace {

std::vector<ValueId> images_among(const graph::Graph& graph,
                                  const std::vector<graph::Port>& ports) {
  std::vector<ValueId> images;
  for (const graph::Port& port : ports) {
    if (graph.values[port.value].shape.size() == 4) images.push_back(port.value);
  }
  return images;
}

Variation hinted(const std::string& name, const std::string& value) {
  return {std::string("+").append(value), Layout::kLastIfOffered, false, name, value};
}

void add_hinted(std::vector<Variation>& variations, const Case& source, bool with_precisions) {
  for (const std::string& method : source.methods) variations.push_back(hinted("method", method));
  if (!with_precisions) return;
  for (const char* precision : {"f16", "bf16"})
    variations.push_back(hinted("precision", precision));
}

}  // namespace

std::vector<Variation> edge_variations(const Case& source) {
  const graph::Graph& graph = source.graph;
  const bool takes_images = !images_among(graph, graph.inputs).empty();
  const bool gives_images = !images_among(graph, graph.outputs).empty();
  const bool has_weights = std::ranges::any_of(
      graph.values, [](const graph::Value& value) { return value.constant.has_value(); });

  std::vector<Variation> variations{{}};
  if (takes_images || gives_images) variations.push_back({"+channels-last", Layout::kAllLast});
  if (source.thorough && takes_images && gives_images) {
    variations.push_back({"+inputs-last", Layout::kInputsLast});
    variations.push_back({"+outputs-last", Layout::kOutputsLast});
  }
  if (source.thorough && has_weights) {
    variations.push_back({"+computed", Layout::kDense, true});
    if (takes_images) variations.push_back({"+channels-last+computed", Layout::kAllLast, true});
  }
  add_hinted(variations, source, source.thorough && !source.is_quantised);
  return variations;
}

std::vector<Variation> layer_variations(const Case& source) {
  std::vector<Variation> variations{{"", Layout::kLastIfOffered}};
  add_hinted(variations, source, source.group == "Conv" || source.group == "Gemm");
  return variations;
}

Trial::Trial(const Case& its_source, const Variation& variation)
    : source(&its_source), graph(its_source.graph) {
  for (ValueId id = 0; variation.computed_weights && id < graph.values.size(); ++id) {
    graph::Value& value = graph.values[id];
    if (value.constant) graph.inputs.push_back({value.name, id, value.type});
    value.constant.reset();
  }

  const Layout layout = variation.layout;
  if (layout != Layout::kDense && layout != Layout::kOutputsLast) {
    channels_last = images_among(graph, graph.inputs);
  }
  if (layout != Layout::kDense && layout != Layout::kInputsLast) {
    std::ranges::copy(images_among(graph, graph.outputs), std::back_inserter(channels_last));
  }

  for (graph::Node& node : graph.nodes) {
    if (variation.hint_name == "precision" ||
        (variation.hint_name == "method" && node.is("Conv"))) {
      node.hints[variation.hint_name] = variation.hint_value;
    }
  }
  // About twenty roundings to 11 and to 8 significant bits.
  if (variation.hint_value == "f16") reduced_tolerance = 1e-2;
  if (variation.hint_value == "bf16") reduced_tolerance = 8e-2;
}

bool Trial::is_channels_last(ValueId value) const {
  return std::ranges::find(channels_last, value) != channels_last.end();
}

}  // namespace tandem::check

// Scan and SequenceMap, written as the Loops that they abbreviate.
#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

template <class T>
T take_from(Node& node, const std::string& attribute, T otherwise) {
  const auto entry = node.attributes.extract(attribute);
  if (!entry) return otherwise;
  const auto* plain = std::get_if<graph::Attribute>(&entry.mapped());
  if (plain == nullptr || !std::holds_alternative<T>(*plain))
    fail("its attribute '{}' has the wrong type", attribute);
  return std::get<T>(*plain);
}

Ints take_for_each(Node& node, const std::string& attribute, std::size_t count) {
  Ints list = take_from(node, attribute, Ints(count));
  if (list.size() != count) fail("its {} has {} entries, not {}", attribute, list.size(), count);
  return list;
}

Model body_of(const Node& node) {
  if (node.subgraphs.size() != 1 || !node.subgraphs.contains("body")) fail("it needs one body");
  return *node.subgraphs.at("body");
}

/// A node of the layer, whose one result has its name.
Node part_of(const Node& layer, const std::string& role, std::string op,
             std::vector<std::string> inputs, const graph::Attributes& attributes = {}) {
  const std::string name = layer.name + "/" + role;
  return {name, std::move(op), std::move(inputs), {name}, {attributes.begin(), attributes.end()}};
}

std::string add_part(std::vector<Node>& nodes, Node part) {
  return nodes.emplace_back(std::move(part)).outputs[0];
}

std::string turn_of(const Node& layer) { return layer.name + "/turn"; }

/// The body gets a turn's number, and a condition that stays true.
Node counted_loop(Node layer, Model body, const std::string& turns) {
  const ValueInfo condition{layer.name + "/condition", DataType::kBool};
  body.inputs.insert(body.inputs.begin(), {{turn_of(layer), DataType::kInt64}, condition});
  body.outputs.insert(body.outputs.begin(), condition);
  layer.op = "Loop";
  layer.inputs.insert(layer.inputs.begin(), {turns, ""});
  layer.subgraphs["body"] = std::make_shared<const Model>(std::move(body));
  find_captures(layer);
  return layer;
}

void add_scan(Node scan, std::vector<Node>& nodes) {
  Model body = body_of(scan);
  const auto scanned = take_from<std::int64_t>(scan, "num_scan_inputs", 0);
  const std::int64_t states = std::ssize(scan.inputs) - scanned;
  if (scanned < 1 || states < 0 || body.inputs.size() != scan.inputs.size() ||
      std::ssize(body.outputs) < states || body.outputs.size() < scan.outputs.size())
    fail("its body does not fit its inputs and outputs");
  const Ints axes = take_for_each(scan, "scan_input_axes", scanned);
  const Ints backwards = take_for_each(scan, "scan_input_directions", scanned);
  const std::size_t stacks = body.outputs.size() - states;
  const Ints stack_axes = take_for_each(scan, "scan_output_axes", stacks);
  const Ints prepends = take_for_each(scan, "scan_output_directions", stacks);

  std::vector<std::string> sources(scan.inputs.begin() + states, scan.inputs.end());
  const std::string turns =
      add_part(nodes, part_of(scan, "length", kScanLength, sources, {{"axes", axes}}));
  std::vector<Node> slices;
  for (std::int64_t i = 0; i < scanned; ++i) {
    const std::string source =
        add_part(nodes, part_of(scan, fmt::format("input_{}", i), kScanInput, {sources[i]},
                                {{"axis", axes[i]}, {"reverse", backwards[i]}}));
    slices.push_back(part_of(scan, fmt::format("slice_{}", i), "Gather", {source, turn_of(scan)}));
    slices.back().outputs = {body.inputs[states + i].name};
  }
  body.nodes.insert(body.nodes.begin(), slices.begin(), slices.end());
  body.inputs.resize(states);
  scan.inputs.resize(states);

  std::vector<Node> arrangements;
  for (std::size_t i = 0; states + i < scan.outputs.size(); ++i) {
    if (scan.outputs[states + i].empty() || (stack_axes[i] == 0 && prepends[i] == 0)) continue;
    Node& part =
        arrangements.emplace_back(part_of(scan, fmt::format("output_{}", i), kScanOutput, {},
                                          {{"axis", stack_axes[i]}, {"reverse", prepends[i]}}));
    std::swap(part.outputs[0], scan.outputs[states + i]);
    part.inputs = {scan.outputs[states + i]};
  }
  nodes.push_back(counted_loop(std::move(scan), std::move(body), turns));
  std::ranges::move(arrangements, std::back_inserter(nodes));
}

/// In opset 8, every tensor of a Scan has a batch axis first. That is a Scan around a later one.
void add_batched_scan(Node scan, std::vector<Node>& nodes) {
  if (scan.inputs.empty() || !scan.inputs[0].empty()) fail("its sequence_lens is not supported");
  scan.inputs.erase(scan.inputs.begin());
  Node inner = scan;
  inner.name += "/sample";
  if (auto directions = inner.attributes.extract("directions"))
    inner.attributes.emplace("scan_input_directions", std::move(directions.mapped()));
  Model body;
  for (std::string& name : inner.inputs)
    body.inputs.push_back({name = fmt::format("{}/in_{}", scan.name, body.inputs.size())});
  for (std::string& name : inner.outputs)
    body.outputs.push_back({name = fmt::format("{}/out_{}", scan.name, body.outputs.size())});
  add_scan(std::move(inner), body.nodes);
  scan.attributes = {{"num_scan_inputs", graph::Attribute(std::int64_t{std::ssize(scan.inputs)})}};
  scan.subgraphs["body"] = std::make_shared<const Model>(std::move(body));
  add_scan(std::move(scan), nodes);
}

void add_sequence_map(Node map, std::vector<Node>& nodes) {
  Model body = body_of(map);
  if (map.inputs.empty() || body.inputs.size() != map.inputs.size() ||
      body.outputs.size() != map.outputs.size())
    fail("its body does not fit its inputs and outputs");
  const std::string turns =
      add_part(nodes, part_of(map, "length", "SequenceLength", {map.inputs[0]}));
  std::vector<Node> items;
  for (std::size_t i = 0; i < map.inputs.size(); ++i) {
    const std::string source =
        add_part(nodes, part_of(map, fmt::format("input_{}", i), "Identity", {map.inputs[i]}));
    items.push_back(part_of(map, fmt::format("item_{}", i), kMappedItem, {source, turn_of(map)}));
    items.back().outputs = {body.inputs[i].name};
  }
  body.nodes.insert(body.nodes.begin(), items.begin(), items.end());
  body.inputs.clear();
  map.inputs.clear();
  for (std::size_t i = 0; i < body.outputs.size(); ++i) {
    map.inputs.push_back(
        add_part(nodes, part_of(map, fmt::format("empty_{}", i), "SequenceEmpty", {})));
    body.inputs.push_back({fmt::format("{}/results_{}", map.name, i)});
    body.outputs[i] = {
        add_part(body.nodes, part_of(map, fmt::format("insert_{}", i), "SequenceInsert",
                                     {body.inputs[i].name, body.outputs[i].name}))};
  }
  nodes.push_back(counted_loop(std::move(map), std::move(body), turns));
}

void rewrite_as_loops(Model& model, std::int64_t opset) {
  for (Node& node : std::exchange(model.nodes, {})) {
    edit_subgraphs(node, [&](Model& subgraph) { rewrite_as_loops(subgraph, opset); });
    if (!node.domain.empty() || (node.op != "Scan" && node.op != "SequenceMap")) {
      model.nodes.push_back(std::move(node));
      continue;
    }
    const auto add = node.op != "Scan" ? add_sequence_map : opset < 9 ? add_batched_scan : add_scan;
    in_context(fmt::format("layer '{}' ({})", node.name, node.op),
               [&] { add(std::move(node), model.nodes); });
  }
}

}  // namespace

void rewrite_as_loops(Model& model) {
  if (model.opsets.contains("")) rewrite_as_loops(model, model.opsets.at(""));
}

}  // namespace tandem::onnx

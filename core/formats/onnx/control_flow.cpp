#include "formats/onnx/control_flow.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "formats/control_flow.hpp"
#include "formats/onnx/import.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

using Words = std::vector<std::string_view>;

struct Signature {
  std::size_t least_inputs = 0;
  std::size_t most_inputs = 0;
  Words attributes;
  Words subgraphs;
};

const std::map<std::string_view, Signature>& control_signatures() {
  static const std::map<std::string_view, Signature> table{
      {"ConcatFromSequence", {1, 1, {"axis", "new_axis"}}},
      {"If", {1, 1, {}, {"else_branch", "then_branch"}}},
      {"Loop", {2, SIZE_MAX, {}, {"body"}}},
      {"Optional", {0, 1, {"type"}}},
      {"OptionalGetElement", {1, 1}},
      {"OptionalHasElement", {0, 1}},
      {"SequenceAt", {2, 2}},
      {"SequenceConstruct", {1, SIZE_MAX}},
      {"SequenceEmpty", {0, 0, {"dtype"}}},
      {"SequenceErase", {1, 2}},
      {"SequenceInsert", {2, 3}},
      {"SequenceLength", {1, 1}},
      {"SplitToSequence", {1, 2, {"axis", "keepdims"}}},
      {kMappedItem, {2, 2}}};
  return table;
}

void check_subgraph(const Node& node, const std::string& attribute, const Model& subgraph) {
  const bool loops = node.op == "Loop";
  const std::size_t inputs = loops ? node.inputs.size() : 0;
  const std::size_t outputs =
      loops ? std::max(node.outputs.size(), inputs - 2) + 1 : node.outputs.size();
  if (subgraph.inputs.size() != inputs)
    fail("its {} has {} inputs, not {}", attribute, subgraph.inputs.size(), inputs);
  if (loops ? subgraph.outputs.size() < outputs : subgraph.outputs.size() != outputs)
    fail("its {} has {} outputs, not {}", attribute, subgraph.outputs.size(), outputs);
  for (const auto* ports : {&subgraph.inputs, &subgraph.outputs})
    if (std::ranges::any_of(*ports, &std::string::empty, &ValueInfo::name))
      fail("an input or output of its {} has no name", attribute);
}

// ---- In a graph ----

void lower_scan_length(OnnxLayer& layer) {
  const auto axes = layer.require<graph::Ints>("axes");
  if (axes.empty()) layer.refuse("it scans nothing");
  const Dim length = operand(layer, 0).dim(axes[0]);
  for (std::size_t i = 1; i < axes.size(); ++i) {
    if (const Dim other = operand(layer, i).dim(axes[i]); other != length)
      layer.refuse(fmt::format("it scans {} items of one input, but {} of another", length.sample(),
                               other.sample()));
  }
  layer.set_output(layer.sizes({length}, {}));
}

Term reversed_if_asked(OnnxLayer& layer, const Term& stack) {
  const Dim length = stack.dim(0);
  if (layer.take_int("reverse", 0) == 0 || length == 0) return stack;
  return stack.slice(0, length - 1, length, -1);
}

void lower_scan_axis(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  graph::Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto past_axis = order.begin() + x.positive(layer.take_int("axis", 0)) + 1;
  const bool is_input = layer.op() == kScanInput;
  std::rotate(order.begin(), is_input ? past_axis - 1 : order.begin() + 1, past_axis);
  const auto moved = [&](const Term& y) {
    return std::ranges::is_sorted(order) ? y : y.transpose(order);
  };
  (is_input ? reversed_if_asked(layer, moved(x)) : moved(reversed_if_asked(layer, x)))
      .set_as_output();
}

void lower_split_part(OnnxLayer& layer) {
  const Term whole = operand(layer, 0);
  const std::int64_t axis = whole.positive(layer.take_int("axis", 0));
  const bool keeps_axis = layer.take_int("keepdims", 1) != 0 || layer.has_input(1);
  const Dim length = whole.dim(axis);
  const Dims sizes = layer.has_input(1) ? layer.sizes_input(1, "split") : Dims{1};
  const bool is_listed = layer.has_input(1) && operand(layer, 1).rank() != 0;
  if (std::ranges::any_of(sizes, [&](const Dim& size) { return size < (is_listed ? 0 : 1); }) ||
      (is_listed && std::accumulate(sizes.begin(), sizes.end(), Dim()) != length))
    layer.refuse(
        fmt::format("its parts do not add up to axis {} of {}", axis, to_string(whole.dims())));

  const Dim count = is_listed ? Dim(std::ssize(sizes)) : (length + sizes[0] - 1) / sizes[0];
  Dim index = layer.require<std::int64_t>("index");
  if (index >= count || index < -count)
    layer.refuse(fmt::format("its position is {}, which is out of range for {} item(s)",
                             index.sample(), count.sample()));
  if (index < 0) index += count;
  const Dim start = is_listed ? std::accumulate(sizes.begin(), sizes.begin() + index.pin(), Dim())
                              : index * sizes[0];
  const Term part =
      whole.slice(axis, start, is_listed ? sizes[index.pin()] : min(sizes[0], length - start));
  (keeps_axis ? part : part.squeeze(axis)).set_as_output();
}

// ---- On the host ----

graph::HostLayer make_if(const HostSite& site) {
  return branch_layer(site.cut_body(*site.node.subgraphs.at("then_branch")),
                      site.cut_body(*site.node.subgraphs.at("else_branch")));
}

graph::HostLayer make_loop(const HostSite& site) {
  Model body = *site.node.subgraphs.at("body");
  const std::size_t carried = site.node.inputs.size() - 2;
  body.outputs.resize(1 + std::max(carried, site.node.outputs.size()));
  std::vector<StackedValue> stacked;
  for (const ValueInfo& output : std::span(body.outputs).subspan(1 + carried)) {
    stacked.push_back({output.type});
    if (output.shape) stacked.back().shape = NamedSizes().resolve(*output.shape).pin();
  }
  const bool counts = is_counted(body);
  return loop_layer(site.cut_body(std::move(body)), counts, std::move(stacked));
}

}  // namespace

bool is_control_operator(const Node& node) {
  return node.domain.empty() &&
         (control_signatures().contains(node.op) || node.op == "Scan" || node.op == "SequenceMap");
}

void check_control_node(const Node& node) {
  const auto row = control_signatures().find(node.op);
  if (row == control_signatures().end()) return;
  const Signature& signature = row->second;
  if (node.inputs.size() < signature.least_inputs || node.inputs.size() > signature.most_inputs)
    fail("it cannot have {} inputs", node.inputs.size());
  for (std::size_t i = node.op == "Loop" ? 2 : 0; i < signature.least_inputs; ++i)
    if (node.inputs[i].empty()) fail("it lacks input {}", i);
  for (const auto& [name, attribute] : node.attributes)
    if (std::ranges::count(signature.attributes, name) == 0)
      fail("its attribute '{}' is not supported", name);
  for (const std::string_view name : signature.subgraphs)
    if (!node.subgraphs.contains(name)) fail("it lacks the attribute '{}'", name);
  for (const auto& [name, subgraph] : node.subgraphs) {
    if (std::ranges::count(signature.subgraphs, name) == 0)
      fail("its attribute '{}' is not supported", name);
    check_subgraph(node, name, *subgraph);
  }
  if (node.subgraphs.empty() && (node.outputs.size() != 1 || node.outputs[0].empty()))
    fail("it needs one output");
}

OperatorTable control_lowerings() {
  // The graph's builder adds the nodes of an If's branch itself.
  return {{"If", {nullptr, {0}}},
          {kScanInput, {lower_scan_axis}},
          {kScanLength, {lower_scan_length}},
          {kScanOutput, {lower_scan_axis}},
          {kSplitPart, {lower_split_part, {1}}}};
}

HostOperatorTable control_operators() {
  return {{"If", {make_if, Outline::Role::kHostForData}}, {"Loop", {make_loop}}};
}

}  // namespace tandem::onnx

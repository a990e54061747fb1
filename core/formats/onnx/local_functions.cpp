// Replaces each call of a function that the model defines by the function's nodes.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "formats/layer_writer.hpp"
#include "formats/onnx/import.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

class Inliner {
 public:
  explicit Inliner(Model& model) : model_(model) { claim_values(model); }

  void run() && { inline_calls(model_, 0); }

 private:
  /// By their names in the function.
  using Renaming = std::unordered_map<std::string, std::string>;

  void claim_values(const Model& graph) {
    for (const ValueInfo& input : graph.inputs) values_.claim(input.name);
    for (const Initializer& weight : graph.initializers) values_.claim(weight.name);
    for (const Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) values_.claim(output);
      for (const auto& [attribute, subgraph] : node.subgraphs) claim_values(*subgraph);
    }
  }

  void inline_calls(Model& graph, int depth) {
    std::vector<Node>* const outer = std::exchange(nodes_, &graph.nodes);
    for (Node& node : std::exchange(graph.nodes, {})) add(std::move(node), depth);
    nodes_ = outer;
  }

  void add(Node node, int depth) {
    constexpr int kDeepestCall = 64;
    // Calls count too, since functions without nodes could otherwise multiply without end.
    graph::check_layer_count(++visited_);
    const auto function = model_.functions.find({node.domain, node.op, node.overload});
    if (function == model_.functions.end() || node.stays_whole) {
      edit_subgraphs(node, [&](Model& subgraph) { inline_calls(subgraph, depth + 1); });
      nodes_->push_back(std::move(node));
      return;
    }
    if (depth >= kDeepestCall)
      fail("the function '{}' calls itself, or lies more than {} calls deep", node.op,
           kDeepestCall);
    if (node.name.empty()) node.name = fmt::format("{}_{}", node.op, nodes_->size());
    expand(node, function->second, depth);
  }

  void expand(const Node& call, const Function& function, int depth) {
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size())
      fail("layer '{}' ({}): it has more inputs or outputs than its function", call.name, call.op);
    model_.opsets.insert(function.opsets.begin(), function.opsets.end());
    Renaming names{{"", ""}};
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      names[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : "";
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      // An output that is also an input, or an earlier output, has its name already.
      const auto [entry, is_new] = names.emplace(function.outputs[i], call.outputs[i]);
      if (!is_new)
        add({call.name + "/Identity", "Identity", {entry->second}, {call.outputs[i]}}, depth + 1);
    }
    std::vector<Node> nodes = function.nodes;
    adapt(nodes, call, function, names);
    for (Node& node : nodes) add(std::move(node), depth + 1);
  }

  /// Gives a copy of the function's nodes the names and attributes of one call.
  void adapt(std::vector<Node>& nodes, const Node& call, const Function& function,
             Renaming& names) {
    const auto rename = [&](std::string& value) {
      if (!names.contains(value)) names[value] = values_.claim(call.name + "/" + value);
      value = names[value];
    };
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      Node& node = nodes[i];
      node.name =
          call.name + "/" + (node.name.empty() ? fmt::format("{}_{}", node.op, i) : node.name);
      std::ranges::for_each(node.inputs, rename);
      std::ranges::for_each(node.outputs, rename);
      edit_subgraphs(node, [&](Model& subgraph) {
        for (auto* values : {&subgraph.inputs, &subgraph.outputs, &subgraph.intermediates})
          for (ValueInfo& value : *values) rename(value.name);
        for (Initializer& weight : subgraph.initializers) rename(weight.name);
        adapt(subgraph.nodes, call, function, names);
      });
      pass_attributes(call, function, node);
    }
  }

  static void pass_attributes(const Node& call, const Function& function, Node& node) {
    for (const auto& [name, callers_name] : std::exchange(node.references, {})) {
      for (const auto* source : {&call.attributes, &function.defaults})
        if (source->contains(callers_name)) node.attributes.emplace(name, source->at(callers_name));
      if (call.subgraphs.contains(callers_name))
        node.subgraphs.emplace(name, call.subgraphs.at(callers_name));
    }
  }

  Model& model_;
  std::vector<Node>* nodes_ = nullptr;  ///< Of the graph that is being rewritten.
  UniqueNames values_;
  std::size_t visited_ = 0;
};

}  // namespace

void inline_functions(Model& model) {
  if (!model.functions.empty()) Inliner(model).run();
}

}  // namespace tandem::onnx

// Replaces each call of a function that the model defines by the function's nodes.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "formats/layer_writer.hpp"
#include "formats/onnx/import.hpp"

namespace tandem::onnx {
namespace {

class Inliner {
 public:
  explicit Inliner(Model& model) : model_(model) {
    for (const ValueInfo& input : model.inputs) values_.claim(input.name);
    for (const Initializer& weight : model.initializers) values_.claim(weight.name);
    for (const Node& node : model.nodes)
      for (const std::string& output : node.outputs) values_.claim(output);
  }

  void run() && {
    for (Node& node : std::exchange(model_.nodes, {})) add(std::move(node), 0);
  }

 private:
  /// By their names in the function.
  using Renaming = std::unordered_map<std::string, std::string>;

  void add(Node node, int depth) {
    constexpr int kDeepestCall = 64;
    // Calls count too, since functions without nodes could otherwise multiply without end.
    graph::check_layer_count(++visited_);
    const auto function = model_.functions.find({node.domain, node.op, node.overload});
    if (function == model_.functions.end() || node.stays_whole) {
      model_.nodes.push_back(std::move(node));
      return;
    }
    if (depth == kDeepestCall)
      fail("the function '{}' calls itself, or lies more than {} calls deep", node.op,
           kDeepestCall);
    if (node.name.empty()) node.name = fmt::format("{}_{}", node.op, model_.nodes.size());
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
    for (std::size_t i = 0; i < function.nodes.size(); ++i) {
      Node node = function.nodes[i];
      node.name =
          call.name + "/" + (node.name.empty() ? fmt::format("{}_{}", node.op, i) : node.name);
      for (auto* list : {&node.inputs, &node.outputs}) {
        for (std::string& value : *list) {
          if (!names.contains(value)) names[value] = values_.claim(call.name + "/" + value);
          value = names[value];
        }
      }
      pass_attributes(call, function, node);
      add(std::move(node), depth + 1);
    }
  }

  static void pass_attributes(const Node& call, const Function& function, Node& node) {
    for (const auto& [name, callers_name] : std::exchange(node.references, {})) {
      for (const auto* source : {&call.attributes, &function.defaults})
        if (source->contains(callers_name)) node.attributes.emplace(name, source->at(callers_name));
    }
  }

  Model& model_;
  UniqueNames values_;
  std::size_t visited_ = 0;
};

}  // namespace

void inline_functions(Model& model) {
  if (!model.functions.empty()) Inliner(model).run();
}

}  // namespace tandem::onnx

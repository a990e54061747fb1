// The part of an ONNX model between named tensors.
#include <algorithm>
#include <set>

#include "formats/onnx/import.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

Wiring wiring_of(const Model& model) {
  Wiring wiring;
  for (const ValueInfo& input : model.inputs) wiring.ports.inputs.push_back(input.name);
  for (const ValueInfo& output : model.outputs) wiring.ports.outputs.push_back(output.name);
  for (const Initializer& weight : model.initializers) wiring.constants.push_back(weight.name);
  for (const Node& node : model.nodes) wiring.layers.push_back({reads(node), node.outputs});
  return wiring;
}

}  // namespace

Model cut_model(Model model, const Cut& cut) {
  if (cut.empty()) return model;
  const Remainder rest = what_remains(wiring_of(model), cut);

  std::map<std::string, ValueInfo> declared;
  for (const auto* values : {&model.inputs, &model.outputs, &model.intermediates}) {
    for (const ValueInfo& value : *values) declared.emplace(value.name, value);
  }
  const auto ports = [&](const std::vector<std::string>& names) {
    std::vector<ValueInfo> infos;
    infos.reserve(names.size());
    for (const std::string& name : names)
      infos.push_back(declared.contains(name) ? declared.at(name) : ValueInfo{name});
    return infos;
  };
  // A custom operator needs its results' declarations, also where they stop being outputs.
  std::ranges::copy(model.outputs, std::back_inserter(model.intermediates));
  model.inputs = ports(rest.ports.inputs);
  model.outputs = ports(rest.ports.outputs);

  const std::set<std::string> fed(cut.inputs.begin(), cut.inputs.end());
  std::erase_if(model.initializers,
                [&](const Initializer& weight) { return fed.contains(weight.name); });
  std::vector<Node> kept;
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    if (!rest.keeps_layer[i]) continue;
    // A layer stays for the sake of its other results, and must not write over the input.
    for (std::string& result : model.nodes[i].outputs) {
      if (!fed.contains(result)) continue;
      ValueInfo replaced = ports({result})[0];
      replaced.name = result += " (replaced by an input)";
      model.intermediates.push_back(std::move(replaced));
    }
    kept.push_back(std::move(model.nodes[i]));
  }
  model.nodes = std::move(kept);
  return model;
}

}  // namespace tandem::onnx

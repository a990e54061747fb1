#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {

std::set<std::string> captures_of(const Model& subgraph) {
  std::set<std::string> read;
  for (const ValueInfo& output : subgraph.outputs) read.insert(output.name);
  for (const Node& node : subgraph.nodes)
    for (std::string& name : reads(node)) read.insert(std::move(name));
  read.erase("");
  for (const ValueInfo& input : subgraph.inputs) read.erase(input.name);
  for (const Initializer& weight : subgraph.initializers) read.erase(weight.name);
  for (const Node& node : subgraph.nodes)
    for (const std::string& output : node.outputs) read.erase(output);
  return read;
}

void find_captures(Node& node) {
  std::set<std::string> all;
  for (const auto& [attribute, subgraph] : node.subgraphs) all.merge(captures_of(*subgraph));
  node.captures.assign(all.begin(), all.end());
}

std::vector<std::string> reads(const Node& node) {
  std::vector<std::string> names = node.inputs;
  names.insert(names.end(), node.captures.begin(), node.captures.end());
  return names;
}

void for_each_node(const Model& model, const std::function<void(const Node&)>& visit) {
  for (const Node& node : model.nodes) {
    visit(node);
    for (const auto& [attribute, subgraph] : node.subgraphs) for_each_node(*subgraph, visit);
  }
}

void edit_subgraphs(Node& node, const std::function<void(Model&)>& edit) {
  for (auto& [attribute, subgraph] : node.subgraphs) {
    auto copy = std::make_shared<Model>(*subgraph);
    edit(*copy);
    subgraph = std::move(copy);
  }
  find_captures(node);
}

}  // namespace tandem::onnx

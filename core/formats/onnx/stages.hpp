// An ONNX model as stages, and the operators that the host runs between them.
#pragma once

#include <map>
#include <string_view>

#include "formats/onnx/model.hpp"
#include "formats/staging.hpp"

namespace tandem::onnx {

/// A node on its way to being a host layer.
struct HostSite {
  const Node& node;
  std::int64_t opset;
  /// Cuts a subgraph of the node, whose own nodes are named and sorted. It may read the node's
  /// captures, of which the constants stay constants.
  std::function<graph::Procedure(Model)> cut_body;

  /// Throws if the attribute has another type.
  std::optional<std::int64_t> find_int(std::string_view attribute) const;
  /// Throws if the node has any other attribute, or too few or too many inputs.
  void expect(std::size_t least_inputs, std::size_t most_inputs,
              std::initializer_list<std::string_view> attributes) const;
};

struct HostOperator {
  /// The layer's name and operator are filled in afterwards.
  graph::HostLayer (*make)(const HostSite&) = nullptr;
  /// With any other role, it also needs an Operator that lowers it into a graph.
  Outline::Role role = Outline::Role::kHost;
};

using HostOperatorTable = std::map<std::string_view, HostOperator>;
HostOperatorTable selecting_operators();
/// As Concat does. There is at least one part.
Tensor concatenate(std::vector<Tensor> parts, std::int64_t axis);
/// Null if the host never runs it.
const HostOperator* find_host_operator(const Node& node);

/// The model's nodes have unique names and known operators, and each follows those that it reads.
/// With `are_branches_chosen`, a graph gets the values of the inputs that choose among branches,
/// and of no others.
bool needs_stages(const Model& model, bool are_branches_chosen = false);
/// `context` goes before the messages of the graphs that are built later.
graph::Procedure cut_into_stages(const Model& model, const std::string& context);

}  // namespace tandem::onnx

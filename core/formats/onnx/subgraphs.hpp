// The graphs inside If, Loop and Scan, which may read any name of the graphs around them.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx/model.hpp"

namespace tandem::onnx {

/// The names from outside that a subgraph reads.
std::set<std::string> captures_of(const Model& subgraph);
/// Sets the node's `captures`. Those of the nodes in its subgraphs must be set.
void find_captures(Node& node);
/// A node's inputs, and then what its subgraphs capture.
std::vector<std::string> reads(const Node& node);

/// Visits each node, and then those of its subgraphs.
void for_each_node(const Model& model, const std::function<void(const Node&)>& visit);
/// Replaces each of the node's subgraphs, which other nodes may share, by an edited copy, and
/// finds the captures again.
void edit_subgraphs(Node& node, const std::function<void(Model&)>& edit);

}  // namespace tandem::onnx

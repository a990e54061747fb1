// Builds one graph from a subgraph's operators.
#pragma once

#include <set>

#include "formats/tflite/model.hpp"
#include "graph/source.hpp"

namespace tandem::tflite {

constexpr const char* kCustomDomain = "tflite.custom";

/// Whether Tandem can replace it by core operators.
bool has_lowering(const Operator& op);
/// Whether the graph can be built only if this input's content is known.
bool operand_decides_a_shape(const Operator& op, std::size_t operand);
bool reads_only_a_shape(const Operator& op);
/// Shapes and axes are such lists. Anything else is data.
bool is_list_of_integers(const TensorRecord& record);

/// For each operator.
std::vector<std::string> layer_names(const Model& model);
/// The custom operators that have a lowering.
std::set<std::string> replaceable_layers(const Model& model);

/// The `kept` layers stay custom operators, though they have a lowering.
graph::Graph build_graph(const Model& model, const std::vector<graph::GivenInput>& given,
                         const std::set<std::string>& kept = {});

}  // namespace tandem::tflite

// Operators that only a plugin can run. The file or the plugin tells what their results are.
#pragma once

#include "formats/onnx/import.hpp"
#include "formats/onnx/layer.hpp"

namespace tandem::onnx {

/// Unset unless the file gives the value's type, and each size as a number or as an input's.
std::optional<graph::Value> declared_result(const Declarations& declarations,
                                            const NamedSizes& sizes, const std::string& name);

void add_custom_layer(OnnxLayer& layer, const Node& node, graph::Graph& graph,
                      const Declarations& declarations, const NamedSizes& sizes,
                      const graph::ResultRule& rule);

/// What `open` makes of the model. If that lacks only a rule for some results, the source has just
/// the model's ports, and its `reopen` takes the rule.
graph::Source open_for_plugins(Model model, const std::function<graph::Source(Model)>& open);

}  // namespace tandem::onnx

#include "formats/onnx/custom.hpp"

#include <algorithm>
#include <exception>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::onnx {

std::optional<graph::Value> declared_result(const Declarations& declarations,
                                            const NamedSizes& sizes, const std::string& name) {
  const auto declared = declarations.find(name);
  if (declared == declarations.end()) return {};
  const Dims shape = sizes.resolve(*declared->second->shape);
  if (std::ranges::count(shape.sample(), graph::kOpen) != 0) return {};
  graph::Value value{name, *declared->second->type};
  value.set_dims(shape);
  return value;
}

void add_custom_layer(OnnxLayer& layer, const Node& node, graph::Graph& graph,
                      const Declarations& declarations, const NamedSizes& sizes,
                      const graph::ResultRule& rule) {
  const graph::Node custom{node.name, node.op, layer.inputs(), layer.take_rest(), node.domain};
  std::vector<graph::Value> results;
  std::size_t count = 0;
  for (const std::string& name : node.outputs) {
    if (name.empty()) continue;
    if (!layer.has_output(count++)) layer.refuse("it may leave out only its last outputs");
    if (auto result = declared_result(declarations, sizes, name))
      results.push_back(*std::move(result));
  }
  const bool is_declared = results.size() == count;
  if (!is_declared) {
    results = in_context(fmt::format("layer '{}' ({})", node.name, node.op),
                         [&] { return graph::infer_custom_results(graph, custom, count, rule); });
  }
  std::vector<TensorInfo> computed;
  computed.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    computed.push_back({node.outputs[i], computed_type(results[i].type), results[i].shape});
  const auto values = graph.add_custom_node(custom, computed);
  for (std::size_t i = 0; i < count; ++i) {
    graph.values[values[i]].set_dims(results[i].dims());
    // A plugin sees a 16-bit float as float32, so its results take their width from the inputs.
    layer.set_output(values[i], i, is_declared ? std::optional(results[i].type) : std::nullopt);
  }
}

graph::Source open_for_plugins(Model model, const std::function<graph::Source(Model)>& open) {
  std::exception_ptr cause;
  try {
    return open(model);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    cause = std::current_exception();
  }
  const auto reopen = [open, original = std::make_shared<const Model>(std::move(model))](
                          const graph::ResultRule& rule) {
    Model variant = *original;
    variant.result_rule = rule;
    return open(std::move(variant));
  };
  graph::Source ports;
  try {
    ports = reopen([](const graph::Graph&) { return std::nullopt; });
  } catch (const Error&) {
    std::rethrow_exception(cause);
  }
  graph::Source waiting{.inputs = ports.inputs,
                        .outputs = ports.outputs,
                        .decides_a_shape = ports.decides_a_shape,
                        .input_dimensions = ports.input_dimensions,
                        .output_dimensions = ports.output_dimensions,
                        .layer_names = ports.layer_names};
  waiting.build = [cause](const auto&) -> graph::Graph { std::rethrow_exception(cause); };
  waiting.reopen = reopen;
  return waiting;
}

}  // namespace tandem::onnx

#include <tandem/quantize.hpp>

#include "base/fail.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/qdq_form.hpp"
#include "runtime/internals.hpp"

namespace tandem {
namespace {

graph::Graph optimised_float_graph(const Network& network) {
  graph::Graph graph = Internals::graph(network);
  for (const graph::Node& node : graph.nodes) {
    if (node.is("Quantize") || node.is("Dequantize"))
      fail("the model is quantised already, at layer '{}'", node.name);
  }
  passes::optimise(graph);
  return graph;
}

Model load_probe(const Runtime& runtime, graph::Graph graph,
                 const std::vector<graph::ValueId>& watched) {
  if (watched.empty()) fail("the model has no convolution or matrix product with constant weights");
  graph.outputs.clear();
  for (const graph::ValueId value : watched) graph.add_output(graph.values[value].name, value);
  return Internals::load_without_max_error(runtime, Internals::network(std::move(graph)));
}

}  // namespace

class [[gnu::visibility("hidden")]] Quantizer::State {
 public:
  State(const Runtime& runtime, const Network& network)
      : graph_(optimised_float_graph(network)),
        form_(graph_),
        watched_(form_.rounded_values()),
        probe_(load_probe(runtime, graph_, watched_)) {}

  void observe(const std::vector<Tensor>& inputs) {
    const std::vector<Tensor> results = probe_.run(inputs);
    for (std::size_t i = 0; i < watched_.size(); ++i)
      ranges_[watched_[i]].include(results[i], graph_.values[watched_[i]].name);
  }

  Network finish(DataType type) const {
    if (type != DataType::kUint8 && type != DataType::kInt8)
      fail("activations must be uint8 or int8, not {}", to_string(type));
    if (ranges_.size() < watched_.size())
      fail("quantising needs at least one sample of the inputs");
    return Internals::network(form_.write([&](graph::ValueId id) { return ranges_.at(id); }, type));
  }

 private:
  const graph::Graph graph_;
  const passes::QdqForm form_;
  const std::vector<graph::ValueId> watched_;
  Model probe_;
  std::map<graph::ValueId, passes::ValueRange> ranges_;
};

Quantizer::Quantizer(const Runtime& runtime, const Network& network)
    : state_(std::make_unique<State>(runtime, network)) {}

Quantizer::~Quantizer() = default;

void Quantizer::observe(const std::vector<Tensor>& inputs) { state_->observe(inputs); }

Network Quantizer::network(DataType activations) const { return state_->finish(activations); }

}  // namespace tandem

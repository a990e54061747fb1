#include <tandem/network.hpp>

#include "runtime/internals.hpp"

namespace tandem {

Network::Network(std::shared_ptr<const graph::Graph> graph) : graph_(std::move(graph)) {}

std::vector<TensorInfo> Network::inputs() const { return graph_->describe(graph_->inputs); }
std::vector<TensorInfo> Network::outputs() const { return graph_->describe(graph_->outputs); }

Network Internals::network(graph::Graph graph) {
  return Network(std::make_shared<const graph::Graph>(std::move(graph)));
}

const graph::Graph& Internals::graph(const Network& network) { return *network.graph_; }

}  // namespace tandem

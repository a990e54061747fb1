#include "execute/executor.hpp"

namespace tandem::execute {
namespace {

backends::Owned<TandemProgram> compile(const graph::Graph& graph, const plan::Schedule& schedule,
                                       const plan::Partition& partition) {
  const plan::Edge& edge = partition.edge;
  const graph::Graph part = graph::extract(graph, partition.nodes, edge.inputs, edge.outputs);
  std::vector<graph::ValueId> channels_last;
  const auto note_layouts = [&](const auto& values, const std::vector<graph::Port>& ports) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (schedule.crossings.at(values[i]).channels_last) channels_last.push_back(ports[i].value);
    }
  };
  note_layouts(edge.inputs, part.inputs);
  note_layouts(edge.outputs, part.outputs);
  return partition.device->compile(backends::AbiGraph(part, channels_last));
}

}  // namespace

Executor::Executor(const graph::Graph& graph, plan::Schedule schedule,
                   std::shared_ptr<backends::ThreadPool> threads)
    : threads_(std::move(threads)), schedule_(std::move(schedule)) {
  for (const plan::Partition& partition : schedule_.partitions) {
    programs_.push_back(compile(graph, schedule_, partition));
  }
  // So that a lack of memory shows at loading.
  idle_.push_back(make_request());
}

std::unique_ptr<Request> Executor::make_request() {
  return std::make_unique<Request>(schedule_, programs_, *threads_, bytes_copied_);
}

void Executor::run(std::span<const Binding> bindings, StepTimes* times) {
  std::unique_ptr<Request> request;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    request = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!request) request = make_request();
  request->run(bindings, times);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(request));
}

}  // namespace tandem::execute

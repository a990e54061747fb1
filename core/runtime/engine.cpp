#include "runtime/engine.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"

namespace tandem {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const std::less<const std::byte*> below;
  return below(a.bytes().data(), std::to_address(b.bytes().end())) &&
         below(b.bytes().data(), std::to_address(a.bytes().end()));
}

void check_separate(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                    const std::vector<TensorInfo>& names) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto collides = [&](const Tensor& other) { return overlap(outputs[i], other); };
    if (std::ranges::any_of(inputs, collides) || std::ranges::any_of(outputs.first(i), collides)) {
      fail("output '{}' shares memory with an input or another output", names[i].name);
    }
  }
}

Engine::Ports describe(const graph::Graph& graph, const std::vector<graph::Port>& ports) {
  Engine::Ports described{graph.describe(ports)};
  for (const graph::Port& port : ports) {
    described.values.push_back(port.value);
    described.computed_types.push_back(graph.values[port.value].type);
  }
  return described;
}

}  // namespace

void check_tensors(std::span<const Tensor> given, const std::vector<TensorInfo>& expected,
                   std::string_view role) {
  if (given.size() != expected.size()) {
    fail("the model has {} {}(s), but {} were given", expected.size(), role, given.size());
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    const TensorInfo& wanted = expected[i];
    if (given[i].type() == wanted.type && graph::fits(given[i].shape(), wanted.shape)) continue;
    fail("{} '{}' must be {} {}, but is {} {}", role, wanted.name, to_string(wanted.type),
         to_string(wanted.shape), to_string(given[i].type()), to_string(given[i].shape()));
  }
}

Engine::Engine(const graph::Graph& graph, planner::Decision decision, const Config& config,
               const std::shared_ptr<backends::ThreadPool>& threads)
    : plan_(std::move(decision.plan)),
      inputs_(describe(graph, graph.inputs)),
      outputs_(describe(graph, graph.outputs)) {
  for (const graph::Node& node : graph.nodes) layer_work_.push_back(estimate_work(graph, node));
  for (const graph::ValueId id : outputs_.values) {
    if (const auto& constant = graph.values[id].constant)
      constant_outputs_.emplace(id, constant->read());
  }
  for (planner::Placement& placement : decision.placements) {
    if (!placement.executor) {
      placement.executor =
          std::make_shared<execute::Executor>(graph, std::move(placement.schedule), threads);
    }
    replica_of_worker_.insert(replica_of_worker_.end(), placement.executor->useful_requests(),
                              executors_.size());
    executors_.push_back(std::move(placement.executor));
  }
  bytes_copied_by_planning_ = bytes_copied();
  // Twice the workers, so that none finds the queue empty while the caller prepares a request.
  max_in_flight_ = config.max_in_flight != 0 ? config.max_in_flight : 2 * replica_of_worker_.size();
  dispatcher_.emplace(replica_of_worker_.size(), max_in_flight_);
}

std::uint64_t Engine::bytes_copied() const {
  std::uint64_t bytes = 0;
  for (const auto& executor : executors_) bytes += executor->bytes_copied();
  return bytes - bytes_copied_by_planning_;
}

std::vector<Tensor> Engine::create_tensors(const Ports& ports) const {
  std::vector<Tensor> tensors;
  tensors.reserve(ports.infos.size());
  for (std::size_t i = 0; const TensorInfo& info : ports.infos) {
    tensors.push_back(executors_[0]->create_tensor(ports.values[i++], info.type, info.shape));
  }
  return tensors;
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs, std::size_t replica) {
  // Ordinary memory: pinning costs more than one copy saves.
  std::vector<Tensor> results;
  results.reserve(outputs_.infos.size());
  for (const TensorInfo& info : outputs_.infos) results.emplace_back(info.type, info.shape);
  run(inputs, results, replica);
  return results;
}

void Engine::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::size_t replica,
                 execute::Timeline* timeline) {
  check_tensors(inputs, inputs_.infos, "input");
  check_tensors(outputs, outputs_.infos, "output");
  check_separate(inputs, outputs, outputs_.infos);

  // A value has one home: the caller's tensor if that has its type, and else a converted one.
  std::map<graph::ValueId, Tensor> homes = constant_outputs_;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const DataType type = inputs_.computed_types[i];
    homes.emplace(inputs_.values[i],
                  inputs[i].type() == type ? inputs[i] : inputs[i].converted(type));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const DataType type = outputs_.computed_types[i];
    homes.try_emplace(outputs_.values[i],
                      outputs[i].type() == type ? outputs[i] : Tensor(type, outputs[i].shape()));
  }
  std::vector<execute::Binding> bindings;
  bindings.reserve(homes.size());
  for (auto& [value, home] : homes) bindings.push_back({value, home.bytes().data()});

  executors_.at(replica)->run(bindings, timeline);

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& home = homes.at(outputs_.values[i]);
    if (home.bytes().data() == outputs[i].bytes().data()) continue;
    convert_elements(home.type(), home.bytes(), outputs[i].type(), outputs[i].bytes());
  }
}

std::future<std::vector<Tensor>> Engine::submit(std::vector<Tensor> inputs) {
  check_tensors(inputs, inputs_.infos, "input");
  const auto task = std::make_shared<std::packaged_task<std::vector<Tensor>(std::size_t)>>(
      [this, inputs = std::move(inputs)](std::size_t worker) mutable {
        // The future keeps this function alive, and must not keep the inputs.
        return run(std::exchange(inputs, {}), replica_of_worker_[worker]);
      });
  auto future = task->get_future();
  dispatcher_->submit([task](std::size_t worker) { (*task)(worker); });
  return future;
}

std::vector<StepProfile> Engine::profile(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                         std::size_t replica) {
  execute::Timeline timeline;
  run(inputs, outputs, replica, &timeline);
  std::vector<StepProfile> steps;
  for (std::size_t i = 0; i < timeline.size(); ++i) {
    const plan::Partition& partition = executors_[replica]->schedule().partitions[i];
    const execute::PartitionTimes& times = timeline[i];
    double clock = times.start_ns;
    const auto add = [&](const std::string& method, double nanoseconds) -> StepProfile& {
      steps.push_back({partition.device->name(), {}, method, nanoseconds, 0, clock});
      clock += nanoseconds;
      return steps.back();
    };
    if (times.uploads_ns) add("uploads", *times.uploads_ns);
    for (const backends::StepTime& time : times.steps) {
      StepProfile& step = add(time.method, time.nanoseconds);
      for (const std::uint32_t node : time.nodes) {
        step.layers.push_back(plan_.layers[partition.nodes[node]].name);
        step.work += layer_work_[partition.nodes[node]];
      }
    }
    if (times.downloads_ns) {
      clock = std::max(clock, times.end_ns - *times.downloads_ns);
      add("downloads", *times.downloads_ns);
    }
  }
  return steps;
}

}  // namespace tandem

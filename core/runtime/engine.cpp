#include "runtime/engine.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"

namespace tandem {
namespace {

// Short enough that a person who interrupts such a run does not notice waiting for it.
constexpr double kQuickRunNs = 100e6;

void check_separate(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                    const std::vector<TensorInfo>& names) {
  struct Extent {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    const TensorInfo* output = nullptr;
  };
  std::vector<Extent> extents;
  extents.reserve(inputs.size() + outputs.size());
  const auto add = [&](const Tensor& tensor, const TensorInfo* output) {
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.bytes().data());
    if (!tensor.bytes().empty()) extents.push_back({begin, begin + tensor.bytes().size(), output});
  };
  for (const Tensor& input : inputs) add(input, nullptr);
  for (std::size_t i = 0; i < outputs.size(); ++i) add(outputs[i], &names[i]);
  std::ranges::sort(extents, {}, &Extent::begin);

  Extent farthest;
  for (const Extent& next : extents) {
    if (const TensorInfo* output = std::max(next.output, farthest.output, std::less());
        output != nullptr && next.begin < farthest.end) {
      fail("output '{}' shares memory with an input or another output", output->name);
    }
    if (next.end > farthest.end) farthest = next;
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

Engine::Engine(graph::Graph graph, std::shared_ptr<Compiler> compiler)
    : compiler_(std::move(compiler)),
      inputs_(describe(graph, graph.inputs)),
      outputs_(describe(graph, graph.outputs)) {
  for (const graph::Node& node : graph.nodes) layer_work_.push_back(estimate_work(graph, node));
  adopt(compiler_->deploy(graph));
  find_homes(graph);
  const Config& config = compiler_->config();
  if (config.fallback) graph_ = std::move(graph);
  const std::size_t workers = deployment_->replica_of_worker.size();
  // Twice the workers, so that none finds the queue empty while the caller prepares a request.
  max_in_flight_ = config.max_in_flight != 0 ? config.max_in_flight : 2 * workers;
  dispatcher_.emplace(workers, max_in_flight_);
}

void Engine::find_homes(const graph::Graph& graph) {
  std::vector<std::size_t> home_of(graph.values.size(), partition::kNone);
  std::size_t homes = 0;
  for (const graph::ValueId id : inputs_.values) home_of[id] = homes++;
  for (const graph::ValueId id : outputs_.values) {
    const auto& constant = graph.values[id].constant;
    if (!constant || home_of[id] != partition::kNone) continue;
    constant_outputs_.emplace_back(id, constant->read());
    home_of[id] = homes++;
  }
  for (const graph::ValueId id : outputs_.values) {
    if (home_of[id] == partition::kNone) home_of[id] = homes++;
    home_of_output_.push_back(home_of[id]);
  }
}

Engine::DeploymentPtr Engine::current() const {
  const std::lock_guard lock(replacing_);
  return deployment_;
}

void Engine::adopt(Deployment deployment) {
  DeploymentPtr other = std::make_shared<const Deployment>(std::move(deployment));
  const std::lock_guard lock(replacing_);
  copied_offset_ += (deployment_ ? deployment_->bytes_copied() : 0) - other->bytes_copied();
  plans_.push_back(other->plan);
  deployment_.swap(other);
}

void Engine::fall_back(const DeploymentPtr& failed, const backends::DeviceFailure& failure) {
  // Of the requests that met one failure, the first plans again and the others wait for it.
  const std::lock_guard lock(falling_back_);
  if (current() == failed) adopt(compiler_->deploy(*graph_, failure));
}

std::uint64_t Engine::bytes_copied() const {
  const std::lock_guard lock(replacing_);
  return deployment_->bytes_copied() + copied_offset_;
}

std::vector<Tensor> Engine::create_tensors(const Ports& ports) const {
  std::vector<Tensor> tensors;
  tensors.reserve(ports.infos.size());
  for (std::size_t i = 0; const TensorInfo& info : ports.infos) {
    tensors.push_back(
        current()->executors[0]->create_tensor(ports.values[i++], info.type, info.shape));
  }
  return tensors;
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs, const std::stop_token& stop,
                                std::size_t replica) {
  // Ordinary memory: pinning costs more than one copy saves.
  std::vector<Tensor> results;
  results.reserve(outputs_.infos.size());
  for (const TensorInfo& info : outputs_.infos) results.emplace_back(info.type, info.shape);
  run_with_fallback(inputs, results, stop, replica);
  return results;
}

void Engine::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                 const std::stop_token& stop, std::size_t replica) {
  check_tensors(outputs, outputs_.infos, "output");
  check_separate(inputs, outputs, outputs_.infos);
  run_with_fallback(inputs, outputs, stop, replica);
}

void Engine::run_with_fallback(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                               const std::stop_token& stop, std::size_t replica) {
  for (;;) {
    const DeploymentPtr deployment = current();
    try {
      // A fallback may have left fewer replicas.
      return run_on(*deployment->executors[replica % deployment->executors.size()], inputs, outputs,
                    stop, nullptr);
    } catch (const backends::DeviceFailure& failure) {
      if (!graph_) throw;
      const CancellationScope scope(stop);
      fall_back(deployment, failure);
    }
  }
}

void Engine::run_on(execute::Executor& executor, std::span<const Tensor> inputs,
                    std::span<Tensor> outputs, const std::stop_token& stop,
                    execute::Timeline* timeline) {
  if (stop.stop_requested()) throw Cancelled();
  check_tensors(inputs, inputs_.infos, "input");

  // A value has one home: the caller's tensor if that has its type, and else a converted one.
  std::vector<execute::Binding> homes;
  homes.reserve(inputs.size() + outputs.size());
  std::vector<Tensor> converted;
  const auto add_home = [&](graph::ValueId value, const Tensor& tensor) {
    homes.push_back({value, const_cast<std::byte*>(tensor.bytes().data())});
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const DataType type = inputs_.computed_types[i];
    add_home(inputs_.values[i], inputs[i].type() == type
                                    ? inputs[i]
                                    : converted.emplace_back(inputs[i].converted(type)));
  }
  for (const auto& [value, content] : constant_outputs_) add_home(value, content);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (home_of_output_[i] < homes.size()) continue;
    const DataType type = outputs_.computed_types[i];
    add_home(outputs_.values[i], outputs[i].type() == type
                                     ? outputs[i]
                                     : converted.emplace_back(type, outputs[i].shape()));
  }

  const bool was_quick = time_ns([&] { executor.run(homes, timeline, stop); }) < kQuickRunNs;
  if (was_quick != is_quick_) is_quick_ = was_quick;

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto* home = static_cast<const std::byte*>(homes[home_of_output_[i]].address);
    if (home == outputs[i].bytes().data()) continue;
    const DataType type = outputs_.computed_types[i];
    convert_elements(type, {home, byte_count(type, outputs[i].shape())}, outputs[i].type(),
                     outputs[i].bytes());
  }
}

std::future<std::vector<Tensor>> Engine::submit(std::vector<Tensor> inputs,
                                                const std::stop_token& stop) {
  check_tensors(inputs, inputs_.infos, "input");
  const auto task = std::make_shared<std::packaged_task<std::vector<Tensor>(std::size_t)>>(
      [this, stop, inputs = std::move(inputs)](std::size_t worker) mutable {
        const std::vector<std::size_t> replicas = current()->replica_of_worker;
        // The future keeps this function alive, and must not keep the inputs.
        return run(std::exchange(inputs, {}), stop, replicas[worker % replicas.size()]);
      });
  auto future = task->get_future();
  // A stopped task only gives its future the error.
  if (!dispatcher_->submit([task](std::size_t worker) { (*task)(worker); }, stop)) (*task)(0);
  return future;
}

std::vector<StepProfile> Engine::profile(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                         std::size_t replica) {
  check_tensors(outputs, outputs_.infos, "output");
  check_separate(inputs, outputs, outputs_.infos);
  execute::Timeline timeline;
  const DeploymentPtr deployment = current();
  execute::Executor& executor = *deployment->executors.at(replica);
  run_on(executor, inputs, outputs, {}, &timeline);
  std::vector<StepProfile> steps;
  for (std::size_t i = 0; i < timeline.size(); ++i) {
    const partition::Partition& partition = executor.schedule().partitions[i];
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
        step.layers.push_back(deployment->plan->layers[partition.nodes[node]].name);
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

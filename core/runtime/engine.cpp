#include "runtime/engine.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/memory_limit.hpp"
#include "graph/operators.hpp"

namespace tandem {
namespace {

Engine::Ports describe(const graph::Graph& graph, const std::vector<graph::Port>& ports) {
  Engine::Ports described{graph.describe(ports)};
  for (const graph::Port& port : ports) {
    described.values.push_back(port.value);
    described.computed_types.push_back(graph.values[port.value].type);
  }
  return described;
}

std::vector<double> work_of_layers(const graph::Graph& graph) {
  std::vector<double> work;
  work.reserve(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) work.push_back(estimate_work(graph, node));
  return work;
}

/// For a run to fill. Its size is rounded up, so that a result which grows a little in each run, as
/// a key-value cache does, fits the memory that an earlier one has freed.
Tensor unfilled_tensor(const TensorInfo& info) {
  const std::size_t bytes = byte_count(info.type, info.shape);
  if (bytes >= kLargeBytes) return {info.type, info.shape};
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 16, 1);
  const std::shared_ptr<std::byte> memory = allocate_aligned((bytes + step - 1) / step * step);
  return {info.type, info.shape, {memory.get(), bytes}, memory};
}

/// A fallback may have left fewer replicas.
execute::Executor& executor_for(const Engine::Sizing& sizing, std::size_t replica) {
  const Deployment& deployment = *sizing.deployment;
  if (deployment.for_small_inputs &&
      sizing.input_elements <= deployment.plan->small_inputs->max_elements)
    return *deployment.for_small_inputs;
  return *deployment.executors[replica % deployment.executors.size()];
}

/// The CPU has nowhere to send its layers for lack of memory.
bool may_be_placed_again(const Deployment& deployment, const Config& config) {
  const auto may_run_out = [&](const partition::Partition& partition) {
    return config.devices.size() != 1 &&
           (partition.device->info().kind != TANDEM_KIND_CPU || !config.memory.empty());
  };
  return config.fallback || Adapter::may_move(deployment, config) ||
         std::ranges::any_of(deployment.executors, [&](const auto& executor) {
           return std::ranges::any_of(executor->schedule().partitions, may_run_out);
         });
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

Engine::Engine(graph::Graph graph, std::shared_ptr<Compiler> compiler, Occasion occasion)
    : compiler_(std::move(compiler)),
      layer_work_(work_of_layers(graph)),
      inputs_(describe(graph, graph.callers_inputs())),
      outputs_(describe(graph, graph.outputs)) {
  for (const graph::Port& port : std::span(graph.inputs).subspan(inputs_.values.size()))
    hidden_inputs_.push_back(port.value);
  auto first = std::make_shared<const Deployment>(compiler_->deploy(graph, occasion));
  find_homes(graph);
  const bool may_change = may_be_placed_again(*first, compiler_->config());
  if (graph.symbols || may_change) graph_ = std::move(graph);
  if (may_change) {
    adapter_.emplace(*compiler_, *graph_, compiling_, std::bind_front(&Engine::serve, this));
    adapter_->settle(std::move(first));
  } else {
    serve(std::move(first), true);
  }
}

void Engine::find_homes(const graph::Graph& graph) {
  std::vector<std::size_t> home_of(graph.values.size(), partition::kNone);
  std::size_t homes = 0;
  for (const graph::Port& port : graph.inputs) home_of[port.value] = homes++;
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

const Plan& Engine::plan() const {
  const std::lock_guard lock(replacing_);
  return *plans_.back();
}

void Engine::serve(DeploymentPtr deployment, bool is_for_good) {
  const std::lock_guard lock(replacing_);
  last_sizing_.reset();
  copied_offset_ += (deployment_ ? deployment_->bytes_copied() : 0) - deployment->bytes_copied();
  if (is_for_good) plans_.push_back(deployment->plan);
  deployment_.swap(deployment);
}

bool Engine::recover(const DeploymentPtr& failed, const backends::DeviceFailure& failure) {
  const bool may_fall_back = compiler_->config().fallback;
  if (!adapter_) return false;
  if (adapter_->retreat_from(*failed)) return true;
  if (!may_fall_back && failure.status != TANDEM_OUT_OF_MEMORY) return false;
  // Of the requests that met one failure, the first plans again and the others wait for it.
  const std::lock_guard lock(compiling_);
  if (adapter_->retreat_from(*failed) || vacate(failed, failure)) return true;
  if (!may_fall_back) return false;
  adapter_->settle(
      std::make_shared<const Deployment>(compiler_->deploy(*graph_, Occasion::kRunning, failure)));
  return true;
}

// The failed deployment holds the device's memory until its requests have ended.
bool Engine::vacate(const DeploymentPtr& failed, const backends::DeviceFailure& failure) {
  placement::MemoryFit fit = failed->memory;
  if (!fit.note(failure)) return false;
  placement::MemoryFit for_now = fit;
  for_now.vacate(failure.device);
  try {
    auto vacated = std::make_shared<const Deployment>(compiler_->deploy_within(*graph_, for_now));
    if (vacated->memory.is_futile()) return false;
    log_warning(fmt::format("planning for less memory, after: {}", failure.what()));
    adapter_->settle_for_now(std::move(vacated), failed, std::move(fit));
    return true;
  } catch (const backends::DeviceFailure& next) {
    log_debug(next.what());
    return false;
  }
}

std::uint64_t Engine::bytes_copied() const {
  const std::lock_guard lock(replacing_);
  return deployment_->bytes_copied() + copied_offset_;
}

partition::DevicePtr Engine::buffered_reader(std::size_t input) const {
  const DeploymentPtr deployment = current();
  const auto& crossings = deployment->executors[0]->schedule().crossings;
  const auto found = crossings.find(inputs_.values[input]);
  if (found == crossings.end() || found->second.residences.empty()) return nullptr;
  return found->second.residences[0].device;
}

std::size_t Engine::replica_of(std::size_t worker) const {
  const DeploymentPtr deployment = current();
  return deployment->replica_of_worker[worker % deployment->replica_of_worker.size()];
}

Engine::SizingPtr Engine::size_for(std::span<const Tensor> inputs) {
  if (!std::ranges::equal(inputs, inputs_.infos, {}, &Tensor::type, &TensorInfo::type))
    return nullptr;
  std::unique_lock lock(replacing_);
  const DeploymentPtr deployment = deployment_;
  SizingPtr last = last_sizing_;
  lock.unlock();
  std::optional<graph::Sizes> sizes = deployment->size_program->evaluate(inputs);
  if (!sizes) return nullptr;
  if (last && std::ranges::equal(last->sizes.symbols(), sizes->symbols())) return last;

  const auto sizing = std::make_shared<Sizing>(deployment, *std::move(sizes));
  for (const Tensor& input : inputs) sizing->input_elements += element_count(input.shape());
  sizing->outputs = outputs_.infos;
  for (std::size_t i = 0; graph_ && i < sizing->outputs.size(); ++i)
    sizing->outputs[i].shape = sizing->sizes.shape_of(graph_->values[outputs_.values[i]]);
  for (const graph::ValueId id : hidden_inputs_) {
    const graph::Value& value = graph_->values[id];
    Tensor& content = sizing->hidden_inputs.emplace_back(value.type, sizing->sizes.shape_of(value));
    // Its size may come from data.
    if (content.bytes().size() >= kLargeBytes)
      require_memory(content.bytes().size(), fmt::format("'{}'", value.name));
    sizing->sizes.fill(value, content.bytes());
  }
  lock.lock();
  if (deployment == deployment_) last_sizing_ = sizing;
  lock.unlock();
  return sizing;
}

std::string Engine::why_not(std::span<const Tensor> inputs) const {
  return current()->size_program->why_not(inputs);
}

std::vector<Tensor> Engine::create_inputs(const std::vector<TensorInfo>& infos) const {
  return create_tensors(inputs_, infos);
}

std::vector<Tensor> Engine::create_outputs(const std::vector<TensorInfo>& infos) const {
  return create_tensors(outputs_, infos);
}

std::vector<Tensor> Engine::create_tensors(const Ports& ports,
                                           const std::vector<TensorInfo>& infos) const {
  std::vector<Tensor> tensors;
  tensors.reserve(infos.size());
  for (std::size_t i = 0; const TensorInfo& info : infos) {
    tensors.push_back(
        current()->executors[0]->create_tensor(ports.values[i++], info.type, info.shape));
  }
  return tensors;
}

std::vector<Tensor> Engine::run(const SizingPtr& sizing, std::span<const Tensor> inputs,
                                const std::stop_token& stop, std::size_t replica,
                                execute::StateLinks* state) {
  // Ordinary memory: pinning costs more than one copy saves.
  std::vector<Tensor> results;
  results.reserve(sizing->outputs.size());
  for (const TensorInfo& info : sizing->outputs) results.push_back(unfilled_tensor(info));
  run_with_fallback(sizing, inputs, results, stop, replica, state);
  return results;
}

void Engine::run(const SizingPtr& sizing, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                 const std::stop_token& stop) {
  check_tensors(outputs, sizing->outputs, "output");
  check_separate(inputs, outputs, sizing->outputs);
  run_with_fallback(sizing, inputs, outputs, stop, 0);
}

void Engine::run_with_fallback(SizingPtr sizing, std::span<const Tensor> inputs,
                               std::span<Tensor> outputs, const std::stop_token& stop,
                               std::size_t replica, execute::StateLinks* state) {
  for (;;) {
    execute::Executor& executor = executor_for(*sizing, replica);
    try {
      return run_on(executor, *sizing, inputs, outputs, stop, nullptr, state);
    } catch (const backends::DeviceFailure& failure) {
      for (const partition::Partition& partition : executor.schedule().partitions)
        partition.device->note(failure);
      const CancellationScope scope(stop);
      if (!recover(sizing->deployment, failure)) throw;
    }
    sizing = size_for(inputs);
    if (!sizing) throw execute::ShapeRefused(why_not(inputs));
  }
}

void Engine::run_on(execute::Executor& executor, const Sizing& sizing,
                    std::span<const Tensor> inputs, std::span<Tensor> outputs,
                    const std::stop_token& stop, execute::Timeline* timeline,
                    execute::StateLinks* state) {
  if (stop.stop_requested()) throw Cancelled();

  // A value has one home: the caller's tensor if that has its type, and else a converted one.
  std::vector<execute::Binding> homes;
  homes.reserve(inputs.size() + hidden_inputs_.size() + outputs.size());
  std::vector<Tensor> converted;
  if (state != nullptr) state->outputs.assign(outputs.size(), nullptr);
  const auto add_home = [&](graph::ValueId value, const Tensor& tensor) {
    homes.push_back({value, const_cast<std::byte*>(tensor.bytes().data())});
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const DataType type = inputs_.computed_types[i];
    const bool is_converted = inputs[i].type() != type;
    execute::StateMemory* memory = state != nullptr ? state->inputs[i] : nullptr;
    const std::size_t bytes = inputs[i].bytes().size();
    if (memory != nullptr && (is_converted || std::ranges::count(home_of_output_, i) != 0))
      memory->fetch(bytes);
    add_home(inputs_.values[i],
             is_converted ? converted.emplace_back(inputs[i].converted(type)) : inputs[i]);
    if (memory != nullptr && !is_converted)
      memory->bind_input(executor.schedule(), homes.back(), bytes);
  }
  for (std::size_t i = 0; i < hidden_inputs_.size(); ++i)
    add_home(hidden_inputs_[i], sizing.hidden_inputs[i]);
  for (const auto& [value, content] : constant_outputs_) add_home(value, content);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (home_of_output_[i] < homes.size()) continue;
    const DataType type = outputs_.computed_types[i];
    add_home(outputs_.values[i], outputs[i].type() == type
                                     ? outputs[i]
                                     : converted.emplace_back(type, outputs[i].shape()));
    if (state == nullptr || !state->is_state_output[i] || outputs[i].type() != type ||
        std::ranges::count(home_of_output_, home_of_output_[i]) > 1)
      continue;
    state->outputs[i] = std::make_shared<execute::StateMemory>(state->store, outputs[i]);
    state->outputs[i]->bind_output(executor.schedule(), homes.back());
  }

  const auto run_it = [&](std::vector<double>* busy_ns) {
    executor.run(homes, &sizing.sizes, timeline, stop, busy_ns);
  };
  const bool is_watched =
      adapter_ && timeline == nullptr && &executor == sizing.deployment->executors[0].get();
  is_watched ? adapter_->watch(*sizing.deployment, sizing.sizes, std::ref(run_it))
             : run_it(nullptr);

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto* home = static_cast<const std::byte*>(homes[home_of_output_[i]].address);
    if (home == outputs[i].bytes().data() || outputs[i].bytes().empty()) continue;
    const DataType type = outputs_.computed_types[i];
    convert_elements(type, {home, byte_count(type, outputs[i].shape())}, outputs[i].type(),
                     outputs[i].bytes());
  }
}

std::vector<StepProfile> Engine::profile(const SizingPtr& sizing, std::span<const Tensor> inputs,
                                         std::span<Tensor> outputs, std::size_t replica) {
  check_tensors(outputs, sizing->outputs, "output");
  check_separate(inputs, outputs, sizing->outputs);
  execute::Timeline timeline;
  execute::Executor& executor = executor_for(*sizing, replica);
  run_on(executor, *sizing, inputs, outputs, {}, &timeline);
  const std::vector<double> work = graph_ && graph_->symbols
                                       ? work_of_layers(graph::fixed_at(*graph_, sizing->sizes))
                                       : layer_work_;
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
        const partition::Origin origin = executor.schedule().origin_of(partition.nodes[node]);
        step.layers.push_back(sizing->deployment->plan->layers[origin.layer].name);
        step.work += work[origin.layer] * origin.portion;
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

#include "runtime/staged_model.hpp"

#include <algorithm>
#include <set>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "graph/operators.hpp"
#include "placement/placer.hpp"
#include "placement/plan_file.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/early_checks.hpp"
#include "runtime/staged_plan.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"

namespace tandem {
namespace {

using graph::Datum;
using graph::kNoSlot;
using graph::Procedure;
using graph::Slot;
using graph::Stage;

/// A model may have hundreds of small stages, whose devices are not worth measuring. No stage
/// starts to measure once the time for planning is over.
Occasion occasion_for(const graph::Graph& graph, double deadline_ns) {
  constexpr double kLeastMeasuredWork = 1e7;
  double work = 0;
  for (const graph::Node& node : graph.nodes) work += estimate_work(graph, node);
  return work < kLeastMeasuredWork || now_ns() >= deadline_ns ? Occasion::kRunning
                                                              : Occasion::kLoading;
}

template <class Item>
void store(std::vector<Datum>& slots, const std::vector<Slot>& places, std::vector<Item> data) {
  if (data.size() < places.size())
    fail("{} tensor(s) are needed, but {} are given", places.size(), data.size());
  for (std::size_t i = 0; i < places.size(); ++i)
    if (places[i] != kNoSlot) slots[places[i]] = std::move(data[i]);
}

/// Both are fixed graphs.
void add_beside(graph::Graph& all, graph::Graph part) {
  const auto shift = [first = static_cast<graph::ValueId>(all.values.size())](graph::ValueId& id) {
    if (id != graph::kNoValue) id += first;
  };
  for (graph::Node& node : part.nodes) {
    std::ranges::for_each(node.inputs, shift);
    std::ranges::for_each(node.outputs, shift);
  }
  std::ranges::for_each(part.inputs, shift, &graph::Port::value);
  std::ranges::for_each(part.outputs, shift, &graph::Port::value);
  std::ranges::move(part.values, std::back_inserter(all.values));
  std::ranges::move(part.nodes, std::back_inserter(all.nodes));
  std::ranges::move(part.inputs, std::back_inserter(all.inputs));
  std::ranges::move(part.outputs, std::back_inserter(all.outputs));
}

}  // namespace

std::vector<graph::Sketch> typical_inputs(const graph::Source& source) {
  graph::Source first = source;
  first.inputs = at_typical_sizes(source, expected_inputs(source));
  std::vector<graph::Sketch> sketches = graph::sketch_inputs(first);
  for (std::size_t i = 0; i < sketches.size(); ++i) {
    if (!source.given_shapes.contains(source.inputs[i].name) || has_a_range(source.ranges))
      sketches[i].shape = source.inputs[i].shape;
  }
  return sketches;
}

StagedModel::StagedModel(std::shared_ptr<Internals::RuntimeState> runtime,
                         std::shared_ptr<const graph::Source> source)
    : runtime_(std::move(runtime)), source_(std::move(source)) {
  if (const auto& file = runtime_->config.plan_file) saved_plan_ = read_file(*file);
  const Procedure& whole = *source_->stages;
  add_stations(whole, saved_plan_);
  for (const Slot output : whole.outputs) {
    const auto gives_it = [&](const Stage& stage) {
      return stage.build && std::ranges::count(stage.writes, output) != 0;
    };
    is_fresh_output_.push_back(std::ranges::count(whole.outputs, output) == 1 &&
                               std::ranges::any_of(whole.stages, gives_it));
  }
}

void StagedModel::add_stations(const Procedure& procedure, const std::string& saved_plan) {
  std::vector<const Stage*> last_user(procedure.names.size());
  for (const Stage& stage : procedure.stages) {
    for (const auto* slots : {&stage.reads, &stage.captures, &stage.writes})
      for (const Slot slot : *slots)
        if (slot != kNoSlot) last_user[slot] = &stage;
  }
  for (const Slot output : procedure.outputs)
    if (output != kNoSlot) last_user[output] = nullptr;

  for (const Stage& stage : procedure.stages) {
    stages_.push_back(&stage);
    Station& station = *(stations_[&stage] = std::make_unique<Station>());
    for (const Slot slot : stage.reads) {
      station.may_take.push_back(slot != kNoSlot && last_user[slot] == &stage &&
                                 std::ranges::count(stage.reads, slot) == 1 &&
                                 std::ranges::count(stage.captures, slot) == 0);
    }
    for (const Procedure& body : stage.host.bodies) add_stations(body, saved_plan);
    if (!stage.build) continue;
    station.variants.emplace(
        runtime_, Compiler::for_a_stage(runtime_, saved_plan),
        [&procedure, &stage, &expected = station.expected](std::span<const Tensor> inputs) {
          return graph::build_for_run(procedure, stage, inputs, expected);
        });
  }
  for (Slot slot = 0; slot < last_user.size(); ++slot)
    if (last_user[slot] != nullptr) stations_.at(last_user[slot])->last_uses.push_back(slot);
}

// ---- Loading ----

StagedModel::Graphs StagedModel::typical_graphs() {
  std::unordered_map<const Stage*, graph::Graph> built;
  try {
    std::vector<graph::Sketch> inputs = typical_inputs(*source_);
    graph::sketch_procedure(
        *source_->stages, inputs,
        [&](const Stage& stage, std::vector<graph::Sketch> expected, graph::Graph graph) {
          stations_.at(&stage)->expected = std::move(expected);
          built[&stage] = std::move(graph);
        });
  } catch (const graph::SampleRefused& error) {
    log_warning(fmt::format(
        "the later stages are compiled in their first run, since one takes none of the sizes that "
        "were tried ({})",
        error.what()));
  }

  graph::Source named{.layer_names = source_->layer_names};
  std::vector<std::string> on_host;
  for (const Stage* stage : stages_) {
    if (!stage->build) on_host.push_back(stage->host.name);
    if (!built.contains(stage)) continue;
    for (const graph::Node& node : built.at(stage).nodes) named.layer_names.push_back(node.name);
  }
  check_settings(named, runtime_->config, saved_plan_, runtime_->registry);
  for (const Pin& pin : runtime_->config.pins) {
    if (std::ranges::count(on_host, pin.pattern) != 0)
      fail("{}: the host runs that layer, between two stages", placement::title_of(pin));
  }

  Graphs graphs;
  for (const Stage* stage : stages_) {
    if (auto entry = built.extract(stage))
      graphs.emplace_back(stage, runtime_->optimise(std::move(entry.mapped()), saved_plan_, true));
  }
  return graphs;
}

void StagedModel::load() {
  Graphs graphs = typical_graphs();
  const double deadline = now_ns() + runtime_->config.planning_seconds * 1e9;
  for (auto& [stage, graph] : graphs) {
    const Occasion occasion = occasion_for(graph, deadline);
    stations_.at(stage)->variants->add_optimised(std::move(graph), occasion);
  }
}

Plan StagedModel::plan_only() {
  std::unordered_map<const Stage*, Plan> plans;
  const Graphs graphs = typical_graphs();
  const double deadline = now_ns() + runtime_->config.planning_seconds * 1e9;
  for (const auto& [stage, graph] : graphs)
    plans[stage] =
        stations_.at(stage)->variants->compiler().plan(graph, occasion_for(graph, deadline));
  return join_plans(*source_->stages, [&](const Stage& stage) {
    return plans.contains(&stage) ? &plans.at(&stage) : nullptr;
  });
}

// ---- Reports ----

const Plan& StagedModel::plan() const {
  const auto plan_of = [&](const Stage& stage) {
    const auto& variants = stations_.at(&stage)->variants;
    const Engine* first = variants ? variants->first() : nullptr;
    return first != nullptr ? &first->plan() : nullptr;
  };
  std::vector<const Plan*> parts;
  parts.reserve(stages_.size());
  for (const Stage* stage : stages_) parts.push_back(plan_of(*stage));
  const std::lock_guard lock(joining_);
  if (plans_.empty() || parts != joined_from_) {
    plans_.push_back(std::make_unique<const Plan>(join_plans(*source_->stages, plan_of)));
    joined_from_ = std::move(parts);
  }
  return *plans_.back();
}

std::size_t StagedModel::worker_count() const {
  std::size_t workers = 1;
  for (const auto& [stage, station] : stations_) {
    if (const Engine* first = station->variants ? station->variants->first() : nullptr)
      workers = std::max(workers, first->worker_count());
  }
  return workers;
}

std::uint64_t StagedModel::bytes_copied() const {
  std::uint64_t bytes = 0;
  for (const auto& [stage, station] : stations_)
    bytes += station->variants ? station->variants->bytes_copied() : 0;
  return bytes;
}

std::vector<Model::Fallback> StagedModel::fallbacks() const {
  std::vector<Model::Fallback> all;
  for (const Stage* stage : stages_) {
    if (!stage->build) continue;
    for (const Model::Fallback& loss : stations_.at(stage)->variants->compiler().fallbacks())
      if (std::ranges::count(all, loss.device, &Model::Fallback::device) == 0) all.push_back(loss);
  }
  return all;
}

// ---- Running ----

std::vector<Tensor> StagedModel::run(std::span<const Tensor> inputs,
                                     const RunOptions& options) const {
  const CancellationScope scope(options.stop);
  const std::vector<Datum> results =
      run_procedure(*source_->stages, {inputs.begin(), inputs.end()}, options);
  std::vector<Tensor> outputs;
  outputs.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = graph::tensor_in(results[i], source_->outputs[i].name);
    outputs.push_back(is_fresh_output_[i] ? result : result.converted(result.type()));
  }
  return outputs;
}

graph::Graph StagedModel::side_by_side(std::vector<Tensor>& inputs) const {
  graph::Graph all;
  all.removed_layers = source_->layer_names;
  std::vector<Tensor> all_inputs;
  std::set<const Stage*> seen;
  const auto add = [&](const Procedure& procedure, const Stage& stage,
                       std::span<const Tensor> got) {
    if (!seen.insert(&stage).second) return;
    std::vector<TensorInfo> ports;
    std::vector<graph::GivenInput> given;
    for (std::size_t i = 0; i < got.size(); ++i) {
      ports.push_back({procedure.names[stage.reads[i]], got[i].type(), got[i].shape()});
      given.push_back({got[i].shape()});
      if (stage.decides_a_shape[i]) given.back().value = got[i];
      all_inputs.push_back(got[i]);
    }
    add_beside(all, stage.build(ports, given));
  };
  run(inputs, {.watch = add});
  inputs = std::move(all_inputs);
  return all;
}

std::vector<Datum> StagedModel::run_procedure(const Procedure& procedure, std::vector<Datum> inputs,
                                              const RunOptions& options) const {
  throw_if_cancelled();
  std::vector<Datum> slots(procedure.names.size());
  store(slots, procedure.inputs, std::move(inputs));
  for (const auto& [slot, content] : procedure.constants) slots[slot] = content;

  for (const Stage& stage : procedure.stages) {
    throw_if_cancelled();
    Station& station = *stations_.at(&stage);
    if (stage.build) {
      std::vector<Tensor> read;
      read.reserve(stage.reads.size());
      for (const Slot slot : stage.reads) {
        const Tensor& tensor = graph::tensor_in(slots[slot], procedure.names[slot]);
        if (station.may_take[read.size()])
          read.push_back(std::get<Tensor>(std::move(slots[slot])));
        else
          read.push_back(tensor);
      }
      if (options.watch) options.watch(procedure, stage, read);
      store(slots, stage.writes, run_graph(*station.variants, read, options));
    } else {
      std::vector<Datum> read(stage.reads.size());
      for (std::size_t i = 0; i < read.size(); ++i) {
        if (station.may_take[i])
          read[i] = std::move(slots[stage.reads[i]]);
        else if (stage.reads[i] != kNoSlot)
          read[i] = slots[stage.reads[i]];
      }
      store(slots, stage.writes, run_on_host(stage, std::move(read), slots, options));
    }
    for (const Slot slot : station.last_uses) slots[slot] = {};
  }

  std::vector<Datum> outputs(procedure.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Slot slot = procedure.outputs[i];
    if (slot == kNoSlot) continue;
    const bool comes_again = std::ranges::count(std::span(procedure.outputs).subspan(i), slot) > 1;
    outputs[i] = comes_again ? slots[slot] : std::move(slots[slot]);
  }
  return outputs;
}

std::vector<Tensor> StagedModel::run_graph(Variants& variants, std::span<const Tensor> tensors,
                                           const RunOptions& options) {
  return variants.on_an_engine(
      tensors, options.stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
        const std::size_t replica =
            options.worker ? engine.replica_of(*options.worker) : options.replica;
        if (options.profile == nullptr) return engine.run(sizing, tensors, options.stop, replica);
        std::vector<Tensor> outputs;
        outputs.reserve(sizing->outputs.size());
        for (const TensorInfo& info : sizing->outputs) outputs.emplace_back(info.type, info.shape);
        std::ranges::move(engine.profile(sizing, tensors, outputs, replica),
                          std::back_inserter(*options.profile));
        return outputs;
      });
}

std::vector<Datum> StagedModel::run_on_host(const Stage& stage, std::vector<Datum> inputs,
                                            const std::vector<Datum>& slots,
                                            const RunOptions& options) const {
  const graph::HostLayer& layer = stage.host;
  const double start = options.profile != nullptr ? now_ns() : 0;
  double in_bodies = 0;
  const auto run_body = [&](std::size_t body, std::vector<Datum> given) {
    const double begin = options.profile != nullptr ? now_ns() : 0;
    for (const Slot slot : stage.captures) given.push_back(slots[slot]);
    std::vector<Datum> results = run_procedure(layer.bodies.at(body), std::move(given), options);
    if (options.profile != nullptr) in_bodies += now_ns() - begin;
    return results;
  };
  try {
    std::vector<Datum> results = layer.run(std::move(inputs), run_body);
    if (options.profile != nullptr) {
      const double own = now_ns() - start - in_bodies;
      options.profile->push_back(
          {std::string(placement::kHost), {layer.name}, layer.op, own, 0, start + in_bodies});
    }
    return results;
  } catch (const Cancelled&) {
    throw;
  } catch (Error& error) {
    error = Error(fmt::format("{}: {}", graph::title_of(layer), error.what()));
    throw;
  }
}

}  // namespace tandem

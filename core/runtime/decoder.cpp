#include "runtime/decoder.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/process.hpp"
#include "placement/placer.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"
#include "sharing/notation.hpp"

namespace tandem {
namespace {

using passes::CachePorts;

std::optional<std::size_t> find_token_input(const graph::Source& source,
                                            const std::vector<Pair>& pairs) {
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    if (std::ranges::count(pairs, i, &Pair::input) == 0 && source.inputs[i].shape.size() > 1)
      return i;
  }
  return {};
}

/// The sizes that are not fixed are made up, as at loading.
graph::Graph build_for_one_token(const graph::Source& source, std::optional<std::size_t> tokens) {
  std::vector<graph::GivenInput> wishes;
  wishes.reserve(source.inputs.size());
  for (const TensorInfo& input : source.inputs) {
    Shape& shape = wishes.emplace_back(graph::GivenInput{input.shape}).shape;
    const std::vector<std::string> names = axis_names(source.input_dimensions, input);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto range = source.ranges.find(names[axis]);
      if (range != source.ranges.end() && range->second.min == range->second.max)
        shape[axis] = range->second.min;
    }
  }
  // A merged decoder takes the branch with a cache.
  for (std::size_t i = 0; i < wishes.size(); ++i) {
    if (!source.decides_a_shape[i]) continue;
    std::ranges::replace(wishes[i].shape, graph::kOpen, 1);
    std::ranges::fill(wishes[i].value.emplace(DataType::kBool, wishes[i].shape).values<bool>(),
                      true);
  }
  if (tokens && wishes[*tokens].shape[1] == graph::kOpen) wishes[*tokens].shape[1] = 1;
  return graph::build_open_near(source, std::move(wishes));
}

/// The model as a source of single graphs, unless a value other than a flag decides about those.
std::optional<graph::Source> as_single_graphs(const Internals::ModelState& model) {
  if (!model.source || (model.staged && !model.source->build_chosen)) return {};
  graph::Source source = *model.source;
  if (model.staged) {
    source.stages.reset();
    source.build = source.build_chosen;
    source.decides_a_shape = source.chooses_a_branch;
  }
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    if (source.decides_a_shape[i] && source.inputs[i].type != DataType::kBool) return {};
  }
  return source;
}

std::unique_ptr<Decoder> make_decoder(const Internals::ModelState& model,
                                      const std::vector<Pair>& pairs,
                                      std::vector<CachePorts> caches,
                                      const std::string& token_device) {
  std::optional<graph::Source> source = as_single_graphs(model);
  if (!source) return nullptr;
  const std::optional<std::size_t> tokens = find_token_input(*source, pairs);
  graph::Graph graph;
  try {
    graph = build_for_one_token(*source, tokens);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_warning(fmt::format(
        "each run of a context copies its caches, since the model takes no single token ({})",
        error.what()));
    return nullptr;
  }
  std::erase_if(caches, [&](const CachePorts& cache) { return !only_appends(graph, cache); });
  if (caches.empty()) return nullptr;
  return std::make_unique<Decoder>(model, *std::move(source), std::move(caches), tokens, graph,
                                   token_device);
}

bool may_use_buffers(Internals::RuntimeState& runtime, const std::string& token_device) {
  const auto has_buffers = [](const auto& device) { return !device->has_host_memory(); };
  const auto names_one = [&](const std::string& name) {
    return has_buffers(runtime.registry.find(name));
  };
  if (!token_device.empty()) return names_one(token_device);
  const Config& config = runtime.config;
  if (!config.devices.empty()) return std::ranges::any_of(config.devices, names_one);
  const auto pins_to_one = [&](const Pin& pin) {
    return std::ranges::any_of(sharing::devices_in(pin.device), names_one);
  };
  return std::ranges::any_of(config.pins, pins_to_one) ||
         std::ranges::any_of(runtime.registry.default_devices(), has_buffers);
}

}  // namespace

Decoder::Decoder(const Internals::ModelState& model, graph::Source source,
                 std::vector<CachePorts> caches, std::optional<std::size_t> tokens,
                 const graph::Graph& for_one_token, const std::string& token_device)
    : runtime_(model.runtime),
      source_(std::move(source)),
      caches_(std::move(caches)),
      tokens_(tokens) {
  for (const CachePorts& cache : caches_)
    source_.inputs[cache.input].type =
        for_one_token.values[for_one_token.inputs[cache.input].value].type;
  // The settings of a model with stages also name the layers of the branches that are not taken.
  const auto new_compiler = [&] {
    const Compiler& first = model.variants.compiler();
    auto compiler = model.staged ? Compiler::for_a_stage(runtime_, first.saved_plan())
                                 : std::make_shared<Compiler>(runtime_, nullptr);
    compiler->use_precisions(first.precisions());
    return compiler;
  };
  const std::shared_ptr<Compiler> prompt_compiler =
      model.staged ? new_compiler() : model.variants.shared_compiler();
  // A saved plan holds for every graph of the model.
  token_compiler_ = runtime_->config.plan_file ? prompt_compiler : new_compiler();
  if (!token_device.empty()) token_compiler_->prefer(token_device);
  for_prompts_.emplace(runtime_, prompt_compiler, builder());

  // The first graph decides the plan, which one with another layout then follows.
  if (may_use_buffers(*runtime_, token_device) && can_join(for_one_token, caches_))
    layout_ = Layout::kJoined;
  const partition::DevicePtr device = plan_for_tokens(for_one_token);
  Layout suited = device ? layout_ : Layout::kByPosition;
  if (device && execute::holds_state(*device) && !device->copies_buffers())
    suited = Layout::kAsInTheFile;
  if (std::exchange(layout_, suited) != suited) plan_for_tokens(for_one_token);
}

partition::DevicePtr Decoder::plan_for_tokens(const graph::Graph& for_one_token) {
  const Variants::Match match = for_tokens_.emplace(runtime_, token_compiler_, builder())
                                    .add(in_layout(for_one_token), Occasion::kLoading);
  return match.engine->buffered_reader(layout_ == Layout::kJoined ? source_.inputs.size()
                                                                  : caches_[0].input);
}

graph::Graph Decoder::in_layout(graph::Graph graph) const {
  for (const CachePorts& cache : caches_)
    graph.inputs[cache.input].type = graph.outputs[cache.output].type = type_of(cache.input);
  if (layout_ == Layout::kJoined) join_caches(graph, caches_);
  if (layout_ == Layout::kByPosition) store_caches_by_position(graph, caches_);
  return graph;
}

Variants::BuildFor Decoder::builder() const {
  return [this](std::span<const Tensor> inputs) {
    return in_layout(build_for(source_, inputs.first(source_.inputs.size()), source_.ranges));
  };
}

bool Decoder::stores_by_position(std::size_t input) const {
  return layout_ != Layout::kAsInTheFile &&
         std::ranges::count(caches_, input, &CachePorts::input) != 0;
}

Decoder::Results Decoder::run(std::span<const Tensor> inputs, execute::StateLinks& state,
                              const std::stop_token& stop) {
  runtime_->process.require_same_process();
  check_inputs(source_, inputs.first(source_.inputs.size()));
  const bool is_one_token = !tokens_ || inputs[*tokens_].shape()[1] == 1;
  return (is_one_token ? for_tokens_ : for_prompts_)
      ->on_an_engine(inputs, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
        Results results{engine.run(sizing, inputs, stop, 0, &state), {}};
        for (const TensorInfo& output : sizing->outputs)
          results.is_appended.push_back(output.name.ends_with(passes::kAppendedSuffix));
        return results;
      });
}

std::shared_ptr<execute::StateStore> Decoders::make_store() const {
  return abandon_at_exit(std::make_shared<execute::StateStore>(state_bytes_copied_));
}

Decoder* Decoders::for_pairs(const Internals::ModelState& model, const std::vector<Pair>& pairs,
                             const std::string& token_device) {
  if (!token_device.empty()) {
    const Config& config = model.runtime->config;
    if (config.plan_file) fail("`token_device` cannot be combined with a saved plan");
    placement::find_allowed(token_device, "`token_device`", config, model.runtime->registry);
  }
  std::vector<CachePorts> growing;
  for (const Pair& pair : pairs) {
    if (pair.is_cache() && std::ranges::count(pairs, pair.output, &Pair::output) == 1)
      growing.push_back({pair.input, pair.output, pair.growing_axis.value_or(0)});
  }
  if (growing.empty()) return nullptr;
  model.runtime->process.require_same_process();
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.growing == growing && entry.token_device == token_device;
  });
  if (known != entries_.end()) return known->decoder.get();
  entries_.push_back({growing, token_device, make_decoder(model, pairs, growing, token_device)});
  return entries_.back().decoder.get();
}

std::uint64_t Decoders::bytes_copied() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t bytes = *state_bytes_copied_;
  for (const auto& [growing, token_device, decoder] : entries_) {
    if (decoder)
      bytes += decoder->for_prompts_->bytes_copied() + decoder->for_tokens_->bytes_copied();
  }
  return bytes;
}

void Decoders::add_fallbacks(std::vector<Model::Fallback>& fallbacks) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [growing, token_device, decoder] : entries_) {
    if (!decoder) continue;
    for (const auto* variants : {&decoder->for_prompts_, &decoder->for_tokens_}) {
      for (const Model::Fallback& loss : (*variants)->compiler().fallbacks()) {
        if (std::ranges::count(fallbacks, loss.device, &Model::Fallback::device) == 0)
          fallbacks.push_back(loss);
      }
    }
  }
}

}  // namespace tandem

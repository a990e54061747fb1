#include "runtime/decoder.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"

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
  if (tokens && wishes[*tokens].shape[1] == graph::kOpen) wishes[*tokens].shape[1] = 1;
  return graph::build_open_near(source, std::move(wishes));
}

std::unique_ptr<Decoder> make_decoder(const Internals::ModelState& model,
                                      const std::vector<Pair>& pairs,
                                      std::vector<CachePorts> caches) {
  const std::optional<std::size_t> tokens = find_token_input(*model.source, pairs);
  graph::Graph graph;
  try {
    graph = build_for_one_token(*model.source, tokens);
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
  return std::make_unique<Decoder>(model, std::move(caches), tokens, std::move(graph));
}

Variants::BuildFor build_by_position(std::shared_ptr<const graph::Source> source,
                                     const std::vector<CachePorts>& caches) {
  return [file = std::move(source), caches](std::span<const Tensor> inputs) {
    graph::Graph graph = build_for(*file, inputs, file->ranges);
    store_caches_by_position(graph, caches);
    return graph;
  };
}

}  // namespace

Decoder::Decoder(const Internals::ModelState& model, std::vector<CachePorts> caches,
                 std::optional<std::size_t> tokens, graph::Graph for_one_token)
    : caches_(std::move(caches)),
      tokens_(tokens),
      for_prompts_(model.runtime, model.variants.shared_compiler(),
                   build_by_position(model.source, caches_)),
      // A saved plan holds for every graph of the model.
      for_tokens_(model.runtime,
                  model.runtime->config.plan_file
                      ? model.variants.shared_compiler()
                      : std::make_shared<Compiler>(model.runtime, nullptr),
                  build_by_position(model.source, caches_)) {
  store_caches_by_position(for_one_token, caches_);
  for_tokens_.add(std::move(for_one_token), Occasion::kLoading);
}

bool Decoder::stores_by_position(std::size_t input) const {
  return std::ranges::count(caches_, input, &CachePorts::input) != 0;
}

Decoder::Results Decoder::run(std::span<const Tensor> inputs, const std::stop_token& stop) {
  const bool is_one_token = !tokens_ || inputs[*tokens_].shape()[1] == 1;
  return (is_one_token ? for_tokens_ : for_prompts_)
      .on_an_engine(inputs, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
        Results results{engine.run(sizing, inputs, stop), {}};
        for (const TensorInfo& output : sizing->outputs)
          results.is_appended.push_back(output.name.ends_with(passes::kAppendedSuffix));
        return results;
      });
}

Decoder* Decoders::for_pairs(const Internals::ModelState& model, const std::vector<Pair>& pairs) {
  if (!model.source || model.staged || std::ranges::count(model.source->decides_a_shape, true) != 0)
    return nullptr;
  std::vector<CachePorts> growing;
  for (const Pair& pair : pairs) {
    if (pair.is_cache() && std::ranges::count(pairs, pair.output, &Pair::output) == 1)
      growing.push_back({pair.input, pair.output, pair.growing_axis.value_or(0)});
  }
  if (growing.empty()) return nullptr;
  model.runtime->process.require_same_process();
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find(entries_, growing, &Entry::growing);
  if (known != entries_.end()) return known->decoder.get();
  entries_.push_back({growing, make_decoder(model, pairs, growing)});
  return entries_.back().decoder.get();
}

std::uint64_t Decoders::bytes_copied() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t bytes = 0;
  for (const auto& [growing, decoder] : entries_) {
    if (decoder)
      bytes += decoder->for_prompts_.bytes_copied() + decoder->for_tokens_.bytes_copied();
  }
  return bytes;
}

void Decoders::add_fallbacks(std::vector<Model::Fallback>& fallbacks) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [growing, decoder] : entries_) {
    if (!decoder) continue;
    for (const Model::Fallback& loss : decoder->for_tokens_.compiler().fallbacks()) {
      if (std::ranges::count(fallbacks, loss.device, &Model::Fallback::device) == 0)
        fallbacks.push_back(loss);
    }
  }
}

}  // namespace tandem

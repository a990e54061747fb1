#include "gpu/open_plan.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <list>
#include <tuple>
#include <utility>

#include "gpu/algorithms.hpp"

namespace tandem::gpu {
namespace {

/// Kernels are also built for shapes this many times smaller and larger than the typical one.
constexpr double kFarthestScale = 8;
/// A tuned choice holds for a batch with up to this many times more or fewer results.
constexpr double kTunedScale = 2;
/// The most kinds of batch that a workspace keeps choices for, beyond those of one shape.
constexpr std::size_t kMostChoices = 256;

double result_count(const Batch& batch) {
  const Job& job = batch[0].job;
  return static_cast<double>(job.batches) * job.rows * job.columns;
}

/// How many times smaller and larger than they are the inputs can get.
std::pair<double, double> scales_of(const sdk::Graph& graph, const sdk::OpenShapes& open) {
  std::pair<double, double> scales{1, 1};
  for (const std::uint32_t index : graph.inputs()) {
    const sdk::Value input = graph.value(index);
    double least = 1;
    double most = 1;
    for (std::size_t axis = 0; axis < input.rank(); ++axis) {
      least *= static_cast<double>(open.min(input, axis)) / static_cast<double>(input.dim(axis));
      most *= static_cast<double>(open.max(input, axis)) / static_cast<double>(input.dim(axis));
    }
    scales = {std::min(scales.first, least), std::max(scales.second, most)};
  }
  return {std::max(scales.first, 1 / kFarthestScale), std::min(scales.second, kFarthestScale)};
}

bool has_open_places(const sdk::Graph& graph, const sdk::OpenShapes& open) {
  for (std::uint32_t index = 0; index < graph.node_count(); ++index) {
    const TandemNode& node = *graph.abi().nodes[index];
    for (std::uint32_t i = 0; i < node.attribute_count; ++i) {
      if (open.abi().attributes[index][i] != 0 &&
          node.attributes[i]->name != std::string_view("shape"))
        return true;
    }
  }
  return false;
}

/// Sizes that the model need not tell apart become one.
void coarsen(Kind kind, int& rows, int& columns, int& depth) {
  const auto to_tiles = [](int& size) {
    size = static_cast<int>(round_up(size, size < 16 ? 4 : 16));
  };
  if (kind == Kind::kProduct || kind == Kind::kRows || kind == Kind::kAttention) to_tiles(rows);
  if (kind == Kind::kAttention) to_tiles(depth);
  if (kind == Kind::kCache) depth = 1;
  if (kind == Kind::kMap || kind == Kind::kPick) {
    const auto eighth = std::bit_ceil(static_cast<unsigned>(columns)) / 8;
    columns = static_cast<int>(round_up(columns, std::max(eighth, 1U)));
  }
}

StepForm form_of(const Step& step) {
  const Job& job = step.job;
  const Window& w = job.window;
  const auto numbers = [](auto... fields) { return StepForm{static_cast<int>(fields)...}; };
  StepForm form = numbers(job.rows, job.columns, job.depth, job.batches, step.kind,
                          job.channels.value, job.row_tiles.value, job.steps_per_split,
                          step.fits_a_chain, job.routine, job.operation, job.aligned, step.method,
                          step.for_matrix_units, step.bytes, step.is_general(), step.is_gated(),
                          step.is_byte_level(), step.has(kAddend), job.operands[kTaps].space,
                          job.operands[kWeights].space, w.height > 0, w.kernel_height,
                          w.kernel_width.value, w.stride_y, w.stride_x, w.dilation_y, w.dilation_x);
  coarsen(step.kind, form[0], form[1], form[2]);
  return form;
}

/// Those that cheapest_sequence might take: the best of each chain, and the best of the rest.
Variants contenders(const Variants& sorted, const Limits& limits) {
  const auto chain = [](const Variant& v) { return v.kernel.chain(); };
  Variants list;
  for (const Variant& variant : sorted) {
    if (std::ranges::count(list, chain(variant), chain) == 0) list.push_back(variant);
    if (limits.emulated) break;
  }
  return list;
}

/// Steps that the typical shape may lack, or have only in a simpler form.
std::vector<Step> spare_steps(const std::vector<Batch>& batches, const LayerPlan& layers) {
  std::vector<Step> spares;
  const auto add_plain = [&](Kind kind) {
    Job& job = spares.emplace_back(kind).job;
    job.rows = job.columns = 1;
    // So that it cannot count on a chain's kernel, which lacks some operations.
    spares.back().fits_a_chain = false;
  };
  // Another shape may need a copy where this one has a view.
  add_plain(Kind::kMap);
  for (const Layer& layer : layers.fused.layers) {
    const int type = element_type(layer.output);
    if (type != kFloat) add_plain(type == kUint8 || type == kInt8 ? Kind::kByteMap : Kind::kPick);
    // A long sum is taken in pieces, which are then added up.
    const bool has_computed_depth = layer.op == Op::kMatMul && !layer.inputs[1].is_constant();
    const bool may_be_global = (layer.op == Op::kAveragePool || layer.op == Op::kMaxPool) &&
                               layer.output.dim(2) * layer.output.dim(3) == 1;
    if (layer.op == Op::kSoftmax || has_computed_depth || may_be_global) add_plain(Kind::kRows);
    if (may_be_global) add_plain(Kind::kPool);
  }
  for (const Batch& batch : batches) {
    for (const Step& step : batch) {
      // It may have to do without the others of its batch, and without alignment.
      spares.push_back(step);
      if (step.kind == Kind::kBlocks) {
        spares.back().job.rows = 1;
        spares.emplace_back(step).job.rows = kBlockStripRows;
      }
      if (step.kind == Kind::kBlocks && step.job.operation == kNormaliseSquares) {
        add_plain(Kind::kRows);
        spares.back().job.operation = kNormaliseSquares;
      }
      if (step.kind == Kind::kRows) spares.back().fits_a_chain = false;
      if (step.kind == Kind::kPool || (step.kind == Kind::kProduct && !step.has(kTaps)))
        spares.back().job.aligned = 0;
    }
  }
  return spares;
}

}  // namespace

OpenPlan::OpenPlan(const sdk::Graph& graph, const sdk::OpenShapes& open, CheckedKernels& kernels,
                   Tuning& tuning, Refusals& refusals, const sdk::Host& host)
    : layers_(graph),
      has_open_places_(has_open_places(graph, open)),
      wanted_tile_(tuning.tile),
      tuned_(graph.node_count()) {
  pin_packings(graph, open);
  Decisions typical = plan_partition(graph, layers_, kernels, tuning, refusals, host);
  limits_ = typical.limits;
  algorithms_ = std::move(typical.algorithms);
  gather_constants(typical.plan);
  for (const Launch& launch : typical.plan.launches) note_built(launch.kernel);
  for (std::size_t i = 0; i < typical.batches.size(); ++i) {
    const Batch& batch = typical.batches[i];
    if (typical.tuned[i] && (!tuned_[batch[0].layer] || batch[0].kind == Kind::kProduct))
      tuned_[batch[0].layer] = {batch[0].kind, result_count(batch), typical.variants[i]};
  }
  if (!limits_.emulated) {
    const auto [least, most] = scales_of(graph, open);
    for (const double scale : {least, most}) build_for_scale(typical.batches, scale, kernels);
  }
  build_spares(spare_steps(typical.batches, layers_), kernels);
  host.log(TANDEM_LOG_DEBUG, std::to_string(built_.size()) + " kernels serve every shape");
}

void OpenPlan::pin_packings(const sdk::Graph& graph, const sdk::OpenShapes& open) {
  PerValue<bool> varies(graph);
  for (const Layer& layer : layers_.fused.layers) {
    varies[layer.output] = open.is_open(layer.output) || open.is_open(layer.node, "starts") ||
                           open.is_open(layer.node, "steps") || varies[layer.inputs[0]];
    if (!layer.has(common::kProduct)) continue;
    const sdk::Value& weights = layer.inputs[1];
    Packing& packing = layers_.packings[layer.nodes[0]];
    packing.at_run_time = varies[weights] || open.is_open(weights);
    if (layer.op != Op::kMatMul && layer.op != Op::kGemm) continue;
    if (!packing.at_run_time) packing.piece = piece_of_depth(layer);
    // A stack of matrices is repeated for each batch that it broadcasts over.
    const bool is_stack = product(weights.dims()) > product(weights.dims().last(2));
    for (std::size_t axis = 0; is_stack && axis + 2 < layer.output.rank(); ++axis)
      packing.at_run_time |= open.is_open(layer.output, axis);
  }
}

void OpenPlan::gather_constants(const LaunchPlan& typical) {
  // In the order of their keys, so that the graphs of a model which have the same ones share them.
  std::map<std::string_view, const Storage*> by_key;
  for (const Launch& launch : typical.launches) {
    for (const auto& [offset, storage] : launch.constants.parts) {
      if (!storage.depends_on_shape) by_key.emplace(storage.key, &storage);
    }
  }
  for (const auto& [key, storage] : by_key) offsets_[storage->key] = constants_.add(*storage);
  if (constants_.bytes > constant_room(limits_))
    throw sdk::Unsupported("its weights do not fit one buffer");
}

void OpenPlan::build(const std::vector<Kernel>& wanted, CheckedKernels& kernels) {
  kernels.build(wanted);
  for (const Kernel& kernel : wanted) {
    if (kernels.is_usable(kernel)) note_built(kernel);
  }
}

void OpenPlan::note_built(const Kernel& kernel) {
  if (std::ranges::count(built_, kernel) == 0) built_.push_back(kernel);
}

/// Builds what the model would choose if every step had `scale` times as many rows.
void OpenPlan::build_for_scale(std::vector<Batch> batches, double scale, CheckedKernels& kernels) {
  std::deque<Variants> all;
  std::vector<const Variants*> lists;
  for (Batch& batch : batches) {
    for (Step& step : batch) {
      const auto resize = [&](int& size) {
        size = static_cast<int>(std::clamp(size * scale, 1.0, std::max<double>(size, 1 << 20)));
      };
      resize(step.kind == Kind::kSoftmax ? step.job.columns : step.job.rows);
      if (step.kind == Kind::kExcitation)
        step.job.row_tiles = make_divisor(divide_up(step.job.rows, step.job.steps_per_split));
      if (step.kind == Kind::kAttention) resize(step.job.depth);
    }
    all.push_back(kernels.usable(variants(batch, layers_.half, limits_, wanted_tile_)));
    if (!all.back().empty()) lists.push_back(&all.back());
  }
  const std::vector<Variant> chosen = cheapest_sequence(lists, *limits_.catalogue);
  std::vector<Kernel> wanted(chosen.size());
  std::ranges::transform(chosen, wanted.begin(), &Variant::kernel);
  build(wanted, kernels);
}

/// Sees to it that each step has a kernel, as far as the device has right ones.
void OpenPlan::build_spares(const std::vector<Step>& steps, CheckedKernels& kernels) {
  for (;;) {
    BuiltKernels planned = built_;
    std::vector<Kernel> wanted;
    for (const Step& step : steps) {
      if (!variants({step}, layers_.half, limits_, wanted_tile_, &planned).empty()) continue;
      const Variants list = kernels.usable(variants({step}, layers_.half, limits_, wanted_tile_));
      if (list.empty()) continue;
      wanted.push_back(list[0].kernel);
      planned.push_back(list[0].kernel);
    }
    if (wanted.empty()) return;
    build(wanted, kernels);
  }
}

Variants OpenPlan::built_variants(const Batch& batch) const {
  return variants(batch, layers_.half, limits_, wanted_tile_, &built_);
}

/// The one in `list`, if the batch is near enough to what was tuned.
const Variant* OpenPlan::tuned_variant(const Batch& batch, const Variants& list) const {
  const std::optional<Tuned>& tuned = tuned_[batch[0].layer];
  if (!tuned || tuned->kind != batch[0].kind) return nullptr;
  const double scale = result_count(batch) / tuned->results;
  if (scale > kTunedScale || scale < 1 / kTunedScale) return nullptr;
  const auto form = [](const Variant& variant) {
    const Kernel& k = variant.kernel;
    return std::tie(k.tile, k.threads, k.lanes, k.strips, k.chained, variant.splits);
  };
  const auto found = std::ranges::find(list, form(tuned->variant), form);
  return found == list.end() ? nullptr : &*found;
}

std::vector<Variant> OpenPlan::choose(ShapeWorkspace& workspace) const {
  auto& known = workspace.choices_;
  if (known.size() > kMostChoices) known.clear();
  std::list<Variants> tuned;
  std::vector<const Variants*> lists;
  lists.reserve(workspace.batches_.size());
  std::vector<StepForm> forms;
  for (const Batch& batch : workspace.batches_) {
    forms.resize(batch.size());
    std::ranges::transform(batch, forms.begin(), form_of);
    auto found = known.find(forms);
    if (found == known.end()) {
      // So that a shape's plan does not depend on the shapes before it.
      Batch coarse = batch;
      for (Step& step : coarse) coarsen(step.kind, step.job.rows, step.job.columns, step.job.depth);
      const Variants all = built_variants(coarse);
      if (all.empty()) throw sdk::Unsupported("it needs a kernel that has not been built");
      found = known.emplace(forms, ShapeWorkspace::Choices{all, contenders(all, limits_)}).first;
    }
    const auto& [all, best] = found->second;
    const Variant* variant = tuned_variant(batch, all);
    lists.push_back(variant != nullptr ? &tuned.emplace_back(1, *variant) : &best);
  }
  return cheapest_sequence(lists, *limits_.catalogue);
}

LaunchPlan OpenPlan::plan(const sdk::Graph& graph, ShapeWorkspace& workspace) const {
  workspace.growth_.reset();
  std::optional<LayerPlan>& layers = workspace.layers_;
  if (!layers) layers = layers_;
  std::optional<LayerPlan> unfused;
  if (!layers->fused.rebind(graph)) {
    unfused = layers_;
    unfused->fused = fused_layers(graph);
    unfused->find_maps();
  }
  const LayerPlan& current = unfused ? *unfused : *layers;
  for (const std::uint32_t input : graph.inputs()) check_size(graph.value(input), limits_);
  for (const Layer& layer : current.fused.layers) check_results(layer, limits_);

  Steps& steps = workspace.steps_.emplace(Lowering::lower(graph, current, limits_));
  const auto answer = [&](bool Algorithm::* choice) {
    return [this, choice](const Step& step, const auto&...) {
      return algorithms_[step.layer].*choice;
    };
  };
  rewrite_convolutions(steps, {answer(&Algorithm::ignores_method), answer(&Algorithm::winograd),
                               answer(&Algorithm::takes_depthwise)});
  std::vector<Batch>& batches = workspace.batches_;
  batches = batch_steps(std::exchange(steps.list, {}), steps, limits_);
  // Each step has a spare kernel for being alone, but a mixture of steps may have none.
  part_batches(batches, [&](const Batch& batch) {
    const auto differ = [](const Step& a, const Step& b) { return form_of(a) != form_of(b); };
    return std::ranges::adjacent_find(batch, differ) != batch.end() &&
           built_variants(batch).empty();
  });
  LaunchPlan plan = make_plan(steps, join_chains(steps, batches, choose(workspace), limits_),
                              limits_.overlaps, &offsets_);
  if (plan.arena_bytes > limits_.max_buffer_bytes)
    throw sdk::Unsupported("its tensors do not fit one buffer");
  if (!plan.cache_length_offsets.empty() && !has_open_places_)
    workspace.growth_ = CacheGrowth::find(graph, current.fused, steps, batches);
  return plan;
}

bool OpenPlan::follow_cache(const sdk::Graph& graph, const ShapeWorkspace& workspace,
                            LaunchPlan& plan) const {
  return workspace.growth_ && workspace.growth_->apply(graph, limits_, plan);
}

void report_arena(const sdk::Host& host, const LaunchPlan& plan) {
  host.log(TANDEM_LOG_DEBUG, "the arena grows to " + std::to_string(plan.arena_bytes) + " bytes");
}

}  // namespace tandem::gpu

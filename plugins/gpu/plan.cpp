#include "gpu/plan.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <tandem/common/arena.hpp>
#include <tuple>

namespace tandem::gpu {
namespace {

constexpr std::int64_t kAlignment = 256;
/// Each level's counter has a cache line to itself.
constexpr int kCounterSpacing = 32;

/// What a look-up leaves among the counters when it meets an index that is out of range.
struct IndexFault {
  std::int64_t raised;
  std::int64_t index;
};

/// A small pooling costs less inside a product's launch than a launch of its own would.
bool rides_along(const Step& step, const Step& first, const Limits& limits) {
  return step.kind == Kind::kPool && first.kind == Kind::kProduct && !limits.emulated &&
         limits.family == Family::kOther && !first.has(kTaps) && step.bytes == first.bytes &&
         step.job.depth <= 9 &&
         std::int64_t{step.job.rows} * step.job.columns <= 8192 * limits.compute_units;
}

/// A launch binds one input, one output and one buffer of constants.
class Bindings {
 public:
  Bindings(const Steps& steps, const Limits& limits)
      : steps_(&steps), room_(constant_room(limits)) {}

  /// False if the steps so far no longer fit one launch.
  bool add(std::span<const Step> batch) {
    for (const Step& step : batch) {
      for (const int index : step.storages) {
        if (index < 0) continue;
        const Storage& storage = steps_->storages[index];
        if (storage.space == kConstants) bytes_ += storage.bytes() + kAlignment;
        if (storage.space != kInput && storage.space != kOutput) continue;
        int& edge = storage.space == kInput ? input_ : output_;
        if (edge >= 0 && edge != storage.edge) return false;
        edge = storage.edge;
      }
    }
    return bytes_ <= room_;
  }

 private:
  const Steps* steps_;
  std::size_t room_;
  std::size_t bytes_ = 0;
  int input_ = -1;
  int output_ = -1;
};

bool can_join(const Steps& steps, const Batch& batch, const Step& step, const Limits& limits) {
  const Step& first = batch[0];
  const bool same_kernel = step.kind == first.kind && step.method == first.method &&
                           step.for_matrix_units == first.for_matrix_units &&
                           step.bytes == first.bytes && step.has(kTaps) == first.has(kTaps);
  if (batch.size() == kMaxJobsPerLevel) return false;
  if (!same_kernel && !rides_along(step, first, limits)) return false;
  Bindings bindings(steps, limits);
  return bindings.add(batch) && bindings.add({&step, 1});
}

class PlanMaker {
 public:
  PlanMaker(const Steps& steps, std::size_t launch_count, bool overlap,
            const ConstantOffsets* packed)
      : steps_(steps), overlap_(overlap), packed_(packed), blocks_(steps.storages.size()) {
    job_storages_.reserve(steps.storages.size());
    plan_.launches.reserve(launch_count);
  }

  void add_launch(const std::vector<Level>& levels) {
    Launch launch{.kernel = levels[0].variant.kernel,
                  .first_kind = levels[0].batch->front().kind,
                  .splits = levels[0].variant.splits,
                  .levels = static_cast<int>(levels.size())};
    std::size_t job_count = 0;
    for (const Level& level : levels) job_count += level.batch->size();
    launch.jobs.reserve(job_count);
    launch.waits = must_wait(levels[0]);
    if (launch.waits) unfinished_.clear();
    // Nothing runs beside a chain.
    const bool may_overlap = overlap_ && !launch.kernel.chained;
    int awaited_count = 0;
    for (const auto& [batch, variant] : levels) {
      // Launches that run at once are one moment in the lives of the tensors.
      if (launch.waits) ++level_;
      launch.kernel.widen_to(variant.kernel);
      const int level_counter = launch.kernel.chained ? take_counters(kCounterSpacing) : 0;
      const int awaited_counter = launch.jobs.empty() ? 0 : launch.jobs.back().level_counter;
      const int deepest = deepest_product(*batch);
      int finishers = 0;
      for (const Step& step : *batch) {
        finishers += add_job(step, variant, deepest, launch);
        if (may_overlap) unfinished_.push_back(step.storages[kTarget]);
        if (may_overlap && step.writes(kKept)) unfinished_.push_back(step.storages[kKept]);
        launch.jobs.back().level_counter = level_counter;
        launch.jobs.back().awaited_counter = awaited_counter;
        launch.jobs.back().awaited_count = awaited_count;
      }
      awaited_count = finishers;
    }
    plan_.launches.push_back(std::move(launch));
  }

  LaunchPlan finish() {
    plan_.arena_bytes = plan_.arena_head.size() + common::lay_out(blocks_);
    const auto finest = std::ranges::min_element(steps_.storages, {}, &Storage::element_bytes);
    if (static_cast<std::int64_t>(plan_.arena_bytes) /
            std::min(finest->element_bytes, steps_.element_bytes()) >
        std::numeric_limits<int>::max()) {
      throw sdk::Failure(TANDEM_OUT_OF_MEMORY,
                         "the partition's tensors exceed 2^31 elements; use a smaller batch");
    }
    auto storages = job_storages_.begin();
    for (Launch& launch : plan_.launches) {
      for (Job& job : launch.jobs) place_in_arena(job, *storages++);
    }
    return std::move(plan_);
  }

 private:
  void place_in_arena(Job& job, const std::array<int, kOperandCount>& storages) const {
    for (int role = 0; role < kOperandCount; ++role) {
      const int index = storages[role];
      if (index < 0 || (role != kPartials && steps_.storages[index].space != kArena)) continue;
      const int unit = role == kPartials ? 16 : steps_.storages[index].element_bytes;
      job.operands[role].offset +=
          static_cast<int>((plan_.arena_head.size() + blocks_[index].offset) / unit);
    }
  }

  bool must_wait(const Level& level) const {
    if (!overlap_ || plan_.launches.empty()) return true;
    if (level.variant.kernel.chained || plan_.launches.back().kernel.chained) return true;
    for (const Step& step : *level.batch) {
      for (int role = 0; role < kOperandCount; ++role) {
        if (!step.writes(role) && std::ranges::count(unfinished_, step.storages[role]) > 0)
          return true;
      }
    }
    return false;
  }

  /// Returns how many of its work-groups write results.
  int add_job(const Step& step, const Variant& variant, int deepest, Launch& launch) {
    Job& job = launch.jobs.emplace_back(step.job);
    const int groups = cut_into_groups(job, step.kind, variant, deepest);
    job.first_group = launch.groups;
    launch.groups += groups;
    for (const std::uint32_t node : step.nodes) launch.nodes.push_back(node);
    auto& storages = job_storages_.emplace_back(step.storages);
    for (int role = 0; role < kOperandCount; ++role) {
      if (step.has(role)) use(step.storages[role], job.operands[role], launch);
    }
    if (job.operation == kLookUp) job.first_counter = take_counters(kCounterSpacing);
    if (step.checked_layer) {
      plan_.checks.push_back({*step.checked_layer, job.depth, job.first_counter});
      plan_.checked_launches = plan_.launches.size() + 1;
    }
    if (step.kind != Kind::kProduct) return groups;
    job.weight_lines =
        static_cast<int>(steps_.storages[step.storages[kWeights]].bytes() / kCacheLineBytes);
    job.prefetched_lines = static_cast<int>(divide_up(job.weight_lines, groups));
    if (job.splits.value > 1) {
      const Tile& tile = *variant.kernel.tile;
      storages[kPartials] = static_cast<int>(blocks_.size());
      blocks_.emplace_back();
      keep_alive(storages[kPartials], std::int64_t{groups} * tile.rows * tile.columns * 4);
      job.operands[kPartials].space = kArena;
      job.first_counter = take_counters(groups / job.splits.value);
    }
    return groups / job.splits.value;
  }

  int take_counters(int count) {
    return static_cast<int>(
        std::exchange(plan_.counters, plan_.counters + round_up(count, kCounterSpacing)));
  }

  void keep_alive(int storage, std::int64_t bytes) {
    blocks_[storage].size = static_cast<std::size_t>(round_up(bytes, kAlignment));
    blocks_[storage].use_at(level_);
  }

  void use(int index, Operand& operand, Launch& launch) {
    const Storage& storage = steps_.storages[index];
    const auto bytes = static_cast<std::int64_t>(storage.bytes());
    if (storage.space == kArena) return keep_alive(index, bytes);
    if (storage.space == kConstants) {
      const std::size_t offset =
          packed_ == nullptr ? launch.constants.add(storage) : find_packed(storage, operand);
      operand.offset += static_cast<int>(offset / storage.element_bytes);
      return;
    }
    (storage.space == kInput ? launch.input : launch.output) = storage.edge;
    plan_.edge_bytes = std::max(plan_.edge_bytes, storage.bytes());
  }

  std::size_t find_packed(const Storage& storage, Operand& operand) {
    if (storage.depends_on_shape) {
      std::vector<std::byte>& head = plan_.arena_head;
      const std::size_t offset = head.size();
      head.resize(offset + round_up(static_cast<std::int64_t>(storage.bytes()), kAlignment));
      storage.fill(&head[offset]);
      if (storage.holds_cache_length) plan_.cache_length_offsets.push_back(offset);
      operand.space = steps_.half() ? kWideArena : kArena;
      return offset;
    }
    const auto found = packed_->find(storage.key);
    if (found == packed_->end()) throw sdk::Unsupported("it needs a constant in another form");
    return found->second;
  }

  const Steps& steps_;
  bool overlap_;
  const ConstantOffsets* packed_;
  LaunchPlan plan_;
  std::vector<int> unfinished_;  ///< The storages written since the last launch that waits.
  std::size_t level_ = 0;
  std::vector<common::Lifetime>
      blocks_;  ///< The storages, then partial sums. Levels are the steps.
  std::vector<std::array<int, kOperandCount>> job_storages_;  ///< Of every job, in order.
};

}  // namespace

std::size_t ConstantBlock::add(const Storage& storage) {
  parts.emplace_back(bytes, storage);
  key += storage.key + ' ';
  bytes += round_up(static_cast<std::int64_t>(storage.bytes()), kAlignment);
  return parts.back().first;
}

std::size_t LaunchPlan::checked_bytes() const {
  return checks.back().counter * sizeof(int) + sizeof(IndexFault);
}

std::optional<sdk::Failure> LaunchPlan::index_failure(const std::byte* counted) const {
  for (const auto& [layer, extent, counter] : checks) {
    IndexFault fault{};
    std::memcpy(&fault, counted + counter * sizeof(int), sizeof fault);
    if (fault.raised == 0) continue;
    return sdk::Failure(TANDEM_INVALID_ARGUMENT,
                        "layer '" + layer + "': index " + std::to_string(fault.index) +
                            " is out of range for " + std::to_string(extent) + " elements");
  }
  return std::nullopt;
}

void Launch::write_job_table(std::vector<std::byte>& table) const {
  const std::size_t start = table.size();
  const auto job_bytes = std::as_bytes(std::span(jobs));
  table.insert(table.end(), job_bytes.begin(), job_bytes.end());
  if (!kernel.chained) return;
  table.resize(start + job_bytes.size() + groups * sizeof(int));
  std::byte* owners = &table[start + job_bytes.size()];
  for (int index = 0; index < std::ssize(jobs); ++index) {
    const int end = index + 1 < std::ssize(jobs) ? jobs[index + 1].first_group : groups;
    for (int group = jobs[index].first_group; group < end; ++group)
      std::memcpy(owners + group * sizeof index, &index, sizeof index);
  }
}

std::string Launch::method() const {
  constexpr std::array kNames{"map",         "softmax",      "lrn",       "pool",      "depthwise",
                              "winograd-in", "winograd-out", "product",   "rows",      "resample",
                              "pick",        "8-bit",        "8-bit map", "attention", "blocks",
                              "excitation",  "cache"};
  std::string type = kernel.bytes ? "8-bit " : kernel.half_products ? "16-bit " : "";
  if (kernel.weight_image) type += "textured ";
  if (levels > 1) return type + std::to_string(levels) + " levels " + Variant{kernel}.name();
  return type + (kernel.with_depthwise ? "depthwise+" : "") + kNames[static_cast<int>(first_kind)] +
         (kernel.with_pooling ? "+pool " : " ") + Variant{kernel, splits}.name();
}

std::vector<Batch> batch_steps(std::vector<Step> list, const Steps& steps, const Limits& limits) {
  // Steps of one level read only what earlier levels wrote. Within it, products lead, and the
  // deepest start first, so that short jobs fill the end of a launch.
  std::vector<std::size_t> ready(steps.storages.size());
  std::vector<std::tuple<std::size_t, int, Step*>> order;
  order.reserve(list.size());
  std::size_t last_level = 0;
  for (Step& step : list) {
    std::size_t level = 0;
    for (int role = 0; role < kOperandCount; ++role) {
      if (!step.writes(role) && step.has(role)) level = std::max(level, ready[step.storages[role]]);
    }
    last_level = std::max(last_level, level);
    if (step.can_wait) level = last_level;
    std::size_t& target = ready[step.storages[kTarget]];
    target = std::max(target, level + 1);
    if (step.writes(kKept))
      ready[step.storages[kKept]] = std::max(ready[step.storages[kKept]], level + 1);
    order.emplace_back(level, step.kind == Kind::kProduct ? -step.job.depth : 0, &step);
  }
  std::ranges::sort(order);

  std::vector<Batch> batches;
  batches.reserve(list.size());
  std::size_t open_level = 0;
  std::ptrdiff_t first = 0;
  for (const auto& entry : order) {
    const std::size_t level = std::get<0>(entry);
    Step& step = *std::get<Step*>(entry);
    if (std::exchange(open_level, level) != level) first = std::ssize(batches);
    const auto home = std::find_if(batches.begin() + first, batches.end(), [&](const Batch& batch) {
      return can_join(steps, batch, step, limits);
    });
    (home == batches.end() ? batches.emplace_back() : *home).push_back(std::move(step));
  }
  return batches;
}

void part_batches(std::vector<Batch>& batches, const std::function<bool(const Batch&)>& must_part) {
  std::vector<Batch> parted;
  parted.reserve(batches.size());
  for (Batch& batch : batches) {
    if (batch.size() > 1 && must_part(batch)) {
      for (const Step& step : batch) parted.push_back({step});
    } else {
      parted.push_back(std::move(batch));
    }
  }
  batches = std::move(parted);
}

LaunchLevels join_chains(const Steps& steps, const std::vector<Batch>& batches,
                         const std::vector<Variant>& variants, const Limits& limits) {
  LaunchLevels launches;
  launches.reserve(batches.size());
  Bindings bindings(steps, limits);
  const Tile* open_chain = nullptr;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const Level level{&batches[i], variants[i]};
    const Tile* chain = level.variant.kernel.chain();
    if (chain == nullptr || chain != open_chain || !bindings.add(*level.batch)) {
      launches.emplace_back();
      bindings = Bindings(steps, limits);
      if (chain != nullptr) bindings.add(*level.batch);
    }
    launches.back().push_back(level);
    open_chain = chain;
  }
  return launches;
}

LaunchPlan make_plan(const Steps& steps, const LaunchLevels& launches, bool overlap,
                     const ConstantOffsets* packed) {
  PlanMaker maker(steps, launches.size(), overlap, packed);
  for (const std::vector<Level>& levels : launches) maker.add_launch(levels);
  return maker.finish();
}

}  // namespace tandem::gpu

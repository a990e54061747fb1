#include "gpu/plan.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

namespace tandem::gpu {
namespace {

constexpr std::int64_t kAlignment = 256;

int edge_of(const Steps& steps, const Step& step, int space) {
  for (const int storage : step.storages) {
    if (storage >= 0 && steps.storages[storage].space == space) return steps.storages[storage].edge;
  }
  return -1;
}

std::size_t constant_bytes(const Steps& steps, const Step& step) {
  std::size_t bytes = 0;
  for (const int storage : step.storages) {
    if (storage < 0 || steps.storages[storage].space != kConstants) continue;
    bytes += steps.storages[storage].bytes() + kAlignment;
  }
  return bytes;
}

/// A small pooling costs less inside a product's launch than a launch of its own would.
bool rides_along(const Step& step, const Step& first, const Limits& limits) {
  return step.kind == Kind::kPool && first.kind == Kind::kProduct && !limits.emulated &&
         !first.has(kTaps) && step.job.depth <= 9 &&
         std::int64_t{step.job.rows} * step.job.columns <= 8192 * limits.compute_units;
}

bool can_join(const Steps& steps, const Batch& batch, const Step& step, const Limits& limits) {
  const Step& first = batch[0];
  const bool same_kernel = step.kind == first.kind && step.method == first.method &&
                           step.for_matrix_units == first.for_matrix_units &&
                           step.has(kTaps) == first.has(kTaps);
  if (batch.size() == kMaxJobsPerLaunch) return false;
  if (!same_kernel && !rides_along(step, first, limits)) return false;
  std::size_t bytes = constant_bytes(steps, step);
  for (const Step& member : batch) {
    bytes += constant_bytes(steps, member);
    for (const int space : {kInput, kOutput}) {
      const int ours = edge_of(steps, step, space);
      const int theirs = edge_of(steps, member, space);
      if (ours >= 0 && theirs >= 0 && ours != theirs) return false;
    }
  }
  return bytes <= std::min<std::size_t>(limits.max_buffer_bytes, std::size_t{1} << 31);
}

struct Lifetime {
  std::int64_t bytes = 0;
  std::size_t first = 0;  ///< Launches.
  std::size_t last = 0;
  std::int64_t offset = 0;
};

/// Gives each block, largest first, the lowest offset that is free for all of its life.
std::int64_t lay_out(std::map<int, Lifetime>& blocks) {
  std::vector<Lifetime*> waiting;
  waiting.reserve(blocks.size());
  for (auto& [storage, block] : blocks) waiting.push_back(&block);
  std::ranges::stable_sort(waiting, std::greater{}, &Lifetime::bytes);
  std::multimap<std::int64_t, const Lifetime*> placed;
  std::int64_t end = 0;
  for (Lifetime* block : waiting) {
    for (const auto& [offset, other] : placed) {
      if (other->last < block->first || block->last < other->first) continue;
      if (block->offset + block->bytes <= offset) break;
      block->offset = std::max(block->offset, offset + other->bytes);
    }
    placed.emplace(block->offset, block);
    end = std::max(end, block->offset + block->bytes);
  }
  return end;
}

std::string describe(const Batch& batch, const Variant& variant) {
  constexpr std::array kNames{"map",       "softmax",     "lrn",          "pool",
                              "depthwise", "winograd-in", "winograd-out", "product"};
  return std::string(variant.kernel.with_depthwise ? "depthwise+" : "") +
         kNames[static_cast<int>(batch[0].kind)] + (variant.kernel.with_pooling ? "+pool " : " ") +
         variant.name();
}

class PlanMaker {
 public:
  explicit PlanMaker(const Steps& steps) : steps_(steps) {}

  void add_launch(const Batch& batch, const Variant& variant) {
    Launch launch{.kernel = variant.kernel, .method = describe(batch, variant)};
    std::vector<std::array<int, kOperandCount>>& storages = job_storages_.emplace_back();
    std::size_t counters = 0;
    for (const Step& step : batch) {
      Job job = step.job;
      job.first_group = launch.groups;
      const int groups = cut_into_groups(job, step.kind, variant, deepest_product(batch));
      launch.groups += groups;
      storages.push_back(step.storages);
      for (int role = 0; role < kOperandCount; ++role) {
        if (step.has(role)) use(step.storages[role], job.operands[role], launch);
      }
      if (job.splits.value > 1) {
        const Tile& tile = *variant.kernel.tile;
        storages.back()[kPartials] = next_partials_;
        keep_alive(next_partials_--, std::int64_t{groups} * tile.rows * tile.columns * 4);
        job.operands[kPartials].space = kArena;
        job.first_counter = static_cast<int>(counters);
        counters += groups / job.splits.value;
      }
      launch.jobs.push_back(job);
      launch.nodes.insert(launch.nodes.end(), step.nodes.begin(), step.nodes.end());
    }
    plan_.counters = std::max(plan_.counters, counters);
    plan_.launches.push_back(std::move(launch));
  }

  Plan finish() {
    const std::int64_t bytes = lay_out(blocks_);
    if (bytes / steps_.element_bytes() > std::numeric_limits<int>::max()) {
      throw sdk::Failure(TANDEM_OUT_OF_MEMORY,
                         "the partition's tensors exceed 2^31 elements; use a smaller batch");
    }
    plan_.arena_bytes = static_cast<std::size_t>(bytes);
    for (std::size_t i = 0; i < plan_.launches.size(); ++i) {
      for (std::size_t j = 0; j < job_storages_[i].size(); ++j) {
        for (int role = 0; role < kOperandCount; ++role) {
          Operand& operand = plan_.launches[i].jobs[j].operands[role];
          if (operand.space != kArena) continue;
          const int unit = role == kPartials ? 16 : steps_.element_bytes();
          operand.offset += static_cast<int>(blocks_.at(job_storages_[i][j][role]).offset / unit);
        }
      }
    }
    return std::move(plan_);
  }

 private:
  void keep_alive(int storage, std::int64_t bytes) {
    const std::size_t now = plan_.launches.size();
    blocks_.insert({storage, {round_up(bytes, kAlignment), now}}).first->second.last = now;
  }

  void use(int index, Operand& operand, Launch& launch) {
    const Storage& storage = steps_.storages[index];
    const auto bytes = static_cast<std::int64_t>(storage.bytes());
    if (storage.space == kArena) return keep_alive(index, bytes);
    if (storage.space == kConstants) {
      ConstantBlock& block = launch.constants;
      operand.offset += static_cast<int>(block.bytes / storage.element_bytes);
      block.parts.emplace_back(block.bytes, storage);
      block.key += storage.key + ' ';
      block.bytes += round_up(bytes, kAlignment);
      return;
    }
    (storage.space == kInput ? launch.input : launch.output) = storage.edge;
    plan_.edge_bytes = std::max(plan_.edge_bytes, storage.bytes());
  }

  const Steps& steps_;
  Plan plan_;
  std::map<int, Lifetime> blocks_;
  std::vector<std::vector<std::array<int, kOperandCount>>> job_storages_;
  int next_partials_ = -2;  ///< Partial sums are no storage of the steps, so they count down.
};

}  // namespace

std::vector<std::byte> ConstantBlock::pack() const {
  std::vector<std::byte> content(bytes);
  for (const auto& [offset, storage] : parts) storage.fill(content.data() + offset);
  return content;
}

std::vector<Batch> batch_steps(const Steps& steps, const Limits& limits) {
  // Steps of one level read only what earlier levels wrote.
  std::vector<std::size_t> ready(steps.storages.size());
  std::vector<std::vector<const Step*>> levels;
  for (const Step& step : steps.list) {
    std::size_t level = 0;
    for (int role = 0; role < kOperandCount; ++role) {
      if (role != kTarget && step.has(role)) level = std::max(level, ready[step.storages[role]]);
    }
    std::size_t& target = ready[step.storages[kTarget]];
    target = std::max(target, level + 1);
    levels.resize(std::max(levels.size(), level + 1));
    levels[level].push_back(&step);
  }

  std::vector<Batch> batches;
  for (std::vector<const Step*>& level : levels) {
    // Products lead, and the deepest start first, so that short jobs fill the end of a launch.
    std::ranges::stable_sort(level, std::greater{}, [](const Step* step) {
      return step->kind == Kind::kProduct ? step->job.depth : 0;
    });
    const auto first = std::ssize(batches);
    for (const Step* step : level) {
      const auto home = std::find_if(batches.begin() + first, batches.end(), [&](const Batch& b) {
        return can_join(steps, b, *step, limits);
      });
      (home == batches.end() ? batches.emplace_back() : *home).push_back(*step);
    }
  }
  return batches;
}

Plan make_plan(const Steps& steps, const std::vector<Batch>& batches,
               const std::vector<Variant>& variants) {
  PlanMaker maker(steps);
  for (std::size_t i = 0; i < batches.size(); ++i) maker.add_launch(batches[i], variants[i]);
  return maker.finish();
}

}  // namespace tandem::gpu

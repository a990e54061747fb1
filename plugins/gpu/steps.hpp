// A partition as jobs over storages, before tiles are chosen and memory is laid out.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpu/layer.hpp"
#include "gpu/view.hpp"

namespace tandem::gpu {

struct Storage {
  std::size_t bytes() const { return static_cast<std::size_t>(elements) * element_bytes; }

  int space = kArena;
  std::int64_t elements = 0;
  int element_bytes = sizeof(float);
  int edge = -1;  ///< Which input or output of the partition.
  int type = kFloat;

  // Constants. `fill` writes into zeroed memory, and only while the graph is valid.
  std::string key;  ///< Equal keys mean equal bytes.
  std::function<void(std::byte*)> fill;
  std::optional<sdk::Value> origin;
  bool depends_on_shape = false;    ///< A small table, which `fill` computes from no constant.
  bool holds_cache_length = false;  ///< Such a table, which CacheGrowth rewrites.
};

enum class Kind {
  kMap,
  kSoftmax,
  kLrn,
  kPool,
  kDepthwise,
  kWinogradIn,
  kWinogradOut,
  kProduct,
  kRows,
  kResample,
  kPick,
  kBytes,
  kByteMap,
  kAttention,
  kBlocks,
  kExcitation,
  kCache
};

/// Whether its work-items take, or share, whole rows.
constexpr bool by_rows(Kind kind) { return kind == Kind::kSoftmax || kind == Kind::kRows; }

/// A block of sixteen for each of 128 work-items.
constexpr int kLongestHeldRow = 2048;

struct RoleView {
  int role;
  View view;
};

struct Step {
  explicit Step(Kind step_kind) : kind(step_kind) {
    storages.fill(-1);
    job.activation = kIdentity;
    job.batches = 1;
    job.routine = kind == Kind::kMap          ? kMapRoutine
                  : kind == Kind::kRows       ? kRowRoutine
                  : kind == Kind::kAttention  ? kAttentionRoutine
                  : kind == Kind::kExcitation ? kExcitationRoutine
                  : kind == Kind::kBlocks     ? kBlockRoutine
                                              : kWindowRoutine;
  }

  bool has(int role) const { return storages[role] >= 0; }
  bool writes(int role) const {
    return role == kTarget || (role == kKept && kind == Kind::kRows && has(role));
  }
  /// Whether it needs a kernel that handles unaligned operands, a wide source and every activation.
  bool is_general() const;
  /// Whether it needs that only for an activation that gates.kernel has, or to dequantise.
  bool is_gated() const;
  /// Whether it is an 8-bit product whose sums become floats.
  bool dequantises() const { return bytes && job.prologue == kDequantize; }
  /// Whether it computes floats, and stores them in 8 bits.
  bool quantises() const {
    const bool is_routine = kind == Kind::kMap || kind == Kind::kRows || kind == Kind::kAttention;
    return (is_routine || dequantises()) && job.types[kTarget] != kFloat;
  }
  /// Makes it do so. Its target must be aligned quads in the arena.
  void quantise(int type, float scale, int zero);
  /// Whether byte_level.kernel can compute it.
  bool is_byte_level() const;

  Kind kind;
  Job job{};  ///< Offsets count from the start of each operand's storage.
  std::array<int, kOperandCount> storages{};
  std::vector<std::uint32_t> nodes;  ///< Those that a profile reports with it.
  std::uint32_t layer = 0;           ///< The first node of the layer that it comes from.
  Method method = Method::kAny;
  bool for_matrix_units = false;  ///< The weights are halves or bytes, columns by depth.
  bool bytes = false;             ///< A product or a window over 8-bit tensors.
  bool may_use_winograd = false;
  /// False for a routine that needs what only a kernel of its own has: a power, a source of
  /// integers, a cap on scores, or a normalisation of rows that held_rows.kernel does not take.
  bool fits_a_chain = true;
  /// Nothing reads its result, so it joins others at the end rather than hold up a chain.
  bool can_wait = false;
  std::optional<std::string> checked_layer;  ///< Of a look-up whose indices may be out of range.
};

class Steps {
 public:
  explicit Steps(bool half) : half_(half) {}

  bool half() const { return half_; }
  int element_bytes() const { return half_ ? 2 : 4; }
  /// Products read their operands in chunks of this many elements.
  int chunk() const { return 16 / element_bytes(); }
  int space(const View& view) const { return storages[view.place.buffer].space; }
  int type(const View& view) const { return storages[view.place.buffer].type; }
  /// As a kernel sees it, which tells kWideArena from kArena.
  int operand_space(const View& view) const;

  int add_storage(Storage storage);
  int add_scratch(std::int64_t elements);
  /// Dense, in the arena.
  View scratch(const Dims& dims, int type = kFloat);
  /// The same, but a float stays a float where the storage type is half.
  View wide_scratch(const Dims& dims, int type = kFloat);

  /// Sets an operand of a step whose `columns` is set, with adjacent columns.
  void bind(Step& step, int role, const View& view, std::int64_t pitch,
            std::int64_t batch_pitch = 0) const;
  /// A step that walks operands of one shape, with the given axis as its columns. Sources may be
  /// shorter than the target along an axis; they then give zeros.
  Step walk(Kind kind, const std::vector<View>& sources, const View& target,
            std::size_t columns) const;
  /// The same with any roles, of which the first is kSource.
  Step walk(Kind kind, std::span<const RoleView> operands, const View& target,
            std::size_t columns) const;
  /// The operands are stacks of matrices in the order of scores.kernel, and then the target.
  Step attention(std::span<const RoleView> operands) const;

  /// A launch binds one input of the partition, so any other goes through the arena.
  void keep_one_input(std::vector<View>& sources);
  /// Adds an element-wise step; the sources have the target's rank.
  Step& map(int operation, std::vector<View> sources, const View& target);
  Step& copy(const View& source, const View& target) { return map(kCopy, {source}, target); }

  std::vector<Storage> storages;
  std::vector<Step> list;  ///< Each after those whose results it reads.

 private:
  bool half_;
};

}  // namespace tandem::gpu

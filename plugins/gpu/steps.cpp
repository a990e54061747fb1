#include "gpu/steps.hpp"

#include <algorithm>
#include <utility>

namespace tandem::gpu {
namespace {

struct WalkAxis {
  std::int64_t extent = 1;
  std::int64_t filled = 1;
  std::array<std::int64_t, kWalkedRoles> strides{};

  /// Takes in the next axis outward, if one stride steps through both.
  bool absorb(const WalkAxis& outer) {
    if (filled != extent || outer.filled != outer.extent) return false;
    for (std::size_t i = 0; i < strides.size(); ++i) {
      if (outer.strides[i] != strides[i] * extent) return false;
    }
    filled = extent *= outer.extent;
    return true;
  }
};

/// The columns first, then the others in the order of the target's memory.
std::vector<WalkAxis> walk_axes(std::span<const RoleView> operands, const View& target,
                                std::size_t columns, bool widen_columns) {
  std::vector<WalkAxis> sorted;
  sorted.reserve(target.rank() + 1);
  sorted.emplace_back();
  for (std::size_t i = 0; i < target.rank(); ++i) {
    WalkAxis axis{target.dims[i], operands[0].view.dims[i]};
    for (const auto& [role, view] : operands) axis.strides[role] = view.strides[i];
    axis.strides[kTarget] = target.strides[i];
    if (i == columns) {
      sorted[0] = axis;
    } else if (axis.extent > 1) {
      sorted.push_back(axis);
    }
  }
  std::sort(sorted.begin() + 1, sorted.end(), [](const WalkAxis& a, const WalkAxis& b) {
    return a.strides[kTarget] < b.strides[kTarget];
  });
  std::size_t last = 0;
  for (const WalkAxis& axis : std::span(sorted).subspan(1)) {
    const bool may_merge = last > 0 || widen_columns;
    if (!may_merge || !sorted[last].absorb(axis)) sorted[++last] = axis;
  }
  sorted.resize(last + 1);
  return sorted;
}

bool has_odd_operands(const Step& step) {
  const Job& job = step.job;
  const auto unaligned = [&](int role) { return step.has(role) && (job.aligned >> role & 1) == 0; };
  // An 8-bit step reads whole words, whatever they hold beyond its columns.
  if (step.bytes) return unaligned(kTarget) || job.types[kTarget] == kInt32;
  return unaligned(kSource) || unaligned(kAddend) || unaligned(kTarget) ||
         job.operands[kSource].space == kWideArena;
}

}  // namespace

bool Step::is_gated() const {
  using common::Function;
  constexpr std::array kGates{Function::kGelu,  Function::kGeluTanh,    Function::kSigmoid,
                              Function::kSwish, Function::kHardSigmoid, Function::kHardSwish};
  const auto function = static_cast<Function>(job.activation.kind);
  const bool only_dequantises = dequantises() && function == Function::kClamp;
  return (only_dequantises || std::ranges::count(kGates, function) > 0) &&
         (kind == Kind::kProduct || kind == Kind::kDepthwise) && !has_odd_operands(*this);
}

bool Step::is_general() const {
  const bool has_links = kind == Kind::kMap && has(kScales);
  return has_links || job.activation.kind != kClamp || dequantises() || has_odd_operands(*this);
}

void Step::quantise(int type, float scale, int zero) {
  job.operands[kTarget].space = kArena;
  job.types[kTarget] = type;
  job.zeros[kTarget] = zero;
  job.tap_activation = {kClamp, scale, 1 / scale};
}

bool Step::is_byte_level() const {
  const auto is_plain = [&](int role) {
    return job.operands[role].space == kArena && (job.aligned >> role & 1) != 0;
  };
  return (job.operation == kByteSum || job.operation == kByteProduct) &&
         job.columns == job.filled_columns &&
         std::ranges::all_of(std::array{kSource, kWeights, kTarget}, is_plain);
}

int Steps::add_storage(Storage storage) {
  storages.push_back(std::move(storage));
  return static_cast<int>(storages.size()) - 1;
}

int Steps::add_scratch(std::int64_t elements) {
  return add_storage({kArena, elements, element_bytes()});
}

View Steps::scratch(const Dims& dims, int type) {
  const int bytes = type == kFloat ? element_bytes() : type == kInt64 ? 8 : type == kInt32 ? 4 : 1;
  return View::dense(add_storage({kArena, product(dims), bytes, -1, type}), dims);
}

View Steps::wide_scratch(const Dims& dims, int type) {
  View view = scratch(dims, type);
  if (type == kFloat) storages[view.place.buffer].element_bytes = sizeof(float);
  return view;
}

int Steps::operand_space(const View& view) const {
  const Storage& storage = storages[view.place.buffer];
  const bool is_wide = storage.type == kFloat && storage.element_bytes > element_bytes();
  return storage.space == kArena && is_wide ? kWideArena : storage.space;
}

void Steps::bind(Step& step, int role, const View& view, std::int64_t pitch,
                 std::int64_t batch_pitch) const {
  step.storages[role] = static_cast<int>(view.place.buffer);
  step.job.operands[role] = {operand_space(view), static_cast<int>(view.place.offset),
                             static_cast<int>(pitch), static_cast<int>(batch_pitch)};
  // An 8-bit kernel serves both precisions, and so takes the floats of kArena for halves.
  const Storage& storage = storages[view.place.buffer];
  if (step.bytes && storage.space == kArena && storage.type == kFloat && storage.element_bytes == 4)
    step.job.operands[role].space = kWideArena;
  const int width = role == kSource ? step.job.channels.value : step.job.columns;
  const bool aligned = (view.place.offset | pitch | batch_pitch | width) % 4 == 0;
  step.job.aligned = (step.job.aligned & ~(1 << role)) | (aligned ? 1 << role : 0);
}

Step Steps::walk(Kind kind, const std::vector<View>& sources, const View& target,
                 std::size_t columns) const {
  std::vector<RoleView> operands;
  operands.reserve(sources.size());
  for (const View& source : sources)
    operands.push_back({static_cast<int>(operands.size()), source});
  return walk(kind, operands, target, columns);
}

Step Steps::walk(Kind kind, std::span<const RoleView> operands, const View& target,
                 std::size_t columns) const {
  const std::vector<WalkAxis> axes =
      walk_axes(operands, target, columns, kind == Kind::kMap || kind == Kind::kByteMap);
  Step step(kind);
  Job& job = step.job;
  job.columns = static_cast<int>(axes[0].extent);
  job.filled_columns = static_cast<int>(axes[0].filled);
  job.rows = 1;
  for (const WalkAxis& axis : std::span(axes).subspan(1)) {
    Axis& encoded = job.axes[job.axis_count++];
    encoded = {make_divisor(axis.extent), static_cast<int>(axis.filled)};
    std::ranges::copy(axis.strides, encoded.strides);
    job.rows *= encoded.extent.value;
  }
  const auto bind_walked = [&](int role, const View& view, int width) {
    step.storages[role] = static_cast<int>(view.place.buffer);
    job.operands[role] = {operand_space(view), static_cast<int>(view.place.offset),
                          static_cast<int>(axes[0].strides[role])};
    if (role <= kTarget) job.types[role] = type(view);
    std::int64_t starts = view.place.offset | width;
    for (int i = 0; i < job.axis_count; ++i) starts |= job.axes[i].strides[role];
    if (axes[0].strides[role] == 1 && starts % 4 == 0) job.aligned |= 1 << role;
  };
  for (const auto& [role, view] : operands) bind_walked(role, view, job.filled_columns);
  bind_walked(kTarget, target, job.columns);
  return step;
}

Step Steps::attention(std::span<const RoleView> operands) const {
  const std::size_t rows = operands[0].view.rank() - 2;
  std::vector<RoleView> heads(operands.begin(), operands.end());
  for (RoleView& operand : heads) operand.view = operand.view.permuted(Dims::dense_order(rows));
  Step step =
      walk(Kind::kAttention, std::span(heads).first(heads.size() - 1), heads.back().view, rows);
  Job& job = step.job;
  job.batches = job.rows;
  job.rows = static_cast<int>(operands[kSource].view.dims[rows]);
  job.depth = static_cast<int>(operands[kWeights].view.dims[rows]);
  job.channels = make_divisor(operands[kSource].view.dims.back());
  job.columns = static_cast<int>(operands[kAddend].view.dims.back());
  for (const auto& [role, view] : operands)
    job.operands[role].pitch = static_cast<int>(view.strides[rows]);
  const auto has_chunks = [&](const RoleView& o) { return is_in_quads(o.view, rows + 1, 8); };
  job.aligned = std::ranges::all_of(operands.first(kTarget), has_chunks) ? 1 : 0;
  return step;
}

void Steps::keep_one_input(std::vector<View>& sources) {
  std::int64_t bound = -1;
  for (View& source : sources) {
    if (space(source) != kInput) continue;
    if (bound < 0) bound = source.place.buffer;
    if (source.place.buffer == bound) continue;
    const View whole =
        View::dense(source.place.buffer, Dims{storages[source.place.buffer].elements});
    const View moved = wide_scratch(whole.dims, type(source));
    copy(whole, moved);
    source.place.buffer = moved.place.buffer;
  }
}

Step& Steps::map(int operation, std::vector<View> sources, const View& target) {
  keep_one_input(sources);
  const bool plain = operation < kLookUp && type(sources[0]) == kFloat && type(target) == kFloat;
  const bool copies_bytes = operation == kCopy && type(sources[0]) == type(target) &&
                            (type(target) == kUint8 || type(target) == kInt8);
  const Kind other = copies_bytes || operation >= kQuantize ? Kind::kByteMap : Kind::kPick;
  list.push_back(walk(plain ? Kind::kMap : other, sources, target, innermost_axis(target)));
  list.back().job.operation = operation;
  return list.back();
}

}  // namespace tandem::gpu

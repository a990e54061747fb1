#include "gpu/check/sample.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "gpu/build_time.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

constexpr std::int64_t kTensorAlignment = 128;

template <class T>
T load_as(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void store_as(std::byte* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

float from_half(std::uint16_t half) {
  const std::uint32_t digits = half & 0x7fffU;
  const float size = digits > 0x7c00    ? NAN
                     : digits == 0x7c00 ? kInfinity
                                        : std::bit_cast<float>(digits << 13) * 0x1p112F;
  return half == digits ? size : -size;
}

void write_element(std::byte* at, const Storage& storage, double value) {
  const auto real = static_cast<float>(value);
  const auto whole = static_cast<std::int64_t>(value);
  if (storage.type == kFloat) {
    return storage.element_bytes == 2 ? store_as(at, to_half(real)) : store_as(at, real);
  }
  // Tandem runs only where the low bytes come first.
  std::memcpy(at, &whole, storage.element_bytes);
}

}  // namespace

double read_element(const Spaces& memory, const Storage& storage, std::int64_t index) {
  const std::vector<std::byte>& space = memory[storage.space];
  if (index < 0 || (index + 1) * storage.element_bytes > std::ssize(space)) {
    throw std::out_of_range("a kernel's sample reaches beyond its memory");
  }
  const std::byte* at = space.data() + index * storage.element_bytes;
  switch (storage.type) {
    case kFloat:
      return storage.element_bytes == 2 ? from_half(load_as<std::uint16_t>(at))
                                        : load_as<float>(at);
    case kInt64: return static_cast<double>(load_as<std::int64_t>(at));
    case kInt32: return load_as<std::int32_t>(at);
    case kInt8: return load_as<std::int8_t>(at);
    default: return load_as<std::uint8_t>(at);
  }
}

View Sample::allocate(const Storage& storage, const Dims& dims, Interval values) {
  std::vector<std::byte>& space = memory[storage.space];
  const std::size_t begin = space.size();
  space.resize(begin + round_up((product(dims) + 1) * storage.element_bytes, kTensorAlignment));
  const double step = (values.high - values.low) / std::minstd_rand::modulus;
  for (std::size_t at = begin; at < space.size(); at += storage.element_bytes) {
    write_element(&space[at], storage, values.low + step * static_cast<double>(random_()));
  }
  View view = View::dense(steps.add_storage(storage), dims);
  view.place.offset = static_cast<std::int64_t>(begin) / storage.element_bytes;
  return view;
}

View Sample::tensor(int space, const Dims& dims, Interval values, int type) {
  const int float_bytes = space == kArena ? steps.element_bytes() : 4;
  if (space == kWideArena) space = kArena;
  const int bytes = type == kFloat ? float_bytes : type == kInt64 ? 8 : type == kInt32 ? 4 : 1;
  return allocate({.space = space, .element_bytes = bytes, .edge = 0, .type = type}, dims, values);
}

View Sample::weights(int space, const Dims& dims, Interval values) {
  return allocate({.space = space, .element_bytes = steps.element_bytes()}, dims, values);
}

View Sample::table(std::span<const std::byte> content) {
  View view = tensor(kConstants, {std::ssize(content) / 4});
  std::ranges::copy(content, memory[kConstants].begin() + 4 * view.place.offset);
  return {view.place};
}

void Sample::add(const Step& step) {
  if ((code_needed(step) & kernel.omitted) != 0) return;
  if (levels.back().batch.size() == kMaxJobsPerLevel) next_level(levels.back().splits);
  levels.back().batch.push_back(step);
}

LaunchPlan Sample::plan() const {
  LaunchLevels schedule;
  for (const auto& [batch, splits] : levels) {
    if (batch.empty()) continue;
    if (schedule.empty() || !kernel.chained) schedule.emplace_back();
    schedule.back().push_back({&batch, {kernel, splits}});
  }
  // The storages are empty, so this lays out only the partial sums. They go behind the tensors.
  LaunchPlan plan = make_plan(steps, schedule, false);
  for (Launch& launch : plan.launches) {
    for (Job& job : launch.jobs) {
      job.operands[kPartials].offset += static_cast<int>(memory[kArena].size() / 16);
    }
  }
  plan.arena_bytes += memory[kArena].size();
  return plan;
}

std::vector<FunctionSample> function_samples(bool activations) {
  std::vector<FunctionSample> list;
  const auto add = [&](common::Function function) {
    const common::FunctionInfo& info = common::info(function);
    if (info.is_activation != activations) return;
    const auto kind = static_cast<int>(function);
    list.push_back({kind == kClamp ? Activation{kind, -1, 2} : Activation{kind, 0.25F, 0.4F},
                    {info.low, info.high}});
  };
#define TANDEM_ADD(name, ...) add(common::Function::k##name);
  TANDEM_FUNCTIONS(TANDEM_ADD)
#undef TANDEM_ADD
  if (activations) list.push_back({{kInverseSqrt, 0.5F}, {4, 9}});
  return list;
}

}  // namespace tandem::gpu

#include "gpu/build_time.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

constexpr std::size_t kFewestStepsToOmit = 20;
constexpr double kMostSlowdown = 1.05;
// So far over the limit, a run may lose this much more, which only a short one feels.
constexpr double kFarOver = 1.35;
constexpr double kMostFurtherNs = 30e3;

/// A variant for each batch, chosen from lists that can be narrowed.
struct Sequence {
  Sequence(std::vector<Variants> allowed, const Catalogue& costs) : lists(std::move(allowed)) {
    std::vector<const Variants*> pointers;
    pointers.reserve(lists.size());
    for (const Variants& list : lists) pointers.push_back(&list);
    chosen = cheapest_sequence(pointers, costs);
    std::vector<Kernel> launches;
    const Tile* open = nullptr;
    for (const Variant& variant : chosen) {
      const Tile* chain = variant.kernel.chain();
      if (chain == nullptr || chain != open) {
        launches.push_back(variant.kernel);
        ns += chain == nullptr ? costs.cold_start_ns : costs.chain_start_ns;
      }
      launches.back().widen_to(variant.kernel);
      ns += variant.estimate_ns;
      open = chain;
    }
    kernels = {launches.begin(), launches.end()};
    for (const Kernel& kernel : kernels) seconds += build_seconds(kernel);
  }

  std::vector<Variants> lists;
  std::vector<Variant> chosen;
  std::set<Kernel> kernels;
  double ns = 0;
  double seconds = 0;
};

bool is_general_chain(const Kernel& kernel) { return kernel.chained && kernel.general; }

/// Whether the variant must go for the sequence to be rid of `kernel`.
bool leads_to(const Variant& variant, const Kernel& kernel) {
  if (!kernel.chained) return variant.kernel == kernel;
  return kernel.general ? is_general_chain(variant.kernel)
                        : variant.kernel.chain() == kernel.chain();
}

/// Other kernels of the sequence take over, or else any others. Nothing if a batch has none.
std::optional<Sequence> without(const Sequence& sequence, const Kernel& dropped,
                                const Catalogue& costs) {
  const auto is_at_hand = [&](const Variant& variant) {
    return std::ranges::any_of(sequence.kernels, [&](const Kernel& kernel) {
      Kernel wider = variant.kernel;
      if (kernel.chained) wider.widen_to(kernel);
      return wider == kernel;
    });
  };
  std::vector<Variants> lists = sequence.lists;
  for (Variants& list : lists) {
    std::erase_if(list, [&](const Variant& variant) { return leads_to(variant, dropped); });
    if (list.empty()) return std::nullopt;
    if (std::ranges::any_of(list, is_at_hand)) std::erase_if(list, std::not_fn(is_at_hand));
  }
  return Sequence(std::move(lists), costs);
}

/// Uses the kernels of the sequence that are as wide as `width` in place of their narrower forms.
Sequence widened(Sequence sequence, const Kernel& width, const Catalogue& costs) {
  for (Variants& list : sequence.lists) {
    for (Variant& variant : list) {
      Kernel wider = variant.kernel;
      wider.widen_to(width);
      if (sequence.kernels.contains(wider)) variant.kernel = wider;
    }
  }
  return {std::move(sequence.lists), costs};
}

/// Drops the kernel that loses least for each second saved, again and again.
Sequence trimmed(Sequence sequence, double seconds, double slowest, const Catalogue& costs) {
  // A gated kernel computes all that its plain form does, in about the same time.
  sequence = widened(std::move(sequence), {.general = false, .gated = true}, costs);
  while (sequence.seconds > seconds) {
    const auto loss_for_a_second = [&](const Sequence& other) {
      return (other.ns - sequence.ns) / (sequence.seconds - other.seconds);
    };
    std::optional<Sequence> best;
    for (const Kernel& kernel : sequence.kernels) {
      std::optional<Sequence> other = without(sequence, kernel, costs);
      if (!other || other->ns > slowest || other->seconds >= sequence.seconds) continue;
      if (!best || loss_for_a_second(*other) < loss_for_a_second(*best)) best = std::move(other);
    }
    if (!best) break;
    sequence = std::move(*best);
  }
  return sequence;
}

/// The first with each kernel, which is the fastest.
Variants one_for_each_kernel(const Variants& sorted) {
  Variants list;
  for (const Variant& variant : sorted) {
    if (std::ranges::count(list, variant.kernel, &Variant::kernel) == 0) list.push_back(variant);
  }
  return list;
}

/// As gate_kind in gates.kernel tells them apart.
int gate_code(const Step& step) {
  using enum common::Function;
  if (!step.is_gated()) return 0;
  switch (static_cast<common::Function>(step.job.activation.kind)) {
    case kClamp: return 0;
    case kGelu: return kGeluCode;
    case kHardSwish:
    case kHardSigmoid: return kHardSwishCode;
    default: return kSwishCode;
  }
}

}  // namespace

int code_needed(const Step& step) {
  const Job& job = step.job;
  if (step.kind == Kind::kPick) return job.operation == kFunction ? kFunctionCode : 0;
  if (!step.fits_a_chain) return kOptionalCode | gate_code(step);
  switch (step.kind) {
    case Kind::kMap: {
      const bool copies = job.operation == kCopy && job.depth == 0 &&
                          job.types[kSource] == kFloat && is_identity(job.activation);
      return copies ? kMapCode : kMapCode | kExpressionCode;
    }
    case Kind::kRows: return normalises(step) ? kNormalisationCode : kReductionCode;
    case Kind::kPool:
      return (job.operation == kMaxPool ? kMaxPoolCode : kAveragePoolCode) |
             (is_wide_pool(job) ? kWidePoolCode : kNarrowPoolCode);
    case Kind::kDepthwise: return kDepthwiseCode | gate_code(step);
    default: return gate_code(step);
  }
}

int code_to_omit(const std::vector<Step>& steps) {
  int omitted = steps.size() < kFewestStepsToOmit ? 0 : kOptionalCode | kGateCode;
  for (const Step& step : steps) {
    omitted &= ~(step.fits_a_chain ? code_needed(step) : gate_code(step));
  }
  return omitted;
}

double build_seconds(const Kernel& kernel) {
  const auto part = [&](int code, double seconds) {
    return (kernel.omitted & code) == 0 ? seconds : 0;
  };
  if (kernel.kind == Kind::kMap) return 0.15 + part(kExpressionCode, 0.3);
  if (kernel.kind == Kind::kPick) return 0.15 + part(kFunctionCode, 0.2);
  if (kernel.warpgroups) return 0.5;
  if (kernel.tile == nullptr) return kernel.kind == Kind::kAttention || kernel.strips ? 0.3 : 0.2;
  double seconds = kernel.gated ? 0.4 : 0.3;
  if (kernel.general) seconds += 0.15;
  if (kernel.tile->warpgroups) seconds += 0.2;
  if (!kernel.chained) return seconds;
  seconds += (kernel.general ? 2 : 1) *
             (part(kDepthwiseCode, 0.1) + part(kMaxPoolCode, 0.05) + part(kAveragePoolCode, 0.05));
  if (kernel.with_excitation) seconds += 0.25;
  if (kernel.head > 0) seconds += 0.3;
  if (!kernel.with_rows) return seconds;
  return seconds + part(kMapCode, 0.1) + part(kExpressionCode, 0.25) + part(kReductionCode, 0.3) +
         part(kNormalisationCode, 0.25);
}

std::vector<Variant> cheapest_within(double seconds, const std::vector<Variants>& batches,
                                     const Catalogue& costs) {
  std::vector<Variants> lists(batches.size());
  std::ranges::transform(batches, lists.begin(), one_for_each_kernel);
  Sequence sequence(std::move(lists), costs);
  if (sequence.seconds <= seconds) return std::move(sequence.chosen);
  const double slowest = kMostSlowdown * sequence.ns;
  const auto general = std::ranges::find_if(sequence.kernels, is_general_chain);
  if (general != sequence.kernels.end()) {
    // A few levels make a whole chain general, which slows the others more than the model knows.
    // So those levels leave the chains, and only failing that do all chains become general.
    std::optional<Sequence> apart = without(sequence, *general, costs);
    if (apart) apart = trimmed(std::move(*apart), seconds, slowest, costs);
    if (apart && apart->ns <= slowest && apart->seconds <= seconds) return std::move(apart->chosen);
    sequence = widened(std::move(sequence), *general, costs);
  }
  sequence = trimmed(std::move(sequence), seconds, slowest, costs);
  sequence = trimmed(std::move(sequence), kFarOver * seconds, slowest + kMostFurtherNs, costs);
  return std::move(sequence.chosen);
}

}  // namespace tandem::gpu

#include "gpu/check/checked_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <locale>
#include <sstream>
#include <string_view>
#include <utility>

#include "gpu/check/host_answer.hpp"

namespace tandem::gpu {
namespace {

// A cache entry is a verdict, a line break and the binary.
constexpr std::string_view kRight = "right";
constexpr std::string_view kWrong = "wrong: ";

/// Of a step's largest result. Both are several times what rounding and the least exact functions
/// that OpenCL and Vulkan allow can add up to.
constexpr double kFloatTolerance = 1e-4;
constexpr double kHalfTolerance = 4e-3;

std::string mismatch(double given, double right) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "it gave " << given << " for " << right;
  return text.str();
}

/// Empty if there is none. Each step that is right passes the device's results on to the next, so
/// rounding does not add up, and in the end only stray writes can tell the two memories apart.
std::string first_difference(Sample& sample, const Spaces& device) {
  for (const Sample::StepLevel& level : sample.levels) {
    for (const Step& step : level.batch) {
      const Storage& target = sample.steps.storages[step.storages[kTarget]];
      const std::vector<Result> results = host_answer(step, sample.steps, sample.memory);
      double largest = 0;
      for (const Result& result : results) largest = std::max(largest, std::abs(result.value));
      const double tolerance = target.type != kFloat                             ? 0
                               : sample.kernel.half || target.element_bytes == 2 ? kHalfTolerance
                                                                                 : kFloatTolerance;
      // The answer of a step that quantises is not rounded.
      const double rounding = step.quantises() ? 0.6 : 0;
      for (const auto& [index, right] : results) {
        const double given = read_element(device, target, index);
        if (!(std::abs(given - right) <= tolerance * largest + rounding))
          return mismatch(given, right);
        const std::int64_t at = index * target.element_bytes;
        std::copy_n(device[target.space].begin() + at, target.element_bytes,
                    sample.memory[target.space].begin() + at);
      }
    }
  }
  return sample.memory == device ? "" : "it wrote outside its result";
}

}  // namespace

void CheckedKernels::build(std::span<const Kernel> kernels) {
  const std::vector<Kernel> missing = faults_.missing(kernels);
  if (!missing.empty())
    host_.log(TANDEM_LOG_DEBUG, std::to_string(missing.size()) + " kernels to build or load");
  workbench_.for_each(missing.size(), [&](std::size_t i) {
    const auto fault = std::make_shared<const std::string>(build_one(missing[i]));
    // So that no other thread sees a fault which is not yet counted, or the reverse.
    const std::lock_guard lock(mutex_);
    if (faults_.get(missing[i], [&] { return std::shared_ptr(fault); }) != fault || fault->empty())
      return;
    ++fault_count_;
    host_.log(TANDEM_LOG_WARNING, *fault + "; that kernel is not used");
  });
}

std::string CheckedKernels::build_one(const Kernel& kernel) {
  const std::string key =
      "checked " + std::to_string(kSampleVersion) + '\n' + workbench_.cache_key(kernel);
  std::optional<std::string> binary = use_cache_ ? host_.cache_load(key) : std::nullopt;
  std::string verdict;
  if (binary) {
    verdict = binary->substr(0, binary->find('\n'));
    binary->erase(0, verdict.size() + 1);
  }
  if (verdict.starts_with(kWrong)) return describe_fault(kernel, verdict);
  if (std::optional<std::string> fresh = workbench_.build(kernel, binary)) {
    host_.log(TANDEM_LOG_DEBUG, "cache miss: built " + workbench_.label(kernel) +
                                    (binary ? ", whose binary the driver refused" : ""));
    binary = std::move(fresh);
    verdict.clear();
  }
  if (verdict == kRight) return {};
  const std::string earlier = std::exchange(verdict, verdict_on(kernel));
  if (use_cache_ && verdict != earlier) host_.cache_store(key, verdict + '\n' + *binary);
  return verdict.starts_with(kWrong) ? describe_fault(kernel, verdict) : "";
}

std::string CheckedKernels::describe_fault(const Kernel& kernel, const std::string& verdict) const {
  return "the driver " + workbench_.driver() + " computes the kernel '" + workbench_.label(kernel) +
         (kernel.half ? "' wrongly in f16 (" : "' wrongly (") + verdict.substr(kWrong.size()) + ')';
}

std::string CheckedKernels::verdict_on(const Kernel& kernel) {
  if (workbench_.is_too_large(kernel)) return "too large to run";
  if (!workbench_.limits().checks_kernels) return "not checked";
  Sample sample(kernel);
  add_image_steps(sample);
  add_block_steps(sample);
  add_element_steps(sample);
  add_attention_steps(sample);
  add_cache_steps(sample);
  add_excitation_steps(sample);
  Spaces device = sample.memory;
  workbench_.run(sample.plan(), device);
  const std::string difference = first_difference(sample, device);
  host_.log(TANDEM_LOG_DEBUG, "checked " + workbench_.label(kernel));
  return std::string(difference.empty() ? kRight : kWrong) + difference;
}

std::string CheckedKernels::fault(const Kernel& kernel) const {
  const auto found = faults_.find(kernel);
  return found ? *found : "";
}

int CheckedKernels::fault_count() const {
  const std::lock_guard lock(mutex_);
  return fault_count_;
}

bool CheckedKernels::is_usable(const Kernel& kernel) const {
  return !workbench_.is_too_large(kernel) && (fault_count() == 0 || fault(kernel).empty());
}

Variants CheckedKernels::usable(Variants list) const {
  std::erase_if(list, [&](Variant variant) {
    if (!is_usable(variant.kernel)) return true;
    if (!variant.kernel.chained) return false;
    // One gated or general level makes its whole chain so.
    variant.kernel.widen_to({.general = false, .gated = true});
    if (!is_usable(variant.kernel)) return true;
    variant.kernel.widen_to({});
    return !is_usable(variant.kernel);
  });
  return list;
}

}  // namespace tandem::gpu

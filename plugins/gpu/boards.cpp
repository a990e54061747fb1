#include "gpu/boards.hpp"

#include <algorithm>
#include <charconv>
#include <string>

namespace tandem::gpu {
namespace {

/// Mesa says 9,999 for an Adreno.
constexpr int kMostBelievedUnits = 256;

Family family_named(std::string_view name) {
  const auto has = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  if (has("Mali") || has("Immortalis")) return Family::kMali;
  if (has("Adreno") || name.starts_with("FD")) return Family::kAdreno;
  return name.starts_with("V3D") ? Family::kVideoCore : Family::kOther;
}

/// Roughly, by the number of the model.
int adreno_shader_processors(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_of("0123456789"), name.size()));
  int model = 0;
  std::from_chars(name.data(), name.data() + name.size(), model);
  if (model < 500) return 4;
  if (model < 700) return model % 100 < 30 ? 1 : model % 100 < 50 ? 2 : 3;
  return model < 730 ? 2 : model < 740 ? 4 : 6;
}

void shrink_to_imitate(Limits& limits) {
  limits.emulated = false;
  limits.compute_units = 4;
  limits.max_threads = std::min(limits.max_threads, limits.family == Family::kAdreno ? 1024 : 256);
  limits.local_bytes = std::min<std::size_t>(
      limits.local_bytes, limits.family == Family::kVideoCore ? 16 << 10 : 32 << 10);
  limits.submission_work = 1 << 20;  // So that small networks are split too.
}

}  // namespace

BoardSettings::BoardSettings(sdk::Options& options) : checks_kernels(options.flag("check", true)) {
  const std::string name = options.choice("imitate", {"none", "mali", "adreno", "videocore"});
  if (name == "mali") imitated = Family::kMali;
  if (name == "adreno") imitated = Family::kAdreno;
  if (name == "videocore") imitated = Family::kVideoCore;
}

void fit_to_board(Limits& limits, std::string_view device_name, bool states_units,
                  const BoardSettings& settings) {
  limits.checks_kernels = settings.checks_kernels;
  limits.family = settings.imitates() ? settings.imitated : family_named(device_name);
  if (limits.family == Family::kOther) return;
  const bool is_adreno = limits.family == Family::kAdreno;
  if (is_adreno && (!states_units || limits.compute_units > kMostBelievedUnits))
    limits.compute_units = adreno_shader_processors(device_name);
  limits.fast_local_memory = is_adreno && limits.local_bytes > 0;
  limits.excites = false;  // Its kernel spills.
  // Linux ends a job after 0.5 s on the slowest of them. These take about a quarter of that at an
  // assumed 1 and 4 billion multiply-adds a second.
  limits.submission_work = limits.family == Family::kVideoCore ? 1 << 27 : 1 << 29;
  if (settings.imitates()) shrink_to_imitate(limits);
}

}  // namespace tandem::gpu

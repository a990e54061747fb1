#include "base/core_kinds.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <tandem/error.hpp>

namespace tandem {
namespace {

/// 0 if the file is missing.
double number_in(const std::filesystem::path& file) {
  long long number = 0;
  std::ifstream(file) >> number;
  return static_cast<double>(number);
}

double capacity_of(const std::filesystem::path& core) { return number_in(core / "cpu_capacity"); }

double frequency_of(const std::filesystem::path& core) {
  return number_in(core / "cpufreq/cpuinfo_max_freq");
}

double listed_in(const std::filesystem::path& file) {
  std::string list;
  std::ifstream(file) >> list;
  try {
    return static_cast<double>(parse_cores(list).size());
  } catch (const Error&) {
    return 1;
  }
}

/// A cluster of little cores may have one L2 cache, and a larger one than a big core has.
double l2_share_of(const std::filesystem::path& core) {
  for (const char* index : {"index1", "index2", "index3"}) {
    const std::filesystem::path cache = core / "cache" / index;
    if (number_in(cache / "level") != 2) continue;
    return number_in(cache / "size") * listed_in(core / "topology/thread_siblings_list") /
           listed_in(cache / "shared_cpu_list");
  }
  return 0;
}

/// The least figure of a big core, or 0 if there are no two kinds.
double least_of_big(std::vector<double> figures) {
  // Cores of one kind differ a little, as the best of a chip are allowed higher frequencies.
  double widest_gap = 1.22;
  double least = 0;
  std::ranges::sort(figures);
  for (std::size_t i = 1; i < figures.size() && figures[0] > 0; ++i) {
    if (figures[i] <= widest_gap * figures[i - 1]) continue;
    widest_gap = figures[i] / figures[i - 1];
    least = figures[i];
  }
  return least;
}

}  // namespace

std::filesystem::path cpu_folder() {
  const char* made_up = std::getenv("TANDEM_TEST_CPU_FOLDER");
  return made_up != nullptr ? made_up : "/sys/devices/system/cpu";
}

CoreKinds core_kinds(const Cores& cores, const std::filesystem::path& folder) {
  for (const auto figure_of : {capacity_of, frequency_of, l2_share_of}) {
    std::vector<double> figures;
    figures.reserve(cores.size());
    for (const unsigned core : cores)
      figures.push_back(figure_of(folder / ("cpu" + std::to_string(core))));
    const double least = least_of_big(figures);
    if (least == 0) continue;
    CoreKinds kinds;
    for (std::size_t i = 0; i < cores.size(); ++i)
      (figures[i] >= least ? kinds.big : kinds.little).push_back(cores[i]);
    return kinds;
  }
  return {};
}

}  // namespace tandem

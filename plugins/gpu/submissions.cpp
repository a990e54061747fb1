#include "gpu/submissions.hpp"

#include <algorithm>

namespace tandem::gpu {
namespace {

// In multiply-adds of a tile: loading and storing an element, and a term that no tile shares.
constexpr double kElementWork = 32;
constexpr double kLoneTermWork = 4;

double work_on_element(const Job& job, Kind kind) {
  const double depth = job.depth;
  switch (kind) {
    case Kind::kProduct: return kElementWork + depth;
    case Kind::kPick: return 4 * kElementWork;
    case Kind::kWinogradIn:
    case Kind::kWinogradOut: return 36 * kElementWork;
    case Kind::kAttention:
      return kElementWork + kLoneTermWork * depth * (1.0 + 1.0 * job.channels.value / job.columns);
    case Kind::kBytes:
      return kElementWork +
             kLoneTermWork * depth * (job.operation == kConvolve ? job.channels.value : 1);
    default: return kElementWork + kLoneTermWork * depth;
  }
}

double work_on_job(const Job& job, Kind kind) {
  return 1.0 * std::max(job.batches, 1) * job.rows * job.columns * work_on_element(job, kind);
}

}  // namespace

std::vector<LaunchPart> cut_launches(std::span<const Launch> launches, const Limits& limits) {
  const auto most = static_cast<double>(limits.submission_work);
  std::vector<LaunchPart> parts;
  parts.reserve(launches.size());
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const Launch& launch = launches[index];
    double total = 0;
    if (most > 0) {
      for (const Job& job : launch.jobs) total += work_on_job(job, launch.kernel.kind);
    }
    if (total <= most) {
      parts.push_back({index, 0, launch.groups, total});
      continue;
    }
    for (const Job& job : launch.jobs) {
      const int end = &job == &launch.jobs.back() ? launch.groups : (&job)[1].first_group;
      const double each = work_on_job(job, launch.kernel.kind) / (end - job.first_group);
      for (int first = job.first_group; first < end; first += parts.back().groups) {
        const int groups = static_cast<int>(std::clamp<double>(most / each, 1, end - first));
        parts.push_back({index, first, groups, groups * each});
      }
    }
  }
  return parts;
}

std::span<const LaunchPart> parts_of(std::span<const LaunchPart> parts, std::size_t launch) {
  const auto found = std::ranges::equal_range(parts, launch, {}, &LaunchPart::launch);
  return {found.begin(), found.end()};
}

}  // namespace tandem::gpu

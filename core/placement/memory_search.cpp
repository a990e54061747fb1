// Dynamic programming along the graph. Of the ways that end on the same side with about as many
// bytes, only the best goes on.

#include "placement/memory_search.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tandem::placement {
namespace {

constexpr std::size_t kStatesInAll = 1 << 22;
constexpr double kUnreached = -std::numeric_limits<double>::infinity();

struct Occupancy {
  double gain = kUnreached;
  double bytes = 0;
  double working_bytes = 0;  ///< Of the run of layers that is under way on the device.
};

Occupancy extended(Occupancy way, bool was_on_device, bool is_on_device, const Tenant& tenant) {
  if (was_on_device != is_on_device) {
    way.gain -= tenant.boundary_time;
    way.bytes += tenant.boundary_bytes;
    way.working_bytes = 0;
  }
  if (!is_on_device) return way;
  const double working = std::max(way.working_bytes, tenant.working_bytes);
  return {way.gain + tenant.gain, way.bytes + tenant.weight_bytes + working - way.working_bytes,
          working};
}

}  // namespace

std::vector<bool> search_tenants(const std::vector<Tenant>& tenants, double bytes) {
  const std::size_t levels = std::clamp<std::size_t>(kStatesInAll / tenants.size(), 16, 1024);
  // A state is twice its level of bytes, plus 1 on the device.
  std::vector<Occupancy> ways(2 * levels);
  ways[0].gain = 0;
  std::vector<std::vector<std::uint16_t>> came_from;
  for (const Tenant& tenant : tenants) {
    std::vector<Occupancy> next(ways.size());
    std::vector<std::uint16_t>& origins = came_from.emplace_back(ways.size());
    for (std::size_t from = 0; from < ways.size(); ++from) {
      for (const bool stays : {false, true}) {
        if (ways[from].gain == kUnreached || !(stays ? tenant.may_stay : tenant.may_leave))
          continue;
        const Occupancy way = extended(ways[from], from % 2 == 1, stays, tenant);
        if (way.bytes > bytes) continue;
        const auto level = static_cast<std::size_t>(way.bytes / (bytes + 1) * (levels - 1));
        const std::size_t to = 2 * level + (stays ? 1 : 0);
        if (way.gain <= next[to].gain) continue;
        next[to] = way;
        origins[to] = static_cast<std::uint16_t>(from);
      }
    }
    ways = std::move(next);
  }

  std::size_t state = std::ranges::max_element(ways, {}, &Occupancy::gain) - ways.begin();
  if (ways[state].gain == kUnreached) return {};
  std::vector<bool> staying(tenants.size());
  for (std::size_t i = tenants.size(); i-- > 0; state = came_from[i][state])
    staying[i] = state % 2 == 1;
  return staying;
}

}  // namespace tandem::placement

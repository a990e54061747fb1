#include "placement/conditions.hpp"

#include "backends/negotiation.hpp"
#include "base/fail.hpp"

namespace tandem::placement {

double slowdown_of(const Slowdowns& slowdowns, const std::string& device) {
  const auto found = slowdowns.find(device);
  return found == slowdowns.end() ? 1 : found->second;
}

std::vector<backends::Answer> Conditions::answers(const backends::Device& device,
                                                  const backends::AbiGraph& graph) const {
  std::vector<backends::Answer> given = backends::offer_layers(device, graph);
  const auto names = barred.find(device.name());
  if (names == barred.end()) return given;
  std::set<std::uint32_t> groups;
  const auto is_barred = [&](std::size_t id) {
    return names->second.contains(graph.source().nodes[id].name);
  };
  for (std::size_t id = 0; id < given.size(); ++id) {
    if (is_barred(id) && given[id].group != 0) groups.insert(given[id].group);
  }
  for (std::size_t id = 0; id < given.size(); ++id) {
    if (given[id].supported && (is_barred(id) || groups.contains(given[id].group)))
      given[id] = {.reason = "its memory is full"};
  }
  return given;
}

std::string Conditions::text() const {
  std::string lines;
  for (const auto& [device, layers] : barred) {
    for (const std::string& layer : layers) lines += fmt::format("\n{} bars {}", device, layer);
  }
  for (const auto& [device, factor] : slowdowns) lines += fmt::format("\n{} x{}", device, factor);
  return lines;
}

}  // namespace tandem::placement

#include "placement/contenders.hpp"

#include <algorithm>

namespace tandem::placement {
namespace {

// Two APIs for one GPU are estimated alike, so a small difference between them counts.
constexpr double kOutclassedRival = 1.1;
// Beyond this, a second chip's share of one request does not repay the hand-overs.
constexpr double kOutclassedChip = 4;

bool is_calibrated(const backends::Device& device) {
  return device.has_flag(TANDEM_DEVICE_CALIBRATED);
}

/// For the layers that `taker` takes. kNever if the device lacks one.
double layers_ns(const graph::Graph& graph, const DeviceCosts& costs, const DeviceCosts& taker) {
  double ns = 0;
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!taker.answer(id).supported) continue;
    if (!costs.answer(id).supported) return kNever;
    ns += costs.answer(id).cost_ns;
  }
  return ns;
}

double transfers_ns(const graph::Graph& graph, const DeviceCosts& costs) {
  if (costs.device()->has_host_memory()) return 0;
  const CostModel::Device links = costs.estimated_links();
  double ns = 0;
  const auto add = [&](const std::vector<graph::Port>& ports, double ns_for_a_byte) {
    for (const graph::Port& port : ports)
      ns += ns_for_a_byte * static_cast<double>(graph.values[port.value].bytes());
  };
  add(graph.inputs, links.upload);
  add(graph.outputs, links.download);
  return ns + links.handover;
}

bool takes_everything(const graph::Graph& graph, const DeviceCosts& costs) {
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!costs.answer(id).supported) return false;
  }
  return true;
}

bool are_apis_of_one_gpu(const backends::Device& a, const backends::Device& b) {
  return &a != &b && is_calibrated(a) && is_calibrated(b) && a.info().kind == TANDEM_KIND_GPU &&
         a.hardware() == b.hardware();
}

bool is_on_one_device(const std::vector<Choice>& choices) {
  return std::ranges::count(choices, choices[0].device, &Choice::device) == std::ssize(choices);
}

}  // namespace

bool are_rivals(const std::vector<Choice>& a, const std::vector<Choice>& b) {
  return is_on_one_device(a) && is_on_one_device(b) &&
         are_apis_of_one_gpu(*a[0].device, *b[0].device);
}

bool leaves_no_share(const std::vector<Choice>& fast, double fast_ms,
                     const std::vector<Choice>& slow, double slow_ms) {
  return is_on_one_device(fast) && is_calibrated(*fast[0].device) &&
         fast[0].device->info().kind == TANDEM_KIND_GPU &&
         std::ranges::none_of(fast, &Choice::is_fixed) &&
         (slow_ms > kOutclassedChip * fast_ms || are_rivals(fast, slow));
}

std::optional<Outclassed> find_outclassed(const graph::Graph& graph,
                                          const std::deque<DeviceCosts>& costs,
                                          const std::vector<DevicePtr>& eligible,
                                          const std::vector<Choice>& listed, Goal goal) {
  const auto contends = [&](const DeviceCosts& known) {
    return is_calibrated(*known.device()) && std::ranges::count(eligible, known.device()) != 0;
  };
  // Beside a fixed layer, or among many requests, a slow chip can still be of use.
  const bool one_may_do_all =
      goal == Goal::kLatency && std::ranges::none_of(listed, &Choice::is_fixed);
  for (const DeviceCosts& own : costs) {
    const auto is_fixed_on_it = [&](const Choice& choice) {
      return choice.is_fixed && choice.device == own.device();
    };
    if (!contends(own) || std::ranges::any_of(listed, is_fixed_on_it)) continue;
    for (const DeviceCosts& other : costs) {
      if (!contends(other)) continue;
      const bool is_rival = are_apis_of_one_gpu(*own.device(), *other.device());
      const bool may_replace = one_may_do_all && takes_everything(graph, other) &&
                               own.device()->info().kind != other.device()->info().kind;
      if (!is_rival && !may_replace) continue;
      // Rivals have the same transfers, which would only hide their difference.
      const auto estimated_ns = [&](const DeviceCosts& known) {
        return layers_ns(graph, known, own) + (is_rival ? 0 : transfers_ns(graph, known));
      };
      const double ratio = estimated_ns(own) / estimated_ns(other);
      if (ratio > (is_rival ? kOutclassedRival : kOutclassedChip))
        return Outclassed{own.device(), other.device(), ratio};
    }
  }
  return std::nullopt;
}

}  // namespace tandem::placement

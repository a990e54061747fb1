#include "runtime/staged_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "placement/placer.hpp"
#include "placement/plan_file.hpp"

namespace tandem {
namespace {

class PlanJoiner {
 public:
  explicit PlanJoiner(const std::function<const Plan*(const graph::Stage&)>& plan_of)
      : plan_of_(plan_of) {}

  /// `before` are the layers that give the procedure's inputs.
  void add(const graph::Procedure& procedure, const std::set<std::size_t>& before) {
    std::map<graph::Slot, std::size_t> last_layer_for;
    for (const graph::Stage& stage : procedure.stages) {
      std::set<std::size_t> after;
      for (const auto* slots : {&stage.reads, &stage.captures})
        for (const graph::Slot slot : *slots)
          if (last_layer_for.contains(slot)) after.insert(last_layer_for.at(slot));
      const std::size_t first = joined_.layers.size();
      if (!stage.build) {
        add_host_layer(stage.host, after.empty() ? before : after);
      } else if (const Plan* part = plan_of_(stage)) {
        append(*part, after.empty() ? before : after);
      }
      if (joined_.layers.size() == first) continue;
      for (const graph::Slot slot : stage.writes)
        if (slot != graph::kNoSlot) last_layer_for[slot] = joined_.layers.size() - 1;
    }
  }

  Plan finish() && {
    // Each layer lists the same devices, as the columns of a table.
    for (Plan::Layer& layer : joined_.layers) {
      std::vector<Plan::Offer> offers;
      for (const std::string& device : devices_) {
        const auto offer = std::ranges::find(layer.offers, device, &Plan::Offer::device);
        offers.push_back(offer != layer.offers.end() ? *offer : Plan::Offer{device, layer.reason});
      }
      layer.offers = std::move(offers);
    }
    joined_.candidates = {
        {fmt::format("{} stages, each once, without the host's", graphs_), time_}};
    return std::move(joined_);
  }

 private:
  void add_host_layer(const graph::HostLayer& layer, std::set<std::size_t> after) {
    for (const std::set<std::size_t> before = after; const graph::Procedure& body : layer.bodies) {
      const std::size_t first = joined_.layers.size();
      add(body, before);
      if (joined_.layers.size() != first) after.insert(joined_.layers.size() - 1);
    }
    const std::string host(placement::kHost);
    append({.layers = {{layer.name, layer.op, host, "the host runs it between stages"}},
            .partitions = {{host, {0}}}},
           after);
  }

  void append(const Plan& part, const std::set<std::size_t>& after) {
    const std::size_t first_layer = joined_.layers.size();
    const std::size_t first_partition = joined_.partitions.size();
    for (Plan::Partition partition : part.partitions) {
      for (std::size_t& layer : partition.layers) layer += first_layer;
      for (std::size_t& earlier : partition.after) earlier += first_partition;
      if (partition.after.empty())
        for (const std::size_t layer : after)
          partition.after.push_back(joined_.layers[layer].partition);
      joined_.partitions.push_back(std::move(partition));
    }
    while (joined_.replicas.size() < part.replicas.size()) {
      auto& devices = joined_.replicas.emplace_back();
      for (const Plan::Layer& layer : joined_.layers)
        devices.push_back(placement::placement_text(layer));
    }
    for (Plan::Layer layer : part.layers) {
      for (std::size_t replica = 0; replica < joined_.replicas.size(); ++replica) {
        const std::size_t own = (replica + 1) % (part.replicas.size() + 1);
        joined_.replicas[replica].push_back(
            own == 0 ? placement::placement_text(layer)
                     : part.replicas[own - 1][joined_.layers.size() - first_layer]);
      }
      layer.partition += first_partition;
      for (std::size_t& earlier : layer.after) earlier += first_layer;
      if (layer.after.empty()) layer.after.assign(after.begin(), after.end());
      for (const Plan::Offer& offer : layer.offers)
        if (std::ranges::count(devices_, offer.device) == 0) devices_.push_back(offer.device);
      joined_.layers.push_back(std::move(layer));
    }
    std::ranges::copy(part.transfers, std::back_inserter(joined_.transfers));
    if (part.candidates.empty()) return;
    time_ += part.candidates[0].measured_ms.value_or(part.candidates[0].predicted_ms);
    ++graphs_;
  }

  const std::function<const Plan*(const graph::Stage&)>& plan_of_;
  Plan joined_;
  std::vector<std::string> devices_;
  double time_ = 0;
  std::size_t graphs_ = 0;
};

}  // namespace

Plan join_plans(const graph::Procedure& procedure,
                const std::function<const Plan*(const graph::Stage&)>& plan_of) {
  PlanJoiner joiner(plan_of);
  joiner.add(procedure, {});
  return std::move(joiner).finish();
}

}  // namespace tandem

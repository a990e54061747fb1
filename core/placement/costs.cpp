#include "placement/costs.hpp"

#include <cmath>
#include <sstream>
#include <utility>

#include "backends/disk_cache.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"
#include "placement/timing.hpp"

namespace tandem::placement {
namespace {

// Until they are measured: a desktop GPU's driver and bus, and a read from another core's cache.
constexpr CostModel::Device kQueuedEstimate{0, false, 30'000, 0.1, 0.1};
constexpr CostModel::Device kHostEstimate{0, true, 5'000, 0.02, 0};

constexpr double kLongestCredibleNs = 1e15;

std::string attribute_text(const graph::Attribute& attribute) {
  return graph::visit_sample(
      []<class T>(const T& item) {
        if constexpr (std::is_arithmetic_v<T>) {
          return fmt::format("{}", item);
        } else {
          return digest(std::as_bytes(std::span(item)));
        }
      },
      attribute);
}

}  // namespace

std::vector<std::string> layer_signatures(const graph::Graph& graph) {
  const graph::Uses uses(graph);
  std::vector<std::string> signatures;
  for (const graph::Node& node : graph.nodes) {
    std::string text = node.domain + ':' + node.op;
    for (const auto& [name, item] : node.attributes)
      text += fmt::format(" {}={}", name, attribute_text(item));
    for (const auto& [name, wish] : node.hints) text += fmt::format(" {}~{}", name, wish);
    // The neighbours' operators count, because they decide what is fused.
    for (const graph::ValueId id : node.inputs) {
      if (id == graph::kNoValue) continue;
      const graph::Value& value = graph.values[id];
      const graph::NodeId producer = uses.producer[id];
      text += fmt::format(" <{} {} {} {}", to_string(value.type), to_string(value.shape),
                          value.constant.has_value(),
                          producer == graph::kNoNode ? "" : graph.nodes[producer].op);
    }
    for (const graph::ValueId id : node.outputs) {
      text += fmt::format(" >{}", to_string(graph.values[id].shape));
      for (const graph::NodeId reader : uses.readers[id]) text += ' ' + graph.nodes[reader].op;
    }
    signatures.push_back(digest(text));
  }
  return signatures;
}

DeviceCosts::DeviceCosts(partition::DevicePtr device, const backends::AbiGraph& graph,
                         const std::vector<std::string>& signatures,
                         const std::filesystem::path& cache_folder, const Conditions& conditions)
    : device_(std::move(device)),
      answers_(conditions.answers(*device_, graph)),
      signatures_(signatures),
      cache_folder_(cache_folder),
      slowdown_(slowdown_of(conditions.slowdowns, device_->name())) {
  std::istringstream entries(backends::load_cached(cache_folder_, cache_key()).value_or(""));
  entries.imbue(std::locale::classic());
  std::string name;
  for (double time = 0; entries >> name >> time;) {
    if (time >= 0 && time < kLongestCredibleNs) measured_[name] = time;
  }
  for (const char* link : {"upload", "download", "hop"}) {
    if (!measured_.contains(link)) measured_.erase("handover");
  }
  for (std::size_t id = 0; conditions.timed != nullptr && id < signatures.size(); ++id) {
    for (const Plan::Offer& known : conditions.timed->layers[id].offers) {
      if (known.device == device_->name() && known.is_measured)
        measured_.try_emplace(signatures[id], known.milliseconds * 1e6);
    }
  }
}

std::string DeviceCosts::cache_key() const { return "costs 1 " + device_->identity(); }

double DeviceCosts::nanoseconds(graph::NodeId id) const {
  const auto found = measured_.find(signatures_[id]);
  return slowdown_ * (found != measured_.end() ? found->second : answers_[id].cost_ns);
}

Plan::Offer DeviceCosts::offer(graph::NodeId id) const {
  if (!answers_[id].supported) return {device_->name(), answers_[id].reason};
  return {device_->name(), {}, nanoseconds(id) / 1e6, is_measured(id)};
}

CostModel::Device DeviceCosts::estimated_links() const {
  return device_->has_host_memory() ? kHostEstimate : kQueuedEstimate;
}

CostModel::Device DeviceCosts::links() const {
  if (!measured_.contains("handover")) return estimated_links();
  return {0,
          device_->has_host_memory(),
          measured_.at("handover"),
          measured_.at("upload"),
          measured_.at("download"),
          std::min(measured_.at("hop"), measured_.at("handover"))};
}

void DeviceCosts::record(const std::vector<backends::StepTime>& steps) {
  std::map<graph::NodeId, double> times;
  double layout_changes = 0;
  for (const backends::StepTime& step : steps) {
    if (step.nodes.empty()) {
      layout_changes += step.nanoseconds;
      continue;
    }
    // The 1 shares a step evenly among layers that are all said to be free.
    double estimated = 0;
    for (const graph::NodeId id : step.nodes) estimated += answers_[id].cost_ns + 1;
    const double time = step.nanoseconds + std::exchange(layout_changes, 0);
    for (const graph::NodeId id : step.nodes)
      times[id] += time * (answers_[id].cost_ns + 1) / estimated;
  }
  if (!times.empty()) times.rbegin()->second += layout_changes;

  std::map<std::string, std::pair<double, int>> sums;
  for (const auto& [id, time] : times) {
    sums[signatures_[id]].first += time;
    ++sums[signatures_[id]].second;
  }
  for (const auto& [signature, sum] : sums)
    measured_.try_emplace(signature, sum.first / sum.second);
}

void DeviceCosts::measure_links(backends::ThreadPool& threads) {
  if (measured_.contains("handover")) return;
  const CostModel::Device measured = time_links(*device_, threads);
  measured_["handover"] = measured.handover;
  measured_["hop"] = measured.thread_hop;
  measured_["upload"] = measured.upload;
  measured_["download"] = measured.download;
}

void DeviceCosts::save() const {
  std::string entries;
  for (const auto& [name, time] : measured_) entries += fmt::format("{} {}\n", name, time);
  backends::store_cached(cache_folder_, cache_key(), entries);
}

}  // namespace tandem::placement

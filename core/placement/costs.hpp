// What each layer, transfer and hand-over costs on each device: estimated, measured or cached.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tandem/plan.hpp>
#include <vector>

#include "backends/device.hpp"
#include "graph/graph.hpp"
#include "placement/conditions.hpp"
#include "placement/cost_model.hpp"
#include "placement/placer.hpp"

namespace tandem::placement {

/// All that a layer's time depends on, apart from the device.
std::vector<std::string> layer_signatures(const graph::Graph& graph);

/// One device's answers for a graph, and the measurements that replace its estimates.
class DeviceCosts {
 public:
  /// Asks the plugin and reads the cache; the device is not opened.
  DeviceCosts(partition::DevicePtr device, const backends::AbiGraph& graph,
              const std::vector<std::string>& signatures, const std::filesystem::path& cache_folder,
              const Conditions& conditions = {});

  const partition::DevicePtr& device() const { return device_; }
  const backends::Answer& answer(graph::NodeId id) const { return answers_[id]; }
  bool is_measured(graph::NodeId id) const { return measured_.contains(signatures_[id]); }
  double nanoseconds(graph::NodeId id) const;
  Plan::Offer offer(graph::NodeId id) const;
  /// Its transfer and hand-over times; the resource is left to the caller.
  CostModel::Device links() const;
  /// The same, whatever has been measured.
  CostModel::Device estimated_links() const;

  /// Shares each step's time among the layers fused in it. Layers measured before keep their times.
  void record(const std::vector<backends::StepTime>& steps);
  void measure_links(backends::ThreadPool& threads);
  void save() const;

 private:
  std::string cache_key() const;

  partition::DevicePtr device_;
  std::vector<backends::Answer> answers_;
  const std::vector<std::string>& signatures_;
  std::filesystem::path cache_folder_;
  double slowdown_;
  std::map<std::string, double> measured_;  ///< By signature, with the links beside them.
};

}  // namespace tandem::placement

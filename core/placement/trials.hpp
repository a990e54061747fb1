// Compiling and timing the planner's candidates, for as long as the config allows.
#pragma once

#include <optional>
#include <vector>

#include "placement/planner.hpp"
#include "placement/share_search.hpp"
#include "placement/timing.hpp"

namespace tandem::placement {

struct Candidate {
  std::vector<Assignment> assignments;  ///< More than one for replicas.
  bool is_single = false;
  Plan::Candidate report;
  std::vector<Placement> placements;
  std::vector<double> timings;
};

/// The runs are on made-up inputs, and give nothing if the model refuses those.
class Trials {
 public:
  Trials(const graph::Graph& graph, const Config& config, const Precedent& precedent,
         backends::Registry& registry);

  bool may_measure();
  /// False once the model has refused every made-up input.
  bool model_runs() const;

  Executors compile(Candidate& candidate) const;
  StepsByDevice time_steps_of(Candidate& candidate);
  /// Its latency, or for throughput the time between its requests.
  std::optional<double> time_whole_runs(Candidate& candidate);
  std::optional<ShareTrials::Timing> time_parts(Placement& shared);
  /// In rounds, so that a disturbance does not fall on one alone.
  void time_in_rounds(std::vector<Candidate>& candidates);

 private:
  template <class Time>
  auto on_made_up_inputs(const Time& time) -> std::optional<decltype(time(0))>;

  const graph::Graph& graph_;
  const Config& config_;
  const Precedent& precedent_;
  backends::Registry& registry_;
  double deadline_;
  bool ran_out_of_time_ = false;
  int filler_ = 0;
};

}  // namespace tandem::placement

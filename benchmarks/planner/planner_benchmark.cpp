// The planner's own figures: its distance from the optimum, its speed, and a hand-over's cost.

#include <fmt/core.h>

#include "base/clock.hpp"
#include "base/cores.hpp"
#include "core/cost_models.hpp"
#include "support/networks.hpp"

namespace {

using namespace tandem;

void report_quality() {
  constexpr int kGraphs = 60;
  double sum = 0;
  double worst = 0;
  for (std::uint32_t seed = 0; seed < kGraphs; ++seed) {
    const auto model =
        test::random_cost_model(seed, seed % 2 == 0 ? 17 : 11, seed % 2 == 0 ? 2 : 3);
    const double found = placement::predict_latency(model, placement::search_latency(model));
    const double excess = found / test::best_latency(model) - 1;
    sum += excess;
    worst = std::max(worst, excess);
  }
  fmt::print(
      "simulated devices, {} graphs: {:.2f}% above the optimum on average, {:.2f}% at worst\n",
      kGraphs, 100 * sum / kGraphs, 100 * worst);
}

Config two_groups(Goal goal) {
  const Cores cores = allowed_cores();
  Config config = test::on_devices({"a", "b"});
  config.core_groups = {{"a", {cores.at(0)}}, {"b", {cores.at(1)}}};
  config.goal = goal;
  config.cache_folder = "";
  config.planning_seconds = 0;
  return config;
}

void report_planning_time() {
  test::GraphMaker g;
  graph::ValueId x = g.input({1, 32, 56, 56});
  const graph::ValueId weights = g.random_constant({32, 32, 1, 1});
  const auto conv = [&](graph::ValueId input) { return g.op("Conv", {input, weights}); };
  while (g.graph.nodes.size() < 10'000) x = g.op("Add", {conv(conv(x)), g.op("Relu", {conv(x)})});
  const Network network = g.finish({x});
  for (const Goal goal : {Goal::kLatency, Goal::kThroughput}) {
    const Runtime runtime(two_groups(goal));
    Plan plan;
    const double taken = time_ns([&] { plan = runtime.plan(network); });
    fmt::print("planning {} layers for {} into {} partitions: {:.2f} s\n", plan.layers.size(),
               goal == Goal::kLatency ? "latency" : "throughput", plan.partitions.size(),
               taken / 1e9);
  }
}

void report_handover() {
  constexpr int kLayers = 200;
  test::GraphMaker g;
  graph::ValueId x = g.input({16});
  for (int layer = 0; layer < kLayers; layer += 2) x = g.op("Neg", {g.op("Abs", {x})});
  const Network network = g.finish({x});
  const auto inputs = test::random_inputs(network);
  Config config = two_groups(Goal::kListed);
  config.pins = {{"Neg*", "b"}};
  const Model model = Runtime(config).load(network);
  std::vector<double> times(200);
  for (double& time : times) time = time_ns([&] { model.run(inputs); });
  fmt::print("hand-over between two core groups, with a trivial layer: {:.2f} us\n",
             median(times) / kLayers / 1e3);
}

}  // namespace

int main() {
  set_log_level(LogLevel::kError);
  report_quality();
  report_planning_time();
  report_handover();
}

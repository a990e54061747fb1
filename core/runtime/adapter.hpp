// Changes an engine's deployment between requests: when a device's speed changes, and after one has
// run out of memory. All compiling is done in the background.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "base/background_job.hpp"
#include "placement/speed_watch.hpp"
#include "runtime/compiler.hpp"

namespace tandem {

/// Safe from several threads.
class Adapter {
 public:
  using DeploymentPtr = std::shared_ptr<const Deployment>;
  /// Makes later requests use the deployment. Unless it is for good, the model's plan stays.
  using Serve = std::function<void(DeploymentPtr, bool is_for_good)>;

  /// Whoever compiles the graph holds `compiling`.
  Adapter(Compiler& compiler, const graph::Graph& graph, std::mutex& compiling, Serve serve);

  /// Whether the planner chose among devices for this deployment, and may choose again.
  static bool may_move(const Deployment& deployment, const Config& config);

  /// Serves it, and forgets all others.
  void settle(DeploymentPtr home);
  /// The same for one that has left a device for lack of memory. Once `failed` has freed its own,
  /// the layers that `fit` allows go back there.
  void settle_for_now(DeploymentPtr home, const DeploymentPtr& failed, placement::MemoryFit fit);

  /// After a device's failure. True, and nothing moves again, if only a move had led to it.
  bool retreat_from(const Deployment& failed);

  /// Runs one request on the deployment's first executor. `run` fills in its partitions' times.
  void watch(const Deployment& deployment, const graph::Sizes& sizes,
             const std::function<void(std::vector<double>*)>& run);

 private:
  struct Watched {
    Watched(DeploymentPtr its_deployment, const placement::Slowdowns& slowdowns);

    DeploymentPtr deployment;
    placement::SpeedWatch watch;
    std::vector<std::size_t> device_of_partition;
  };
  using WatchedPtr = std::shared_ptr<Watched>;

  /// A move stands only if real requests get faster by it.
  struct Trial {
    WatchedPtr incumbent;
    bool is_warm = false;
    std::size_t unmatched = 0;  ///< Requests in a row of kinds that the incumbent has not timed.
    double taken_ns = 0;
    double expected_ns = 0;
    std::vector<double> ratios{};
  };

  struct Refit {
    std::weak_ptr<const Deployment> failed;
    placement::MemoryFit fit;
  };

  void settle_locked(DeploymentPtr home);
  void record(std::uint64_t kind, const std::vector<double>& partitions, double whole_ns);
  void consider_a_move();
  void prepare_move(bool may_search);
  void refit();
  /// `adopt` gets what `make` gave, under the lock, unless another has been settled meanwhile.
  void in_background(std::function<DeploymentPtr()> make, std::function<void(DeploymentPtr)> adopt);
  void start_trial(WatchedPtr challenger);
  void judge_trial(std::uint64_t kind, double whole_ns);
  void end_trial(bool has_won);

  Compiler& compiler_;
  const graph::Graph& graph_;
  std::mutex& compiling_;
  const Serve serve_;
  std::atomic<unsigned> in_flight_ = 0;
  std::mutex mutex_;
  bool follows_speeds_ = false;
  WatchedPtr home_;  ///< What was planned. It stays compiled, for when the speeds are back.
  WatchedPtr current_;
  std::optional<Trial> trial_;
  std::optional<Refit> refit_;
  bool is_preparing_ = false;
  std::uint64_t settlements_ = 0;
  placement::Slowdowns slowdowns_;
  std::size_t readings_for_a_change_ = 0;
  std::size_t readings_for_a_return_ = 0;
  std::size_t calm_readings_ = 0;
  BackgroundJobs jobs_;  ///< Last, so that they end first.
};

}  // namespace tandem

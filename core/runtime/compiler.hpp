// Plans and compiles the graphs of one model, and remembers the devices that it has given up.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "placement/planner.hpp"
#include "runtime/internals.hpp"

namespace tandem {

/// A plan, with an executor for each of its placements.
struct Deployment {
  std::shared_ptr<const Plan> plan;
  std::vector<std::shared_ptr<execute::Executor>> executors;
  std::vector<std::size_t> replica_of_worker;

  std::uint64_t bytes_copied() const;
};

class Compiler {
 public:
  /// Reads the plan file now, so that shapes which come later do not depend on it.
  explicit Compiler(std::shared_ptr<Internals::RuntimeState> runtime);

  const Config& config() const;
  const std::string& saved_plan() const { return saved_plan_; }
  /// Takes an optimised graph. With `failure`, it leaves that device out, from now on. A device is
  /// given up only if the graph can run without it.
  Deployment deploy(const graph::Graph& graph, std::optional<backends::DeviceFailure> failure = {});
  std::vector<Model::Fallback> fallbacks() const;

 private:
  Deployment deploy_without(const graph::Graph& graph,
                            const std::vector<Model::Fallback>& lost) const;
  Deployment deploy_with(const graph::Graph& graph, const Config& config) const;
  void give_up(const std::vector<Model::Fallback>& lost);

  std::shared_ptr<Internals::RuntimeState> runtime_;
  std::string saved_plan_;
  mutable std::mutex mutex_;
  std::vector<Model::Fallback> given_up_;
};

}  // namespace tandem

// From a graph to a plan: chooses each convolution's algorithm and each launch's variant, from the
// tuning file, by measuring, or else by the model.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <tandem/sdk/host.hpp>
#include <vector>

#include "gpu/plan.hpp"
#include "gpu/tuning_file.hpp"

namespace tandem::gpu {

/// Bytes that make ordinary numbers, as floats and as halves: no subnormals, and no zeros.
constexpr std::uint32_t kMadeUpData = 0x3c123456;

/// What the planner needs of a GPU API.
class Workbench {
 public:
  virtual ~Workbench() = default;

  virtual const Limits& limits() const = 0;
  /// The device's name in a tuning file.
  virtual std::string name() const = 0;
  /// Builds those that are not built yet, in parallel.
  virtual void build(std::span<const Kernel> kernels) = 0;
  /// Whether a built kernel has turned out to need more registers or memory than the device has.
  virtual bool is_too_large(const Kernel& kernel) const = 0;
  /// What each launch takes when it is repeated, in nanoseconds, on kMadeUpData.
  virtual std::vector<double> measure(const Plan& plan, int repeats) = 0;
};

/// The tuner's options and memory, shared by the devices of a plugin.
struct Tuning {
  /// Reads `tuner`, `tuner_file` and `test_tile`.
  Tuning(const sdk::Host& host, sdk::Options& options, const Catalogue& catalogue);

  Effort effort;
  const Tile* tile;  ///< If not null, the tile of every product that can use it.
  TuningFile file;
  std::mutex mutex;  ///< Guards `file`, and keeps measurements apart.
};

/// The plan's kernels are built when this returns.
Plan plan_partition(const sdk::Graph& graph, Workbench& workbench, Tuning& tuning,
                    const sdk::Host& host);

}  // namespace tandem::gpu

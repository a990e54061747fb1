// What choosing and checking kernels need of a GPU API.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpu/plan.hpp"

namespace tandem::gpu {

/// Bytes that make ordinary numbers, as floats and as halves: no subnormals, and no zeros.
constexpr std::uint32_t kMadeUpData = 0x3c123456;

/// The bytes of each space that job.h names. kWideArena has those of kArena.
using Spaces = std::array<std::vector<std::byte>, kOutput + 1>;

class Workbench {
 public:
  virtual ~Workbench() = default;

  virtual const Limits& limits() const = 0;
  /// The device's name in a tuning file.
  virtual std::string name() const = 0;
  /// The names of the driver, with its version, and of a kernel, for messages.
  virtual std::string driver() const = 0;
  virtual std::string label(const Kernel& kernel) const = 0;

  /// Calls body(i) for each i below `count`, in parallel if the driver gains from that.
  virtual void for_each(std::size_t count, const std::function<void(std::size_t)>& body) const = 0;
  /// All that the kernel's binary depends on.
  virtual std::string cache_key(const Kernel& kernel) const = 0;
  /// Builds the kernel from an earlier binary, or else from its source and returns the new binary.
  virtual std::optional<std::string> build(const Kernel& kernel,
                                           const std::optional<std::string>& binary) = 0;
  /// Whether a built kernel has turned out to need more registers or memory than the device has.
  virtual bool is_too_large(const Kernel& kernel) const = 0;

  /// Runs a plan once on this memory, and reads the arena and the output back into it.
  virtual void run(const LaunchPlan& plan, Spaces& memory) = 0;
  /// What each launch takes when it is repeated, in nanoseconds, on kMadeUpData.
  virtual std::vector<double> measure(const LaunchPlan& plan, int repeats) = 0;
};

}  // namespace tandem::gpu

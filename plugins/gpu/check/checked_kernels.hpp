// A device's kernels. Each is built once, and is used only if it gives the host's answer to a
// sample. The verdict is cached with the binary.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <tandem/sdk/host.hpp>

#include "gpu/once_map.hpp"
#include "gpu/workbench.hpp"

namespace tandem::gpu {

class CheckedKernels {
 public:
  CheckedKernels(Workbench& workbench, const sdk::Host& host, bool use_cache)
      : workbench_(workbench), host_(host), use_cache_(use_cache) {}

  Workbench& workbench() const { return workbench_; }
  /// Builds and checks those that are new, in parallel. Warns of each that is wrong.
  void build(std::span<const Kernel> kernels);
  /// Names the driver and the kernel if that has failed its check, and is empty otherwise.
  std::string fault(const Kernel& kernel) const;
  int fault_count() const;
  /// False once it has turned out wrong or too large.
  bool is_usable(const Kernel& kernel) const;
  /// Without the variants whose kernels are not.
  Variants usable(Variants list) const;

 private:
  /// Returns the fault.
  std::string build_one(const Kernel& kernel);
  std::string verdict_on(const Kernel& kernel);
  std::string describe_fault(const Kernel& kernel, const std::string& verdict) const;

  Workbench& workbench_;
  sdk::Host host_;
  bool use_cache_;
  OnceMap<Kernel, const std::string, std::shared_ptr> faults_;
  mutable std::mutex mutex_;
  int fault_count_ = 0;
};

}  // namespace tandem::gpu

// A plan on the device: its constants, and each request's arena, job tables and kernels.
#pragma once

#include <memory>
#include <vector>

#include "gpu/open_plan.hpp"
#include "gpu/workbench.hpp"
#include "opencl/context.hpp"
#include "opencl/kernel_library.hpp"

namespace tandem::opencl {

using SharedMemory = std::shared_ptr<_cl_mem>;

class Program : public sdk::Program {
 public:
  /// `constants` holds each launch's block, or one for them all. With `open`, instances take other
  /// shapes.
  Program(Context& context, const KernelLibrary& library, gpu::LaunchPlan plan,
          std::vector<SharedMemory> constants, std::unique_ptr<const gpu::OpenPlan> open = nullptr);

  std::unique_ptr<sdk::Instance> instantiate() const override;

  // As gpu::Workbench has them.
  void run(gpu::Spaces& memory) const;
  std::vector<double> measure(int repeats) const;

 private:
  class Instance;

  Context& context_;
  const KernelLibrary& library_;
  gpu::LaunchPlan plan_;
  std::vector<SharedMemory> constants_;
  std::unique_ptr<const gpu::OpenPlan> open_;
};

}  // namespace tandem::opencl

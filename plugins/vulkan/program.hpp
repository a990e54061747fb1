// A plan on the device: its constants, and each request's arena, job tables and commands.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "device.hpp"
#include "gpu/open_plan.hpp"

namespace tandem::vulkan {

class Program : public sdk::Program {
 public:
  /// `constants` holds each launch's block, or one for them all. With `open`, instances take other
  /// shapes.
  Program(Device& device, gpu::LaunchPlan plan, std::vector<Block> constants,
          std::unique_ptr<const gpu::OpenPlan> open = nullptr);

  std::unique_ptr<sdk::Instance> instantiate() const override;

  // As gpu::Workbench has them.
  void run(gpu::Spaces& memory) const;
  std::vector<double> measure(int repeats) const;

 private:
  class Instance;

  Device& device_;
  gpu::LaunchPlan plan_;
  std::vector<Block> constants_;
  std::unique_ptr<const gpu::OpenPlan> open_;
};

}  // namespace tandem::vulkan

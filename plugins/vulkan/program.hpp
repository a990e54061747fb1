// A plan on the device: its job tables and constants, and each request's arena and commands.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "device.hpp"
#include "gpu/plan.hpp"

namespace tandem::vulkan {

class Program : public sdk::Program {
 public:
  /// `constants` holds each launch's block.
  Program(Device& device, gpu::Plan plan, std::vector<Block> constants);

  std::unique_ptr<sdk::Instance> instantiate() const override;

  // As gpu::Workbench has them.
  void run(gpu::Spaces& memory) const;
  std::vector<double> measure(int repeats) const;

 private:
  class Instance;

  Device& device_;
  gpu::Plan plan_;
  std::vector<Block> constants_;
  std::vector<gpu::IndexCheck> checks_;
  std::vector<std::size_t> table_offsets_;
  Block job_tables_;
};

}  // namespace tandem::vulkan

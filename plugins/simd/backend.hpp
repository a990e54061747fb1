// The backend of a CPU plugin, given the kernels for its processor.
#pragma once

#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

class Backend : public sdk::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options, KernelSet kernels);

  std::vector<sdk::DeviceInfo> devices() override;
  sdk::Support query(std::uint32_t device, const sdk::Graph& graph, const sdk::Node& node) override;
  std::unique_ptr<sdk::Device> open(std::uint32_t device) override;

 private:
  sdk::Host host_;
  KernelSet kernels_;
  bool allow_winograd_;
  bool caches_weights_;
};

}  // namespace tandem::simd

// The entry point of the OpenCL plugin.
#include <memory>
#include <tandem/plugin.hpp>
#include <vector>

#include "gpu/layer.hpp"
#include "gpu/planner.hpp"
#include "opencl/device.hpp"
#include "opencl/hardware.hpp"

namespace tandem::opencl {
namespace {

class Backend : public sdk::Backend {
 public:
  Backend(const sdk::Host& host, sdk::Options& options)
      : host_(host), settings_(options), tuning_(host, options, gpu::kOpenClCatalogue) {}

  std::vector<sdk::DeviceInfo> devices() override {
    hardware_ = find_hardware(settings_, host_);
    std::vector<sdk::DeviceInfo> list;
    list.reserve(hardware_.size());
    for (const Hardware& hardware : hardware_) list.push_back(hardware.info);
    return list;
  }

  sdk::Support query(std::uint32_t device, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    return gpu::support(node, hardware_[device].limits);
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t device) override {
    return std::make_unique<Device>(hardware_[device], settings_, tuning_, host_);
  }

 private:
  sdk::Host host_;
  Settings settings_;
  gpu::Tuning tuning_;
  std::vector<Hardware> hardware_;
};

}  // namespace
}  // namespace tandem::opencl

TANDEM_PLUGIN(tandem::opencl::Backend, "opencl", TANDEM_VERSION)

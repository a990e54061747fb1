// The entry point of the Vulkan plugin.
#include <memory>
#include <tandem/plugin.hpp>
#include <vector>

#include "device.hpp"
#include "gpu/layer.hpp"
#include "gpu/planner.hpp"
#include "hardware.hpp"

namespace tandem::vulkan {
namespace {

class Backend : public sdk::Backend {
 public:
  Backend(const sdk::Host& host, sdk::Options& options)
      : host_(host), settings_(options), tuning_(host, options, gpu::kVulkanCatalogue) {}

  std::vector<sdk::DeviceInfo> devices() override {
    hardware_ = find_hardware(settings_, host_);
    std::vector<sdk::DeviceInfo> list;
    list.reserve(hardware_.size());
    for (const Hardware& hardware : hardware_) list.push_back(hardware.info);
    return list;
  }

  sdk::Support query(std::uint32_t device, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    sdk::Support answer = gpu::support(node, hardware_[device].limits);
    if (gpu::Layer(node).op >= gpu::Op::kByteConv)
      return sdk::Support::no("no shader computes in 8 bits");
    return answer;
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
}  // namespace tandem::vulkan

TANDEM_PLUGIN(tandem::vulkan::Backend, "vulkan", TANDEM_VERSION)

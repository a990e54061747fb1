// The entry point of the Vulkan plugin.
#include "gpu/backend.hpp"

#include <tandem/plugin.hpp>

#include "device.hpp"
#include "hardware.hpp"

namespace tandem::vulkan {
namespace {

class FloatBackend : public gpu::Backend<Settings, Hardware, Device, gpu::kVulkanCatalogue> {
 public:
  using Backend::Backend;

  sdk::Support query(std::uint32_t device, const sdk::Graph& graph,
                     const sdk::Node& node) override {
    sdk::Support answer = Backend::query(device, graph, node);
    if (gpu::computes_bytes(gpu::Layer(node)))
      return sdk::Support::no("no shader computes in 8 bits");
    return answer;
  }
};

}  // namespace
}  // namespace tandem::vulkan

TANDEM_PLUGIN(tandem::vulkan::FloatBackend, "vulkan", TANDEM_VERSION)

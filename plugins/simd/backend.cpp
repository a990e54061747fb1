#include "simd/backend.hpp"

#include "simd/graph/lower.hpp"
#include "simd/graph/methods.hpp"
#include "simd/runtime/constants.hpp"
#include "simd/runtime/program.hpp"

namespace tandem::simd {
namespace {

class Device : public sdk::Device {
 public:
  Device(sdk::Host host, const Kernels& kernels, bool allow_winograd)
      : host_(host), kernels_(kernels), allow_winograd_(allow_winograd) {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    Schedule schedule(kernels_, host_.thread_count());
    lower(graph, allow_winograd_, schedule);
    constants_.load(schedule, host_);
    return make_program(std::move(schedule), host_, scratch_);
  }

 private:
  sdk::Host host_;
  const Kernels& kernels_;
  bool allow_winograd_;
  ConstantStore constants_;
  ScratchPool scratch_;
};

}  // namespace

Backend::Backend(sdk::Host host, sdk::Options& options, const Kernels& kernels)
    : host_(host), kernels_(kernels), allow_winograd_(options.flag("winograd", true)) {}

std::vector<sdk::DeviceInfo> Backend::devices() {
  return {{.description = std::string("CPU with ") + kernels_.name + " kernels",
           .flags = TANDEM_DEVICE_CHANNELS_LAST}};
}

sdk::Support Backend::query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                            const sdk::Node& node) {
  const Layer layer = parse_layer(node);
  const Schedule schedule(kernels_, host_.thread_count());
  size_t floats = node.output().elements();
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i)) floats += node.input(i).elements();
  }
  const double cost_ns = std::max(schedule.multiplying_ns(static_cast<size_t>(node.work() / 2)),
                                  schedule.passing_ns(floats));
  sdk::Support support =
      sdk::Support::yes(cost_ns / static_cast<double>(schedule.threads_for(cost_ns)));
  if (node.hint("method")) {
    support.reason = obstacle_to_hint(schedule, node, layer, allow_winograd_);
    if (support.reason.empty()) support.followed_hints = {"method"};
  }
  if (node.hint("precision") && support.reason.empty()) support.reason = "computes in float32";
  return support;
}

std::unique_ptr<sdk::Device> Backend::open(std::uint32_t /*device*/) {
  return std::make_unique<Device>(host_, kernels_, allow_winograd_);
}

}  // namespace tandem::simd

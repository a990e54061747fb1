#include "simd/backend.hpp"

#include "simd/graph/lower.hpp"
#include "simd/graph/methods.hpp"
#include "simd/runtime/constants.hpp"
#include "simd/runtime/program.hpp"

namespace tandem::simd {
namespace {

class Device : public sdk::Device {
 public:
  Device(sdk::Host host, const KernelSet& kernels, bool allow_winograd, std::string packer)
      : host_(host),
        kernels_(kernels),
        allow_winograd_(allow_winograd),
        constants_(std::move(packer)) {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return build(graph, nullptr);
  }
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& open) override {
    return build(graph, &open);
  }

 private:
  std::unique_ptr<sdk::Program> build(const sdk::Graph& graph, const sdk::OpenShapes* open) {
    const HalfKernels* half = common_half(graph);
    const size_t threads = host_.thread_count();
    Schedule schedule(kernels_, half, threads);
    if (open != nullptr) schedule.prefer_packings_of(constants_);
    Partition partition(graph, open, allow_winograd_, schedule);
    partition.lower(schedule);
    Constants constants = constants_.load(schedule, host_);
    constants.bind(schedule);
    Relower relower;
    if (open != nullptr) {
      relower = [this, half, threads, own = std::move(partition)](
                    const sdk::Graph& reshaped, const Constants& packed,
                    std::optional<Schedule> earlier) mutable {
        Schedule next(kernels_, half, threads, &packed);
        own.reshape(reshaped);
        if (!earlier || !own.lower_changes(*std::move(earlier), next)) {
          next = Schedule(kernels_, half, threads, &packed);
          own.lower(next);
        }
        require_constants(next, reshaped);
        return next;
      };
    }
    return make_program(std::move(schedule), std::move(constants), std::move(relower), host_,
                        scratch_);
  }

  const HalfKernels* common_half(const sdk::Graph& graph) const {
    const HalfKernels* half = graph.node_count() == 0 ? nullptr : kernels_.half_for(graph.node(0));
    for (std::uint32_t i = 1; i < graph.node_count(); ++i) {
      if (kernels_.half_for(graph.node(i)) != half) return nullptr;
    }
    return half;
  }

  sdk::Host host_;
  const KernelSet& kernels_;
  bool allow_winograd_;
  ConstantStore constants_;
  ScratchPool scratch_;
};

}  // namespace

Backend::Backend(sdk::Host host, sdk::Options& options, KernelSet kernels)
    : host_(host),
      kernels_(std::move(kernels)),
      allow_winograd_(options.flag("winograd", true)),
      caches_weights_(options.flag("cache", true)) {
  const std::string inputs = options.choice("block_inputs", {"file", "int8", "float32"});
  if (inputs != "file")
    kernels_.block_inputs = inputs == "int8" ? BlockInputs::kInt8 : BlockInputs::kFloat32;
  if (!allow_winograd_) kernels_.paired = nullptr;
}

std::vector<sdk::DeviceInfo> Backend::devices() {
  std::string description = std::string("CPU with ") + kernels_.floats->name +
                            " kernels; 8 bits by " + kernels_.integers->name;
  for (const HalfKernels* half : kernels_.halves) description.append("; ").append(half->precision);
  if (kernels_.paired != nullptr) description += "; paired GEMM";
  return {{.description = description,
           .flags = TANDEM_DEVICE_CHANNELS_LAST | TANDEM_DEVICE_CALIBRATED}};
}

sdk::Support Backend::query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                            const sdk::Node& node) {
  const Layer layer(node);
  require_kernel(layer);
  const HalfKernels* half = kernels_.half_for(node);
  const Schedule schedule(kernels_, half, host_.thread_count());
  size_t floats = node.output().elements();
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i)) floats += node.input(i).elements();
  }
  const bool in_bytes = sdk::element_size(node.input(0).type()) == 1;
  const GemmTiling& tiling = in_bytes          ? kernels_.integers->tiling
                             : half != nullptr ? half->tiling
                                               : *kernels_.floats;
  double rate = tiling.multiplications_per_ns;
  if (layer.op == Op::kBlockGather) floats = 2 * node.output().elements();
  if (layer.op == Op::kBlockMatMul) {
    floats -= node.input(1).elements() / sizeof(float) * 3;
    if (layer.blocks.may_round) rate = kernels_.blocks->multiplications_per_ns;
  }
  const double cost_ns = std::max(node.work() / 2 / rate,
                                  schedule.passing_ns(floats / (in_bytes ? sizeof(float) : 1)));
  // Cores share their memory and wait for each other, so that 16 are about 8 times as fast as one.
  constexpr double kSerialShare = 1.0 / 15;
  const auto threads = static_cast<double>(schedule.threads_for(cost_ns));
  sdk::Support support = sdk::Support::yes(cost_ns * (kSerialShare + (1 - kSerialShare) / threads));
  if (node.hint("method")) {
    support.reason = obstacle_to_hint(schedule, layer, allow_winograd_);
    if (support.reason.empty()) support.followed_hints = {"method"};
  }
  if (half != nullptr) {
    support.followed_hints.emplace_back("precision");
  } else if (node.hint("precision") && support.reason.empty()) {
    support.reason = "the processor lacks the instructions, and computes in float32";
  }
  return support;
}

std::unique_ptr<sdk::Device> Backend::open(std::uint32_t /*device*/) {
  const std::string packer = devices()[0].description + " " + std::to_string(host_.thread_count());
  return std::make_unique<Device>(host_, kernels_, allow_winograd_, caches_weights_ ? packer : "");
}

}  // namespace tandem::simd

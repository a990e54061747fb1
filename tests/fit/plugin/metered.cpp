// Two devices whose time and memory are only numbers, which tests set. They compute through the
// reference plugin, which the option `reference` names.
//
// A layer whose name starts with "suited" is ten times as fast on device 1. f16 halves a layer's
// time and puts 1e-4 on its results, or 5e-2 if its name starts with "touchy". int8 quarters it.

#include <dlfcn.h>

#include <algorithm>
#include <tandem/plugin.hpp>
#include <thread>

#include "meters.hpp"

namespace {

namespace sdk = tandem::sdk;
using tandem::test::Meters;

Meters meters;

template <class Entry, class... Arguments>
void call(Entry entry, Arguments... arguments) {
  TandemText error{};
  if (entry(arguments..., &error) != TANDEM_OK) throw std::runtime_error(error.text);
}

bool is_in_f16(const sdk::Node& node) { return node.hint("precision") == "f16"; }

double nanoseconds_of(const sdk::Node& node, std::uint32_t device) {
  double time = node.work() * meters.devices[device].ns_an_operation;
  if (meters.whole_work > 0) time *= node.work() / meters.whole_work;
  if (device == 1 && node.name().starts_with("suited")) time /= 10;
  return time / (is_in_f16(node) ? 2 : node.input(0).type() == TANDEM_UINT8 ? 4 : 1);
}

struct Opened {
  const TandemPluginApi& reference;
  TandemDevice* computer;
  std::uint32_t number;
  std::atomic<std::uint64_t> limit = UINT64_MAX;

  Meters::Device& meter() const { return meters.devices[number]; }
  std::uint64_t most() const { return std::min<std::uint64_t>(limit, meter().capacity); }
};

class Holding : public sdk::Object {
 public:
  Holding(const Opened& device, std::uint64_t bytes) : meter_(device.meter()), bytes_(bytes) {
    const std::uint64_t total = meter_.bytes += bytes;
    if (total > device.most()) {
      meter_.bytes -= bytes;
      throw sdk::Failure(TANDEM_OUT_OF_MEMORY, "its meter is full");
    }
    meter_.most_bytes = std::max<std::uint64_t>(meter_.most_bytes, total);
  }
  ~Holding() override { meter_.bytes -= bytes_; }

 private:
  Meters::Device& meter_;
  std::uint64_t bytes_;
};

struct Bill {
  Bill(const sdk::Graph& graph, std::uint32_t device) {
    for (std::uint32_t i = 0; i < graph.node_count(); ++i) {
      const sdk::Node node = graph.node(i);
      operations += static_cast<std::uint64_t>(node.work());
      nanoseconds += nanoseconds_of(node, device);
      if (is_in_f16(node)) distortion += node.name().starts_with("touchy") ? 5e-2F : 1e-4F;
    }
    for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
      const sdk::Value value = graph.value(i);
      if (value.is_constant()) weight_bytes += meters.packing * value.bytes();
    }
    for (const std::uint32_t input : graph.inputs()) working_bytes += graph.value(input).bytes();
    for (const std::uint32_t output : graph.outputs()) {
      const sdk::Value value = graph.value(output);
      working_bytes += value.bytes();
      output_floats.push_back(value.type() == TANDEM_FLOAT32 ? value.elements() : 0);
    }
  }

  std::uint64_t operations = 0;
  double nanoseconds = 0;
  float distortion = 1;
  std::uint64_t weight_bytes = 0;
  std::uint64_t working_bytes = 0;
  std::vector<std::size_t> output_floats;
};

class Instance : public sdk::Instance {
 public:
  Instance(const Opened& device, const Bill& bill, TandemProgram* program)
      : device_(device), bill_(bill), memory_(device, bill.working_bytes) {
    call(device.reference.create_instance, program, &inner_);
  }
  ~Instance() override { device_.reference.destroy_instance(inner_); }

  void run(const sdk::Arguments& arguments) override {
    if (device_.meter().is_lost) throw sdk::Failure(TANDEM_DEVICE_LOST, "it is lost");
    std::vector<TandemBuffer*> buffers;
    buffers.reserve(arguments.input_count() + arguments.output_count());
    for (std::size_t i = 0; i < arguments.input_count(); ++i)
      buffers.push_back(const_cast<TandemBuffer*>(arguments.input<TandemBuffer>(i)));
    for (std::size_t i = 0; i < arguments.output_count(); ++i)
      buffers.push_back(arguments.output<TandemBuffer>(i));
    const TandemArguments raw{.size = sizeof raw,
                              .input_count = static_cast<std::uint32_t>(arguments.input_count()),
                              .output_count = static_cast<std::uint32_t>(arguments.output_count()),
                              .inputs = buffers.data(),
                              .outputs = buffers.data() + arguments.input_count()};
    call(device_.reference.run, inner_, &raw);
    for (std::size_t i = 0; i < arguments.output_count(); ++i) {
      for (float& result : std::span(arguments.output<float>(i), bill_.output_floats[i]))
        result *= bill_.distortion;
    }
    device_.meter().operations += bill_.operations;
    meters.clock_ns += bill_.nanoseconds * device_.meter().slowdown;
  }

 private:
  const Opened& device_;
  const Bill& bill_;
  Holding memory_;
  TandemInstance* inner_ = nullptr;
};

class Program : public sdk::Program {
 public:
  Program(const Opened& device, const sdk::Graph& graph)
      : device_(device), bill_(graph, device.number), memory_(device, bill_.weight_bytes) {
    ++device.meter().compilations;
    // A notification would not reach this library, which has its own table of waiters.
    while (meters.holds_compiling) std::this_thread::yield();
    call(device.reference.compile, device.computer, &graph.abi(), &inner_);
  }
  ~Program() override { device_.reference.destroy_program(inner_); }

  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Instance>(device_, bill_, inner_);
  }

 private:
  const Opened& device_;
  Bill bill_;
  Holding memory_;
  TandemProgram* inner_ = nullptr;
};

class Device : public sdk::Device {
 public:
  Device(const TandemPluginApi& reference, TandemDevice* computer, std::uint32_t number)
      : opened_{reference, computer, number} {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(opened_, graph);
  }
  std::uint64_t limit_memory(std::uint64_t most) override {
    if (!meters.counts_memory) return sdk::Device::limit_memory(most);
    opened_.limit = most;
    return opened_.most() - std::min<std::uint64_t>(opened_.most(), opened_.meter().bytes);
  }

 private:
  Opened opened_;
};

class Backend : public sdk::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options) {
    void* library = dlopen(options.text("reference").value_or("?").c_str(), RTLD_NOW);
    if (library == nullptr) throw std::runtime_error("the option 'reference' names no plugin");
    reference_ =
        reinterpret_cast<decltype(&tandem_plugin_entry)>(dlsym(library, "tandem_plugin_entry"))();
    call(reference_->create, &host.abi(), nullptr, 0, &inner_);
    call(reference_->open_device, inner_, 0, &computer_);
  }
  ~Backend() override {
    reference_->close_device(computer_);
    reference_->destroy(inner_);
  }

  std::vector<sdk::DeviceInfo> devices() override {
    return {{"metered", "first", TANDEM_KIND_ACCELERATOR},
            {"metered", "second", TANDEM_KIND_ACCELERATOR}};
  }

  sdk::Support query(std::uint32_t device, const sdk::Graph& graph,
                     const sdk::Node& node) override {
    const TandemNode& raw = *graph.abi().nodes[node.index()];
    for (std::uint32_t i = 0; i < raw.attribute_count; ++i)
      node.acknowledge(raw.attributes[i]->name);
    sdk::Support support = sdk::Support::yes(nanoseconds_of(node, device));
    if (is_in_f16(node)) support.followed_hints = {"precision"};
    return support;
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t device) override {
    return std::make_unique<Device>(*reference_, computer_, device);
  }

 private:
  const TandemPluginApi* reference_ = nullptr;
  TandemPlugin* inner_ = nullptr;
  TandemDevice* computer_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Meters* tandem_test_meters() { return &meters; }

TANDEM_PLUGIN(Backend, "metered", "1")

// A plugin on the C++ wrapper. Device 0 works in host memory and takes channels-last tensors,
// device 1 has memory of its own, and device 2 shares the host's. The last two have asynchronous
// queues.
//
// Its options serve the tests. `label` goes into the descriptions, `fault` makes every run fail
// or crash, and `report` logs what the host asks for and lends.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <future>
#include <mutex>
#include <new>
#include <tandem/plugin.hpp>
#include <utility>

#include "operators.hpp"

namespace released {
namespace {

static_assert(sdk::element_size(TANDEM_FLOAT16) == 2);

constexpr std::size_t kMostBytes = 1 << 30;
constexpr std::align_val_t kPinnedAlignment{128};

struct Settings {
  sdk::Host host;
  std::string label;
  std::string fault;
  bool report;

  void say(const std::string& text) const {
    if (report) host.log(TANDEM_LOG_WARNING, text);
  }
};

struct Buffer : sdk::Buffer {
  explicit Buffer(std::size_t bytes) : owned(bytes / sizeof(float) + 1), cells(owned.data()) {}
  explicit Buffer(void* imported) : cells(static_cast<float*>(imported)) {}

  Floats owned;
  float* cells;
};

/// Each `signal` hands the commands so far to a thread, which first waits for the one before.
class Queue : public sdk::Queue {
 public:
  void push(std::function<void()> command) { commands_.push_back(std::move(command)); }

  std::uint64_t signal() override {
    const std::lock_guard lock(mutex_);
    last_ = std::async(std::launch::async,
                       [before = last_, commands = std::exchange(commands_, {})]() mutable {
                         if (before.valid()) std::exchange(before, {}).get();
                         for (const auto& command : commands) command();
                       });
    return ++tickets_;
  }

  bool wait(std::uint64_t, std::uint64_t timeout_ns) override {
    std::unique_lock lock(mutex_);
    const std::shared_future<void> last = last_;
    lock.unlock();
    if (!last.valid()) return true;
    const std::chrono::nanoseconds limit(std::min<std::uint64_t>(timeout_ns, INT64_MAX / 4));
    if (last.wait_for(limit) != std::future_status::ready) return false;
    last.get();
    return true;
  }

  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override {
    push([=, cells = static_cast<Buffer&>(buffer).cells] { std::memcpy(cells, source, bytes); });
  }
  void read(sdk::Buffer& buffer, void* target, std::size_t bytes) override {
    push([=, cells = static_cast<Buffer&>(buffer).cells] { std::memcpy(target, cells, bytes); });
  }
  void* map(sdk::Buffer& buffer, std::int32_t) override {
    return static_cast<Buffer&>(buffer).cells;
  }
  void unmap(sdk::Buffer&) override {}

 private:
  std::vector<std::function<void()>> commands_;
  std::mutex mutex_;
  std::uint64_t tickets_ = 0;
  std::shared_future<void> last_;  ///< Its destructor waits for the thread.
};

/// A value that enters or leaves a partition.
struct Edge {
  explicit Edge(const sdk::Value& value)
      : id(value.index()),
        elements(value.elements()),
        channels(value.channels_last() ? value.dim(1) : 1),
        pixels(value.channels_last() ? value.dim(2) * value.dim(3) : 1) {}

  /// Where the buffer holds an element of the dense tensor.
  std::size_t place(std::size_t i) const {
    return (i / (pixels * channels) * pixels + i % pixels) * channels + i / pixels % channels;
  }

  std::uint32_t id;
  std::size_t elements, channels, pixels;
};

struct Step {
  Kernel kernel;
  std::vector<std::uint32_t> operands;
  std::uint32_t result;
  std::size_t elements;
};

struct Program : sdk::Program {
  Program(const sdk::Graph& graph, const Settings& its_settings, bool is_on_host)
      : settings(its_settings), in_host_memory(is_on_host), constants(graph.value_count()) {
    for (const std::uint32_t id : graph.inputs()) inputs.emplace_back(graph.value(id));
    for (const std::uint32_t id : graph.outputs()) outputs.emplace_back(graph.value(id));
    for (std::uint32_t index = 0; index < graph.node_count(); ++index) {
      const sdk::Node node = graph.node(index);
      Step step{kernel_for(node), {}, node.output(0).index(), node.output().elements()};
      for (std::size_t i = 0; i < node.input_count(); ++i) {
        step.operands.push_back(node.has_input(i) ? node.input(i).index() : TANDEM_NO_VALUE);
        if (node.has_input(i) && node.input(i).is_constant()) keep(node.input(i));
      }
      steps.push_back(std::move(step));
      settings.say("compiles " + std::string(node.name()) + " in " +
                   std::string(node.hint("precision").value_or("f32")));
    }
  }

  void keep(const sdk::Value& value) {
    Floats& kept = constants[value.index()];
    if (value.rank() == 1) {
      kept = value.read<float>();
    } else {
      kept.resize(value.bytes() / sdk::element_size(value.type()));
      value.read_into(kept.data());
    }
  }

  std::unique_ptr<sdk::Instance> instantiate() const override;

  const Settings& settings;
  bool in_host_memory;
  std::vector<Floats> constants;  ///< By value.
  std::vector<Edge> inputs, outputs;
  std::vector<Step> steps;
};

class Instance : public sdk::Instance {
 public:
  explicit Instance(const Program& program) : program_(program), values_(program.constants) {}

  void run(const sdk::Arguments& arguments) override {
    const std::string& fault = program_.settings.fault;
    if (fault == "fail") throw sdk::Failure(TANDEM_DEVICE_LOST, "a planted failure");
    if (fault == "crash") std::raise(SIGKILL);

    const bool on_host = program_.in_host_memory;
    std::vector<const float*> from;
    std::vector<float*> to;
    for (std::size_t i = 0; i < arguments.input_count(); ++i)
      from.push_back(on_host ? arguments.input<float>(i) : arguments.input_buffer<Buffer>(i).cells);
    for (std::size_t i = 0; i < arguments.output_count(); ++i)
      to.push_back(on_host ? arguments.output<float>(i) : arguments.output_buffer<Buffer>(i).cells);
    if (on_host) return execute(from, to);
    arguments.queue<Queue>().push([this, from, to] { execute(from, to); });
  }

  std::vector<sdk::StepTime> profile(const sdk::Arguments& arguments) override {
    run(arguments);
    if (!program_.in_host_memory) {
      Queue& queue = arguments.queue<Queue>();
      queue.wait(queue.signal(), TANDEM_WAIT_FOREVER);
    }
    std::vector<sdk::StepTime> times;
    for (std::uint32_t node = 0; node < program_.steps.size(); ++node)
      times.push_back({.nodes = {node}, .method = "released loops", .nanoseconds = 1000});
    return times;
  }

 private:
  void execute(const std::vector<const float*>& from, const std::vector<float*>& to) {
    for (std::size_t i = 0; i < from.size(); ++i) {
      const Edge& edge = program_.inputs[i];
      values_[edge.id].resize(edge.elements);
      for (std::size_t k = 0; k < edge.elements; ++k) values_[edge.id][k] = from[i][edge.place(k)];
    }
    for (const Step& step : program_.steps) compute(step);
    for (std::size_t i = 0; i < to.size(); ++i) {
      const Edge& edge = program_.outputs[i];
      for (std::size_t k = 0; k < edge.elements; ++k) to[i][edge.place(k)] = values_[edge.id][k];
    }
  }

  void compute(const Step& step) {
    Operands operands;
    for (const std::uint32_t id : step.operands)
      operands.push_back(id == TANDEM_NO_VALUE ? nullptr : &values_[id]);
    Floats& result = values_[step.result];
    result.resize(step.elements);
    const auto fill = [&](std::size_t first, std::size_t stride) {
      for (std::size_t i = first; i < result.size(); i += stride)
        result[i] = static_cast<float>(step.kernel(operands, i));
    };
    if (!program_.in_host_memory) return fill(0, 1);
    const std::size_t shares = program_.settings.host.thread_count();
    program_.settings.host.parallel_for(shares, [&](std::size_t share) { fill(share, shares); });
  }

  const Program& program_;
  std::vector<Floats> values_;
};

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this);
}

class Device : public sdk::Device {
 public:
  Device(const Settings& settings, std::uint32_t index) : settings_(settings), index_(index) {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    if (settings_.report) {
      settings_.say("has " + std::to_string(settings_.host.thread_count()) + " threads");
      settings_.say("remembers " + settings_.host.cache_load("label").value_or("nothing"));
      settings_.host.cache_store("label", settings_.label);
    }
    return std::make_unique<Program>(graph, settings_, index_ == 0);
  }

  std::unique_ptr<sdk::Queue> create_queue() override {
    return index_ == 0 ? nullptr : std::make_unique<Queue>();
  }
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override {
    require_room(bytes);
    return std::make_unique<Buffer>(bytes);
  }
  std::unique_ptr<sdk::Buffer> import(void* address, std::size_t, std::int32_t) override {
    require(index_ == 2 && reinterpret_cast<std::uintptr_t>(address) % 16 == 0, "aligned memory");
    return std::make_unique<Buffer>(address);
  }
  void* allocate_pinned(std::size_t bytes) override {
    require(index_ == 1, "memory of its own");
    require_room(bytes);
    return operator new(bytes, kPinnedAlignment);
  }
  void release_pinned(void* address) noexcept override {
    operator delete(address, kPinnedAlignment);
  }

 private:
  static void require_room(std::size_t bytes) {
    if (bytes > kMostBytes) throw sdk::Failure(TANDEM_OUT_OF_MEMORY, "it has only 1 GiB");
  }

  const Settings& settings_;
  std::uint32_t index_;
};

class Backend : public sdk::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options)
      : settings_{host, options.text("label").value_or("unlabelled"),
                  options.choice("fault", {"none", "fail", "crash"}),
                  options.flag("report", false)} {
    options.reject_unknown();
    require(host.abi().size >= sizeof(std::uint32_t), "a host");
    const sdk::ResizeTap tap = sdk::resize_taps(2, 4, "linear", "half_pixel", "floor").at(1);
    require(tap.first == 0 && tap.second == 1 && tap.weight == 0.25F, "other taps");
    require(sdk::Unsupported("").status() == TANDEM_UNSUPPORTED, "another status");
  }

  std::vector<sdk::DeviceInfo> devices() override {
    const std::string text = settings_.label + " in process " + std::to_string(getpid());
    return {{.description = text, .flags = TANDEM_DEVICE_CHANNELS_LAST},
            {text, "released-1", TANDEM_KIND_ACCELERATOR, TANDEM_MEMORY_DEVICE, 0},
            {.description = text,
             .hardware = "released-2",
             .kind = TANDEM_KIND_GPU,
             .memory = TANDEM_MEMORY_SHARED,
             .flags = TANDEM_DEVICE_ONLY_WHEN_NAMED}};
  }

  sdk::Support query(std::uint32_t, const sdk::Graph& graph, const sdk::Node& node) override {
    if (node.index() >= graph.abi().node_count) return sdk::Support::no("the node is not there");
    kernel_for(node);
    if (node.output().constant_id() != 0)
      return sdk::Support::no(std::string(node.output().name()) + " is constant");
    sdk::Support support = sdk::Support::yes(1000 + node.work());
    support.group = 0;
    for (const char* hint : {"method", "precision"}) {
      const std::optional<std::string_view> wish = node.hint(hint);
      if (wish == "direct") {
        support.followed_hints.push_back(hint);
      } else if (wish) {
        support.reason += "released-cpp lacks " + std::string(*wish) + ".";
      }
    }
    return support.supported && support.cost_ns > 0 ? support : sdk::Support::no("no estimate");
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t device) override {
    return std::make_unique<Device>(settings_, device);
  }

 private:
  Settings settings_;
};

static_assert(std::is_base_of_v<sdk::Object, Backend>);

}  // namespace
}  // namespace released

TANDEM_PLUGIN(released::Backend, "released-cpp", "4.5.6")

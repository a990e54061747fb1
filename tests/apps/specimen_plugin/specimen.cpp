// A plugin for LeakyRelu and Add with a choice of memory, and of one fault for check-plugin to
// find.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <tandem/plugin.hpp>
#include <thread>

namespace {

namespace sdk = tandem::sdk;

struct Traits {
  std::string memory;
  std::string fault;
};

/// The wrapper rules this fault out, so it is added behind the wrapper.
std::atomic<bool> hides_attributes;

struct Buffer final : sdk::Buffer {
  explicit Buffer(std::size_t bytes) : owned(bytes / sizeof(float) + 1), data(owned.data()) {}
  explicit Buffer(void* imported) : data(static_cast<float*>(imported)) {}

  std::vector<float> owned;
  float* data;
};

/// Does nothing until it is waited for, so a host that forgets to wait sees no result.
class Queue final : public sdk::Queue {
 public:
  explicit Queue(const Traits& traits) : traits_(traits) {}
  ~Queue() override {
    if (traits_.fault != "late-write" || last_read_byte_ == nullptr) return;
    std::thread([byte = last_read_byte_, before = +*last_read_byte_] {
      while (*byte == before) std::this_thread::yield();  // Until the host uses its memory again.
      *byte = 0;
    }).detach();
  }

  void push(std::function<void()> command) {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
  }
  std::uint64_t signal() override {
    const std::lock_guard lock(mutex_);
    return commands_.size();
  }
  bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) override {
    const std::lock_guard lock(mutex_);
    if (timeout_ns == 0 && done_ < ticket) return traits_.fault == "early-ticket";
    for (; done_ < ticket; ++done_) commands_[done_]();
    return true;
  }
  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override {
    const auto copy = [=, to = data_of(buffer)] { std::memcpy(to, source, bytes); };
    traits_.fault == "out-of-order" ? copy() : push(copy);
  }
  void read(sdk::Buffer& buffer, void* destination, std::size_t bytes) override {
    push([=, from = data_of(buffer)] { std::memcpy(destination, from, bytes); });
    last_read_byte_ = static_cast<char*>(destination) + bytes - 1;
  }
  void* map(sdk::Buffer& buffer, std::int32_t /*access*/) override { return data_of(buffer); }
  void unmap(sdk::Buffer& /*buffer*/) override {}

 private:
  static float* data_of(sdk::Buffer& buffer) { return static_cast<Buffer&>(buffer).data; }

  const Traits& traits_;
  std::mutex mutex_;
  std::vector<std::function<void()>> commands_;
  std::size_t done_ = 0;
  volatile char* last_read_byte_ = nullptr;
};

/// y = LeakyRelu(x), or x + a constant.
struct Program final : sdk::Program {
  Program(const Traits& its_traits, const sdk::Node& node)
      : traits(its_traits), count(node.output().elements()) {
    rounds = traits.fault == "low-precision" || node.hint("precision") == "f16";
    if (node.is("LeakyRelu")) {
      slope = traits.fault == "ignored-attribute" ? 0.01F : node.real("alpha");
      return;
    }
    try {
      addend = node.input(1).read<float>()[0];
    } catch (const sdk::Failure&) {
      if (traits.fault != "swallowed-failure") throw;
    }
  }
  std::unique_ptr<sdk::Instance> instantiate() const override;

  float apply(float x) const {
    const float y = (x < 0 ? x * slope : x) + addend;
    return rounds ? std::bit_cast<float>(std::bit_cast<std::uint32_t>(y) & ~0x1FFFU) : y;
  }

  const Traits& traits;
  std::size_t count;
  float slope = 1;
  float addend = 0;
  bool rounds;
  mutable std::atomic<float*> current_input;
  mutable std::size_t latest_count = count;
};

class Instance final : public sdk::Instance {
 public:
  explicit Instance(const Program& program) : program_(program), count_(program.count) {}

  void reshape(const sdk::Graph& graph) override {
    const std::size_t count = program_.latest_count = graph.node(0).output().elements();
    if (program_.traits.fault == "never-shrinks" && count < count_) return;
    if (program_.traits.fault != "ignored-shape") count_ = count;
  }

  void run(const sdk::Arguments& arguments) override {
    const std::string& memory = program_.traits.memory;
    const bool in_place = memory.starts_with("host");
    auto* x = in_place ? const_cast<float*>(arguments.input<float>(0))
                       : arguments.input_buffer<Buffer>(0).data;
    auto* y = in_place ? arguments.output<float>(0) : arguments.output_buffer<Buffer>(0).data;
    if (memory == "host") return compute(x, y);
    arguments.queue<Queue>().push([this, x, y] { compute(x, y); });
  }

 private:
  void compute(float* x, float* y) {
    const std::string& fault = program_.traits.fault;
    const std::size_t count = fault == "shared-shape" ? program_.latest_count : count_;
    if (fault == "crash") std::abort();
    while (fault == "hang") pause();
    if (fault == "error") throw std::runtime_error("the chip is on fire");
    if (fault == "chatter" && std::puts("chatter") >= 0) std::fflush(stdout);
    if (fault == "shared-scratch") {
      program_.current_input = x;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      if (program_.current_input != x) return std::fill(y, y + count, 0.F);
    }
    if (first_input_.empty()) first_input_.assign(x, x + count);
    const float* source = fault == "stale-input" ? first_input_.data() : x;
    for (std::size_t i = 0; i < count - (fault == "unwritten"); ++i)
      y[i] = program_.apply(source[i]);

    if (fault == "wrong-value") y[count / 2] *= 1.001F;
    if (fault == "write-after") y[count] = 0;
    if (fault == "write-before") y[-1] = 0;
    if (fault == "read-after") spare_ = x[count];
    if (fault == "changed-input") x[0] = 0;
  }

  const Program& program_;
  std::size_t count_;
  std::vector<float> first_input_;
  volatile float spare_ = 0;
};

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this);
}

struct Device final : sdk::Device {
  explicit Device(const Traits& its_traits) : traits(its_traits) {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(traits, graph.node(0));
  }
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& /*open*/) override {
    return compile(graph);
  }
  std::unique_ptr<sdk::Queue> create_queue() override {
    return traits.memory == "host" ? nullptr : std::make_unique<Queue>(traits);
  }
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override {
    if (bytes > 1 << 30) throw std::bad_alloc();
    return std::make_unique<Buffer>(bytes);
  }
  std::unique_ptr<sdk::Buffer> import(void* address, std::size_t bytes,
                                      std::int32_t /*access*/) override {
    return traits.fault == "ignored-import" ? allocate(bytes) : std::make_unique<Buffer>(address);
  }

  const Traits& traits;
};

class Backend final : public sdk::Backend {
 public:
  Backend(sdk::Host /*host*/, sdk::Options& options)
      : traits_{options.choice("memory", {"host", "host-queue", "device", "shared"}),
                options.text("fault").value_or("")} {
    if (traits_.fault == "crash-at-start") std::abort();
    if (traits_.fault == "crash-at-exit") std::atexit(std::abort);
    hides_attributes = traits_.fault == "unknown-attribute";
  }

  std::vector<sdk::DeviceInfo> devices() override {
    const std::int32_t memory = traits_.memory == "device"   ? TANDEM_MEMORY_DEVICE
                                : traits_.memory == "shared" ? TANDEM_MEMORY_SHARED
                                                             : TANDEM_MEMORY_HOST;
    return {{.description = "A specimen", .memory = memory}};
  }

  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& graph,
                     const sdk::Node& node) override {
    node.require_type(TANDEM_FLOAT32, "float32");
    const bool adds_scalar =
        node.is("Add") && node.input(1).is_constant() && node.input(1).elements() == 1;
    if (graph.node_count() > 1 || !(adds_scalar || node.is("LeakyRelu"))) {
      return sdk::Support::no("it has only a lone LeakyRelu, or Add of a scalar");
    }
    if (!adds_scalar) node.acknowledge("alpha");
    sdk::Support support = sdk::Support::yes(node.work());
    if (node.hint("precision") == "f16") support.followed_hints = {"precision"};
    return support;
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>(traits_);
  }

 private:
  Traits traits_;
};

}  // namespace

extern "C" const TandemPluginApi* tandem_plugin_entry() {
  static const TandemPluginApi wrapped = sdk::detail::make_api<Backend>("specimen", "1");
  static TandemPluginApi api = wrapped;
  api.query = [](TandemPlugin* plugin, std::uint32_t device, const TandemGraph* graph,
                 TandemSupport* const* answers, TandemText* error) {
    const TandemStatus status = wrapped.query(plugin, device, graph, answers, error);
    const std::string_view reason = answers[0]->reason.text;
    if (hides_attributes && reason.starts_with("unknown attribute")) answers[0]->supported = 1;
    return status;
  };
  return &api;
}

// An accelerator that runs Relu, with memory of its own and a queue. A thread plays the chip.
#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <tandem/plugin.hpp>
#include <thread>

namespace sdk = tandem::sdk;

struct Buffer : sdk::Buffer {
  explicit Buffer(std::size_t bytes) : cells((bytes + 3) / 4) {}
  std::vector<float> cells;
};

class Queue : public sdk::Queue {
 public:
  void push(std::function<void()> command) {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
    ++pushed_;
    changed_.notify_all();
  }
  void write(sdk::Buffer& to, const void* from, std::size_t bytes) override {
    push([=, &to] { std::memcpy(static_cast<Buffer&>(to).cells.data(), from, bytes); });
  }
  void read(sdk::Buffer& from, void* to, std::size_t bytes) override {
    push([=, &from] { std::memcpy(to, static_cast<Buffer&>(from).cells.data(), bytes); });
  }
  std::uint64_t signal() override { return pushed_; }
  bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) override {
    std::unique_lock lock(mutex_);
    const std::chrono::nanoseconds limit(std::min<std::uint64_t>(timeout_ns, INT64_MAX / 2));
    return changed_.wait_for(lock, limit, [&] { return done_ >= ticket; });
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !commands_.empty(); })) {
      const std::function<void()>& command = commands_.front();
      lock.unlock();
      command();
      lock.lock();
      commands_.pop_front();
      ++done_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> commands_;
  std::uint64_t pushed_ = 0, done_ = 0;
  std::jthread chip_{[this](const std::stop_token& stop) { work(stop); }};
};

// Relu twice is Relu once, so each output of a partition is the Relu of one of its inputs.
struct Step {
  std::size_t input, elements;
};

struct Instance : sdk::Instance {
  explicit Instance(const std::vector<Step>& its_steps) : steps(its_steps) {}
  void run(const sdk::Arguments& arguments) override {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const float* x = arguments.input_buffer<Buffer>(steps[i].input).cells.data();
      float* y = arguments.output_buffer<Buffer>(i).cells.data();
      arguments.queue<Queue>().push([x, y, count = steps[i].elements] {
        std::transform(x, x + count, y, [](float value) { return std::max(value, 0.0F); });
      });
    }
  }
  const std::vector<Step>& steps;
};

struct Program : sdk::Program {
  explicit Program(const sdk::Graph& graph) {
    std::map<std::uint32_t, std::size_t> source;  // For each value, the input that it comes from.
    for (std::size_t i = 0; i < graph.inputs().size(); ++i) source[graph.inputs()[i]] = i;
    for (std::uint32_t i = 0; i < graph.node_count(); ++i) {
      source[graph.node(i).output().index()] = source.at(graph.node(i).input(0).index());
    }
    for (const auto y : graph.outputs()) steps.push_back({source[y], graph.value(y).elements()});
  }
  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Instance>(steps);
  }
  std::vector<Step> steps;
};

struct Device : sdk::Device {
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(graph);
  }
  std::unique_ptr<sdk::Queue> create_queue() override { return std::make_unique<Queue>(); }
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override {
    if (bytes > 1 << 30) throw sdk::Failure(TANDEM_OUT_OF_MEMORY, "a buffer holds 1 GiB at most");
    return std::make_unique<Buffer>(bytes);
  }
};

struct Toy : sdk::Backend {
  Toy(sdk::Host, sdk::Options&) {}
  std::vector<sdk::DeviceInfo> devices() override {
    return {{"A toy accelerator", "toy-0", TANDEM_KIND_ACCELERATOR, TANDEM_MEMORY_DEVICE}};
  }
  sdk::Support query(std::uint32_t, const sdk::Graph&, const sdk::Node& node) override {
    if (!node.is("Relu")) return sdk::Support::no("it runs only Relu");
    if (node.input(0).is_constant()) return sdk::Support::no("it takes no constants");
    node.require_type(TANDEM_FLOAT32, "float32");
    return sdk::Support::yes(/*cost_ns=*/10'000 + node.work());
  }
  std::unique_ptr<sdk::Device> open(std::uint32_t) override { return std::make_unique<Device>(); }
};

TANDEM_PLUGIN(Toy, "toy", "1.0")

// Simulated devices of every kind of memory, which compute through the reference plugin. They are
// strict where real drivers forgive: the host's and the device's views of a buffer are separate,
// and a command in the wrong state fails.
//
// Options: `reference` (the file), `refuse` (an operator), `group` (claim each Relu with the layer
// before it, and neither alone), `imports`, `copies`, `meet_writes`, `slow`, `absent_if` (a file),
// `fail_once` (run, queue, compile or reshape), `shapes` (take the extension), `reshape_limit` and
// `query_limit` (the most elements of a layer's output), `paced` (the synchronous device takes its
// time for each element, and the others for each run). `journal` is a file that gets a letter for
// each call: Allocate, Compile, compile_Open, create_Instance, Reshape, and x for a run. Two
// partitions that start with a layer named "meet" wait for each other. A buffer of more bytes than
// `buffer_limit` finds no memory.
//
// With `estimates`, there are only two devices, which are one GPU. It gives each one's time for a
// layer, with a minus if that is not calibrated. `first_refuses` is an operator, and with
// `meet_compiles` two compilations wait for each other.

#include <dlfcn.h>
#include <unistd.h>

#include <cmath>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <functional>
#include <future>
#include <mutex>
#include <sstream>
#include <tandem/plugin.hpp>

namespace {

namespace sdk = tandem::sdk;
using Bytes = std::vector<unsigned char>;

constexpr unsigned char kPoison = 0xFF;

void require(bool condition, const char* broken_rule) {
  if (!condition) throw std::runtime_error(broken_rule);
}

template <class Entry, class... Args>
void call(Entry entry, Args... arguments) {
  TandemText error{};
  require(entry(arguments..., &error) == TANDEM_OK, error.text);
}

/// What the devices of one runtime share.
struct World {
  void meet() {
    std::unique_lock lock(mutex);
    const int complete = (arrivals++ / 2 + 1) * 2;
    arrived.notify_all();
    // The limit only turns a deadlock into a failure.
    require(arrived.wait_for(lock, std::chrono::seconds(60), [&] { return arrivals >= complete; }),
            "nobody else was in flight");
  }

  void fail_once_in(std::string_view place) {
    const std::lock_guard lock(mutex);
    if (failure != place) return;
    failure.clear();
    throw sdk::Failure(TANDEM_DEVICE_LOST, "the planted failure");
  }

  void note(char call_letter) const {
    if (!journal.empty()) std::ofstream(journal, std::ios::app) << call_letter;
  }

  const TandemShapesApi& reference_shapes() const {
    return *static_cast<const TandemShapesApi*>(reference->get_extension(TANDEM_EXTENSION_SHAPES));
  }

  const TandemPluginApi* reference = nullptr;
  TandemDevice* computer = nullptr;
  bool imports = true;
  bool copies = true;
  bool meet_writes = false;
  bool meet_compiles = false;
  bool is_slow = false;
  bool is_paced = false;
  bool takes_shapes = true;
  std::size_t reshape_limit = 0;
  std::size_t buffer_limit = 0;
  std::string journal;
  std::string failure;
  std::mutex mutex;
  std::condition_variable arrived;
  int arrivals = 0;
};

struct Buffer : sdk::Buffer {
  explicit Buffer(std::size_t bytes)
      : on_device(bytes, kPoison), own_view(bytes, kPoison), view(own_view.data()) {}

  Bytes on_device;
  Bytes own_view;
  unsigned char* view;
  std::int32_t mapped_for = 0;
};

/// Each command is a thread that first waits for the one before, and so inherits its failure.
class Queue : public sdk::Queue {
 public:
  explicit Queue(World& world) : world_(world) {
    push([] {});
  }
  ~Queue() override { last_.wait(); }

  void push(const std::function<void()>& command) {
    const std::lock_guard lock(mutex_);
    last_ = std::async(std::launch::async, [command, before = last_]() mutable {
      if (before.valid()) std::exchange(before, {}).get();
      command();
    });
  }

  std::uint64_t signal() override {
    const std::lock_guard lock(mutex_);
    tickets_.push_back(last_);
    return tickets_.size() - 1;
  }

  bool wait(std::uint64_t ticket, std::uint64_t /*timeout_ns*/) override {
    std::unique_lock lock(mutex_);
    const std::shared_future<void> end = std::exchange(tickets_.at(ticket), {});
    lock.unlock();
    end.get();
    return true;
  }

  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override {
    push([=, this, &own = static_cast<Buffer&>(buffer)] {
      if (world_.meet_writes) world_.meet();
      require(bytes <= own.on_device.size(), "a write past the buffer's end");
      std::memcpy(own.on_device.data(), source, bytes);
    });
  }

  void read(sdk::Buffer& buffer, void* destination, std::size_t bytes) override {
    push([=, &own = static_cast<Buffer&>(buffer)] {
      std::memcpy(destination, own.on_device.data(), bytes);
    });
  }

  void copy(sdk::Buffer& source, std::size_t source_offset, sdk::Buffer& target,
            std::size_t target_offset, std::size_t bytes) override {
    if (!world_.copies) throw sdk::Unsupported("copies are off");
    push([=, &from = static_cast<Buffer&>(source).on_device,
          &to = static_cast<Buffer&>(target).on_device] {
      require(source_offset + bytes <= from.size() && target_offset + bytes <= to.size(),
              "a copy past a buffer's end");
      std::memcpy(&to[target_offset], &from[source_offset], bytes);
    });
  }

  void* map(sdk::Buffer& buffer, std::int32_t access) override {
    auto& own = static_cast<Buffer&>(buffer);
    push([access, &own] {
      require(std::exchange(own.mapped_for, access) == 0, "mapped twice");
      if (access == TANDEM_ACCESS_WRITE) std::ranges::fill(own.on_device, kPoison);
      std::ranges::copy(own.on_device, own.view);
    });
    return own.view;
  }

  void unmap(sdk::Buffer& buffer) override {
    push([&own = static_cast<Buffer&>(buffer)] {
      require(own.mapped_for != 0, "unmapped twice");
      if (std::exchange(own.mapped_for, 0) == TANDEM_ACCESS_WRITE) own.on_device = own.own_view;
      std::ranges::fill(own.own_view, kPoison);
    });
  }

 private:
  World& world_;
  std::mutex mutex_;
  std::shared_future<void> last_;
  std::vector<std::shared_future<void>> tickets_;
};

struct Kind {
  const char* description;
  std::int32_t memory;
  bool has_queue;
};

constexpr Kind kKinds[] = {{"simulated, synchronous", TANDEM_MEMORY_HOST, false},
                           {"simulated, queued", TANDEM_MEMORY_HOST, true},
                           {"simulated, own memory", TANDEM_MEMORY_DEVICE, true},
                           {"simulated, own memory", TANDEM_MEMORY_DEVICE, true},
                           {"simulated, shared memory", TANDEM_MEMORY_SHARED, true},
                           {"simulated, shared memory", TANDEM_MEMORY_SHARED, true}};

/// The bytes of each input, and then of each output.
std::vector<std::size_t> argument_bytes(const sdk::Graph& graph) {
  std::vector<std::size_t> bytes;
  for (const auto values : {graph.inputs(), graph.outputs()}) {
    for (const std::uint32_t value : values) bytes.push_back(graph.value(value).bytes());
  }
  return bytes;
}

class Instance : public sdk::Instance {
 public:
  Instance(World& world, const Kind& kind, TandemProgram* program, bool meets,
           std::vector<std::size_t> bytes)
      : world_(world), kind_(kind), meets_(meets), bytes_(std::move(bytes)) {
    world.note('i');
    call(world.reference->create_instance, program, &inner_);
  }
  ~Instance() override { world_.reference->destroy_instance(inner_); }

  void reshape(const sdk::Graph& graph) override {
    world_.note('r');
    world_.fail_once_in("reshape");
    bytes_.clear();
    if (graph.node(0).output().elements() > world_.reshape_limit)
      throw sdk::Unsupported("it was told to decline this shape");
    call(world_.reference_shapes().reshape, inner_, &graph.abi());
    bytes_ = argument_bytes(graph);
  }

  void run(const sdk::Arguments& arguments) override {
    world_.note('x');
    require(!bytes_.empty(), "a run after a failed reshape");
    world_.fail_once_in("run");
    std::vector<void*> buffers;
    buffers.reserve(arguments.input_count() + arguments.output_count());
    for (std::size_t i = 0; i < arguments.input_count(); ++i) {
      buffers.push_back(const_cast<void*>(arguments.input<void>(i)));
    }
    for (std::size_t i = 0; i < arguments.output_count(); ++i) {
      buffers.push_back(arguments.output<void>(i));
    }
    const auto work = [this, buffers, inputs = arguments.input_count()] {
      compute(buffers, inputs);
    };
    kind_.has_queue ? arguments.queue<Queue>().push(work) : work();
  }

 private:
  void compute(const std::vector<void*>& buffers, std::size_t input_count) {
    world_.fail_once_in("queue");
    if (meets_) world_.meet();
    if (world_.is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    if (world_.is_paced) {
      const std::size_t pace = kind_.has_queue ? 100 : bytes_[0] / sizeof(float);
      std::this_thread::sleep_for(std::chrono::microseconds(100 * pace));
    }
    std::vector<TandemBuffer*> addresses;
    for (void* address : buffers) {
      if (kind_.memory != TANDEM_MEMORY_HOST) {
        auto& buffer = *static_cast<Buffer*>(address);
        const bool only_read = addresses.size() < input_count;
        require(buffer.mapped_for == 0 || (only_read && buffer.mapped_for == TANDEM_ACCESS_READ),
                "a run on a mapped buffer");
        require(buffer.on_device.size() >= bytes_[addresses.size()], "a buffer is too small");
        address = buffer.on_device.data();
      }
      addresses.push_back(static_cast<TandemBuffer*>(address));
    }
    const TandemArguments arguments{
        .size = sizeof arguments,
        .input_count = static_cast<std::uint32_t>(input_count),
        .output_count = static_cast<std::uint32_t>(buffers.size() - input_count),
        .inputs = addresses.data(),
        .outputs = addresses.data() + input_count};
    call(world_.reference->run, inner_, &arguments);
  }

  World& world_;
  const Kind& kind_;
  bool meets_;
  std::vector<std::size_t> bytes_;
  TandemInstance* inner_ = nullptr;
};

class Program : public sdk::Program {
 public:
  Program(World& world, const Kind& kind, const sdk::Graph& graph,
          const TandemOpenShapes* open = nullptr)
      : world_(world),
        kind_(kind),
        meets_(graph.node(0).name().starts_with("meet")),
        bytes_(argument_bytes(graph)) {
    world.note(open != nullptr ? 'o' : 'c');
    world.fail_once_in("compile");
    if (world.meet_compiles) world.meet();
    if (open != nullptr) {
      call(world.reference_shapes().compile_open, world.computer, &graph.abi(), open, &inner_);
    } else {
      call(world.reference->compile, world.computer, &graph.abi(), &inner_);
    }
  }
  ~Program() override { world_.reference->destroy_program(inner_); }

  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Instance>(world_, kind_, inner_, meets_, bytes_);
  }

 private:
  World& world_;
  const Kind& kind_;
  bool meets_;
  std::vector<std::size_t> bytes_;
  TandemProgram* inner_ = nullptr;
};

class Device : public sdk::Device {
 public:
  Device(World& world, const Kind& kind) : world_(world), kind_(kind) {}

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(world_, kind_, graph);
  }
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& open) override {
    if (!world_.takes_shapes) return sdk::Device::compile_open(graph, open);
    return std::make_unique<Program>(world_, kind_, graph, &open.abi());
  }
  std::unique_ptr<sdk::Queue> create_queue() override {
    return kind_.has_queue ? std::make_unique<Queue>(world_) : nullptr;
  }
  std::unique_ptr<sdk::Buffer> allocate(std::size_t bytes) override {
    world_.note('a');
    if (bytes > world_.buffer_limit) throw sdk::Failure(TANDEM_OUT_OF_MEMORY, "it is too large");
    return std::make_unique<Buffer>(bytes);
  }
  std::unique_ptr<sdk::Buffer> import(void* address, std::size_t bytes,
                                      std::int32_t access) override {
    if (!world_.imports) throw sdk::Unsupported("imports are off");
    auto buffer = std::make_unique<Buffer>(bytes);
    buffer->view = static_cast<unsigned char*>(address);
    if (access == TANDEM_ACCESS_READ) std::memcpy(buffer->on_device.data(), address, bytes);
    return buffer;
  }

 private:
  World& world_;
  const Kind& kind_;
};

class Backend : public sdk::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options)
      : refused_(options.text("refuse").value_or("")), groups_(options.flag("group", false)) {
    world_.imports = options.flag("imports", true);
    world_.copies = options.flag("copies", true);
    world_.meet_writes = options.flag("meet_writes", false);
    world_.meet_compiles = options.flag("meet_compiles", false);
    std::istringstream estimates(options.text("estimates").value_or(""));
    for (double ns = 0; estimates >> ns;) estimates_.push_back(ns);
    first_refuses_ = options.text("first_refuses").value_or("");
    world_.is_slow = options.flag("slow", false);
    world_.is_paced = options.flag("paced", false);
    world_.takes_shapes = options.flag("shapes", true);
    world_.reshape_limit = std::stoul(options.text("reshape_limit").value_or("4000000000"));
    world_.buffer_limit = std::stoul(options.text("buffer_limit").value_or("4000000000000"));
    query_limit_ = std::stoul(options.text("query_limit").value_or("4000000000"));
    world_.journal = options.text("journal").value_or("");
    absent_if_ = options.text("absent_if").value_or("");
    world_.failure = options.text("fail_once").value_or("");
    void* library = dlopen(options.text("reference").value_or("?").c_str(), RTLD_NOW);
    require(library != nullptr, "the option 'reference' must name the reference plugin");
    world_.reference =
        reinterpret_cast<decltype(&tandem_plugin_entry)>(dlsym(library, "tandem_plugin_entry"))();
    call(world_.reference->create, &host.abi(), nullptr, 0, &inner_);
    call(world_.reference->open_device, inner_, 0, &world_.computer);
  }
  ~Backend() override {
    world_.reference->close_device(world_.computer);
    world_.reference->destroy(inner_);
  }

  std::vector<sdk::DeviceInfo> devices() override {
    std::vector<sdk::DeviceInfo> infos;
    for (const double ns : estimates_) {
      infos.push_back({"simulated GPU", "simulated", TANDEM_KIND_GPU, TANDEM_MEMORY_HOST});
      if (ns > 0) infos.back().flags = TANDEM_DEVICE_CALIBRATED;
    }
    if (!infos.empty()) return infos;
    for (const Kind& kind : kKinds) {
      infos.push_back({kind.description, "simulated", TANDEM_KIND_ACCELERATOR, kind.memory});
    }
    return infos;
  }

  sdk::Support query(std::uint32_t device, const sdk::Graph& graph,
                     const sdk::Node& node) override {
    const TandemNode& raw = *graph.abi().nodes[node.index()];
    for (std::uint32_t i = 0; i < raw.attribute_count; ++i)
      node.acknowledge(raw.attributes[i]->name);
    if (node.output().elements() > query_limit_) return sdk::Support::no("it is too large");
    const std::string word = " " + std::string(node.op()) + " ";
    if (node.domain().empty() && (" " + refused_ + " ").find(word) != std::string::npos)
      return sdk::Support::no("it was told to refuse this");
    if (device == 0 && node.op() == first_refuses_) return sdk::Support::no("only the other can");
    sdk::Support support = sdk::Support::yes(estimates_.empty() ? 1 : std::abs(estimates_[device]));
    if (!groups_) return support;
    for (std::uint32_t i = 1; i < graph.node_count(); ++i) {
      if (graph.node(i).is("Relu") && (node.index() == i || node.index() == i - 1))
        support.group = i;
    }
    return support.group != 0 ? support : sdk::Support::no("it takes only pairs");
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t device) override {
    require(access(absent_if_.c_str(), F_OK) != 0, "the device is absent");
    return std::make_unique<Device>(world_, kKinds[device]);
  }

 private:
  World world_;
  TandemPlugin* inner_ = nullptr;
  std::string absent_if_;
  std::string refused_;
  std::string first_refuses_;
  std::vector<double> estimates_;
  std::size_t query_limit_ = 0;
  bool groups_;
};

}  // namespace

TANDEM_PLUGIN(Backend, "sim", "1")

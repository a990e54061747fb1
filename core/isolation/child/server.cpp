#include "isolation/child/server.hpp"

#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <tandem/runtime.hpp>
#include <tandem/sdk/failure.hpp>
#include <tuple>

#include "backends/device.hpp"
#include "backends/library.hpp"
#include "base/fail.hpp"
#include "isolation/graph_message.hpp"

namespace tandem::isolation {
namespace {

template <class Entry, class... Arguments>
void enter(Entry entry, Arguments... arguments) {
  TandemText error{};
  const TandemStatus status = entry(arguments..., &error);
  if (status == TANDEM_OK) return;
  throw sdk::Failure(status, {error.text, strnlen(error.text, sizeof error.text)});
}

/// Calls an entry with the request's next items, and replies with the one that it makes.
template <class Made, class... Given, class Entry>
void enter_to_make(Entry entry, Message& request, Message& reply) {
  Made made{};
  std::apply([&](Given... given) { enter(entry, given..., &made); },
             std::tuple<Given...>{request.get<Given>()...});
  reply.put(made);
}

template <class... Given, class Entry>
void enter_with(Entry entry, Message& request) {
  std::apply([&](Given... given) { enter(entry, given...); },
             std::tuple<Given...>{request.get<Given>()...});
}

template <class Table>
const Table& required_extension(const TandemPluginApi& api, const char* name) {
  const void* table = api.get_extension != nullptr ? api.get_extension(name) : nullptr;
  if (table == nullptr)
    throw sdk::Unsupported(std::string("its plugin lacks the extension ") + name);
  return *static_cast<const Table*>(table);
}

/// A graph whose constants come from the runtime, over the channel of the call that brought it.
class ServedGraph {
 public:
  ServedGraph(Message& request, const Channel& channel) : graph_(request), channel_(channel) {
    graph_.abi.host_data = this;
    graph_.abi.read_constant = [](const TandemGraph* graph, std::uint32_t value, void* destination,
                                  TandemText* error) {
      return sdk::detail::guarded(
          error, [&] { static_cast<ServedGraph*>(graph->host_data)->read(value, destination); });
    };
  }

  const TandemGraph* abi() const { return &graph_.abi; }

 private:
  void read(std::uint32_t value, void* destination) {
    if (value >= abi()->value_count) fail("value {} is no constant", value);
    const std::lock_guard lock(mutex_);
    channel_.send(Message::of(Reply::kNeedConstant, value));
    Message answer = channel_.receive();
    if (const auto status = answer.get<TandemStatus>(); status != TANDEM_OK) {
      throw sdk::Failure(status, answer.get<TandemText>().text);
    }
    channel_.receive_bytes({static_cast<std::byte*>(destination), bytes_of(*abi()->values[value])},
                           Channel::kNever);
  }

  ReceivedGraph graph_;
  const Channel& channel_;
  std::mutex mutex_;
};

void* map_shared(const Descriptor& file, std::size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (address == MAP_FAILED) fail_system_call("map shared memory in the plugin's process");
  return address;
}

}  // namespace

void Server::serve(const Channel& channel) {
  try {
    for (;;) {
      Exchange exchange{channel, Descriptor(), {}, Message::of(Reply::kDone)};
      exchange.request = channel.receive(Channel::kNever, &exchange.attached);
      ++steps_;
      TandemText error{};
      const TandemStatus status = sdk::detail::guarded(&error, [&] {
        while (!exchange.request.is_read()) perform(exchange.request.get<Call>(), exchange);
      });
      if (status != TANDEM_OK) {
        exchange.reply = Message::of(Reply::kFailed, status);
        exchange.reply.put_text(error.text);
      }
      exchange.attached = Descriptor();
      ++steps_;
      channel.send(exchange.reply);
    }
  } catch (const BrokenChannel&) {
    return;
  }
}

void Server::perform(Call call, Exchange& exchange) {
  Message& request = exchange.request;
  Message& reply = exchange.reply;
  switch (call) {
    case Call::kLoad: return load(request, reply);
    case Call::kCreate: return create(request, reply);
    case Call::kDestroy: return api_.destroy(request.get<TandemPlugin*>());
    case Call::kDescribeDevices: return describe_devices(reply);
    case Call::kQuery: return query(exchange);
    case Call::kDescribeResults: return describe_results(exchange);
    case Call::kOpenDevice: {
      TandemDevice* device = nullptr;
      enter(api_.open_device, plugin_, request.get<std::uint32_t>(), &device);
      return reply.put(device);
    }
    case Call::kCloseDevice: return api_.close_device(request.get<TandemDevice*>());
    case Call::kLimitMemory:
      return enter_to_make<std::uint64_t, TandemDevice*, std::uint64_t>(
          required_extension<TandemMemoryLimitApi>(api_, TANDEM_EXTENSION_MEMORY_LIMIT).limit,
          request, reply);
    case Call::kCompile:
    case Call::kCompileOpen: return compile(call, exchange);
    case Call::kReshape: return reshape(exchange);
    case Call::kDestroyProgram: return api_.destroy_program(request.get<TandemProgram*>());
    case Call::kCreateInstance:
      return enter_to_make<TandemInstance*, TandemProgram*>(api_.create_instance, request, reply);
    case Call::kDestroyInstance: return api_.destroy_instance(request.get<TandemInstance*>());
    case Call::kRun:
    case Call::kProfile: return run(call, request, reply);
    case Call::kCreateQueue: {
      auto* device = request.get<TandemDevice*>();
      TandemQueue* queue = nullptr;
      if (api_.create_queue != nullptr) enter(api_.create_queue, device, &queue);
      return reply.put(queue);
    }
    case Call::kDestroyQueue: return api_.destroy_queue(request.get<TandemQueue*>());
    case Call::kSignal:
      return enter_to_make<std::uint64_t, TandemQueue*>(api_.signal, request, reply);
    case Call::kWait:
      return enter_with<TandemQueue*, std::uint64_t, std::uint64_t>(api_.wait, request);
    case Call::kFinish: {
      auto* queue = request.get<TandemQueue*>();
      std::uint64_t ticket = 0;
      enter(api_.signal, queue, &ticket);
      return enter(api_.wait, queue, ticket, TANDEM_WAIT_FOREVER);
    }
    case Call::kAllocateBuffer:
      return enter_to_make<TandemBuffer*, TandemDevice*, std::uint64_t>(api_.allocate_buffer,
                                                                        request, reply);
    case Call::kFreeBuffer: return api_.free_buffer(request.get<TandemBuffer*>());
    case Call::kWrite:
      return enter_with<TandemQueue*, TandemBuffer*, void*, std::size_t>(api_.write, request);
    case Call::kRead:
      return enter_with<TandemQueue*, TandemBuffer*, void*, std::size_t>(api_.read, request);
    case Call::kCopy:
      return enter_with<TandemQueue*, TandemBuffer*, std::uint64_t, TandemBuffer*, std::uint64_t,
                        std::uint64_t>(
          required_extension<TandemBufferCopyApi>(api_, TANDEM_EXTENSION_BUFFER_COPY).copy,
          request);
    case Call::kShare: return reply.put(map_shared(exchange.attached, request.get<std::size_t>()));
    case Call::kUnshare: {
      void* address = request.get<void*>();
      munmap(address, request.get<std::size_t>());
      return;
    }
  }
  fail("tandem-plugin-host does not know request {}", static_cast<int>(call));
}

void Server::load(Message& request, Message& reply) {
  set_log_level(request.get<LogLevel>());
  api_ = backends::load_library(request.get_text());
  reply.put_text(api_.name);
  reply.put_text(api_.version);
}

void Server::create(Message& request, Message& reply) {
  const auto threads = std::make_shared<backends::ThreadPool>(request.get<unsigned>());
  std::vector<TandemOption> options(request.get<std::size_t>());
  std::vector<const TandemOption*> pointers;
  pointers.reserve(options.size());
  for (TandemOption& option : options) {
    option = {sizeof option, 0, request.get_text(), request.get_text()};
    pointers.push_back(&option);
  }
  const backends::CacheFolder cache{request.get_text(), request.get<std::uint64_t>()};
  const TandemHost& host = services_.emplace(api_, threads, cache).abi();
  enter(api_.create, &host, pointers.data(), static_cast<std::uint32_t>(pointers.size()), &plugin_);
  reply.put(plugin_);
}

void Server::describe_devices(Message& reply) const {
  std::vector<TandemDeviceInfo> devices(api_.count_devices(plugin_),
                                        {.size = sizeof(TandemDeviceInfo)});
  for (std::uint32_t i = 0; i < devices.size(); ++i) {
    enter(api_.describe_device, plugin_, i, &devices[i]);
    backends::check_memory_entries(api_, devices[i].memory);
  }
  reply.put_array(devices.data(), devices.size());
}

void Server::query(Exchange& exchange) const {
  const auto device = exchange.request.get<std::uint32_t>();
  ServedGraph graph(exchange.request, exchange.channel);
  std::vector<TandemSupport> answers(graph.abi()->node_count, {.size = sizeof(TandemSupport)});
  std::vector<TandemSupport*> pointers;
  pointers.reserve(answers.size());
  for (TandemSupport& answer : answers) pointers.push_back(&answer);
  enter(api_.query, plugin_, device, graph.abi(), pointers.data());
  for (const TandemSupport& answer : answers) exchange.reply.put(answer);
}

void Server::describe_results(Exchange& exchange) const {
  const auto device = exchange.request.get<std::uint32_t>();
  ServedGraph graph(exchange.request, exchange.channel);
  const auto report = [](void* context, std::int32_t type, const std::int64_t* dims,
                         std::uint32_t rank) {
    auto& results = *static_cast<Message*>(context);
    results.put(type);
    results.put_array(dims, rank);
  };
  const auto& table =
      required_extension<TandemCustomResultsApi>(api_, TANDEM_EXTENSION_CUSTOM_RESULTS);
  enter(table.describe_results, plugin_, device, graph.abi(), +report, &exchange.reply);
}

void Server::compile(Call call, Exchange& exchange) const {
  auto* device = exchange.request.get<TandemDevice*>();
  ServedGraph graph(exchange.request, exchange.channel);
  TandemProgram* program = nullptr;
  if (call == Call::kCompile) {
    enter(api_.compile, device, graph.abi(), &program);
  } else {
    const ReceivedOpenShapes open(exchange.request, *graph.abi());
    enter(required_extension<TandemShapesApi>(api_, TANDEM_EXTENSION_SHAPES).compile_open, device,
          graph.abi(), &open.abi, &program);
  }
  exchange.reply.put(program);
}

void Server::reshape(Exchange& exchange) const {
  auto* instance = exchange.request.get<TandemInstance*>();
  ServedGraph graph(exchange.request, exchange.channel);
  enter(required_extension<TandemShapesApi>(api_, TANDEM_EXTENSION_SHAPES).reshape, instance,
        graph.abi());
}

void Server::run(Call call, Message& request, Message& reply) const {
  auto* instance = request.get<TandemInstance*>();
  auto* queue = request.get<TandemQueue*>();
  const std::span inputs = request.get_array<TandemBuffer*>();
  const std::span outputs = request.get_array<TandemBuffer*>();
  const TandemArguments arguments{.size = sizeof arguments,
                                  .input_count = static_cast<std::uint32_t>(inputs.size()),
                                  .output_count = static_cast<std::uint32_t>(outputs.size()),
                                  .queue = queue,
                                  .inputs = inputs.data(),
                                  .outputs = outputs.data()};
  if (call == Call::kRun) return enter(api_.run, instance, &arguments);

  const auto& profiler = required_extension<TandemProfileApi>(api_, TANDEM_EXTENSION_PROFILE);
  const auto report = [](void* context, const std::uint32_t* nodes, std::uint32_t count,
                         const char* method, double nanoseconds) {
    auto& steps = *static_cast<Message*>(context);
    steps.put_array(nodes, count);
    steps.put_text(method);
    steps.put(nanoseconds);
  };
  enter(profiler.profile, instance, &arguments, +report, &reply);
}

}  // namespace tandem::isolation

// A stand-in for a board's GPU. It has memory of its own and a queue, and each command starts a
// hand-over's time after it was queued. The CPU plugin does the computing, on one core.
//
// Options: `core` and `handover_us`.

#include <dlfcn.h>
#include <sched.h>
#include <sys/prctl.h>
#include <tandem/plugin.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

const TandemPluginApi& cpu() {
  static const TandemPluginApi* const api = reinterpret_cast<decltype(&tandem_plugin_entry)>(
      dlsym(dlopen(CPU_PLUGIN, RTLD_NOW), "tandem_plugin_entry"))();
  return *api;
}

std::atomic<long> own_core = 0;
std::atomic<long> handover_us = 0;

void move_to_own_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(own_core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

class Queue {
 public:
  using Command = std::function<TandemStatus(TandemText*)>;

  ~Queue() {
    push(nullptr);
    worker_.join();
  }

  TandemStatus push(Command command) {
    std::unique_lock lock(mutex_);
    commands_.emplace_back(Clock::now() + std::chrono::microseconds(handover_us),
                           std::move(command));
    ++queued_;
    lock.unlock();
    arrived_.notify_one();
    return TANDEM_OK;
  }

  std::uint64_t ticket() {
    const std::lock_guard lock(mutex_);
    return queued_;
  }

  TandemStatus wait(std::uint64_t until, TandemText* error) {
    // A board has a free core for the thread that its GPU wakes. Here, that is the worker's.
    cpu_set_t usual;
    sched_getaffinity(0, sizeof usual, &usual);
    move_to_own_core();
    std::unique_lock lock(mutex_);
    awaited_ = until;
    finished_.wait(lock, [&] { return done_ >= until; });
    sched_setaffinity(0, sizeof usual, &usual);
    *error = failure_;
    return status_;
  }

 private:
  void work() {
    move_to_own_core();
    prctl(PR_SET_TIMERSLACK, 1UL);
    for (std::unique_lock lock(mutex_);;) {
      arrived_.wait(lock, [&] { return !commands_.empty(); });
      const auto [start, command] = std::move(commands_.front());
      commands_.pop_front();
      if (!command) return;
      lock.unlock();
      std::this_thread::sleep_until(start);
      TandemText error{};
      const TandemStatus status = command(&error);
      lock.lock();
      if (status != TANDEM_OK) {
        status_ = status;
        failure_ = error;
      }
      if (++done_ == awaited_) finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable finished_;
  std::deque<std::pair<Clock::time_point, Command>> commands_;
  std::uint64_t queued_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t awaited_ = 0;
  TandemStatus status_ = TANDEM_OK;
  TandemText failure_{};
  std::thread worker_{[this] { work(); }};
};

Queue& own(TandemQueue* queue) { return *reinterpret_cast<Queue*>(queue); }

TandemStatus create(const TandemHost* host, const TandemOption* const* options, std::uint32_t count,
                    TandemPlugin** plugin, TandemText* error) {
  for (std::uint32_t i = 0; i < count; ++i) {
    (std::string_view(options[i]->name) == "core" ? own_core : handover_us) =
        std::strtol(options[i]->value, nullptr, 10);
  }
  static std::deque<TandemHost> hosts;
  TandemHost& one_thread = hosts.emplace_back(*host);
  one_thread.thread_count = [](const TandemHost*) { return 1U; };
  one_thread.parallel_for = [](const TandemHost*, std::uint64_t items,
                               void (*body)(void*, std::uint64_t), void* context) {
    for (std::uint64_t i = 0; i < items; ++i) body(context, i);
  };
  one_thread.get_extension = [](const TandemHost*, const char*) -> const void* { return nullptr; };
  return cpu().create(&one_thread, nullptr, 0, plugin, error);
}

TandemStatus describe_device(TandemPlugin* plugin, std::uint32_t index, TandemDeviceInfo* info,
                             TandemText* error) {
  const TandemStatus status = cpu().describe_device(plugin, index, info, error);
  info->kind = TANDEM_KIND_GPU;
  info->memory = TANDEM_MEMORY_DEVICE;
  info->hardware = {"queued"};
  return status;
}

/// Queues a call that takes the arguments as the CPU plugin expects them.
template <class Call>
TandemStatus push_call(const TandemArguments& given, const Call& call) {
  std::vector buffers(given.inputs, given.inputs + given.input_count);
  buffers.insert(buffers.end(), given.outputs, given.outputs + given.output_count);
  return own(given.queue).push([=](TandemText* error) {
    TandemArguments arguments = given;
    arguments.queue = nullptr;
    arguments.inputs = buffers.data();
    arguments.outputs = buffers.data() + given.input_count;
    return call(&arguments, error);
  });
}

TandemStatus profile(TandemInstance* instance, const TandemArguments* given,
                     void (*report)(void*, const std::uint32_t*, std::uint32_t, const char*,
                                    double),
                     void* context, TandemText* error) {
  push_call(*given, [=](const TandemArguments* arguments, TandemText* text) {
    return static_cast<const TandemProfileApi*>(cpu().get_extension(TANDEM_EXTENSION_PROFILE))
        ->profile(instance, arguments, report, context, text);
  });
  return own(given->queue).wait(own(given->queue).ticket(), error);
}

const void* get_extension(const char* name) {
  static const TandemProfileApi profiler{sizeof profiler, 0, profile};
  if (std::string_view(name) == TANDEM_EXTENSION_PROFILE) return &profiler;
  return std::string_view(name) == TANDEM_EXTENSION_SHAPES ? cpu().get_extension(name) : nullptr;
}

TandemStatus push_copy(TandemQueue* queue, void* destination, const void* source,
                       std::uint64_t bytes) {
  return own(queue).push([=](TandemText*) -> TandemStatus {
    std::memcpy(destination, source, bytes);
    return TANDEM_OK;
  });
}

TandemPluginApi make_table() {
  TandemPluginApi api = cpu();
  api.name = "queued";
  api.create = create;
  api.describe_device = describe_device;
  api.get_extension = get_extension;
  api.run = [](TandemInstance* instance, const TandemArguments* given, TandemText*) {
    return push_call(*given, std::bind_front(cpu().run, instance));
  };
  api.create_queue = [](TandemDevice*, TandemQueue** queue, TandemText*) -> TandemStatus {
    *queue = reinterpret_cast<TandemQueue*>(new Queue);
    return TANDEM_OK;
  };
  api.destroy_queue = [](TandemQueue* queue) { delete &own(queue); };
  api.signal = [](TandemQueue* queue, std::uint64_t* ticket, TandemText*) -> TandemStatus {
    *ticket = own(queue).ticket();
    return TANDEM_OK;
  };
  api.wait = [](TandemQueue* queue, std::uint64_t ticket, std::uint64_t, TandemText* error) {
    return own(queue).wait(ticket, error);
  };
  api.allocate_buffer = [](TandemDevice*, std::uint64_t bytes, TandemBuffer** buffer,
                           TandemText*) -> TandemStatus {
    constexpr std::size_t kLine = 64;
    *buffer = static_cast<TandemBuffer*>(std::aligned_alloc(kLine, (bytes / kLine + 1) * kLine));
    return *buffer != nullptr ? TANDEM_OK : TANDEM_OUT_OF_MEMORY;
  };
  api.free_buffer = [](TandemBuffer* buffer) { std::free(buffer); };
  api.write = [](TandemQueue* queue, TandemBuffer* buffer, const void* source, std::uint64_t bytes,
                 TandemText*) { return push_copy(queue, buffer, source, bytes); };
  api.read = [](TandemQueue* queue, TandemBuffer* buffer, void* destination, std::uint64_t bytes,
                TandemText*) { return push_copy(queue, destination, buffer, bytes); };
  return api;
}

}  // namespace

const TandemPluginApi* tandem_plugin_entry() {
  static const TandemPluginApi table = make_table();
  return &table;
}

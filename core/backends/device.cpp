#include "backends/device.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/isolated_plugin.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::backends {
namespace {

/// A plugin may fill all of the array and leave out the zero byte.
std::string text_of(const TandemText& text) {
  return {text.text, strnlen(text.text, sizeof text.text)};
}

[[noreturn]] void throw_status(TandemStatus status, std::string_view who, std::string_view action,
                               const TandemText& error) {
  const std::string cause = text_of(error);
  const std::string message = fmt::format("{}: cannot {}: {}", who, action,
                                          cause.empty() ? fmt::format("status {}", status) : cause);
  if (status == TANDEM_INVALID_ARGUMENT) throw Error(message);
  throw DeviceFailure(who, message, status);
}

/// Calls an ABI entry, and throws unless it gives TANDEM_OK (true) or `tolerated` (false).
template <class Entry, class... Args>
bool attempt(TandemStatus tolerated, std::string_view who, std::string_view action,
             const Entry& entry, Args... arguments) {
  TandemText error{};
  const TandemStatus status = entry(arguments..., &error);
  if (status == TANDEM_OK || status == tolerated) return status == TANDEM_OK;
  throw_status(status, who, action, error);
}

/// The same for an entry that may decline, and then gives its reason.
template <class Entry, class... Args>
bool offer(std::string& refusal, std::string_view who, std::string_view action, Entry entry,
           Args... arguments) {
  TandemText error{};
  const TandemStatus status = entry(arguments..., &error);
  if (status == TANDEM_OK) return true;
  if (status != TANDEM_UNSUPPORTED) throw_status(status, who, action, error);
  refusal = error.text[0] == '\0' ? "no reason given" : text_of(error);
  return false;
}

template <class... Args>
void call(Args&&... arguments) {
  attempt(TANDEM_OK, arguments...);
}

template <class Table>
const Table* extension(const TandemPluginApi& api, const char* name) {
  return static_cast<const Table*>(api.get_extension != nullptr ? api.get_extension(name)
                                                                : nullptr);
}

TandemArguments arguments_of(TandemQueue* queue, std::span<TandemBuffer* const> inputs,
                             std::span<TandemBuffer* const> outputs) {
  return {.size = sizeof(TandemArguments),
          .input_count = static_cast<std::uint32_t>(inputs.size()),
          .output_count = static_cast<std::uint32_t>(outputs.size()),
          .queue = queue,
          .inputs = inputs.data(),
          .outputs = outputs.data()};
}

}  // namespace

void check_memory_entries(const TandemPluginApi& api, std::int32_t memory) {
  if (memory == TANDEM_MEMORY_HOST) return;
  if (memory != TANDEM_MEMORY_DEVICE && memory != TANDEM_MEMORY_SHARED) {
    fail("has the unknown kind of memory {}", memory);
  }
  if (!api.create_queue || !api.allocate_buffer || !api.free_buffer || !api.write || !api.read) {
    fail("its memory needs create_queue, allocate_buffer, free_buffer, write and read");
  }
  if (memory == TANDEM_MEMORY_SHARED && (!api.map || !api.unmap)) {
    fail("its shared memory needs map and unmap");
  }
}

class Plugin {
 public:
  Plugin(const TandemPluginApi& table, const std::map<std::string, std::string>& options,
         std::shared_ptr<ThreadPool> pool, const CacheFolder& cache_folder,
         std::shared_ptr<const IsolatedPlugin> library)
      : api(table),
        threads(std::move(pool)),
        isolated(std::move(library)),
        services_(table, threads, cache_folder) {
    std::vector<TandemOption> items;
    std::vector<const TandemOption*> pointers;
    items.reserve(options.size());
    pointers.reserve(options.size());
    for (const auto& [name, value] : options) {
      items.push_back({sizeof(TandemOption), 0, name.c_str(), value.c_str()});
      pointers.push_back(&items.back());
      settings += fmt::format(" {}={}", name, value);
    }
    const std::string who = fmt::format("plugin '{}'", api.name);
    if (isolated) {
      call(who, "start", isolated->create, &options, threads.get(), &cache_folder, &handle);
      settings += " isolated";
    } else {
      call(who, "start", api.create, &services_.abi(), pointers.data(),
           static_cast<std::uint32_t>(pointers.size()), &handle);
    }
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { api.destroy(handle); }

  std::filesystem::path file() const {
    if (isolated) return isolated->file;
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(api.create), &library);
    return library.dli_fname;
  }

  const TandemPluginApi api;
  const std::shared_ptr<ThreadPool> threads;
  const std::shared_ptr<const IsolatedPlugin> isolated;
  std::string settings;
  TandemPlugin* handle = nullptr;

 private:
  HostServices services_;
};

std::vector<std::shared_ptr<Device>> Device::start_plugin(
    const TandemPluginApi& api, const std::map<std::string, std::string>& options,
    std::shared_ptr<ThreadPool> threads, const CacheFolder& cache_folder,
    std::shared_ptr<const IsolatedPlugin> isolated) {
  const auto plugin =
      std::make_shared<Plugin>(api, options, std::move(threads), cache_folder, std::move(isolated));
  std::vector<std::shared_ptr<Device>> devices(api.count_devices(plugin->handle));
  for (std::uint32_t i = 0; i < devices.size(); ++i)
    devices[i] = std::make_shared<Device>(plugin, i);
  return devices;
}

Device::Device(std::shared_ptr<Plugin> plugin, std::uint32_t index)
    : plugin_(std::move(plugin)),
      api_(plugin_->api),
      index_(index),
      name_(fmt::format("{}:{}", api_.name, index)) {
  info_.size = sizeof info_;
  call(name_, "describe itself", api_.describe_device, plugin_->handle, index, &info_);
  std::span(info_.description.text).back() = '\0';
  std::span(info_.hardware.text).back() = '\0';
  in_context(name_, [&] { check_memory_entries(api_, info_.memory); });
}

Device::~Device() {
  if (handle_) api_.close_device(*handle_);
}

unsigned Device::useful_requests() const {
  // Two that share a GPU fall into step, and then leave it idle while both cross the bus.
  if (info().memory == TANDEM_MEMORY_DEVICE) return 3;
  // A second fills the time of a hand-over to a queue or to other threads.
  return has_host_memory() && threads().driver() == nullptr ? 1 : 2;
}

std::string Device::identity() const {
  // A plugin can be rebuilt without a new version.
  std::error_code unknown;
  const auto built = std::filesystem::last_write_time(plugin_->file(), unknown);
  return fmt::format("{} {} {} {} {} {}{}", name_, api_.version, built.time_since_epoch().count(),
                     info_.description.text, hardware(), threads().thread_count(),
                     plugin_->settings);
}

std::string Device::hardware() const {
  const std::string stated = info_.hardware.text + cores_text(threads().cores());
  return stated.empty() ? name_ : stated;
}

ThreadPool& Device::threads() const { return *plugin_->threads; }

TandemDevice* Device::opened() {
  const std::lock_guard lock(opening_);
  if (!handle_) {
    TandemDevice* device = nullptr;
    call(name_, "open", api_.open_device, plugin_->handle, index_, &device);
    handle_ = device;
  }
  return *handle_;
}

std::vector<Answer> Device::query(const AbiGraph& graph) const {
  std::vector<TandemSupport> raw(graph.abi().node_count, {.size = sizeof(TandemSupport)});
  std::vector<TandemSupport*> pointers;
  pointers.reserve(raw.size());
  for (TandemSupport& support : raw) pointers.push_back(&support);
  call(name_, "say what it supports", api_.query, plugin_->handle, index_, &graph.abi(),
       pointers.data());
  std::vector<Answer> answers;
  answers.reserve(raw.size());
  for (const TandemSupport& support : raw) {
    const bool is_a_cost = std::isfinite(support.cost_ns) && support.cost_ns >= 0;
    if (support.supported != 0 && !is_a_cost)
      fail("{}: estimates a cost of {}", name_, support.cost_ns);
    Answer answer{support.supported != 0, support.group, support.followed_hints,
                  is_a_cost ? support.cost_ns : 0, text_of(support.reason)};
    if (!answer.supported) answer.group = 0;
    if (!answer.supported && answer.reason.empty()) answer.reason = "no reason given";
    answers.push_back(std::move(answer));
  }
  return answers;
}

std::optional<std::vector<TensorInfo>> Device::describe_results(const AbiGraph& graph,
                                                                std::string& refusal) const {
  const auto* table = extension<TandemCustomResultsApi>(api_, TANDEM_EXTENSION_CUSTOM_RESULTS);
  if (table == nullptr || table->describe_results == nullptr) {
    refusal = "its plugin lacks the extension " TANDEM_EXTENSION_CUSTOM_RESULTS;
    return std::nullopt;
  }
  std::vector<TensorInfo> results;
  const auto report = [](void* context, std::int32_t type, const std::int64_t* dims,
                         std::uint32_t rank) {
    static_cast<decltype(results)*>(context)->push_back(
        {"", static_cast<DataType>(type), {dims, dims + rank}});
  };
  if (!offer(refusal, name_, "describe the layer's results", table->describe_results,
             plugin_->handle, index_, &graph.abi(), +report, &results)) {
    return std::nullopt;
  }
  in_context(name_, [&] {
    if (results.size() != graph.abi().output_count)
      fail("describes {} result(s) of a layer that has {}", results.size(),
           graph.abi().output_count);
    for (const TensorInfo& result : results) {
      if (std::ranges::any_of(result.shape, [](std::int64_t size) { return size < 1; }))
        fail("describes a result with an extent below 1");
      byte_count(result.type, result.shape);  // Throws on an unknown type, or too many elements.
    }
  });
  return results;
}

Owned<TandemProgram> Device::compile(const AbiGraph& graph) {
  TandemProgram* program = nullptr;
  try {
    call(name_, "compile", api_.compile, opened(), &graph.abi(), &program);
  } catch (const DeviceFailure& failure) {
    if (failure.status != TANDEM_UNSUPPORTED) throw;
    if (std::ranges::all_of(query(graph), &Answer::supported)) throw;
    throw LateRefusal(failure);
  }
  return {program, {api_.destroy_program}};
}

Owned<TandemProgram> Device::compile_open(const AbiGraph& graph, const TandemOpenShapes& open,
                                          std::string& refusal) {
  const auto* shapes = extension<TandemShapesApi>(api_, TANDEM_EXTENSION_SHAPES);
  if (shapes == nullptr) {
    refusal = "its plugin lacks the extension " TANDEM_EXTENSION_SHAPES;
    return nullptr;
  }
  if (shapes->compile_open == nullptr || shapes->reshape == nullptr) {
    fail("{}: its extension {} needs compile_open and reshape", name_, TANDEM_EXTENSION_SHAPES);
  }
  TandemProgram* program = nullptr;
  if (!offer(refusal, name_, "compile", shapes->compile_open, opened(), &graph.abi(), &open,
             &program)) {
    return nullptr;
  }
  return {program, {api_.destroy_program}};
}

bool Device::reshape(TandemInstance* instance, const AbiGraph& graph, std::string& refusal) const {
  const auto* shapes = extension<TandemShapesApi>(api_, TANDEM_EXTENSION_SHAPES);
  return offer(refusal, name_, "take a new shape", shapes->reshape, instance, &graph.abi());
}

Owned<TandemInstance> Device::instantiate(TandemProgram* program) const {
  TandemInstance* instance = nullptr;
  call(name_, "prepare a request", api_.create_instance, program, &instance);
  return {instance, {api_.destroy_instance}};
}

void Device::run(TandemInstance* instance, TandemQueue* queue,
                 std::span<TandemBuffer* const> inputs,
                 std::span<TandemBuffer* const> outputs) const {
  const TandemArguments arguments = arguments_of(queue, inputs, outputs);
  call(name_, "run", api_.run, instance, &arguments);
}

std::optional<std::vector<StepTime>> Device::profile(TandemInstance* instance, TandemQueue* queue,
                                                     std::span<TandemBuffer* const> inputs,
                                                     std::span<TandemBuffer* const> outputs) const {
  const auto* profiler = extension<TandemProfileApi>(api_, TANDEM_EXTENSION_PROFILE);
  if (profiler == nullptr) return std::nullopt;
  const TandemArguments arguments = arguments_of(queue, inputs, outputs);
  std::vector<StepTime> steps;
  const auto report = [](void* context, const std::uint32_t* nodes, std::uint32_t count,
                         const char* method, double nanoseconds) {
    static_cast<decltype(steps)*>(context)->push_back(
        {{nodes, nodes + count}, method, nanoseconds});
  };
  if (!attempt(TANDEM_UNSUPPORTED, name_, "time its steps", profiler->profile, instance, &arguments,
               +report, &steps)) {
    return std::nullopt;
  }
  return steps;
}

Owned<TandemQueue> Device::create_queue() {
  TandemQueue* queue = nullptr;
  if (api_.create_queue != nullptr) {
    call(name_, "create a queue", api_.create_queue, opened(), &queue);
  }
  if (queue == nullptr && !has_host_memory()) fail("{}: has its own memory but no queue", name_);
  return {queue, {api_.destroy_queue}};
}

std::uint64_t Device::signal(TandemQueue* queue) const {
  std::uint64_t ticket = 0;
  call(name_, "start its queue", api_.signal, queue, &ticket);
  return ticket;
}

bool Device::wait(TandemQueue* queue, std::uint64_t ticket, std::uint64_t timeout_ns) const {
  const TandemStatus tolerated = timeout_ns == TANDEM_WAIT_FOREVER ? TANDEM_OK : TANDEM_TIMED_OUT;
  return attempt(tolerated, name_, "finish its work", api_.wait, queue, ticket, timeout_ns);
}

std::optional<std::uint64_t> Device::limit_memory() {
  const auto* table = extension<TandemMemoryLimitApi>(api_, TANDEM_EXTENSION_MEMORY_LIMIT);
  std::uint64_t left = 0;
  if (table == nullptr || table->limit == nullptr ||
      !attempt(TANDEM_UNSUPPORTED, name_, "limit its memory", table->limit, opened(),
               ledger_.limit(), &left)) {
    return std::nullopt;
  }
  return left;
}

Owned<TandemBuffer> Device::allocate(std::size_t bytes) {
  TandemBuffer* buffer = nullptr;
  call(name_, "allocate a buffer", api_.allocate_buffer, opened(), bytes, &buffer);
  return {buffer, {api_.free_buffer}};
}

Owned<TandemBuffer> Device::import(void* address, std::size_t bytes, std::int32_t access) {
  TandemBuffer* buffer = nullptr;
  if (api_.import_buffer == nullptr ||
      !attempt(TANDEM_UNSUPPORTED, name_, "import memory", api_.import_buffer, opened(), address,
               bytes, access, &buffer)) {
    return nullptr;
  }
  return {buffer, {api_.free_buffer}};
}

std::shared_ptr<std::byte> Device::allocate_pinned(std::size_t bytes) {
  const auto* pinned = extension<TandemPinnedMemoryApi>(api_, TANDEM_EXTENSION_PINNED_MEMORY);
  void* address = nullptr;
  if (pinned == nullptr || !attempt(TANDEM_UNSUPPORTED, name_, "allocate pinned memory",
                                    pinned->allocate, opened(), bytes, &address)) {
    return nullptr;
  }
  return {static_cast<std::byte*>(address), [self = shared_from_this(), pinned](std::byte* memory) {
            pinned->release(self->opened(), memory);
          }};
}

void Device::write(TandemQueue* queue, TandemBuffer* buffer, const void* source,
                   std::size_t bytes) const {
  call(name_, "write a buffer", api_.write, queue, buffer, source, bytes);
}

void Device::read(TandemQueue* queue, TandemBuffer* buffer, void* destination,
                  std::size_t bytes) const {
  call(name_, "read a buffer", api_.read, queue, buffer, destination, bytes);
}

void* Device::map(TandemQueue* queue, TandemBuffer* buffer, std::int32_t access) const {
  void* address = nullptr;
  call(name_, "map a buffer", api_.map, queue, buffer, access, &address);
  return address;
}

void Device::unmap(TandemQueue* queue, TandemBuffer* buffer) const {
  call(name_, "unmap a buffer", api_.unmap, queue, buffer);
}

bool Device::copies_buffers() {
  const std::lock_guard lock(probing_);
  if (copies_buffers_) return *copies_buffers_;
  try {
    const Owned<TandemBuffer> source = allocate(sizeof(float));
    const Owned<TandemBuffer> target = allocate(sizeof(float));
    const Owned<TandemQueue> queue = create_queue();
    copy(queue.get(), source.get(), 0, target.get(), 0, sizeof(float));
    // An isolated plugin answers only now.
    wait(queue.get(), signal(queue.get()));
  } catch (const DeviceFailure& failure) {
    if (failure.status != TANDEM_UNSUPPORTED) throw;
    return copies_buffers_.emplace(false);
  }
  return copies_buffers_.emplace(true);
}

void Device::copy(TandemQueue* queue, TandemBuffer* source, std::size_t source_offset,
                  TandemBuffer* target, std::size_t target_offset, std::size_t bytes) const {
  const auto* table = extension<TandemBufferCopyApi>(api_, TANDEM_EXTENSION_BUFFER_COPY);
  if (table == nullptr || table->copy == nullptr) {
    throw DeviceFailure(name_,
                        name_ + ": its plugin lacks the extension " TANDEM_EXTENSION_BUFFER_COPY,
                        TANDEM_UNSUPPORTED);
  }
  call(name_, "copy between buffers", table->copy, queue, source, source_offset, target,
       target_offset, bytes);
}

bool Device::imports_tensors() {
  if (info_.memory != TANDEM_MEMORY_SHARED) return has_host_memory();
  const std::lock_guard lock(probing_);
  if (imports_tensors_) return *imports_tensors_;
  // An odd multiple of the alignment that tensors have.
  const std::shared_ptr<std::byte> memory = allocate_aligned(2 * kAlignment);
  const bool is_odd = reinterpret_cast<std::uintptr_t>(memory.get()) / kAlignment % 2 != 0;
  return imports_tensors_.emplace(
      import(memory.get() + (is_odd ? 0 : kAlignment), kAlignment, TANDEM_ACCESS_READ) != nullptr);
}

void Device::note(const DeviceFailure& failure) {
  if (failure.device == name_ && failure.status != TANDEM_OUT_OF_MEMORY) ++failure_count_;
}

}  // namespace tandem::backends

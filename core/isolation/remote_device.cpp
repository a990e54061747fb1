#include "isolation/remote_device.hpp"

#include <algorithm>
#include <cstring>
#include <tandem/sdk/failure.hpp>

#include "isolation/graph_message.hpp"

namespace tandem::isolation {

RemotePlugin::RemotePlugin(Launch launch) : launch_(std::move(launch)), devices_(start()) {}

std::vector<TandemDeviceInfo> RemotePlugin::start() {
  const auto process = std::make_shared<ChildProcess>(launch_.library, launch_.cores);
  Message request = Message::of(Call::kCreate, launch_.threads, launch_.options.size());
  for (const auto& [name, value] : launch_.options) {
    request.put_text(name);
    request.put_text(value);
  }
  request.put_text(launch_.cache_folder.path.native());
  request.put(launch_.cache_folder.most_bytes);
  plugin_ = std::make_unique<Remote<TandemPlugin>>(process, request, Call::kDestroy);

  Message results = process->call(Message::of(Call::kDescribeDevices));
  const std::span described = results.get_array<TandemDeviceInfo>();
  std::vector devices(described.begin(), described.end());
  for (TandemDeviceInfo& device : devices) {
    if (device.memory == TANDEM_MEMORY_SHARED) device.memory = TANDEM_MEMORY_DEVICE;
  }
  return devices;
}

std::shared_ptr<ChildProcess> RemotePlugin::running_process() {
  const std::lock_guard lock(mutex_);
  if (plugin_ && !plugin_->process->has_ended()) return plugin_->process;
  const auto is_same = [](const TandemDeviceInfo& a, const TandemDeviceInfo& b) {
    return a.memory == b.memory && a.flags == b.flags &&
           std::strncmp(a.description.text, b.description.text, sizeof a.description.text) == 0;
  };
  try {
    if (!std::ranges::equal(start(), devices_, is_same)) {
      throw sdk::Failure(TANDEM_DEVICE_LOST, "the plugin was restarted, and found other devices");
    }
  } catch (...) {
    plugin_.reset();
    throw;
  }
  return plugin_->process;
}

void RemotePlugin::query(std::uint32_t device, const TandemGraph& graph,
                         TandemSupport* const* answers) {
  Message request = Message::of(Call::kQuery, device);
  put_graph(request, graph);
  Message results = running_process()->call(request, {&graph});
  for (TandemSupport* answer : std::span(answers, graph.node_count)) {
    *answer = results.get<TandemSupport>();
  }
}

Message RemotePlugin::describe_results(std::uint32_t device, const TandemGraph& graph) {
  Message request = Message::of(Call::kDescribeResults, device);
  put_graph(request, graph);
  return running_process()->call(request, {&graph});
}

RemoteDevice::RemoteDevice(RemotePlugin& plugin, std::uint32_t index)
    : plugin_(plugin), index_(index) {
  revived();
}

OpenDevice RemoteDevice::current() {
  const std::lock_guard lock(mutex_);
  return open_;
}

OpenDevice RemoteDevice::revived() {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<ChildProcess> process = plugin_.running_process();
  if (!open_ || open_->process != process) {
    open_ = std::make_shared<Remote<TandemDevice>>(process, Message::of(Call::kOpenDevice, index_),
                                                   Call::kCloseDevice);
    if (memory_limit_)
      process->call(Message::of(Call::kLimitMemory, open_->handle, *memory_limit_));
  }
  return open_;
}

std::uint64_t RemoteDevice::limit_memory(std::uint64_t most) {
  const OpenDevice open = revived();
  Message left = open->process->call(Message::of(Call::kLimitMemory, open->handle, most));
  const std::lock_guard lock(mutex_);
  memory_limit_ = most;
  return left.get<std::uint64_t>();
}

void* RemoteDevice::allocate_pinned(std::size_t bytes) {
  const std::shared_ptr<std::byte> memory = current()->process->share(bytes);
  const std::lock_guard lock(mutex_);
  return pinned_.emplace(memory.get(), memory).first->first;
}

void RemoteDevice::release_pinned(void* address) {
  std::unique_lock lock(mutex_);
  [[maybe_unused]] const auto released_after_the_unlock = pinned_.extract(address);
  lock.unlock();
}

}  // namespace tandem::isolation

#include "isolation/child_process.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>
#include <tandem/sdk/failure.hpp>
#include <thread>

#include "base/elements.hpp"
#include "base/log.hpp"
#include "isolation/graph_message.hpp"

namespace tandem::isolation {
namespace {

// Starting a program from a cold disk says nothing about the plugin.
constexpr double kSecondsToStart = 10;
constexpr double kLongestSeconds = 1e9;

/// In a process group of its own, so that Ctrl-C is the application's to handle.
pid_t spawn(const std::filesystem::path& program, const std::filesystem::path& plugin,
            int control) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, control, kControlDescriptor);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&settings, &none);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  // The plugin's file is there for whoever lists the processes.
  const char* const words[] = {program.c_str(), plugin.c_str(), nullptr};
  pid_t id = 0;
  const int cause =
      posix_spawn(&id, words[0], &files, &settings, const_cast<char* const*>(words), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&settings);
  errno = cause;
  if (cause != 0) fail_system_call(("start " + program.string()).c_str());
  return id;
}

/// Gives the wait status, if there is one.
std::optional<int> kill_and_reap(pid_t id) {
  // An application that reaps all children has freed the id, which may be a stranger's by now.
  siginfo_t unused{};
  if (waitid(P_PID, id, &unused, WEXITED | WNOHANG | WNOWAIT) != 0) return std::nullopt;
  kill(-id, SIGKILL);
  kill(id, SIGKILL);
  const auto patience = Channel::Clock::now() + std::chrono::seconds(5);
  while (Channel::Clock::now() < patience) {
    int status = 0;
    if (const pid_t reaped = waitpid(id, &status, WNOHANG); reaped != 0) {
      return reaped == id ? std::optional(status) : std::nullopt;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  // It is stuck inside the kernel's driver, and dies when that lets go.
  std::thread([id] { waitpid(id, nullptr, 0); }).detach();
  return std::nullopt;
}

}  // namespace

ChildProcess::ChildProcess(Library library, const Cores& cores) : library_(std::move(library)) {
  Message greeting = Message::of(getpid());
  // Named even if they are all, or the child would inherit those of the calling thread.
  const Cores own = cores.empty() ? allowed_cores() : cores;
  greeting.put_array(own.data(), own.size());
  {
    auto [here, there] = Channel::connect();
    here.send(greeting);
    id_ = spawn(library_.host_program, library_.file, there.number());
    control_ = std::move(here);
  }
  try {
    Message request = Message::of(Call::kLoad, log_level());
    request.put_text(library_.file.native());
    Message results = call(request, {.more_seconds = kSecondsToStart});
    library_.name = results.get_text();
    library_.version = results.get_text();
  } catch (...) {
    end(false);
    throw;
  }
}

ChildProcess::~ChildProcess() { end(false); }

void ChildProcess::end(bool has_hung) {
  const std::lock_guard lock(mutex_);
  if (!fate_.empty()) return;
  const std::optional<int> status = kill_and_reap(id_);
  idle_.clear();
  fate_ = library_.name.empty() ? "the isolated plugin "
                                : fmt::format("the isolated plugin '{}' ", library_.name);
  if (has_hung) {
    fate_ +=
        fmt::format("hung, and was stopped (deadline_seconds is {})", library_.deadline_seconds);
  } else if (!status) {
    fate_ += "crashed";
  } else if (WIFSIGNALED(*status)) {
    fate_ += fmt::format("crashed ({})", strsignal(WTERMSIG(*status)));
  } else {
    fate_ += fmt::format("crashed (exit status {})", WEXITSTATUS(*status));
  }
}

bool ChildProcess::has_ended() {
  // The child never writes to this channel, so any news is its end.
  if (control_.has_news_by(Channel::Clock::now())) end(false);
  const std::lock_guard lock(mutex_);
  return !fate_.empty();
}

void ChildProcess::require_running() {
  const std::lock_guard lock(mutex_);
  if (!fate_.empty()) throw sdk::Failure(TANDEM_DEVICE_LOST, fate_);
}

Channel::Deadline ChildProcess::deadline(double more_seconds) const {
  const std::chrono::duration<double> span(
      std::min(library_.deadline_seconds + more_seconds, kLongestSeconds));
  return Channel::Clock::now() + std::chrono::ceil<Channel::Clock::duration>(span);
}

Channel ChildProcess::take_channel() {
  const std::lock_guard lock(mutex_);
  if (!fate_.empty()) throw sdk::Failure(TANDEM_DEVICE_LOST, fate_);
  if (idle_.empty()) {
    auto [here, there] = Channel::connect();
    control_.send({}, deadline(), there.number());
    return std::move(here);
  }
  Channel channel = std::move(idle_.back());
  idle_.pop_back();
  return channel;
}

Message ChildProcess::call(const Message& request, const CallExtras& extras) {
  Message reply;
  try {
    Channel channel = take_channel();
    reply = converse(channel, request, extras);
    const std::lock_guard lock(mutex_);
    if (fate_.empty()) idle_.push_back(std::move(channel));
  } catch (const BrokenChannel& broken) {
    end(broken.timed_out);
    require_running();
  }
  if (reply.get<Reply>() == Reply::kDone) return reply;
  const auto status = reply.get<TandemStatus>();
  throw sdk::Failure(status, reply.get_text());
}

Message ChildProcess::converse(const Channel& channel, const Message& request,
                               const CallExtras& extras) const {
  channel.send(request, deadline(extras.more_seconds), extras.attached);
  for (;;) {
    Message reply = channel.receive(deadline(extras.more_seconds));
    if (reply.peek<Reply>() != Reply::kNeedConstant) return reply;
    reply.get<Reply>();
    send_constant(channel, extras.graph, reply.get<std::uint32_t>());
  }
}

void ChildProcess::send_constant(const Channel& channel, const TandemGraph* graph,
                                 std::uint32_t value) const {
  if (graph == nullptr || value >= graph->value_count) throw BrokenChannel(false);
  const std::size_t bytes = bytes_of(*graph->values[value]);
  std::shared_ptr<std::byte> content;
  TandemText error{};
  TandemStatus status = sdk::detail::guarded(&error, [&] { content = allocate_aligned(bytes); });
  if (status == TANDEM_OK) status = graph->read_constant(graph, value, content.get(), &error);
  channel.send(Message::of(status, error), deadline());
  if (status == TANDEM_OK) channel.send_bytes({content.get(), bytes}, deadline());
}

void ChildProcess::tell(const Message& request) noexcept {
  TandemText error{};
  const auto unless_ended = [&] {
    if (!has_ended()) call(request);
  };
  if (sdk::detail::guarded(&error, unless_ended) != TANDEM_OK) log_warning(error.text);
}

std::shared_ptr<std::byte> ChildProcess::share(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 1);
  const Descriptor file(memfd_create("tandem", MFD_CLOEXEC));
  if (file.number() < 0 || ftruncate(file.number(), static_cast<off_t>(bytes)) != 0) {
    fail_system_call("make shared memory");
  }
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (mapped == MAP_FAILED) fail_system_call("map shared memory");

  const auto release = [self = shared_from_this(), bytes](std::byte* address) {
    std::unique_lock lock(self->mutex_);
    const auto block = self->blocks_.extract(address);
    lock.unlock();
    if (block) self->tell(Message::of(Call::kUnshare, block.mapped().in_child, bytes));
    munmap(address, bytes);
  };
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(mapped), release);
  auto* const in_child =
      call(Message::of(Call::kShare, bytes), {.attached = file.number()}).get<std::byte*>();
  const std::lock_guard lock(mutex_);
  blocks_.emplace(memory.get(), Block{bytes, in_child});
  return memory;
}

void* ChildProcess::address_in_child(const void* address, std::size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(address);
  const std::lock_guard lock(mutex_);
  const auto below = blocks_.lower_bound(begin);
  if (below == blocks_.end()) return nullptr;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(begin) - reinterpret_cast<std::uintptr_t>(below->first);
  return offset + bytes <= below->second.bytes ? below->second.in_child + offset : nullptr;
}

}  // namespace tandem::isolation

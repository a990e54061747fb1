// The runtime's side of the process that an isolated plugin runs in.
#pragma once

#include <sys/types.h>
#include <tandem/plugin.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/cores.hpp"
#include "isolation/channel.hpp"
#include "isolation/proxy.hpp"

namespace tandem::isolation {

/// What a call may need beside its message.
struct CallExtras {
  const TandemGraph* graph = nullptr;  ///< Whose constants the child may ask for.
  int attached = -1;                   ///< A descriptor.
  double more_seconds = 0;             ///< On top of the deadline.
};

/// Safe from several threads: each call in flight has a channel, and a thread in the child. All
/// failures are sdk::Failure. After a crash or hang, every call fails with that as its cause.
class ChildProcess : public std::enable_shared_from_this<ChildProcess> {
 public:
  /// Starts the process on these cores, or on all that this one may use, and loads the file.
  ChildProcess(Library library, const Cores& cores);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// With the name and version that the plugin gave.
  const Library& library() const { return library_; }

  /// Gives the results.
  Message call(const Message& request, const CallExtras& extras = {});
  /// For the entries that cannot fail: it only logs.
  void tell(const Message& request) noexcept;
  bool has_ended();
  void require_running();

  /// Memory that both processes see. It has no name, so it goes with the last of them.
  std::shared_ptr<std::byte> share(std::size_t bytes);
  /// Where the child sees this range, or null if that is not within one block from `share`.
  void* address_in_child(const void* address, std::size_t bytes);

 private:
  struct Block {
    std::size_t bytes;
    std::byte* in_child;
  };

  Channel::Deadline deadline(double more_seconds = 0) const;
  Channel take_channel();
  Message converse(const Channel& channel, const Message& request, const CallExtras& extras) const;
  void send_constant(const Channel& channel, const TandemGraph* graph, std::uint32_t value) const;
  /// Kills and reaps the process, once.
  void end(bool has_hung);

  Library library_;
  Channel control_{Descriptor()};
  pid_t id_ = 0;
  std::mutex mutex_;
  std::string fate_;  ///< Empty while it runs.
  std::vector<Channel> idle_;
  std::map<const std::byte*, Block, std::greater<>> blocks_;
};

/// An object in the child, which is destroyed with this.
template <class Handle>
class Remote {
 public:
  Remote(std::shared_ptr<ChildProcess> owner, const Message& creation, Call destruction,
         const CallExtras& extras = {})
      : process(std::move(owner)),
        handle(process->call(creation, extras).get<Handle*>()),
        destruction_(destruction) {}
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() {
    if (handle != nullptr) process->tell(Message::of(destruction_, handle));
  }

  /// The handle, for use together with objects of `other`.
  Handle* within(ChildProcess& other) const {
    if (process.get() != &other) {
      // A plugin has one process at a time, so one of the two throws.
      process->require_running();
      other.require_running();
    }
    return handle;
  }

  const std::shared_ptr<ChildProcess> process;
  Handle* const handle;

 private:
  Call destruction_;
};

}  // namespace tandem::isolation

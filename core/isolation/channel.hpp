// One end of a socket between the runtime and a plugin's child process.
#pragma once

#include <chrono>
#include <span>
#include <stdexcept>
#include <utility>

#include "isolation/message.hpp"

namespace tandem::isolation {

/// The child finds its control channel under this number. The first message on it holds the
/// runtime's process id and the cores to use; each later one brings a channel for calls.
constexpr int kControlDescriptor = 3;

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Afterwards the channel is out of step, and of no more use.
class BrokenChannel : public std::runtime_error {
 public:
  explicit BrokenChannel(bool is_late) : runtime_error("a broken channel"), timed_out(is_late) {}

  bool timed_out;
};

class Channel {
 public:
  using Clock = std::chrono::steady_clock;
  using Deadline = Clock::time_point;
  static constexpr Deadline kNever = Deadline::max();

  /// Both ends of a new socket.
  static std::pair<Channel, Channel> connect();
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  int number() const { return socket_.number(); }

  /// The other end gets a duplicate of the descriptor `attached`.
  void send(const Message& message, Deadline deadline = kNever, int attached = -1) const;
  Message receive(Deadline deadline = kNever, Descriptor* attached = nullptr) const;
  void send_bytes(std::span<const std::byte> bytes, Deadline deadline, int attached = -1) const;
  void receive_bytes(std::span<std::byte> bytes, Deadline deadline,
                     Descriptor* attached = nullptr) const;
  /// Whether something has come by then, or the other end has closed.
  bool has_news_by(Deadline deadline) const;

 private:
  bool is_ready_by(short event, Deadline deadline) const;

  Descriptor socket_;
};

/// Throws sdk::Failure with errno's cause.
[[noreturn]] void fail_system_call(const char* action);

}  // namespace tandem::isolation

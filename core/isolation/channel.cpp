#include "isolation/channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <system_error>
#include <tandem/sdk/failure.hpp>

namespace tandem::isolation {
namespace {

// Answers for a million layers fit. A larger size is a sign of damage, and is not allocated.
constexpr std::size_t kMostMessageBytes = std::size_t{1} << 30;

/// A message's header for the system, with room for one descriptor.
struct Envelope {
  Envelope(const std::byte* data, std::size_t bytes) : piece{const_cast<std::byte*>(data), bytes} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
  }
  void make_room() {
    header.msg_control = room;
    header.msg_controllen = sizeof room;
  }

  iovec piece;
  msghdr header{};
  alignas(cmsghdr) char room[CMSG_SPACE(sizeof(int))]{};
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void fail_system_call(const char* action) {
  const int cause = errno;
  throw sdk::Failure(
      cause == ENOMEM ? TANDEM_OUT_OF_MEMORY : TANDEM_FAILED,
      std::string("cannot ") + action + ": " + std::generic_category().message(cause));
}

std::pair<Channel, Channel> Channel::connect() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail_system_call("make a socket for the plugin's process");
  }
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

bool Channel::is_ready_by(short event, Deadline deadline) const {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    pollfd request{number(), event, 0};
    const int ready =
        poll(&request, 1, static_cast<int>(std::clamp<std::int64_t>(left, 0, INT_MAX)));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw BrokenChannel(false);
    if (ready == 0 && left <= INT_MAX) return false;
  }
}

bool Channel::has_news_by(Deadline deadline) const { return is_ready_by(POLLIN, deadline); }

void Channel::send_bytes(std::span<const std::byte> bytes, Deadline deadline, int attached) const {
  while (!bytes.empty()) {
    Envelope envelope(bytes.data(), bytes.size());
    if (attached >= 0) {
      envelope.make_room();
      cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights->cmsg_len = CMSG_LEN(sizeof attached);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &attached, sizeof attached);
    }
    // Without MSG_NOSIGNAL, a dead child would end the application with SIGPIPE.
    const ssize_t sent = sendmsg(number(), &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0) {
      bytes = bytes.subspan(sent);
      attached = -1;
    } else if (errno != EAGAIN && errno != EINTR) {
      throw BrokenChannel(false);
    } else if (!is_ready_by(POLLOUT, deadline)) {
      throw BrokenChannel(true);
    }
  }
}

void Channel::receive_bytes(std::span<std::byte> bytes, Deadline deadline,
                            Descriptor* attached) const {
  const int flags = MSG_CMSG_CLOEXEC | (deadline == kNever ? 0 : MSG_DONTWAIT);
  while (!bytes.empty()) {
    Envelope envelope(bytes.data(), bytes.size());
    if (attached != nullptr) envelope.make_room();
    const ssize_t received = recvmsg(number(), &envelope.header, flags);
    if (received > 0) {
      bytes = bytes.subspan(received);
      const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      if (attached == nullptr || rights == nullptr) continue;
      int given = -1;
      std::memcpy(&given, CMSG_DATA(rights), sizeof given);
      *attached = Descriptor(given);
    } else if (received == 0 || (errno != EAGAIN && errno != EINTR)) {
      throw BrokenChannel(false);
    } else if (!has_news_by(deadline)) {
      throw BrokenChannel(true);
    }
  }
}

void Channel::send(const Message& message, Deadline deadline, int attached) const {
  // In one piece, so that the other side wakes once.
  Message framed;
  framed.put_array(message.bytes.data(), message.bytes.size());
  send_bytes(framed.bytes, deadline, attached);
}

Message Channel::receive(Deadline deadline, Descriptor* attached) const {
  std::size_t size = 0;
  receive_bytes(std::as_writable_bytes(std::span(&size, 1)), deadline, attached);
  if (size > kMostMessageBytes) throw BrokenChannel(false);
  Message message;
  message.bytes.resize(size);
  receive_bytes(message.bytes, deadline);
  return message;
}

}  // namespace tandem::isolation

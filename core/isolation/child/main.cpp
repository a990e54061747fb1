// The process that an isolated plugin runs in. This thread runs none of the plugin's code, so it is
// free to end the process when the runtime has gone, whatever the plugin is stuck in.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/cores.hpp"
#include "isolation/child/server.hpp"

namespace tandem::isolation {
namespace {

/// The application's pipes and locks must end when it closes them. glibc has `closefrom` only from
/// 2.34 on.
void close_inherited_files() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : descriptors) {
    if (descriptor > kControlDescriptor) close(descriptor);
  }
}

void serve_until_orphaned(Server& server) {
  const Channel control{Descriptor(kControlDescriptor)};
  Message greeting = control.receive();
  const auto parent = greeting.get<pid_t>();
  const std::span cores = greeting.get_array<unsigned>();
  bind_this_thread({cores.begin(), cores.end()});
  // The channel alone would stay open while a fork of the application lives.
  while (getppid() == parent) {
    if (!control.has_news_by(Channel::Clock::now() + std::chrono::seconds(1))) continue;
    Descriptor socket;
    control.receive(Channel::kNever, &socket);
    std::thread(&Server::serve, &server, Channel(std::move(socket))).detach();
  }
}

}  // namespace
}  // namespace tandem::isolation

int main() {
  using namespace tandem::isolation;
  if (fcntl(kControlDescriptor, F_SETFD, FD_CLOEXEC) != 0 || getpgrp() != getpid()) {
    std::fputs("tandem-plugin-host: only the runtime starts this program\n", stderr);
    return 2;
  }
  dup2(STDERR_FILENO, STDOUT_FILENO);  // What a plugin prints stays out of the results.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGTTOU, SIG_IGN);  // It logs from outside the terminal's foreground group.
  Server server;
  try {
    close_inherited_files();
    serve_until_orphaned(server);
  } catch (const BrokenChannel&) {  // NOLINT(bugprone-empty-catch): the usual way to the end.
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tandem-plugin-host: %s\n", error.what());
  }
  // With whatever the driver has started, and without its destructors, which may hang.
  kill(-getpid(), SIGKILL);
  _exit(1);
}

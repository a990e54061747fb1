#include "common/interruption.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <tandem/application.hpp>
#include <thread>

namespace tandem::app {
namespace {

sem_t interrupted;
std::atomic<int> received_signal;

/// A second signal ends the process at once.
void note_signal(int number) {
  std::signal(number, SIG_DFL);
  received_signal = number;
  sem_post(&interrupted);
}

}  // namespace

void end_cleanly_when_interrupted(const std::string& program) {
  sem_init(&interrupted, 0, 0);
  std::thread([program] {
    while (sem_wait(&interrupted) != 0) {
    }
    discard_unfinished_files();
    flockfile(stdout);  // For good, so that no half line follows.
    std::fflush(stdout);
    std::fprintf(stderr, "%s%s: interrupted\n", isatty(STDERR_FILENO) != 0 ? "\n" : "",
                 program.c_str());
    std::raise(received_signal);
  }).detach();
  for (const int number : {SIGINT, SIGTERM}) {
    if (std::signal(number, note_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

}  // namespace tandem::app

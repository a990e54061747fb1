#include "check_plugin/worker.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "check_plugin/session.hpp"
#include "check_plugin/speed.hpp"

namespace tandem::check {
namespace {

static_assert(sizeof(Message) <= PIPE_BUF, "a message must cross the pipe in one piece");

using Kind = Message::Kind;

constexpr std::string_view kExiting = "exiting";

class Child {
 public:
  Child(const Settings& settings, int pipe) : settings_(settings), pipe_(pipe) {}

  [[noreturn]] void work(std::span<const Check> checks) {
    if (!start()) _exit(0);
    for (const Check& check : checks) {
      const Message result = attempt(check);
      if (check.ends_process && result.outcome == Outcome::kPassed) {
        send({}, "destroying the plugin");
        session_.reset();
        send({}, kExiting);
        std::exit(0);
      }
      send(result, result.text);
    }
    _exit(0);
  }

 private:
  void send(Message message, std::string_view text) const {
    message.text[text.copy(message.text, sizeof message.text - 1)] = '\0';
    while (write(pipe_, &message, sizeof message) < 0) {
      if (errno != EINTR) _exit(1);
    }
  }

  bool start() {
    try {
      session_.emplace(settings_, [this](std::string_view step) { send({}, step); });
      send({Kind::kPlugin}, session_->api().name);
      send({Kind::kVersion}, session_->api().version);
      send({Kind::kDevice}, session_->device().name());
      send({Kind::kDescription}, session_->device().info().description.text);
      if (settings_.speed) {
        const Peak peak = measure_peak(*session_);
        send({.kind = Kind::kPeak, .peak_gflops = peak.gflops}, peak.method);
      }
      send({Kind::kReady}, "");
      return true;
    } catch (const std::exception& error) {
      send({Kind::kResult, Outcome::kFailed}, error.what());
      return false;
    }
  }

  Message attempt(const Check& check) {
    Message result{Kind::kResult};
    std::string detail;
    try {
      result.timing = check.body(*session_);
    } catch (const Excused& excused) {
      result.outcome = excused.outcome;
      detail = excused.reason;
    } catch (const std::exception& error) {
      result.outcome = Outcome::kFailed;
      detail = error.what();
    }
    detail.copy(result.text, sizeof result.text - 1);
    return result;
  }

  const Settings& settings_;
  int pipe_;
  std::optional<Session> session_;
};

}  // namespace

Worker::Worker(const Settings& settings, std::span<const Check> checks)
    : timeout_s_(settings.timeout_s) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
  std::fflush(nullptr);
  // No exec follows, so this also works under an emulator that the kernel does not know of.
  child_ = fork();
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // What a plugin prints stays out of the report.
    Child(settings, ends[1]).work(checks);
  }
  const int cause = errno;
  close(ends[1]);
  pipe_ = ends[0];
  if (child_ > 0) return;
  close(pipe_);
  fail("cannot start a child process: {}", std::strerror(cause));
}

Worker::~Worker() {
  if (child_ > 0) reap(true);
  close(pipe_);
}

std::optional<Message> Worker::receive() {
  for (Message message; child_ > 0;) {
    if (!has_message_before_deadline()) {
      reap(true);
    } else if (read(pipe_, &message, sizeof message) != sizeof message) {
      reap(false);
    } else if (message.kind == Kind::kStep) {
      step_ = message.text;
    } else {
      return message;
    }
  }
  return std::nullopt;
}

bool Worker::has_message_before_deadline() {
  pollfd request{pipe_, POLLIN, 0};
  const auto milliseconds = static_cast<int>(std::min<double>(timeout_s_ * 1000, INT_MAX));
  int ready = 0;
  do {
    ready = poll(&request, 1, milliseconds);
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

void Worker::reap(bool hung) {
  if (hung) kill(child_, SIGKILL);
  int status = 0;
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) continue;
  child_ = 0;
  if (hung && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
    fate_ = fmt::format("hang: no answer for {} s while {}", timeout_s_, step_);
  } else if (WIFSIGNALED(status)) {
    fate_ = fmt::format("crash: {} while {}", strsignal(WTERMSIG(status)), step_);
  } else {
    exited_cleanly_ = WEXITSTATUS(status) == 0 && step_ == kExiting;
    fate_ = fmt::format("crash: exit status {} while {}", WEXITSTATUS(status), step_);
  }
}

}  // namespace tandem::check

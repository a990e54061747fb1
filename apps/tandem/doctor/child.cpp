#include "child.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <thread>

#include "common/reports.hpp"
#include "io/messages.hpp"

namespace tandem::app::doctor {
namespace {

// Neither is a status that a driver's own call of exit() is likely to give.
constexpr int kReturnedStatus = 70;
constexpr int kThrewStatus = 71;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using TemporaryFile = std::unique_ptr<std::FILE, CloseFile>;

TemporaryFile temporary_file() {
  TemporaryFile file(std::tmpfile());
  if (!file) fail("cannot make a temporary file: {}", std::strerror(errno));
  return file;
}

/// The texts in it, each of which ends at a zero byte or with the file.
Fields read_fields(std::FILE* file) {
  Fields fields(1);
  if (std::fseek(file, 0, SEEK_SET) != 0) fail("cannot read a temporary file");
  for (int byte = 0; (byte = std::fgetc(file)) != EOF;) {
    if (byte == 0)
      fields.emplace_back();
    else
      fields.back() += static_cast<char>(byte);
  }
  if (fields.back().empty()) fields.pop_back();
  return fields;
}

[[noreturn]] void be_child(const std::function<Fields()>& work, std::FILE* answer, std::FILE* log) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(fileno(log), STDOUT_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  Fields fields;
  int status = kReturnedStatus;
  try {
    fields = work();
  } catch (const std::exception& error) {
    fields = {error.what()};
    status = kThrewStatus;
  }
  for (const std::string& field : fields) std::fwrite(field.c_str(), 1, field.size() + 1, answer);
  _exit(std::fflush(nullptr) == 0 ? status : 1);
}

}  // namespace

ChildResult run_in_child(double seconds, const std::function<Fields()>& work) {
  using Ending = ChildResult::Ending;
  const TemporaryFile answer = temporary_file();
  const TemporaryFile log = temporary_file();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child == 0) be_child(work, answer.get(), log.get());

  const Stopwatch waiting;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (waiting.milliseconds() > 1000 * seconds) {
      kill(child, SIGKILL);  // Not waited for, since one that is stuck in a driver may never end.
      return {.ending = Ending::kOutOfTime, .log = join(read_fields(log.get()))};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  ChildResult result{.ending = Ending::kFailed, .log = join(read_fields(log.get()))};
  if (WIFSIGNALED(status)) {
    result.failure = fmt::format("it crashed: {}", strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) == kThrewStatus) {
    result.failure = join(read_fields(answer.get()));
  } else if (WEXITSTATUS(status) != kReturnedStatus) {
    result.failure = fmt::format("it exited with status {}", WEXITSTATUS(status));
  } else {
    result.ending = Ending::kReturned;
    result.fields = read_fields(answer.get());
  }
  return result;
}

}  // namespace tandem::app::doctor

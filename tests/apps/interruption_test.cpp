// What a command leaves behind when a signal ends it.
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

TEST_CASE("a signal ends the command, and its isolated plugin with it") {
  SKIP_UNLESS(emulator().empty(), "an emulator cannot start the child");
  const int signal = GENERATE(SIGINT, SIGTERM, SIGKILL);
  const TemporaryFolder folder;
  const std::string log = folder.write("log", "");
  const std::string program = build_path("bin/tandem");
  const char* const words[] = {
      "env",
      "--default-signal",
      "sh",
      "-c",
      R"(exec "$0" bench lenet5 --devices cpu --isolate cpu --seconds 600 --verbose 2>"$1")",
      program.c_str(),
      log.c_str(),
      nullptr};
  // Orphans come to this process, so that it can see them end.
  REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  pid_t command = 0;
  REQUIRE(posix_spawnp(&command, words[0], nullptr, nullptr, const_cast<char* const*>(words),
                       environ) == 0);
  int status = 0;
  while (read_text(log).find("partitions") == std::string::npos) {
    REQUIRE(waitpid(command, &status, WNOHANG) == 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }

  kill(command, signal);
  REQUIRE(waitpid(command, &status, 0) == command);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == signal));
  CHECK(read_text(log).ends_with("tandem: interrupted\n") == (signal != SIGKILL));
  // A child that lived on would hold this until the test's time limit.
  int orphans = 0;
  while (wait(nullptr) > 0) ++orphans;
  CHECK(orphans == 1);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

}  // namespace
}  // namespace tandem::test

// Plugins in a child process: the same results, and a crash or hang that stays there.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "core/faulty.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

#define SKIP_UNDER_EMULATOR() SKIP_UNLESS(emulator().empty(), "an emulator cannot start the child")

bool has_no_child() { return waitpid(-1, nullptr, WNOHANG) == -1 && errno == ECHILD; }
bool has_mapped(const char* name) {
  return read_text("/proc/self/maps").find(name) != std::string::npos;
}

TEST_CASE("an isolated plugin gives the same results on each kind of memory, and leaves nothing") {
  SKIP_UNDER_EMULATOR();
  {
    Fault fault(GENERATE("faulty:0", "faulty:1", "faulty:2", "faulty:4"), "");
    fault.config.plugins["faulty"].isolate = true;
    const Model model = Runtime(fault.config).load(fault.network);
    std::vector<std::future<std::vector<Tensor>>> futures(20);
    for (auto& future : futures) future = model.submit(fault.inputs);
    for (auto& future : futures) CHECK(fault.is_right(future.get()));

    std::vector<Tensor> inputs = model.create_inputs();
    std::vector<Tensor> outputs = model.create_outputs();
    std::ranges::copy(fault.inputs[0].bytes(), inputs[0].bytes().begin());
    model.run(inputs, outputs);
    CHECK(fault.is_right(outputs));
    CHECK_FALSE(has_no_child());
    CHECK(has_mapped("memfd:tandem"));
  }
  CHECK(has_no_child());
  CHECK_FALSE(has_mapped("memfd:tandem"));
}

TEST_CASE("the shipped plugins run isolated, and are measured there") {
  SKIP_UNDER_EMULATOR();
  const std::string device = GENERATE(from_range(built_devices()));
  Config config = on_devices({device, "cpu"});
  config.goal = Goal::kLatency;
  config.cache_folder = "";
  config.plugins[device].isolate = true;
  CHECK(error_against_reference(Fault::make_network(), config) < 1e-5);
}

TEST_CASE("an isolated plugin does not keep the application's pipe open") {
  SKIP_UNDER_EMULATOR();
  std::array<int, 2> ends{};
  REQUIRE(pipe2(ends.data(), O_NONBLOCK) == 0);
  // The lowest number is taken over by the plugin's own channel.
  const int writer = fcntl(ends[1], F_DUPFD, 100);
  close(ends[1]);
  Fault fault("faulty:0", "");
  fault.config.plugins["faulty"].isolate = true;
  const Model model = Runtime(fault.config).load(fault.network);
  close(writer);
  char byte = 0;
  CHECK(read(ends[0], &byte, 1) == 0);
  close(ends[0]);
}

TEST_CASE("a crash at any call is an error that names the plugin, or is survived by fallback") {
  SKIP_UNDER_EMULATOR();
  const auto [entry, device] = GENERATE(from_range(kFallibleEntries));
  // An isolated device copies, and never maps.
  if (device == "faulty:4") return;
  const bool falls_back = GENERATE(false, true);
  CAPTURE(entry, device, falls_back);
  Fault fault(device, entry, 1, falls_back ? "exit" : "crash");
  fault.config.plugins["faulty"].isolate = true;
  fault.config.fallback = falls_back;
  const Runtime runtime(fault.config);
  if (falls_back) {
    const Model model = runtime.load(fault.network);
    CHECK(fault.is_right(model.run(fault.inputs)));
    CHECK_THAT(model.fallbacks().at(0).cause, contains("'faulty' crashed (exit status 3)"));
  } else {
    CHECK_THROWS_WITH(runtime.load(fault.network).run(fault.inputs),
                      contains("'faulty' crashed (Killed)"));
  }
  // A new load starts a new process.
  const Model again = runtime.load(fault.network);
  CHECK(fault.is_right(again.run(fault.inputs)));
  CHECK(again.fallbacks().empty());
}

TEST_CASE("a crash while a plugin starts is an error, and one while it ends is none") {
  SKIP_UNDER_EMULATOR();
  for (const char* entry : {"create", "count_devices", "describe_device"}) {
    Fault fault("faulty:2", entry, 1, "crash");
    fault.config.plugins["faulty"].isolate = true;
    CHECK_THROWS_WITH(Runtime(fault.config), contains("'faulty' crashed"));
  }
  for (const char* entry : {"destroy", "close_device", "destroy_program", "destroy_instance",
                            "destroy_queue", "free_buffer"}) {
    Fault fault("faulty:2", entry, 1, "crash");
    fault.config.plugins["faulty"].isolate = true;
    CHECK(fault.is_right(run(fault.network, fault.config, fault.inputs)));
    CHECK(fault.has_happened());
  }
  CHECK(has_no_child());
}

TEST_CASE("a hang ends at the deadline, for all the requests in flight") {
  SKIP_UNDER_EMULATOR();
  Fault fault("faulty:2", "wait", 2, "hang");
  fault.config.plugins["faulty"].isolate = true;
  fault.config.plugins["faulty"].deadline_seconds = 3;
  const Model model = Runtime(fault.config).load(fault.network);
  std::vector<std::future<std::vector<Tensor>>> futures(3);
  for (auto& future : futures) future = model.submit(fault.inputs);
  int errors = 0;
  for (auto& future : futures) {
    try {
      const std::vector<Tensor> outputs = future.get();
      CHECK(fault.is_right(outputs));
    } catch (const Error& error) {
      CHECK_THAT(error.what(), contains("'faulty' hung"));
      ++errors;
    }
  }
  CHECK(errors > 0);
  CHECK(has_no_child());
}

}  // namespace
}  // namespace tandem::test

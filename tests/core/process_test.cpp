// What an application's life does to a runtime: exit, fork, and long use.

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <optional>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

Network two_branches() {
  GraphMaker g;
  const auto fork = g.op("Abs", {g.input({1, 4, 3, 3})});
  return g.finish({g.op("Add", {g.op("Tanh", {fork}), g.conv(fork, 4, 1, 1)})});
}

/// With opencl, where it is built.
Config mixed() {
  const std::string other = is_built("opencl") ? "opencl" : "reference";
  return on_devices({"cpu", other}, {{"Tanh*", other}});
}

// Made before any driver is loaded, and so destroyed after the driver's own statics.
std::optional<Model> model_in_a_static;

TEST_CASE("a model in a static and a tensor outlive their runtime") {
  const Network network = two_branches();
  std::vector<Tensor> outputs = Runtime(mixed()).load(network).create_outputs();
  model_in_a_static = Runtime(mixed()).load(network);
  const auto inputs = random_inputs(network);
  model_in_a_static->run(inputs, outputs);
  CHECK(relative_error(outputs[0], run(network, on_devices({"reference"}), inputs)[0]) < 1e-5);
}

TEST_CASE("200 rounds of load, run and destroy give one result", "[large]") {
  const Network network = two_branches();
  const auto inputs = random_inputs(network);
  const auto first = floats(run(network, mixed(), inputs)[0]);
  for (int round = 1; round < 200; ++round)
    REQUIRE(floats(run(network, mixed(), inputs)[0]) == first);
}

TEST_CASE("memory, threads and descriptors stay flat over runs and loads", "[large]") {
  const Network network = two_branches();
  const auto inputs = random_inputs(network);
  const Runtime runtime(mixed());
  const Model model = runtime.load(network);
  const auto use = [&](int runs, int loads) {
    for (int i = 0; i < runs; ++i) model.run(inputs);
    for (int i = 0; i < loads; ++i) runtime.load(network).run(inputs);
  };
  use(200, 10);
  const std::size_t memory = mallinfo2().uordblks;
  const auto threads = entries_in("/proc/self/task");
  const auto descriptors = entries_in("/proc/self/fd");
  use(10'000, 500);
  // One lost allocation a run would be 320 kB at the least.
  CHECK(mallinfo2().uordblks < memory + 200'000);
  // A joined thread may stay listed for a moment.
  CHECK(entries_in("/proc/self/task") <= threads + 1);
  CHECK(entries_in("/proc/self/fd") == descriptors);
}

TEST_CASE("a forked child gets an error from an inherited model, and can drop it", "[large]") {
  const Network network = two_branches();
  const auto inputs = random_inputs(network);
  std::optional<Model> model = Runtime(mixed()).load(network);
  const auto before = floats(model->run(inputs)[0]);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      model->run(inputs);
    } catch (const Error& error) {
      model.reset();
      _exit(std::string_view(error.what()).find("fork") == std::string_view::npos ? 1 : 0);
    }
    _exit(2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(floats(model->run(inputs)[0]) == before);
}

}  // namespace
}  // namespace tandem::test

// What becomes of requests when a device fails, or the caller cancels them.

#include <thread>

#include "core/faulty.hpp"
#include "execute/dispatcher.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Future = std::future<std::vector<Tensor>>;

std::vector<Future> submit_many(const Model& model, const Fault& fault, int count) {
  std::vector<Future> futures(count);
  for (Future& future : futures) future = model.submit(fault.inputs);
  return futures;
}

TEST_CASE("a failure at any call is an error that names the device, and costs one request") {
  const auto [entry, device] = GENERATE(from_range(kFallibleEntries));
  for (int call = 1;; ++call) {
    CAPTURE(entry, device, call);
    const Fault fault(device, entry, call);
    const Runtime runtime(fault.config);
    int errors = 0;
    const auto note = [&, &name = device](const Error& error) {
      CHECK_THAT(error.what(), contains(name) && contains("the planted fault"));
      ++errors;
    };
    std::optional<Model> model;
    while (!model && errors < 2) {
      try {
        model = runtime.load(fault.network);
      } catch (const Error& error) {
        note(error);
      }
    }
    for (int request = 0; request < 2; ++request) {
      try {
        const std::vector<Tensor> outputs = model.value().run(fault.inputs);
        CHECK(fault.is_right(outputs));
      } catch (const Error& error) {
        note(error);
      }
    }
    REQUIRE(errors == (fault.has_happened() ? 1 : 0));
    if (fault.has_happened()) continue;
    CHECK(call > 1);
    break;
  }
}

TEST_CASE("with fallback, a failure at any call loses no request and is reported") {
  const auto [entry, device] = GENERATE(from_range(kFallibleEntries));
  for (const int call : {1, 2, 5, 9}) {
    CAPTURE(entry, device, call);
    Fault fault(device, entry, call);
    fault.config.fallback = true;
    const Model model = Runtime(fault.config).load(fault.network);
    const Plan& first_plan = model.plan();
    for (Future& future : submit_many(model, fault, 6)) CHECK(fault.is_right(future.get()));
    CHECK(first_plan.layers.size() == model.plan().layers.size());
    if (call != 1 && !fault.has_happened()) continue;
    REQUIRE(model.fallbacks().size() == 1);
    CHECK(model.fallbacks()[0].device == device);
    CHECK_THAT(model.fallbacks()[0].cause, contains("the planted fault"));
    CHECK(std::ranges::count(devices_of(model.plan()), device) == 0);
  }
}

TEST_CASE("a plugin that fails to start is an error, even with fallback") {
  Fault fault("faulty:0", GENERATE("create", "describe_device"));
  fault.config.fallback = true;
  CHECK_THROWS_WITH(Runtime(fault.config), contains("faulty") && contains("the planted fault"));
}

TEST_CASE("a device that fails while it is measured is left out of the plan") {
  Fault fault("faulty:2", "run", 3);
  fault.config.pins.clear();
  fault.config.goal = Goal::kLatency;
  fault.config.cache_folder = "";
  fault.config.fallback = true;
  const Model model = Runtime(fault.config).load(fault.network);
  CHECK(model.fallbacks().size() == 1);
  CHECK(fault.is_right(model.run(fault.inputs)));
}

TEST_CASE("the last device is not given up") {
  Fault fault("faulty:0", "run");
  fault.config.devices = {"faulty:0"};
  fault.config.fallback = true;
  const Model model = Runtime(fault.config).load(fault.network);
  CHECK_THROWS_WITH(model.run(fault.inputs),
                    contains("the planted fault") && contains("no fallback is possible"));
  CHECK(model.fallbacks().empty());
  CHECK(fault.is_right(model.run(fault.inputs)));
}

TEST_CASE("a wrong input is no fault of the device") {
  GraphMaker g;
  const auto indices = g.graph.add_input("indices", DataType::kInt32, {1});
  const Network network = g.finish({g.op("Gather", {g.random_constant({3}), indices})});
  Config config = on_devices({"cpu", "reference"});
  config.fallback = true;
  const Model model = Runtime(config).load(network);
  std::vector<Tensor> inputs = model.create_inputs();
  inputs[0].values<std::int32_t>()[0] = 3;
  CHECK_THROWS_WITH(model.run(inputs), contains("out of range"));
  CHECK(model.fallbacks().empty());
}

TEST_CASE("requests that outlive their model still fall back") {
  Fault fault("faulty:2", "run", 4);
  fault.config.fallback = true;
  fault.config.max_in_flight = 8;
  std::vector<Future> futures = submit_many(Runtime(fault.config).load(fault.network), fault, 8);
  for (Future& future : futures) CHECK(fault.is_right(future.get()));
  CHECK(fault.has_happened());
}

TEST_CASE("a cancelled request starts no further partition") {
  // A request stops in its first partition until another gets there.
  GraphMaker g;
  const auto first = g.op("Abs", {g.input({4})});
  g.graph.nodes.back().name = "meet";
  const Network network = g.finish({g.op("Neg", {first})});
  Config config = simulated({kSynchronous, "reference"}, {{"Neg*", "reference"}});
  const Model model = Runtime(config).load(network);
  const auto inputs = random_inputs(network);

  const std::stop_source early;
  early.request_stop();
  CHECK_THROWS_AS(model.run(inputs, early.get_token()), Cancelled);
  CHECK_THROWS_AS(model.submit(inputs, early.get_token()).get(), Cancelled);

  const std::stop_source stop;
  Future running = model.submit(inputs, stop.get_token());
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  stop.request_stop();
  // On a busy machine it may not have started, and then needs no partner.
  if (running.wait_for(std::chrono::seconds(2)) == std::future_status::timeout) {
    CHECK(floats(model.run(inputs)[0])[0] <= 0);
  }
  CHECK_THROWS_AS(running.get(), Cancelled);
}

TEST_CASE("a stop ends the wait for room") {
  std::promise<void> release;
  execute::Dispatcher dispatcher(1, 1);
  REQUIRE(dispatcher.submit(
      [released = release.get_future().share()](std::size_t) { released.wait(); }));
  const std::stop_source stop;
  auto waiting = std::async(
      std::launch::async, [&] { return dispatcher.submit([](std::size_t) {}, stop.get_token()); });
  stop.request_stop();
  CHECK_FALSE(waiting.get());
  release.set_value();
}

}  // namespace
}  // namespace tandem::test

// Objects that exist side by side, in several threads, and that end in any allowed order.
#include <future>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"

namespace tandem::check {
namespace {

void run_once(backends::Device& device, const Trial& trial, const Sample& sample) {
  Execution(device, compile(device, trial).get(), trial).check(sample);
}

/// Calls `body` in four threads, each with a sample of its own.
void in_threads(const Session& session, const Trial& trial, const char* activity,
                const std::function<void(const Sample&)>& body) {
  constexpr std::uint32_t kSamples = 4;
  std::vector<Sample> samples;
  samples.reserve(kSamples);
  for (std::uint32_t round = 0; round < kSamples; ++round)
    samples.push_back(session.sample(trial, round));
  session.step(activity);
  std::vector<std::future<void>> threads;
  threads.reserve(samples.size());
  for (const Sample& sample : samples) {
    threads.push_back(std::async(std::launch::async, body, std::cref(sample)));
  }
  for (std::future<void>& thread : threads) in_context(activity, [&] { thread.get(); });
}

void check_concurrent_instances(Session& session) {
  const Trial trial = session.probe();
  session.step("compiling");
  const auto program = compile(session.device(), trial);
  in_threads(session, trial, "running four instances at once", [&](const Sample& sample) {
    Execution execution(session.device(), program.get(), trial);
    execution.load(sample);
    for (int run = 0; run < 10; ++run) {
      execution.run();
      execution.verify();
    }
  });
}

void check_concurrent_compiles(Session& session) {
  const Trial trial = session.probe();
  // A new device, so that the threads race to fill whatever it keeps.
  const auto device = session.start_device(session.settings().options);
  in_threads(session, trial, "compiling in four threads at once", [&](const Sample& sample) {
    if (!query(*device, trial)[0].supported) fail("a node that was claimed is now declined");
    run_once(*device, trial, sample);
  });
}

void check_shared_constants(Session& session) {
  const Trial trial = session.probe();
  const Sample sample = session.sample(trial, 0);
  session.step("running a program after another with the same constants has gone");
  backends::Device& device = session.device();
  auto first = compile(device, trial);
  auto second = compile(device, trial);
  first.reset();
  Execution(device, second.get(), trial).check(sample);
  second.reset();
  run_once(device, trial, sample);
}

void check_restarts(Session& session) {
  const Trial trial = session.probe();
  const Sample sample = session.sample(trial, 0);
  session.step("creating and destroying the plugin beside a running one");
  const auto program = compile(session.device(), trial);
  Execution resident(session.device(), program.get(), trial);
  for (int round = 0; round < 2; ++round) {
    session.start_device(session.settings().options);  // Destroyed without being opened.
    run_once(*session.start_device(session.settings().options), trial, sample);
    resident.check(sample);
  }
}

void use_before_exit(Session& session) {
  if (const auto trial = session.find_claimed([](const Case&) { return true; })) {
    const Sample sample = session.sample(*trial, 0);
    session.step("running");
    run_once(session.device(), *trial, sample);
  }
}

}  // namespace

void add_lifetime_checks(Checks& checks) {
  checks.push_back(contract("threads", "instances", check_concurrent_instances));
  checks.push_back(contract("threads", "compiles", check_concurrent_compiles));
  checks.push_back(contract("lifetimes", "shared-constants", check_shared_constants));
  checks.push_back(contract("lifetimes", "restarts", check_restarts));
  checks.push_back(contract("lifetimes", "exit", use_before_exit));
  checks.back().ends_process = true;
}

}  // namespace tandem::check

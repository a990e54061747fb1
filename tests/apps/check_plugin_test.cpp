// tandem check-plugin, on a specimen that is sound or has one fault.
#include <filesystem>
#include <sstream>

#include "apps/program.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

using namespace tandem::test;

namespace {

const std::string kImage = "edges/LeakyRelu/image";

Words on_specimen(const Words& arguments) {
  Words words{"check-plugin", build_path("test-plugins/specimen.so")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

struct Fault {
  std::string name;
  std::string memory;
  std::string check;
  std::string reason;
};

void require_found(const Fault& fault) {
  CAPTURE(fault.name, fault.memory);
  const Outcome outcome = run_program(
      "tandem", on_specimen({"--plugin-option", "fault=" + fault.name, "--plugin-option",
                             "memory=" + fault.memory, "--case", fault.check, "--json"}));
  CHECK(outcome.status == 1);
  REQUIRE(outcome.text("/cases/0/outcome") == "failed");
  CHECK_THAT(outcome.text("/cases/0/detail"), contains(fault.reason));
}

}  // namespace

TEST_CASE("check-plugin passes a sound plugin with each kind of memory") {
  const auto [memory, check] =
      GENERATE(table<std::string, std::string>({{"host", "contract/threads/instances"},
                                                {"host-queue", "contract/queues/order"},
                                                {"device", "contract/memory/copies"},
                                                {"shared", "contract/memory/import"}}));
  CAPTURE(memory);
  const Outcome outcome = tandem_ok(on_specimen(
      {"--plugin-option", "memory=" + memory, "--case", "contract/*", "--case", "edges/*Relu/*",
       "--require", "edges/LeakyRelu/*", "--require", "!*+bf16", "--json"}));
  CHECK(outcome.number("/failed") == 0);
  for (const std::string& name : {check, kImage, kImage + "+f16"}) {
    const std::size_t entry = outcome.out.find('"' + name + '"');
    REQUIRE(entry != std::string::npos);
    CHECK_THAT(outcome.out.substr(entry, outcome.out.find('}', entry) - entry), contains("passed"));
  }
}

TEST_CASE("check-plugin finds wrong results") {
  require_found({"wrong-value", "host", kImage, "wrong values: 1 of 210 elements"});
  require_found({"ignored-attribute", "host", kImage, "wrong values"});
  require_found({"low-precision", "host", kImage, "wrong values"});
  require_found({"stale-input", "device", kImage, "running again, on other buffers: output 0"});
  require_found({"error", "host-queue", kImage, "the chip is on fire"});
}

TEST_CASE("check-plugin finds stray and missing writes") {
  for (const char* memory : {"host", "device", "shared"}) {
    require_found({"write-after", memory, kImage, "out of bounds, at byte 840 of a tensor of 840"});
    require_found({"unwritten", memory, kImage, "unwritten: 1 of 210 elements"});
    require_found({"changed-input", memory, kImage, "the plugin changed this input"});
  }
  require_found({"write-before", "host", kImage, "out of bounds, at 4 bytes before"});
}

TEST_CASE("check-plugin finds crashes") {
  require_found({"crash", "host", kImage, "crash: Aborted while running"});
  require_found({"read-after", "host", kImage, "inputs that end at an unreadable page"});
  require_found({"crash-at-start", "host", kImage, "crash: Aborted while creating the plugin"});
  require_found({"crash-at-exit", "host", "contract/lifetimes/exit", "Aborted while exiting"});
}

TEST_CASE("check-plugin finds a hang") {
  const Outcome outcome = run_program(
      "tandem", on_specimen({"--plugin-option", "fault=hang", "--case", kImage, "--timeout", "3"}));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, contains("hang: no answer for 3 s while running"));
}

TEST_CASE("check-plugin finds broken promises") {
  require_found({"unknown-attribute", "host", "contract/abi/unknown-attribute",
                 "claimed with an unknown attribute: LeakyRelu"});
  require_found({"swallowed-failure", "host", "contract/failures/unreadable-constant",
                 "although a constant could not be read"});
  require_found({"out-of-order", "device", "contract/queues/order", "run 1 of 6 in one queue"});
  require_found({"early-ticket", "device", "contract/queues/tickets", "run 1 of 6 in one queue"});
  require_found({"ignored-import", "shared", "contract/memory/import", "unwritten"});
}

TEST_CASE("check-plugin finds a plugin that mishandles a new shape") {
  for (const char* check : {"shapes/LeakyRelu", "contract/shapes/instances"}) {
    CHECK(tandem_ok(on_specimen({"--case", check, "--json"})).text("/cases/0/outcome") == "passed");
  }
  require_found({"ignored-shape", "host", "shapes/LeakyRelu", "unwritten"});
  require_found({"never-shrinks", "host", "shapes/LeakyRelu", "while running"});
  require_found({"shared-shape", "host", "contract/shapes/instances",
                 "after another instance took another shape"});
}

// The thread sanitizer would report these races before the command does.
TEST_CASE("check-plugin finds races", "[large]") {
  require_found({"shared-scratch", "host", "contract/threads/instances", "four instances at once"});
  require_found(
      {"late-write", "device", "contract/queues/abandoned-work", "after it was destroyed"});
}

TEST_CASE("check-plugin goes on after a crash, and gives up on a group that keeps crashing") {
  const Outcome outcome =
      run_program("tandem", on_specimen({"--plugin-option", "fault=crash", "--case", kImage,
                                         "--case", "edges/LeakyRelu/[es]*", "--case",
                                         "edges/Add/scalar", "--case", "*/description"}));
  CHECK_THAT(outcome.out, contains("FAILED edges/Add/scalar"));
  CHECK_THAT(outcome.out, contains("1 passed, 0 declined, 1 skipped, 3 failed"));
}

TEST_CASE("the command that check-plugin prints repeats the failure") {
  const Outcome first =
      run_program("tandem", on_specimen({"--plugin-option", "fault=wrong-value", "--plugin-option",
                                         "memory=device", "--case", "edges/Add/*", "--json"}));
  std::size_t index = 0;
  const auto field = [&](const char* key) {
    return first.text("/cases/" + std::to_string(index) + "/" + key);
  };
  while (field("outcome") != "failed") ++index;

  std::istringstream command(field("repeat"));
  Words words;
  for (std::string word; command >> word;) words.push_back(word);
  SKIP_UNLESS(!words.at(2).starts_with('\''), "the build folder's name needs quotes");
  const Outcome again = run_program(words[0], {words.begin() + 1, words.end()});
  CHECK_THAT(again.out, contains(field("detail")));
  CHECK_THAT(again.out, contains("0 passed, 0 declined, 0 skipped, 1 failed"));
}

TEST_CASE("declining a required case is a failure") {
  CHECK_THAT(tandem_ok(on_specimen({"--case", "edges/Tanh/*"})).out,
             contains("claims none of these cases"));
  const Outcome outcome =
      run_program("tandem", on_specimen({"--case", "edges/Tanh/*", "--require", "*/extremes"}));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, contains("required, but declined: it has only"));
}

TEST_CASE("what a plugin prints stays out of the report") {
  const Outcome outcome =
      tandem_ok(on_specimen({"--plugin-option", "fault=chatter", "--case", kImage, "--json"}));
  CHECK(outcome.text("/cases/0/outcome") == "passed");
  CHECK_THAT(outcome.err, contains("chatter"));
}

TEST_CASE("check-plugin explains what it cannot check") {
  CHECK_THAT(tandem_error(on_specimen({"--case", "edges/Konv/*"})), contains("no case matches"));
  CHECK_THAT(tandem_error(on_specimen({"--require", "Conv"})), contains("no case matches"));
  CHECK_THAT(tandem_error(on_specimen({"--plugin-option", "x"})), contains("NAME=VALUE"));
  CHECK_THAT(tandem_error(on_specimen({"--timeout", "0"})), contains("time-out"));
  CHECK_THAT(run_program("tandem", on_specimen({"--device", "1"})).out, contains("no device 1"));
  const Outcome missing = run_program("tandem", {"check-plugin", "absent.so"});
  CHECK(missing.status == 1);
  CHECK_THAT(missing.out, contains("absent.so: there is no such file"));
}

TEST_CASE("the speed mode sets each layer's rate against the peak", "[large]") {
  const Outcome outcome = tandem_ok({"check-plugin", "reference", "--speed", "--json", "--case",
                                     "layers/Conv/googlenet/inception_4a/5x5"});
  const double gflops = outcome.number("/cases/0/gflops");
  const double operations = 2.0 * 48 * 14 * 14 * 16 * 5 * 5;
  CHECK(gflops * outcome.number("/cases/0/median_ms") * 1e6 == Approx(operations).epsilon(0.01));
  CHECK(outcome.number("/cases/0/share_of_peak") ==
        Approx(gflops / outcome.number("/peak_gflops")));
  CHECK_THAT(outcome.text("/peak_method"), contains("multiply-adds"));
}

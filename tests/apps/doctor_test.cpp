// tandem doctor, on a device that works and on ones that do not.
#include "program.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

struct Examination {
  explicit Examination(const Words& options) {
    Words arguments{"doctor", "--report", (folder / "report.txt").string()};
    arguments.insert(arguments.end(), options.begin(), options.end());
    outcome = run_program("tandem", arguments);
    report = read_text(folder / "report.txt");
  }

  TemporaryFolder folder;
  Outcome outcome;
  std::string report;
};

Examination examine_specimen(const std::string& option) {
  return Examination({"--seconds", "0.001", "--devices", "specimen,cpu", "--plugin",
                      build_path("test-plugins/specimen.so").string(), "--plugin-option",
                      "specimen.memory=device", "--plugin-option", "specimen." + option});
}

TEST_CASE("the doctor checks and times each device and all together", "[large]") {
  const Examination examined({"--seconds", "8", "--core-group", "one=0", "--devices", "cpu,one"});
  CAPTURE(examined.report);
  CHECK(examined.outcome.status == 0);
  CHECK(examined.outcome.out.starts_with(examined.report));
  CHECK_THAT(examined.report, contains("lenet5 on one"));
  CHECK_THAT(examined.report, contains("lenet5 on all"));
  CHECK_THAT(examined.report, contains("not examined"));
  CHECK_THAT(examined.report, !contains("FAILED"));
  CHECK_THAT(examined.report, !contains("passed 0"));
}

TEST_CASE("the doctor measures a hand-over, and names what it had no time for", "[large]") {
  const Examination examined = examine_specimen("fault=chatter");
  CAPTURE(examined.report);
  CHECK_THAT(examined.report, contains("printed: chatter"));
  CHECK_THAT(examined.report, contains("copied 8192 KiB"));
  CHECK_THAT(examined.report, contains("OUT OF TIME: not checked: contract/memory/*"));
  CHECK_THAT(examined.report, contains("OUT OF TIME: not started"));
}

TEST_CASE("the doctor outlives a device that is wrong or crashes", "[large]") {
  const auto [fault, finding] =
      GENERATE(table<std::string, std::string>({{"wrong-value", "came back wrong"},
                                                {"crash", "it crashed: Aborted"},
                                                {"error", "the chip is on fire"}}));
  const Examination examined = examine_specimen("fault=" + fault);
  CAPTURE(examined.report);
  CHECK(examined.outcome.status == 1);
  CHECK_THAT(examined.report, contains("FAILED: edges/LeakyRelu/image"));
  CHECK_THAT(examined.report, contains(finding));
  CHECK_THAT(examined.report, contains("lenet5 on "));
}

TEST_CASE("the doctor reports a plugin that cannot start, and an unknown device", "[large]") {
  CHECK_THAT(examine_specimen("fault=crash-at-start").report, contains("it crashed: Aborted"));
  const Examination unknown({"--devices", "npu"});
  CHECK(unknown.outcome.status == 1);
  CHECK_THAT(unknown.report, contains("FAILED: device 'npu' has no plugin"));
}

}  // namespace
}  // namespace tandem::test

// The command on a custom operator whose results only its plugin can describe.
#include <fstream>

#include "apps/program.hpp"
#include "formats/models.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// A TensorProto with the fields dims, data_type and raw_data, for a few floats.
void write_list(const std::filesystem::path& file, const std::vector<float>& list) {
  const auto bytes = static_cast<char>(list.size() * sizeof(float));
  std::ofstream stream(file, std::ios::binary);
  stream << '\x08' << static_cast<char>(list.size()) << "\x10\x01\x4a" << bytes;
  stream.write(reinterpret_cast<const char*>(list.data()), bytes);
}

/// One data set for Thin, which keeps every second number.
struct RecordedCase {
  explicit RecordedCase(const std::vector<float>& expected, bool declares_output = false) {
    file.model.opsets["com.example"] = 1;
    if (declares_output) file.model.outputs = {float_value("y", {2})};
    file.write();
    std::filesystem::create_directory(file.folder / "test_data_set_0");
    write_list(file.folder / "test_data_set_0/input_0.pb", {1, 2, 3, 4});
    write_list(file.folder / "test_data_set_0/output_0.pb", expected);
  }

  Outcome check(const std::string& cases, const std::string& fault = "") const {
    return run_program("tandem", {"check-plugin", build_path("test-plugins/thin.so"), "--recorded",
                                  file.folder / "", "--case", cases, "--plugin-option",
                                  "fault=" + fault, "--json"});
  }

  OnnxFile file{17, {4}, {{"thin", "Thin", {"x"}, {"y"}, {{"step", integer(2)}}, "com.example"}}};
};

TEST_CASE("check-plugin compares a custom operator with recorded results") {
  const RecordedCase right({1, 3}, GENERATE(false, true));
  for (const char* cases : {"recorded/test_data_set_0", "contract/threads/instances"})
    CHECK(right.check(cases).text("/cases/0/outcome") == "passed");
}

TEST_CASE("check-plugin fails a recorded case for a wrong value, shape or description") {
  const auto finding = [](const RecordedCase& recorded, const std::string& fault = "") {
    const Outcome outcome = recorded.check("recorded/*", fault);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.text("/cases/0/repeat"), contains("--recorded"));
    return outcome.text("/cases/0/detail");
  };
  CHECK_THAT(finding(RecordedCase({1, 4})), contains("1 of 2 elements differ from the recorded"));
  CHECK_THAT(finding(RecordedCase({1, 3, 5})), contains("is recorded as float32 3"));
  CHECK_THAT(finding(RecordedCase({1, 3}, true), "long"), contains("describes output 0"));
}

TEST_CASE("check-plugin refuses a folder without recorded cases") {
  const TemporaryFolder folder;
  CHECK_THAT(tandem_error({"check-plugin", "reference", "--recorded", folder / ""}),
             contains("has no model.onnx"));
}

TEST_CASE("the commands take a model whose plugin describes its results") {
  RecordedCase recorded({1, 3});
  recorded.file.model.nodes[0].attributes["step"] = integer(1);
  if (GENERATE(false, true))
    recorded.file.model.inputs[0].shape = std::vector{onnx::Dimension{{}, "length"}};
  const std::string model = recorded.file.write();
  const Words plugin{"--plugin", build_path("test-plugins/thin.so"), "--devices", "thin"};
  for (Words words :
       {Words{"plan", model}, Words{"bench", model, "--runs", "1", "--warmup", "0"}}) {
    words.insert(words.end(), plugin.begin(), plugin.end());
    CHECK_THAT(tandem_ok(words).out, contains("thin:0"));
  }
  CHECK_THAT(tandem_error({"plan", model, "--devices", "cpu"}), contains("com.example.Thin"));
}

}  // namespace
}  // namespace tandem::test

// The custom operators that Tandem runs itself. The Python tests compare them with other runtimes.
#include <flatbuffers/flexbuffers.h>

#include "formats/tflite/import.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

TEST_CASE("a MediaPipe operator runs as core operators, and is still offered to plugins") {
  FileMaker m;
  const int y = m.op(
      kCustom, {m.input({1, 1, 2, 1}), m.numbers({1, 1, 2, 1}, {1, 10}), m.numbers({1}, {0.5})});
  m.tensors[y].shape = {1, 1, 4, 1};
  m.operators.back().custom_name = "Convolution2DTransposeBias";
  m.operators.back().custom_options.assign("\2\0\0\0\2\0\0\0\1\0\0\0", 12);  // VALID, by 2 and 1.
  const auto outputs = run(m.load(), on_devices({"cpu"}), {float_tensor({1, 1, 2, 1}, {2, 3})});
  CHECK(floats(outputs[0]) == std::vector<float>{2.5, 20.5, 3.5, 30.5});

  const graph::Source source = tflite::open(m.path());
  const graph::Graph whole = source.build_keeping({{{1, 1, 2, 1}}}, source.offered_layers);
  CHECK(whole.nodes.back().domain == "tflite.custom");

  SECTION("also in a model with stages") {
    constexpr int kWhere = 109;
    m.outputs = {y, m.op(kWhere, {y}, {}, DataType::kInt64)};
    Config config = on_devices({"cpu", "detector"});
    config.plugin_files = {build_path("test-plugins/tflite_detector.so")};
    CHECK(floats(run(m.load(), config, {float_tensor({1, 1, 2, 1}, {2, 3})})[0])[0] == -1);
  }
  SECTION("unless its options are wrong") {
    m.operators.back().custom_options.resize(8);
    CHECK_THROWS_WITH(Runtime(on_devices({"cpu"})).load(m.load()),
                      contains("options are cut short"));
  }
}

TEST_CASE("a detector keeps the better of two boxes, unless a plugin takes it") {
  const bool is_regular = GENERATE(false, true);
  flexbuffers::Builder options;
  options.Map([&] {
    options.Int("max_detections", 3);
    options.Int("max_classes_per_detection", 1);
    options.Int("num_classes", 2);
    options.Bool("use_regular_nms", is_regular);
    options.Float("nms_score_threshold", 0.5);
    options.Float("nms_iou_threshold", 0.5);
    for (const char* name : {"y_scale", "x_scale", "h_scale", "w_scale"}) options.Float(name, 1);
  });
  options.Finish();
  FileMaker m;
  m.op(kCustom, {m.numbers({1, 3, 4}, std::vector<float>(12)), m.input({1, 3, 2}),
                 m.numbers({3, 4}, {2, 2, 4, 4, 2, 3, 4, 4, 9, 9, 2, 2})});
  while (m.outputs.size() < 4) m.outputs.push_back(m.tensor({}));
  m.operators.back().outputs = m.outputs;
  m.operators.back().custom_name = "TFLite_Detection_PostProcess";
  m.operators.back().custom_options.assign(options.GetBuffer().begin(), options.GetBuffer().end());

  const auto outputs =
      run(m.load(), on_devices({"cpu"}), {float_tensor({1, 3, 2}, {0, 0.75, 0, 1, 0.5, 0})});
  CHECK(floats(outputs[0]) == std::vector<float>{0, 1, 4, 5, 8, 8, 10, 10, 0, 0, 0, 0});
  CHECK(floats(outputs[1]) == std::vector<float>{1, 0, 0});
  CHECK(floats(outputs[2]) == std::vector<float>{1, 0.5, 0});
  CHECK(floats(outputs[3]) == std::vector<float>{2});

  const auto count_with = [&](const std::string& plugin) {
    Config config = on_devices({"cpu", plugin});
    config.plugin_files = {build_path("test-plugins/tflite_" + plugin + ".so")};
    return floats(run(m.load(), config, {float_tensor({1, 3, 2}, {0, 0, 0, 1, 0, 0})})[3])[0];
  };
  CHECK(count_with("cube") == 1);
  CHECK(count_with("detector") == -1);
}

}  // namespace
}  // namespace tandem::test

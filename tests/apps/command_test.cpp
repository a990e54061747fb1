// The command line, and the subcommands that take a model file.
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "formats/onnx/model.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

using Floats = std::vector<float>;

/// Files for a test, by the paths that a command line takes.
class Files : public TemporaryFolder {
 public:
  std::string model(const Network& network) const {
    network.save(*this / "model.onnx");
    return *this / "model.onnx";
  }

  std::string array(const std::string& name, const Tensor& content) const {
    save_npy(*this / name, content);
    return *this / name;
  }

  /// One layer of each operator in a row, named "Relu_0", "Neg_1" and so on.
  std::string chain(const Shape& input, const Words& operators) const {
    GraphMaker maker;
    graph::ValueId value = maker.input(input);
    for (const std::string& op : operators) value = maker.op(op, {value});
    return model(maker.finish({value}));
  }

  Tensor output(int index) const {
    return load_npy(*this / ("out/output_" + std::to_string(index) + ".npy"));
  }
  std::string output_folder() const { return *this / "out"; }
};

std::string wrong_plugin() { return build_path("test-plugins/wrong_answers.so"); }

TEST_CASE("tandem: --version and --help go to standard output") {
  CHECK_THAT(tandem_ok({"--version"}).out, contains("tandem 0."));
  CHECK_THAT(tandem_ok({"--help"}).out, contains("validate"));
  CHECK_THAT(tandem_ok({"bench", "--help"}).out, contains("--warmup"));
}

TEST_CASE("tandem: a wrong command line gets one message that names the mistake") {
  const auto [arguments, cause] = GENERATE(table<Words, std::string>({
      {{"rnu"}, "'rnu' is not a command"},
      {{"--json", "devices"}, "options come after"},
      {{"export", "lenet5", "m.tflite"}, "only ONNX"},
      {{"run"}, "MODEL"},
      {{"plan", "m.onnx", "--thread=2"}, "--thread"},
      {{"plan", "m.onnx", "--threads", "-1"}, "'-1'"},
      {{"plan", "m.onnx", "--pin", "conv"}, "GLOB=DEVICE"},
      {{"plan", "m.onnx", "--devices", "cpu,"}, "'cpu,'"},
      {{"plan", "m.onnx", "--shape", "x=1x0"}, "1 or more"},
      {{"plan", "m.onnx", "--precision", "f8"}, "f32, f16, bf16"},
      {{"plan", "m.onnx", "--plugin-option", "a=b.c"}, "PLUGIN.NAME=VALUE"},
      {{"run", "m.onnx", "--scale", "0,5"}, "one number, or three"},
      {{"run", "m.onnx", "--scale", "1/0"}, "'1/0'"},
      {{"run", "m.onnx", "--crop", "224"}, "'224'"},
      {{"bench", "m.onnx", "--runs", "0"}, "--runs"},
      {{"plan", "m.onnx"}, "m.onnx"},
      {{"plan", "resnet"}, "resnet50"},
  }));
  CHECK_THAT(tandem_error(arguments), contains(cause));
}

TEST_CASE("tandem devices: lists devices, and refused plugins with the reason") {
  const Files files;
  files.write("plugins/empty.so", "");
  const std::string config =
      files.write("tandem.toml", "version = 1\nplugin_folders = [\"plugins\"]\n");
  const Outcome report =
      tandem_ok({"devices", "--json", "--config", config, "--plugin", wrong_plugin()});
  CHECK_THAT(report.text("/devices"), contains("reference:0") && contains("Wrong on purpose"));
  CHECK_THAT(report.text("/refused/0/file"), contains("empty.so"));
  CHECK_THAT(tandem_ok({"devices", "--config", config}).out,
             contains("reference:0") && contains(report.text("/refused/0/reason")));
}

TEST_CASE("tandem run: inputs and outputs keep the model's order, shapes and types") {
  const Files files;
  GraphMaker maker;
  const auto a = maker.input({1, 3});
  const auto difference = maker.op("Sub", {a, maker.input({1})});
  const std::string model =
      files.model(maker.finish({difference, maker.op("Transpose", {maker.op("Neg", {a})})}));
  const Tensor three = float_tensor({1, 3}, {1, 7, 4});
  const std::string first = files.array("a.NPY", three.converted(DataType::kFloat64));
  const std::string second = files.array("b.npy", float_tensor({1}, {1}));
  const std::string labels = files.write("labels.txt", "ant\n\"bee\" \\\ncat\n");

  const Outcome report = tandem_ok({"run", model, first, second, "--json", "--top", "2", "--labels",
                                    labels, "--output-dir", files.output_folder()});
  CHECK(floats(files.output(0)) == Floats{0, 6, 3});
  CHECK(files.output(1).shape() == Shape{3, 1});
  CHECK(floats(files.output(1)) == Floats{-1, -7, -4});
  CHECK(report.count("/outputs/0/top/0") == 2);
  CHECK(report.text("/outputs/0/top/0/0/label") == "\"bee\" \\");
  CHECK(report.number("/outputs/0/top/0/1/class") == 2);
  CHECK_THAT(tandem_ok({"run", model, first, second, "--labels", labels}).out,
             contains("3.0000  class 2  cat") && contains("-1  -7  -4"));

  CHECK_THAT(tandem_error({"run", model, first}), contains("2 inputs") && contains("1 file"));
  CHECK_THAT(tandem_error({"run", model, second, first}), contains("1x3"));
  const std::string integers = files.array("c.npy", three.converted(DataType::kInt32));
  CHECK_THAT(tandem_error({"run", model, integers, second}), contains("c.npy holds int32"));
}

TEST_CASE("tandem run: a .npy input or --shape fixes open dimensions") {
  const Files files;
  const std::vector<onnx::Dimension> open{{{}, "rows"}, {{}, "columns"}};
  const std::string model = files / "open.onnx";
  onnx::write_model({.opsets = {{"", 13}},
                     .inputs = {{"x", DataType::kFloat32, open}},
                     .outputs = {{"y", DataType::kFloat32, open}},
                     .nodes = {{"relu", "Relu", {"x"}, {"y"}}}},
                    model);
  const std::string input = files.array("x.npy", float_tensor({2, 2}, {-1, 2, 3, -4}));
  tandem_ok({"run", model, input, "--output-dir", files.output_folder()});
  CHECK(floats(files.output(0)) == Floats{0, 2, 3, 0});
  tandem_ok({"bench", model, "--shape", "x=3x5", "--runs", "1", "--warmup", "0", "--output-dir",
             files.output_folder()});
  CHECK(files.output(0).shape() == Shape{3, 5});
  CHECK_THAT(tandem_error({"run", model, input, "--shape", "x=3x5"}), contains("x.npy"));
}

TEST_CASE("tandem run: the picture options reach the input") {
  const Files files;
  const std::string model = files.chain({1, 3, 1, 1}, {"Neg"});
  const std::string picture = files.write("a.PPM", "P3 3 1 255 0 0 0 10 20 30 0 0 0");
  tandem_ok({"run", model, picture, "--crop", "1", "--channel-order", "BGR", "--mean", "2,4,6",
             "--scale", "1/4", "--output-dir", files.output_folder()});
  CHECK(floats(files.output(0)) == Floats{-7, -4, -1});
  CHECK_THAT(tandem_ok({"run", model, picture, "--mean", "0.5"}).err, contains("0 to 255"));
  CHECK(tandem_ok({"run", model, picture, "--quiet"}).err.empty());
}

TEST_CASE("tandem plan: flags override the config file, and the last pin wins") {
  const Files files;
  const std::string model = files.chain({1, 4}, {"Relu", "Neg", "Abs"});
  const std::string config = files.write("tandem.toml", R"(version = 1
devices = ["absent"]
[[pins]]
layers = "[NA]*"
device = "wrong"
)");
  const Words plan{"plan",         model,       "--config",        config,  "--plugin",
                   wrong_plugin(), "--devices", "reference,wrong", "--pin", "Abs_2=reference"};
  CHECK_THAT(tandem_ok(plan).out, contains("Neg_1") && contains("3 partitions"));

  Words as_json = plan;
  as_json.emplace_back("--json");
  const Outcome report = tandem_ok(as_json);
  CHECK(report.text("/layers/1/name") == "Neg_1");
  CHECK(report.text("/layers/1/op") == "Neg");
  CHECK(report.text("/layers/0/device") == "reference:0");
  CHECK(report.text("/layers/1/device") == "wrong:0");
  CHECK(report.text("/layers/2/device") == "reference:0");
  CHECK(report.count("/partitions") == 3);
  CHECK(report.text("/transfers") == "[]");

  CHECK_THAT(tandem_error({"plan", model, "--config", config}), contains("absent"));
  CHECK_THAT(tandem_error({"plan", model, "--pin", "Conv*=reference"}), contains("Conv*"));
  CHECK_THAT(tandem_error({"plan", model, "--devices", "reference", "--plugin-option",
                           "reference.colour=red"}),
             contains("colour"));
}

TEST_CASE("tandem bench: reports its figures, and runs on the inputs that it is given") {
  const Files files;
  const Outcome report =
      tandem_ok({"bench", files.chain({2}, {"Neg"}),
                 files.array("x.npy", float_tensor({2}, {1, -2})), "--runs", "7", "--warmup", "1",
                 "--threads", "1", "--profile", "--json", "--output-dir", files.output_folder()});
  for (const std::string key :
       {"median_ms", "p99_ms", "throughput_per_s", "load_ms", "peak_rss_mib"})
    CHECK(report.number("/" + key) > 0);
  CHECK(report.number("/min_ms") <= report.number("/median_ms"));
  CHECK(report.number("/median_ms") <= report.number("/p99_ms"));
  CHECK(report.number("/runs") == 7);
  CHECK(report.number("/threads") == 1);
  CHECK_THAT(report.text("/profile"), contains("Neg_0"));
  CHECK(floats(files.output(0)) == Floats{-1, 2});
  CHECK_THAT(tandem_ok({"bench", files / "model.onnx", "--seconds", "0.01", "--profile"}).out,
             contains("Median") && contains("Neg_0"));
}

TEST_CASE("tandem verify: names the first wrong layer, and blames no later one") {
  const Files files;
  const std::string model = files.chain({1, 64}, {"Tanh", "Abs", "Sigmoid", "Abs"});
  CHECK(tandem_ok({"verify", model, "--json"}).text("/passed") == "true");

  const Outcome report = run_program(
      "tandem", {"verify", model, "--json", "--plugin", wrong_plugin(), "--pin", "Abs*=wrong"});
  CHECK(report.status == 1);
  CHECK_THAT(report.err, contains("'Abs_1' (Abs on wrong:0)"));
  CHECK(report.text("/first_difference") == "Abs_1");
  CHECK(report.number("/layers/1/error") > 0.1);
  CHECK(report.number("/layers/2/error") < 1e-4);
  CHECK(report.number("/model_error") > 0.01);
}

TEST_CASE("tandem verify: finds a layer that is wrong only when fused") {
  const Files files;
  const std::string model = files.chain({1, 64}, {"Neg", "Neg", "Relu", "Neg", "Tanh", "Tanh"});
  CHECK_THAT(tandem_error({"verify", model, "--plugin", wrong_plugin(), "--devices",
                           "wrong,reference", "--pin", "Tanh_5=reference"}),
             contains("'Neg_3'") && contains("only when run with the layers before it"));
}

TEST_CASE("tandem validate: counts top-1, top-5 and unreadable pictures, in any batch") {
  const Files files;
  GraphMaker maker;
  const std::int64_t batch = GENERATE(1, 2);
  // The scores are the picture's seven pixels.
  const std::string model = files.model(maker.finish(
      {maker.op("Reshape", {maker.input({batch, 1, 1, 7})}, {{"shape", Shape{batch, 7}}})}));
  files.write("rising.pgm", "P2 7 1 255 1 2 3 4 5 6 7");
  files.write("falling.pgm", "P2 7 1 255 7 6 5 4 3 2 1");
  files.write("cut.pgm", "P2 7 1 255 1 2");
  const std::string list = files.write(
      "list.txt", "rising.pgm 6\ncut.pgm 0\nfalling.pgm 4\nabsent.png 0\nrising.pgm 1\n");

  const Outcome report = tandem_ok({"validate", model, list, "--json"});
  CHECK(report.number("/scored") == 3);
  CHECK(report.number("/top1") == Approx(1.0 / 3));
  CHECK(report.number("/top5") == Approx(2.0 / 3));
  CHECK(report.number("/unreadable") == 2);
  CHECK_THAT(report.err, contains("cut.pgm") && contains("absent.png") && contains("5 of 5"));
  CHECK_THAT(tandem_error({"validate", model, list, "--class-offset", "1"}),
             contains("line 1") && contains("0 to 6"));
  CHECK_THAT(tandem_error({"validate", model, list, "--picture-dir", files / "elsewhere"}),
             contains("none of the 5 pictures"));

  std::string shifted;
  for (int line = 0; line < 5; ++line) shifted += "rising.pgm 5\n";
  files.write("list.txt", shifted);
  CHECK_THAT(tandem_ok({"validate", model, list}).err, contains("one above"));
  CHECK_THAT(tandem_ok({"validate", model, list, "--class-offset", "1"}).out,
             contains("Top-1 accuracy: 100.00% (5 of 5)"));
}

}  // namespace
}  // namespace tandem::test

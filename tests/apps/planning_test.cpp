#include "apps/program.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a plan is saved, drawn and followed, and names stay text") {
  const TemporaryFolder folder;
  GraphMaker g;
  const auto y = g.op("Neg", {g.op("Tanh", {g.input({4})})});
  g.graph.nodes[0].name = R"(a"]; \N &lt;)";
  const std::string model = folder / "model.onnx";
  g.finish({y}).save(model);

  const Outcome planned =
      tandem_ok({"plan", model, "--devices", "cpu,reference", "--pin", "Neg*=reference", "--save",
                 folder / "plan.toml", "--dot", folder / "plan.dot", "--json"});
  CHECK(planned.text("/layers/0/offers/1/device") == "reference:0");
  CHECK(planned.number("/candidates/0/predicted_ms") > 0);
  const std::string dot = read_text(folder / "plan.dot");
  CHECK_THAT(dot, contains(R"(label="a\"]; \\N &amp;lt;\nTanh on )"));
  CHECK_THAT(dot, contains("n0 -> n1 [style=dashed]"));

  const Outcome followed = tandem_ok({"plan", model, "--plan", folder / "plan.toml", "--json"});
  CHECK(followed.text("/layers/1/device") == "reference:0");
  CHECK(followed.text("/layers/1/reason") == "the saved plan");
  CHECK_THAT(tandem_error({"plan", "lenet5", "--plan", folder / "plan.toml"}),
             contains("another model"));
}

TEST_CASE("bench streams requests for throughput, and writes a row a device", "[large]") {
  const TemporaryFolder folder;
  const Outcome timed = tandem_ok({"bench", "lenet5", "--devices", "cpu,reference", "--pin",
                                   "ip2=reference", "--goal", "throughput", "--runs", "5",
                                   "--trace", folder / "trace.json", "--json"});
  CHECK(timed.number("/throughput_per_s") > 0);
  const Outcome trace{0, read_text(folder / "trace.json")};
  std::size_t rows = 0;
  std::size_t last_layers = 0;
  for (std::size_t i = 0; i < trace.count("/traceEvents"); ++i) {
    const std::string name = trace.text("/traceEvents/" + std::to_string(i) + "/name");
    rows += name == "thread_name";
    last_layers += name == "ip2";
  }
  CHECK(rows == 2);
  CHECK(last_layers == 3);
}

TEST_CASE("run takes a folder of pictures in order, and goes on past a bad one") {
  const TemporaryFolder folder;
  const Words names{"bag", "sandal", "trouser"};
  for (const std::string& name : names) {
    fs::copy_file(source_path("examples/lenet5/samples/" + name + ".png"),
                  folder / (name + ".PNG"));
  }
  folder.write("broken.png", "no picture");
  folder.write("notes.txt", "");
  const Outcome all = tandem_ok({"run", "lenet5", folder.path(), "--devices", "cpu", "--shape",
                                 "input=2x1x28x28", "--output-dir", folder / "out", "--json"});
  REQUIRE(all.count("/pictures") == 3);
  const int classes[] = {8, 5, 1};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string picture = "/pictures/" + std::to_string(i);
    CHECK_THAT(all.text(picture + "/file"), contains(names[i]));
    CHECK(all.number(picture + "/outputs/0/top/0/0/class") == classes[i]);
    CHECK(fs::exists(folder / "out" / (names[i] + ".PNG") / "output_0.npy"));
  }
  CHECK(all.count("/unreadable_files") == 1);
  CHECK_THAT(tandem_error({"run", "lenet5", folder / "out"}), contains("holds no pictures"));
}

}  // namespace
}  // namespace tandem::test

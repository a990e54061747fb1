// The example plugins in the runtime, and the guides that quote them.
#include "sdk/cube_network.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::test;

TEST_CASE("a network runs split over the example plugins and the CPU") {
  Config config = on_devices({"cube", "toy", "cpu"}, {{"Relu_*", "toy"}});
  config.plugin_files = {build_path("test-plugins/cube.so"), build_path("test-plugins/toy.so")};
  const Model model = Runtime(config).load(cube_network());
  for (int run = 0; run < 2; ++run) {
    CHECK(floats(model.run({float_tensor({1, 1, 1, 5}, kCubeInput)}).at(0)) == kCubeOutput);
  }
  CHECK(model.bytes_copied() > 0);
}

TEST_CASE("the example on the common library computes fused layers over views") {
  GraphMaker g;
  auto x = g.input({5, 5});
  for (int i = 0; i < 3; ++i) {
    const auto product = g.op("MatMul", {g.op("Transpose", {x}), g.random_constant({5, 5})});
    x = g.op("Tanh", {g.op("Add", {g.op("Add", {product, g.random_constant({5})}), x})});
  }
  Config config = on_devices({"dense"});
  config.plugin_files = {build_path("test-plugins/dense.so")};
  CHECK(error_against_reference(g.finish({x, g.op("Transpose", {x})}), config) < 1e-5);
}

TEST_CASE("the code in the guides is the code of the examples") {
  const std::string name =
      GENERATE("docs/plugins.md", "docs/fusion.md", "docs/embedding.md", "docs/c-api.md");
  const std::string page = read_text(source_path(name));
  int excerpts = 0;
  for (const std::string fence : {"```c\n", "```cpp\n", "```cmake\n", "```toml\n"}) {
    for (auto at = page.find(fence); at != std::string::npos; at = page.find(fence, at + 1)) {
      const std::size_t start = at + fence.size();
      const std::string excerpt = page.substr(start, page.find("```", start) - start);
      const std::size_t line = page.rfind('\n', at - 2) + 1;
      CAPTURE(name, excerpt);
      // The line above names the file: <!-- examples/... -->
      REQUIRE(page.compare(line, 14, "<!-- examples/") == 0);
      const std::string file = page.substr(line + 5, page.find(" -->", line) - line - 5);
      CHECK(read_text(source_path(file)).find(excerpt) != std::string::npos);
      ++excerpts;
    }
  }
  CHECK(excerpts >= 3);
}

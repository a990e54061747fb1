// Models with very many outputs, or with tensors that the memory cannot hold.

#include <sys/mman.h>
#include <unistd.h>

#include "base/memory_limit.hpp"
#include "core/simulated.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

TEST_CASE("one overlap is found among many outputs") {
  constexpr std::size_t kOutputs = 200;
  GraphMaker g;
  std::vector<graph::ValueId> results{g.op("Neg", {g.input({2})})};
  while (results.size() < kOutputs) results.push_back(g.op("Neg", {results.back()}));
  const Model model = Runtime(on_devices({"cpu"})).load(g.finish(results));

  std::vector<float> memory(2 * kOutputs + 2, 1);
  const auto view = [&](std::size_t first) {
    return Tensor(DataType::kFloat32, {2},
                  std::as_writable_bytes(std::span(memory).subspan(first, 2)));
  };
  const std::vector inputs{view(0)};
  std::vector<Tensor> outputs;
  for (std::size_t i = kOutputs; i > 0; --i) outputs.push_back(view(2 * i));
  model.run(inputs, outputs);
  for (std::size_t i = 0; i < kOutputs; ++i)
    REQUIRE(floats(outputs[i])[1] == (i % 2 == 0 ? -1 : 1));

  outputs.back() = view(GENERATE(0, 1, 3, 101, 400));
  CHECK_THROWS_WITH(model.run(inputs, outputs), contains("shares memory"));
}

TEST_CASE("a container's memory limit is the tightest of its groups'") {
  const TemporaryFolder root;
  const auto version2 = root.write("new", "0::/outer/inner\n");
  root.write("outer/inner/memory.max", "max\n");
  CHECK(memory_limit(version2, root.path()).source != "the container");
  root.write("outer/memory.max", "5000000\n");
  root.write("outer/memory.swap.max", "0\n");
  CHECK(memory_limit(version2, root.path()).bytes == 5'000'000);

  root.write("memory/job/memory.limit_in_bytes", "9223372036854771712\n");
  const auto version1 = root.write("old", "4:memory:/job\n");
  CHECK(memory_limit(version1, root.path()).source != "the container");
  root.write("memory/job/memory.memsw.limit_in_bytes", "7000000\n");
  CHECK(memory_limit(version1, root.path()).bytes == 7'000'000);
}

TEST_CASE("a model whose outputs outgrow the memory is refused as it loads") {
  constexpr std::int64_t kElements = std::int64_t{1} << 30;
  GraphMaker g;
  const auto y = g.op("Neg", {g.input({kElements})});
  const Network network = g.finish(std::vector(memory_limit().bytes / (4 * kElements) + 1, y));
  CHECK_THROWS_WITH(Runtime(on_devices({"cpu"})).load(network), contains("out of memory"));
}

TEST_CASE("a large new tensor holds zeros without touching its pages") {
  Tensor tensor(DataType::kUint8, {kLargeBytes});
  std::vector<unsigned char> is_resident(kLargeBytes / sysconf(_SC_PAGESIZE));
  REQUIRE(mincore(tensor.bytes().data(), kLargeBytes, is_resident.data()) == 0);
  CHECK(std::ranges::count(is_resident, 0) == std::ssize(is_resident));
  CHECK(tensor.values<std::uint8_t>().back() == 0);
}

}  // namespace
}  // namespace tandem::test

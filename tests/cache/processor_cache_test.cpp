#include "simd/runtime/caches.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {

TEST_CASE("a core's share of its L2 cache is read from its folder") {
  const TemporaryFolder core;
  core.write("cache/index1/level", "1\n");
  core.write("cache/index1/size", "64K\n");
  core.write("cache/index2/level", "2\n");
  CHECK_FALSE(simd::l2_bytes_of(core.path()));

  core.write("cache/index2/size", "2048K\n");
  core.write("cache/index2/shared_cpu_map", "00000001,00000001\n");
  core.write("topology/thread_siblings", "00000001,00000001\n");
  CHECK(simd::l2_bytes_of(core.path()) == std::size_t{2048} << 10);

  core.write("cache/index2/shared_cpu_map", "f0\n");
  core.write("topology/thread_siblings", "10\n");
  CHECK(simd::l2_bytes_of(core.path()) == std::size_t{512} << 10);
}

}  // namespace tandem::test

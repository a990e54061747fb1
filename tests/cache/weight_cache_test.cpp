// Each run here has a runtime of its own, so only the cache folder can spare it the packing.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <future>
#include <thread>

#include "backends/disk_cache.hpp"
#include "base/file.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kDepth = 128;
/// This many columns of weights fill 400 KiB.
constexpr std::int64_t kColumns = 800;

Network product_with(const graph::Constant& weights) {
  GraphMaker maker;
  const graph::ValueId x = maker.input({1, kDepth});
  return maker.finish({maker.op("MatMul", {x, maker.graph.add_constant("weights", weights)})});
}

/// Long enough for the clock of the file system to move on.
void let_files_age() { std::this_thread::sleep_for(std::chrono::milliseconds(25)); }

struct Cache {
  Cache() {
    config.cache_folder = folder / "cache";
    config.threads = 2;
  }

  graph::Constant weights(std::uint32_t seed, const graph::Constant* source = nullptr,
                          std::int64_t columns = kColumns) {
    const Tensor content = random_tensor({kDepth, columns}, seed);
    const auto read = [this, content](std::span<std::byte> bytes) {
      ++reads;
      std::ranges::copy(content.bytes(), bytes.begin());
    };
    return graph::Constant::derived(content.type(), content.shape(), std::to_string(seed), read,
                                    source);
  }
  std::vector<float> result(const Network& network) const {
    return floats(run(network, config, {input})[0]);
  }
  /// Whether a load has to read the weights.
  bool misses(const Network& network) {
    const int before = reads;
    result(network);
    return reads != before;
  }
  std::vector<fs::path> entries() const {
    std::vector<fs::path> found;
    std::error_code absent;
    for (const auto& file : fs::recursive_directory_iterator(folder / "cache", absent)) {
      if (file.is_regular_file()) found.push_back(file.path());
    }
    return found;
  }

  TemporaryFolder folder;
  Config config = on_devices({"cpu"});
  Tensor input = random_tensor({1, kDepth}, 9);
  std::atomic<int> reads = 0;
};

}  // namespace

TEST_CASE("a second load reads no weight, and gives the same result") {
  Cache cache;
  cache.config.plugins["cpu"].isolate = emulator().empty() && GENERATE(false, true);
  const Network network = product_with(cache.weights(1));
  const std::vector<float> first = cache.result(network);
  REQUIRE(cache.reads == 1);
  REQUIRE(cache.entries().size() == 1);
  CHECK(fs::status(cache.entries()[0]).permissions() == fs::perms::owner_read);
  CHECK(cache.result(network) == first);
  CHECK(cache.reads == 1);
  CHECK(error_against_reference(network, cache.config) < 1e-5);
  CHECK(cache.misses(product_with(cache.weights(2))));
}

TEST_CASE("weights of several huge pages come back whole from any file system") {
  Cache cache;
  // Linux keeps this one in small pages, so its entries are copied.
  const fs::path in_memory = fs::path("/dev/shm") / cache.folder.path().filename();
  if (GENERATE(false, true) && access("/dev/shm", W_OK) == 0) cache.config.cache_folder = in_memory;
  const Network network = product_with(cache.weights(1, nullptr, 11 * kColumns));
  const std::vector<float> first = cache.result(network);
  CHECK(cache.result(network) == first);
  CHECK(cache.reads == 1);
  fs::remove_all(in_memory);
}

TEST_CASE("each setting that turns the cache off keeps weights out of it") {
  Cache cache;
  const int setting = GENERATE(0, 1, 2);
  if (setting == 0) cache.config.plugins["cpu"].options["cache"] = "false";
  if (setting == 1) cache.config.cache_folder = "";
  if (setting == 2) {
    const fs::path file = cache.folder.write("small.toml", "version = 1\ncache_mebibytes = 0\n");
    cache.config.cache_mebibytes = Config::load(file).cache_mebibytes;
  }
  const Network network = product_with(cache.weights(1));
  CHECK(cache.misses(network));
  CHECK(cache.misses(network));
  CHECK(cache.entries().empty());
}

TEST_CASE("weights that a later process could not recognise are not cached") {
  Cache cache;
  const graph::Constant in_memory(random_tensor({kDepth, kColumns}, 1));
  cache.result(product_with(in_memory));
  cache.result(product_with(cache.weights(1, &in_memory)));
  CHECK(cache.entries().empty());
}

#if defined(__x86_64__)
TEST_CASE("another instruction set does not take an entry") {
  SKIP_UNLESS(__builtin_cpu_supports("avx2"), "the processor has only one");
  Cache cache;
  const Network network = product_with(cache.weights(1));
  cache.result(network);
  cache.config.plugins["cpu"].options["isa"] = "sse2";
  CHECK(cache.misses(network));
  CHECK(cache.entries().size() == 2);
}
#endif

TEST_CASE("a damaged entry of weights is made again") {
  Cache cache;
  cache.result(product_with(cache.weights(2)));
  const std::string of_other_weights = read_text(cache.entries().at(0));
  fs::remove(cache.entries()[0]);
  const Network network = product_with(cache.weights(1));
  const std::vector<float> expected = cache.result(network);
  const fs::path entry = cache.entries().at(0);
  const std::string whole = read_text(entry);

  std::vector<std::string> damaged{"", whole.substr(0, 4096), whole.substr(0, whole.size() - 1),
                                   whole + "x", of_other_weights};
  for (const std::size_t at : {std::size_t{0}, whole.size() / 2, whole.size() - 2})
    damaged.emplace_back(whole)[at] ^= 1;
  for (const std::string& content : damaged) {
    CAPTURE(&content - damaged.data());
    fs::remove(entry);
    replace_file(entry, content);
    const int before = cache.reads;
    CHECK(cache.result(network) == expected);
    CHECK(cache.reads == before + 1);
  }
  CHECK_FALSE(cache.misses(network));
}

TEST_CASE("a model outlives the deletion or replacement of its entry") {
  Cache cache;
  const Network network = product_with(cache.weights(1));
  const std::vector<float> expected = cache.result(network);
  const Model model = Runtime(cache.config).load(network);
  fs::rename(cache.folder.write("other", "other"), cache.entries().at(0));
  CHECK(floats(model.run({cache.input})[0]) == expected);
  fs::remove_all(cache.folder / "cache");
  CHECK(floats(model.run({cache.input})[0]) == expected);
}

TEST_CASE("a file that is rewritten with the same size and time is not taken for the old one") {
  Cache cache;
  const fs::path file = cache.folder / "model.onnx";
  product_with(cache.weights(1)).save(file);
  let_files_age();
  SKIP_UNLESS(!InputFile(file).identity().empty(), "the file system's times are too coarse");
  const std::vector<float> old = cache.result(Network::load(file));
  CHECK(cache.result(Network::load(file)) == old);
  REQUIRE(cache.entries().size() == 1);

  // Only the first weight changes.
  const float first = random_tensor({kDepth, kColumns}, 1).values<float>()[0];
  const std::size_t at =
      read_text(file).find({reinterpret_cast<const char*>(&first), sizeof first});
  REQUIRE(at != std::string::npos);
  const auto time = fs::last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out)
      .seekp(static_cast<std::streamoff>(at) + 3)
      .put('A');
  fs::last_write_time(file, time);
  if (GENERATE(false, true)) let_files_age();
  CHECK(cache.result(Network::load(file)) != old);
}

TEST_CASE("a file has no identity while a mapping can change it") {
  const TemporaryFolder folder;
  const fs::path file = folder.write("weights", "content");
  let_files_age();
  const int writer = open(file.c_str(), O_RDWR | O_CLOEXEC);
  const bool has_leases = fcntl(writer, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
  void* mapping = mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, writer, 0);
  close(writer);
  const std::string while_mapped = InputFile(file).identity();
  munmap(mapping, 1);
  SKIP_UNLESS(has_leases && !InputFile(file).identity().empty(), "the file system cannot tell");
  CHECK(while_mapped.empty());
}

TEST_CASE("the entries that were used longest ago make room") {
  Cache cache;
  cache.config.cache_mebibytes = 1;
  const std::array networks{product_with(cache.weights(1)), product_with(cache.weights(2)),
                            product_with(cache.weights(3))};
  for (const std::size_t i : {0, 1, 0, 2}) {
    cache.result(networks[i]);
    let_files_age();
  }
  CHECK(cache.entries().size() == 2);
  CHECK_FALSE(cache.misses(networks[0]));
  CHECK_FALSE(cache.misses(networks[2]));

  // What could never fit pushes nothing out.
  cache.result(product_with(cache.weights(4, nullptr, 3 * kColumns)));
  CHECK_FALSE(cache.misses(networks[0]));
  CHECK(cache.misses(networks[1]));
}

TEST_CASE("trimming deletes entries and abandoned drafts, and nothing else") {
  const TemporaryFolder folder;
  const std::string digest(32, 'a');
  backends::store_cached(folder / "plugin", "key", "data");
  const fs::path abandoned = folder.write("plugin/" + digest + ".weights-abcdef", "half");
  const std::array<timespec, 2> long_ago{};
  REQUIRE(utimensat(AT_FDCWD, abandoned.c_str(), long_ago.data(), 0) == 0);
  const std::array kept{folder.write("plugin/" + digest + ".weights-fedcba", "being written"),
                        folder.write("other/" + digest, "of another program"),
                        folder.write("plugin/mine.weights", "the user's")};
  backends::trim_cache({folder.path(), 1 << 20}, 0);
  CHECK(backends::load_cached(folder / "plugin", "key") == "data");
  CHECK_FALSE(fs::exists(abandoned));
  backends::trim_cache({folder.path(), 1}, 0);
  CHECK_FALSE(backends::load_cached(folder / "plugin", "key"));
  for (const fs::path& file : kept) CHECK(fs::exists(file));
}

TEST_CASE("several runtimes may write the same weights at once") {
  Cache cache;
  const Network network = product_with(cache.weights(1));
  std::vector<std::future<std::vector<float>>> results(4);
  for (auto& result : results)
    result = std::async(std::launch::async, [&] { return cache.result(network); });
  for (const auto& result : results) result.wait();
  CHECK_FALSE(cache.misses(network));
  CHECK(cache.entries().size() == 1);
  for (auto& result : results) CHECK(result.get() == cache.result(network));
}

TEST_CASE("a cache that cannot take the weights costs only time") {
  Cache cache;
  const Network network = product_with(cache.weights(1));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit limit = usual;
  if (GENERATE(false, true)) {
    cache.config.cache_folder = cache.folder.write("file", "") / "below";
  } else {
    limit.rlim_cur = 300 << 10;
  }
  setrlimit(RLIMIT_FSIZE, &limit);
  const double error = error_against_reference(network, cache.config);
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(error < 1e-5);
  CHECK(cache.entries().empty());
}

}  // namespace tandem::test

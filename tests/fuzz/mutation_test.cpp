// Short, seeded runs of what scripts/fuzz.sh does at length.
#include <random>
#include <tandem/tandem.hpp>

#include "fuzz/readers.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

void mutate(std::string& content, std::mt19937& random) {
  if (content.empty()) return;
  const std::size_t at = random() % content.size();
  const std::size_t length = 1 + random() % 8;
  switch (random() % 8) {
    case 0: content.erase(at, length); break;
    case 1: content.insert(random() % content.size(), content.substr(at, length)); break;
    case 2: content.replace(at, length, length, '\xff'); break;
    case 3: content[at] = static_cast<char>(random()); break;
    case 4: content[at] = 0; break;
    default: content[at] = static_cast<char>(content[at] ^ 1 << random() % 4);
  }
}

TEST_CASE("a reader takes or refuses each mutation of a valid file") {
  set_log_level(LogLevel::kError);
  const FileReader reader = GENERATE(from_range(file_readers()));
  std::mt19937 random;
  const std::vector<std::string> seeds = reader.seeds();
  for (const std::string& seed : seeds) CHECK(reader.accepts(seed));
  for (int round = 0; round < (emulator().empty() ? 1000 : 50); ++round) {
    std::string content = seeds[round % seeds.size()];
    for (int i = 0; i <= round % 3; ++i) mutate(content, random);
    CAPTURE(reader.name, round);
    CHECK_NOTHROW(reader.accepts(content));
  }
}

}  // namespace
}  // namespace tandem::test

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <cstdlib>

#include "support/paths.hpp"

int main(int argc, char** argv) {
  // Keeps the tests, and the programs that they start, out of the user's own cache.
  setenv("TANDEM_CACHE_DIR", tandem::test::build_path("test-cache").c_str(), 1);
  return Catch::Session().run(argc, argv);
}

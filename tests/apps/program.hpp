// Running the project's programs as a user does.
#pragma once

#include <string>
#include <vector>

namespace tandem::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;

  /// The value at a JSON pointer such as "/layers/0/name" in `out`, which must be JSON throughout.
  std::string text(const std::string& pointer) const;
  double number(const std::string& pointer) const;
  std::size_t count(const std::string& pointer) const;
};

/// A program in the build's bin folder. `environment` has words such as "NAME=value".
Outcome run_program(const std::string& name, const Words& arguments, const Words& environment = {});

/// The tandem command, which must succeed.
Outcome tandem_ok(const Words& arguments);
/// The tandem command, which must fail with one message. Returns that.
std::string tandem_error(const Words& arguments);

}  // namespace tandem::test

// Work in a child process, where a driver that crashes or hangs cannot end the report.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tandem::app::doctor {

using Fields = std::vector<std::string>;

struct ChildResult {
  enum class Ending { kReturned, kFailed, kOutOfTime };

  Ending ending = Ending::kReturned;
  Fields fields;
  /// What it threw, or the signal that ended it.
  std::string failure;
  /// All that it and the drivers printed.
  std::string log;
};

/// Forks, so the process must have one thread.
ChildResult run_in_child(double seconds, const std::function<Fields()>& work);

}  // namespace tandem::app::doctor

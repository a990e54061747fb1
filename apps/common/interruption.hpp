// What Ctrl-C does to a program.
#pragma once

#include <string>

namespace tandem::app {

/// On SIGINT or SIGTERM: writes out the results so far, removes half-written files, says so, and
/// ends by that signal, so that a calling script stops too.
void end_cleanly_when_interrupted(const std::string& program);

}  // namespace tandem::app

// Stopping long work, such as planning, at the points where that is safe.
#pragma once

#include <stop_token>

namespace tandem {

/// While it lives, `throw_if_cancelled` on this thread obeys this token and those of outer scopes.
class CancellationScope {
 public:
  explicit CancellationScope(std::stop_token stop);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  friend void throw_if_cancelled();

  std::stop_token stop_;
  const CancellationScope* outer_;
};

/// Never call it under a plugin's call: Cancelled would come back as a failure of the device.
void throw_if_cancelled();

}  // namespace tandem

// A child process that runs checks, so that a crash or a hang is a finding.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

#include "check_plugin/checks.hpp"

namespace tandem::check {

/// Both ends are one program, so it crosses the pipe as it lies in memory.
struct Message {
  enum class Kind { kStep, kPlugin, kVersion, kDevice, kDescription, kPeak, kReady, kResult };

  Kind kind = Kind::kStep;
  Outcome outcome = Outcome::kPassed;
  Timing timing;
  double peak_gflops = 0;
  char text[2000] = {};
};

class Worker {
 public:
  /// The child says what the device is, then kReady, then a result for each check. A result
  /// before kReady says why the plugin did not start.
  Worker(const Settings& settings, std::span<const Check> checks);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// The next message that is no step. Empty once the child has ended or has been silent too long.
  std::optional<Message> receive();
  /// After `receive` came back empty.
  bool exited_cleanly() const { return exited_cleanly_; }
  const std::string& fate() const { return fate_; }

 private:
  bool has_message_before_deadline();
  void reap(bool hung);

  double timeout_s_;
  pid_t child_ = 0;
  int pipe_ = -1;
  std::string step_ = "starting";
  std::string fate_;
  bool exited_cleanly_ = false;
};

}  // namespace tandem::check

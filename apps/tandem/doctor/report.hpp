// The doctor's report, which grows on standard output and in its file at once.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "child.hpp"

namespace tandem::app::doctor {

class Report {
 public:
  explicit Report(std::filesystem::path file) : file_(std::move(file)) {}

  void heading(const std::string& title);
  void add(const std::string& subject, const std::string& finding);
  void add_failure(const std::string& subject, const std::string& cause);
  /// For what was left out or stopped because the time was up.
  void add_unfinished(const std::string& subject, const std::string& finding);

  /// Until the next line, the file names this step, in case it brings the whole machine down.
  void announce(const std::string& subject) const;
  /// Runs the work in a child process. Gives nothing, and adds the cause, unless it returns.
  std::optional<Fields> attempt(const std::string& subject, double seconds,
                                const std::function<Fields()>& work);

  std::size_t failures() const { return failures_; }
  std::size_t unfinished() const { return unfinished_; }

 private:
  void append(const std::string& text);

  std::filesystem::path file_;
  std::string text_;
  std::size_t failures_ = 0;
  std::size_t unfinished_ = 0;
};

}  // namespace tandem::app::doctor

// Tables and progress bars.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::app {

using Row = std::vector<std::string>;

/// To standard output, indented. `alignment` has '<' or '>' for each column.
void print_table(std::string_view alignment, const std::vector<Row>& rows);

/// "1 layer", "2 layers".
std::string counted(std::size_t count, std::string_view noun);

/// On standard error. A terminal's is redrawn in place; a log file gets a line every few seconds.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(std::size_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::size_t total_;
  bool terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_ = start_;
};

}  // namespace tandem::app

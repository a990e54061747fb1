#include "common/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace tandem::app {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBarWidth = 30;

}  // namespace

void print_table(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows)
    for (std::size_t column = 0; column < row.size(); ++column)
      widths.at(column) = std::max(widths.at(column), row[column].size());

  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == '>' ? padding + row[column] : row[column] + padding);
    }
    fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

ProgressBar::ProgressBar(std::size_t total) : total_(total), terminal_(isatty(STDERR_FILENO)) {}

ProgressBar::~ProgressBar() {
  if (terminal_) std::fputs("\033[K", stderr);
}

void ProgressBar::update(std::size_t done) {
  const auto now = Clock::now();
  if (done == 0 || (done < total_ && now - drawn_ < (terminal_ ? 100ms : 5000ms))) return;
  drawn_ = now;
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const std::string bar =
      fmt::format("[{:<{}}] {} of {}, {:.0f} s left", std::string(kBarWidth * done / total_, '#'),
                  kBarWidth, done, total_, seconds * (total_ - done) / done);
  // The cursor goes back, so that a warning takes the bar's place and does not trail after it.
  std::fprintf(stderr, terminal_ ? "%s\033[K\r" : "%s\n", bar.c_str());
}

}  // namespace tandem::app

#include "report.hpp"

#include <cstdio>
#include <sstream>

#include "io/messages.hpp"

namespace tandem::app::doctor {

void Report::append(const std::string& text) {
  text_ += text;
  write_file(file_, text_);
  fmt::print("{}", text);
  std::fflush(stdout);
}

void Report::heading(const std::string& title) {
  append(fmt::format("{}{}\n", text_.empty() ? "" : "\n", title));
}

void Report::add(const std::string& subject, const std::string& finding) {
  append(fmt::format("  {:<32}  {}\n", subject, finding));
}

void Report::add_failure(const std::string& subject, const std::string& cause) {
  ++failures_;
  add(subject, "FAILED: " + cause);
}

void Report::add_unfinished(const std::string& subject, const std::string& finding) {
  ++unfinished_;
  add(subject, "OUT OF TIME: " + finding);
}

void Report::announce(const std::string& subject) const {
  write_file(file_, fmt::format("{}  The report ends during this step: {}\n", text_, subject));
}

std::optional<Fields> Report::attempt(const std::string& subject, double seconds,
                                      const std::function<Fields()>& work) {
  using Ending = ChildResult::Ending;
  announce(subject);
  const ChildResult result = run_in_child(seconds, work);
  std::istringstream log(result.log);
  for (std::string line; std::getline(log, line);) add(subject, "printed: " + line);
  if (result.ending == Ending::kReturned) return result.fields;
  if (result.ending == Ending::kFailed)
    add_failure(subject, result.failure);
  else
    add_unfinished(subject, fmt::format("stopped after {:.0f} s", seconds));
  return std::nullopt;
}

}  // namespace tandem::app::doctor

// The apps' errors and log lines, in the same form as the library's.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <tandem/application.hpp>

namespace tandem {
// Keeps the symbols apart from core's own helpers, which are linked into the same programs.
inline namespace messages {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `body`, and puts "CONTEXT: " before the message of an Error that it throws.
template <class Body>
decltype(auto) in_context(std::string_view context, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error = Error(fmt::format("{}: {}", context, error.what()));  // It keeps its kind.
    throw;
  }
}

/// "a, b, c".
template <class Texts>
std::string join(const Texts& texts, std::string_view separator = ", ") {
  std::string list;
  for (const auto& text : texts) list.append(list.empty() ? "" : separator).append(text);
  return list;
}

inline void log_info(std::string_view message) { write_log(LogLevel::kInfo, message); }
inline void log_warning(std::string_view message) { write_log(LogLevel::kWarning, message); }

}  // namespace messages
}  // namespace tandem

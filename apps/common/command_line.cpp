#include "common/command_line.hpp"

#include <strings.h>

#include <charconv>
#include <cmath>

#include "io/messages.hpp"
#include "io/text_file.hpp"

namespace tandem::app {
namespace {

template <class Number>
void parse_number(const std::string& text, Number& target, std::string_view expected) {
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, target);
  if (error == std::errc::result_out_of_range) fail("{} is out of range", text);
  if (error != std::errc() || end != last || !std::isfinite(target))
    fail("expected {}, but found '{}'", expected, text);
}

}  // namespace

void parse_value(const std::string& text, std::string& target) { target = text; }

void parse_value(const std::string& text, std::filesystem::path& target) {
  if (text.empty()) fail("expected a path, but found nothing");
  target = text;
}

void parse_value(const std::string& text, unsigned& target) {
  parse_number(text, target, "a whole number from 0 up");
}

void parse_value(const std::string& text, std::int64_t& target) {
  parse_number(text, target, "a whole number");
}

void parse_value(const std::string& text, double& target) {
  parse_number(text, target, "a number");
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(io::trimmed(text.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

void Command::indexed_choice(const std::string& name, const std::vector<std::string>& words,
                             std::function<void(std::size_t)> take, const std::string& help) {
  const auto choose = [words, take = std::move(take)](const std::string& text) {
    for (std::size_t index = 0; index < words.size(); ++index)
      if (strcasecmp(words[index].c_str(), text.c_str()) == 0) return take(index);
    fail("expected one of {}, but found '{}'", join(words), text);
  };
  handled_option(name, join(words, "|"), choose, help);
}

}  // namespace tandem::app

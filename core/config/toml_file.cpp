#include "config/toml_file.hpp"

#include <strings.h>

#include <algorithm>
#include <sstream>

#include "base/fail.hpp"

namespace tandem::backends {
namespace {

// toml++ recurses once for each part of a dotted key, with no limit of its own.
void refuse_endless_keys(std::string_view name, std::string_view content) {
  constexpr int kMostDotsInLine = 4096;
  int line = 1;
  int dots = 0;
  for (const char letter : content) {
    if (letter == '\n') {
      ++line;
      dots = 0;
    } else if (letter == '.' && ++dots > kMostDotsInLine) {
      fail("{}:{}: has over {} dots; break the line", name, line, kMostDotsInLine);
    }
  }
}

}  // namespace

TomlFile::TomlFile(std::string name, std::string_view content, std::int64_t version)
    : name_(std::move(name)) {
  refuse_endless_keys(name_, content);
  try {
    root_ = toml::parse(content);
  } catch (const toml::parse_error& error) {
    fail("{}:{}: is not TOML in UTF-8: {}", name_, error.source().begin.line, error.description());
  }
  const toml::node* given = root_.get("version");
  if (given == nullptr) fail("{}: must begin with the line 'version = 1'", name_);
  const std::int64_t number = given->value_exact<std::int64_t>().value_or(0);
  if (number < 1 || number > version) {
    reject(*given, fmt::format("this Tandem reads only version = 1{}{}",
                               version > 1 ? fmt::format(" to {}", version) : "",
                               given->is_string() ? ", without quotes" : ""));
  }
}

void TomlFile::reject(const toml::node& item, std::string_view cause) const {
  fail("{}:{}: {}", name_, item.source().begin.line, cause);
}

void TomlFile::allow_keys(const toml::table& table,
                          std::initializer_list<std::string_view> known) const {
  for (const auto& [key, item] : table) {
    if (std::ranges::find(known, key.str()) != known.end()) continue;
    reject(item, fmt::format("unknown key '{}'; the keys here are: {}", key.str(), join(known)));
  }
}

const toml::table& TomlFile::table(const toml::node& item, std::string_view role) const {
  if (!item.is_table()) reject(item, fmt::format("{} must be a table", role));
  return *item.as_table();
}

std::string TomlFile::text(const toml::node& item, std::string_view role) const {
  if (!item.is_string()) reject(item, fmt::format("{} must be text in quotes", role));
  return item.as_string()->get();
}

unsigned TomlFile::count(const toml::node& item, std::string_view role) const {
  const auto number = item.is_integer() ? item.value<unsigned>() : std::nullopt;
  if (!number) reject(item, fmt::format("{} must be a whole number, 0 or more", role));
  return *number;
}

double TomlFile::amount(const toml::node& item, std::string_view role) const {
  const double number = item.value_or(-1.0);
  if (!(number >= 0)) reject(item, fmt::format("{} must be a number, 0 or more", role));
  return number;
}

std::size_t TomlFile::choice(const toml::node& item, std::string_view role,
                             std::initializer_list<std::string_view> words) const {
  const std::string word = text(item, role);
  const auto* found = std::ranges::find_if(words, [&](std::string_view known) {
    return known.size() == word.size() &&
           strncasecmp(known.data(), word.c_str(), known.size()) == 0;
  });
  if (found == words.end()) {
    reject(item, fmt::format("{} is '{}', but must be one of: {}", role, word, join(words)));
  }
  return found - words.begin();
}

const toml::array& TomlFile::list_at(const toml::table& table, std::string_view key) const {
  const toml::node* item = table.get(key);
  if (item == nullptr) return no_items_;
  if (!item->is_array()) reject(*item, fmt::format("'{}' must be a list", key));
  return *item->as_array();
}

const toml::table& TomlFile::table_at(const toml::table& table, std::string_view key) const {
  const toml::node* item = table.get(key);
  return item == nullptr ? no_fields_ : this->table(*item, fmt::format("'{}'", key));
}

std::string toml_string(const std::string& text) {
  std::ostringstream quoted;
  const toml::value<std::string> value(text);
  quoted << toml::toml_formatter(value, toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

}  // namespace tandem::backends

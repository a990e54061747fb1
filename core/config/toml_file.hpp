// Reading the versioned TOML files that users edit, with errors that give the file and line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "config/toml_library.hpp"

namespace tandem::backends {

class TomlFile {
 public:
  /// `name` is for messages. It accepts each version from 1 up to the given one.
  TomlFile(std::string name, std::string_view content, std::int64_t version);

  const toml::table& root() const { return root_; }

  [[noreturn]] void reject(const toml::node& item, std::string_view cause) const;
  void allow_keys(const toml::table& table, std::initializer_list<std::string_view> known) const;

  /// `role` says what the item is, as the subject of a sentence.
  const toml::table& table(const toml::node& item, std::string_view role) const;
  std::string text(const toml::node& item, std::string_view role) const;
  unsigned count(const toml::node& item, std::string_view role) const;
  double amount(const toml::node& item, std::string_view role) const;
  /// The position of the item's text in `words`.
  std::size_t choice(const toml::node& item, std::string_view role,
                     std::initializer_list<std::string_view> words) const;
  /// These are empty if the key is absent.
  const toml::array& list_at(const toml::table& table, std::string_view key) const;
  const toml::table& table_at(const toml::table& table, std::string_view key) const;

 private:
  std::string name_;
  toml::table root_;
  toml::array no_items_;
  toml::table no_fields_;
};

/// As a TOML string, quotes included.
std::string toml_string(const std::string& text);

}  // namespace tandem::backends

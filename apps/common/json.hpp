// Results as JSON. nlohmann-json is slow to compile, so it stays behind this header.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tandem::app {

struct Json {
  using Array = std::vector<Json>;
  /// Keeps its order.
  using Object = std::vector<std::pair<std::string, Json>>;

  Json();
  Json(bool truth);
  /// One that is not finite is written as null.
  Json(double number);
  Json(const char* text);
  Json(std::string text);
  Json(Array items);
  Json(Object members);
  template <std::integral Integer>
  Json(Integer number) : value(static_cast<std::int64_t>(number)) {}
  template <class T>
  Json(const std::vector<T>& items) : Json(Array(items.begin(), items.end())) {}

  // Out of line, like the constructors, or each report would compile them again.
  Json(const Json& other);
  Json& operator=(const Json& other);
  ~Json();

  std::variant<std::nullptr_t, bool, std::int64_t, double, std::string, Array, Object> value;
};

std::string json_text(const Json::Object& report);
/// To standard output.
void print_json(const Json::Object& report);

}  // namespace tandem::app

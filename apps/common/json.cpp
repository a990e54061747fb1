#include "common/json.hpp"

#include <cstdio>
#include <nlohmann/json.hpp>

namespace tandem::app {
namespace {

using nlohmann::ordered_json;

struct Converter {
  template <class Scalar>
  ordered_json operator()(const Scalar& scalar) const {
    return scalar;
  }
  ordered_json operator()(const Json::Array& items) const {
    ordered_json array = ordered_json::array();
    for (const Json& item : items) array.push_back(std::visit(*this, item.value));
    return array;
  }
  ordered_json operator()(const Json::Object& members) const {
    ordered_json object = ordered_json::object();
    for (const auto& [key, member] : members) object[key] = std::visit(*this, member.value);
    return object;
  }
};

}  // namespace

Json::Json() = default;
Json::Json(bool truth) : value(truth) {}
Json::Json(double number) : value(number) {}
Json::Json(const char* text) : value(std::string(text)) {}
Json::Json(std::string text) : value(std::move(text)) {}
Json::Json(Array items) : value(std::move(items)) {}
Json::Json(Object members) : value(std::move(members)) {}
Json::Json(const Json& other) = default;
Json& Json::operator=(const Json& other) = default;
Json::~Json() = default;

std::string json_text(const Json::Object& report) {
  // The names of layers and files need not be UTF-8.
  return Converter()(report).dump(2, ' ', false, ordered_json::error_handler_t::replace);
}

void print_json(const Json::Object& report) { std::puts(json_text(report).c_str()); }

}  // namespace tandem::app

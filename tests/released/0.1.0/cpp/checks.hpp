// Checks that need no test library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <tandem/tandem.hpp>
#include <vector>

namespace released {

using Floats = std::vector<float>;

inline int failures = 0;

inline void check(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "%s:%d: FAILED: %s\n", file, line, text);
}

#define CHECK(...) released::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

/// Whether `body` throws an Exception whose message holds `word`.
template <class Exception = tandem::Error, class Body>
bool throws(const Body& body, const std::string& word = "") {
  try {
    body();
  } catch (const Exception& error) {
    return std::string(error.what()).find(word) != std::string::npos;
  }
  return false;
}

inline tandem::Tensor tensor_of(const tandem::Shape& shape, const Floats& values) {
  tandem::Tensor tensor(tandem::DataType::kFloat32, shape);
  std::ranges::copy(values, tensor.values<float>().begin());
  return tensor;
}

inline Floats floats(const tandem::Tensor& tensor) {
  const std::span<const float> values = tensor.values<float>();
  return {values.begin(), values.end()};
}

inline bool near(const Floats& actual, const Floats& expected, float tolerance = 1e-4F) {
  return std::ranges::equal(actual, expected, [&](float found, float wanted) {
    return std::abs(found - wanted) <= tolerance * (1 + std::abs(wanted));
  });
}

/// With both plugins loaded. Each layer goes to the first of these devices that takes it.
inline tandem::Config on(const std::vector<std::string>& devices) {
  tandem::Config config;
  config.plugin_files = {"plugins/released_c.so", "plugins/released_cpp.so"};
  config.devices = devices;
  config.goal = tandem::Goal::kListed;
  return config;
}

/// A layer may be merged into another, which then keeps its name among the merged ones.
inline tandem::Plan::Layer layer_named(const tandem::Plan& plan, const std::string& name) {
  for (const tandem::Plan::Layer& layer : plan.layers)
    if (layer.name == name || std::ranges::count(layer.merged, name) != 0) return layer;
  throw std::runtime_error("the plan has no layer " + name);
}

inline bool warns_of(const tandem::Plan::Layer& layer, const std::string& word) {
  return std::ranges::any_of(layer.warnings,
                             [&](const std::string& text) { return text.find(word) != text.npos; });
}

void check_data();
void check_building();
void check_running(const std::string& cpu, unsigned core);

}  // namespace released

#include "c_api/options.hpp"

#include <charconv>
#include <functional>
#include <string_view>
#include <tandem/npy.hpp>
#include <tandem/runtime.hpp>
#include <utility>

#include "base/fail.hpp"

namespace tandem::c_api {
namespace {

using Text = const std::string&;
template <class T>
using Choices = std::vector<std::pair<std::string_view, T>>;

template <class T>
T choose(std::string_view word, const Choices<T>& choices) {
  std::vector<std::string_view> words;
  for (const auto& [name, choice] : choices) {
    if (name == word) return choice;
    words.push_back(name);
  }
  fail("'{}' is not one of {}", word, join(words));
}

void apply(const char* const* list, const Choices<std::function<void(Text)>>& setters) {
  for (; list != nullptr && list[0] != nullptr; list += 2) {
    in_context(fmt::format("option '{}'", list[0]), [&] {
      if (list[1] == nullptr) fail("it has no value");
      choose(list[0], setters)(list[1]);
    });
  }
}

template <class Count = std::int64_t>
Count to_count(Text text) {
  Count count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-'))
    fail("'{}' is not a count", text);
  return count;
}

double to_number(Text text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) fail("'{}' is not a number", text);
  return number;
}

std::vector<std::string> split(Text text, std::string_view separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end == start) fail("'{}' has an empty part", text);
    parts.push_back(text.substr(start, end - start));
    start = end + separator.size();
  }
  return parts;
}

/// The name of a layer or a tensor may hold '=', so the last one counts.
std::pair<std::string, std::string> sides(Text text, std::string_view example) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
    fail("expected a value like '{}', but found '{}'", example, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace

Config runtime_options(const char* const* list) {
  const Choices<Precision> precisions{
      {"f32", Precision::kFloat32}, {"f16", Precision::kFloat16}, {"bf16", Precision::kBfloat16}};
  const Choices<Goal> goals{
      {"latency", Goal::kLatency}, {"throughput", Goal::kThroughput}, {"listed", Goal::kListed}};
  const Choices<LogLevel> levels{{"debug", LogLevel::kDebug},
                                 {"info", LogLevel::kInfo},
                                 {"warning", LogLevel::kWarning},
                                 {"error", LogLevel::kError},
                                 {"off", LogLevel::kOff}};
  Config config;
  const auto load_file = [&](Text file) {
    if (std::string_view(list[0]) != "config" || file != list[1])
      fail("it must come first, since the other options override the file");
    config = Config::load(file);
  };
  const auto add_pin = [&](Text text) {
    const auto [pattern, device] = sides(text, "conv*=opencl");
    config.pins.push_back({pattern, device});
  };
  const auto limit_memory = [&](Text text) {
    const auto [device, size] = sides(text, "opencl=512M");
    config.limit_memory(device, size);
  };
  const auto add_sample = [&](Text files) {
    std::vector<Tensor>& inputs = config.samples.emplace_back();
    for (Text file : split(files, ",")) inputs.push_back(load_npy(file));
  };
  const Choices<bool> truths{{"true", true}, {"false", false}};
  apply(list, {{"config", load_file},
               {"devices", [&](Text text) { config.devices = split(text, ","); }},
               {"pin", add_pin},
               {"precision", [&](Text word) { config.precision = choose(word, precisions); }},
               {"goal", [&](Text word) { config.goal = choose(word, goals); }},
               {"threads", [&](Text text) { config.threads = to_count<unsigned>(text); }},
               {"plan", [&](Text file) { config.plan_file = file; }},
               {"memory", limit_memory},
               {"adapt", [&](Text word) { config.adapt = choose(word, truths); }},
               {"max_error", [&](Text text) { config.max_error = to_number(text); }},
               {"sample", add_sample},
               {"log_level", [&](Text word) { set_log_level(choose(word, levels)); }}});
  return config;
}

ModelOptions model_options(const char* const* list) {
  ModelOptions options;
  const auto set_shape = [&](Text text) {
    const auto [name, sizes] = sides(text, "input=1x3x224x224");
    Shape shape;
    for (Text size : split(sizes, "x")) shape.push_back(to_count(size));
    options.shapes[name] = shape;
  };
  const auto set_dimension = [&](Text text) {
    const auto [name, range] = sides(text, "sequence=1..512");
    const std::vector<std::string> ends = split(range, "..");
    if (ends.size() > 2) fail("'{}' is neither a size nor a range", range);
    options.load.dimensions[name] = {to_count(ends.front()), to_count(ends.back())};
  };
  apply(list, {{"shape", set_shape},
               {"dim", set_dimension},
               {"input", [&](Text name) { options.load.inputs.push_back(name); }},
               {"output", [&](Text name) { options.load.outputs.push_back(name); }},
               {"signature", [&](Text name) { options.load.signature = name; }}});
  return options;
}

ContextOptions context_options(const char* const* list) {
  ContextOptions options;
  const auto add_pair = [&](Text text) {
    if (!options.pairs) options.pairs.emplace();
    if (text == "none") return;
    const auto [input, output] = sides(text, "memory=memory_after");
    (*options.pairs)[input] = output;
  };
  apply(list, {{"pair", add_pair},
               {"capacity", [&](Text text) { options.capacity = to_count(text); }},
               {"token_device", [&](Text name) { options.token_device = name; }}});
  return options;
}

}  // namespace tandem::c_api

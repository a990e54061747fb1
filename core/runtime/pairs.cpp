#include "runtime/pairs.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "runtime/dimensions.hpp"

namespace tandem {
namespace {

bool has_word(std::string_view name, std::string_view word) {
  return name.find(word) != std::string_view::npos;
}

bool is_named_past(std::string_view name) {
  return name.starts_with("past_") || name.starts_with("past.");
}

/// A name such as `image_in` has a partner too, but says nothing of state.
std::vector<std::string> usual_partners(const std::string& input) {
  if (is_named_past(input)) {
    constexpr std::string_view kLongForm = "past_key_values";
    std::vector names{"present" + input.substr(std::string_view("past").size())};
    if (input.starts_with(kLongForm)) names.push_back("present" + input.substr(kLongForm.size()));
    return names;
  }
  if (input == "h" || input == "c" || input == "h0" || input == "c0")
    return {input.substr(0, 1) + "n"};
  if (!has_word(input, "state") && !has_word(input, "cache")) return {};
  // These are a transformer's activations.
  if (has_word(input, "hidden_states")) return {};
  std::vector names{input + "N", "new_" + input, "next_" + input, input + "_out", input + "_next"};
  if (input.ends_with("_in")) names.push_back(input.substr(0, input.size() - 2) + "out");
  return names;
}

std::optional<std::size_t> index_of_port(const std::vector<TensorInfo>& ports,
                                         std::string_view name) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  return found == ports.end() ? std::nullopt : std::optional<std::size_t>(found - ports.begin());
}

std::vector<Pair> match_names(const graph::Source& ports, const ContextOptions& options) {
  std::vector<Pair> pairs;
  if (!options.pairs) {
    for (std::size_t input = 0; input < ports.inputs.size(); ++input) {
      for (const std::string& name : usual_partners(ports.inputs[input].name)) {
        const auto output = index_of_port(ports.outputs, name);
        if (!output || ports.outputs[*output].type != ports.inputs[input].type) continue;
        pairs.push_back({input, *output});
        break;
      }
    }
    return pairs;
  }
  for (const auto& [input_name, output_name] : *options.pairs) {
    const auto input = index_of_port(ports.inputs, input_name);
    const auto output = index_of_port(ports.outputs, output_name);
    if (!input) fail("`pairs` names the input '{}', which the model lacks", input_name);
    if (!output) fail("`pairs` names the output '{}', which the model lacks", output_name);
    if (ports.outputs[*output].type != ports.inputs[*input].type) {
      fail("output '{}' is {}, so it cannot feed input '{}', which is {}", output_name,
           to_string(ports.outputs[*output].type), input_name,
           to_string(ports.inputs[*input].type));
    }
    pairs.push_back({*input, *output});
  }
  std::ranges::sort(pairs, {}, &Pair::input);
  return pairs;
}

/// Finds the first size of each open axis. A wrong guess that an axis follows the caller's inputs
/// shows in the first run, whose output then has another size there.
class PairShapes {
 public:
  PairShapes(const graph::Source& ports, const std::vector<Pair>& pairs) : ports_(ports) {
    for (std::size_t input = 0; input < ports.inputs.size(); ++input) {
      if (std::ranges::count(pairs, input, &Pair::input) != 0 || ports.inputs[input].shape.empty())
        continue;
      if (!first_given_) first_given_ = input;
      const auto names = axis_names(ports.input_dimensions, ports.inputs[input]);
      for (std::size_t axis = 0; axis < names.size(); ++axis) {
        if (!names[axis].empty()) given_axes_.emplace(names[axis], std::pair(input, axis));
      }
    }
  }

  void complete(Pair& pair) const {
    const TensorInfo& input = ports_.inputs[pair.input];
    const std::vector<std::string> names = axis_names(ports_.input_dimensions, input);
    std::vector<std::string> later =
        axis_names(ports_.output_dimensions, ports_.outputs[pair.output]);
    later.resize(names.size());
    const bool is_past = is_named_past(input.name);
    pair.is_cross_attention =
        is_past && (has_word(input.name, "encoder") || has_word(input.name, "cross"));
    const auto is_renamed = [&](std::size_t axis) {
      return input.shape[axis] == graph::kOpen && !names[axis].empty() && !later[axis].empty() &&
             names[axis] != later[axis];
    };
    bool has_renamed_axis = false;
    for (std::size_t axis = 1; axis < names.size(); ++axis) has_renamed_axis |= is_renamed(axis);
    pair.first_shape = input.shape;
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
      if (input.shape[axis] != graph::kOpen) continue;
      pair.first_shape[axis] = 0;
      const std::string& name = names[axis];
      if (const auto given = given_axes_.find(name); given != given_axes_.end()) {
        pair.followers.push_back({axis, given->second.first, given->second.second});
      } else if (is_past && axis != 0 && has_renamed_axis && !name.empty() && name == later[axis]) {
        pair.later_axes.push_back(axis);
      } else if (is_past ? axis != 0 : is_renamed(axis)) {
        if (pair.growing_axis) reject(input, axis, name);
        pair.growing_axis = axis;
      } else {
        if (!first_given_) reject(input, axis, name);
        pair.followers.push_back({axis, *first_given_, 0});
      }
    }
  }

 private:
  [[noreturn]] static void reject(const TensorInfo& input, std::size_t axis,
                                  const std::string& name) {
    fail(
        "a context cannot tell the first size of axis {}{} of input '{}'; fix it with `dimensions`",
        axis, name.empty() ? "" : " (" + name + ")", input.name);
  }

  const graph::Source& ports_;
  std::optional<std::size_t> first_given_;
  std::map<std::string, std::pair<std::size_t, std::size_t>> given_axes_;
};

}  // namespace

std::vector<Pair> find_pairs(const graph::Source& ports, const ContextOptions& options) {
  std::vector<Pair> pairs = match_names(ports, options);
  const PairShapes shapes(ports, pairs);
  for (Pair& pair : pairs) shapes.complete(pair);
  return pairs;
}

}  // namespace tandem

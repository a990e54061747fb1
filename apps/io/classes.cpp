#include "io/classes.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <optional>

#include "io/messages.hpp"
#include "io/text_file.hpp"

namespace tandem::io {
namespace {

/// Networks that come from TensorFlow put a background class before these.
constexpr std::size_t kImageNetClasses = 1000;

using Names = std::vector<std::string>;

/// Puts the "tench" of "0,tench" or "0 tench" in its place. Nothing, unless the lines have each
/// number from 0 once.
std::optional<Names> by_numbers(std::span<const std::string> lines, bool number_is_last) {
  constexpr std::string_view kSeparators = " \t,:;|";
  Names names(lines.size());
  for (const std::string_view line : lines) {
    const std::size_t gap =
        number_is_last ? line.find_last_of(kSeparators) : line.find_first_of(kSeparators);
    const std::size_t right = line.find_first_not_of(kSeparators, gap);
    if (right == std::string_view::npos) return std::nullopt;
    std::string_view number = line.substr(0, line.find_last_not_of(kSeparators, gap) + 1);
    std::string_view name = line.substr(right);
    if (number_is_last) std::swap(number, name);
    const std::string digits = unquoted(number);
    std::size_t index = names.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), index);
    if (index >= names.size() || digits != std::to_string(index) || !names[index].empty())
      return std::nullopt;
    names[index] = name;
  }
  return names;
}

bool is_background(const std::string& name) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"background", "__background__", "dummy"},
      [&](const char* word) { return strcasecmp(name.c_str(), word) == 0; });
}

/// Without the numbers, if every line has one, and without a row of titles above numbered lines.
Names names_in(const Names& lines, std::size_t classes) {
  if (lines.size() == classes + 1 && !is_background(unquoted(lines[0]))) {
    const std::span rows = std::span(lines).subspan(1);
    if (auto names = by_numbers(rows, false)) return *names;
    // In "digit 0", "digit 1" and so on, the numbers belong to the names.
    const auto names = by_numbers(rows, true);
    if (names && std::ranges::adjacent_find(*names, std::not_equal_to{}) != names->end())
      return *names;
  }
  return by_numbers(lines, false).value_or(lines);
}

}  // namespace

std::vector<std::string> load_labels(const std::filesystem::path& file, std::size_t classes) {
  std::vector<std::string> names = names_in(read_lines(file), classes);
  std::ranges::transform(names, names.begin(), unquoted);
  if (names.size() == classes) return names;

  const std::string mismatch = fmt::format("{} has {} lines, but the model has {} classes",
                                           file.string(), names.size(), classes);
  const bool has_background = !names.empty() && is_background(names.front());
  if (names.size() == classes + 1 && has_background) {
    log_warning(fmt::format("{}: leaving out the first, '{}'", mismatch, names.front()));
    names.erase(names.begin());
  } else if (names.size() == kImageNetClasses && classes == names.size() + 1 && !has_background) {
    log_warning(mismatch + ": taking class 0 to be ImageNet's background class");
    names.insert(names.begin(), "background");
  } else {
    fail("{}; it needs one name a line, and nothing else", mismatch);
  }
  return names;
}

std::size_t class_count(const Shape& scores) {
  if (scores.empty() || std::ranges::any_of(scores, [](std::int64_t size) { return size <= 0; }))
    return 0;
  const auto member = std::span(scores).subspan(scores.size() == 1 ? 0 : 1);
  const bool one_long_axis = std::ranges::count_if(member, [](auto size) { return size > 1; }) == 1;
  return one_long_axis ? std::ranges::max(member) : 0;
}

std::vector<std::vector<Prediction>> top_predictions(const Tensor& scores, std::size_t count) {
  const std::size_t classes = class_count(scores.shape());
  if (classes == 0)
    fail("an output of shape {} does not hold a score for each class", to_string(scores.shape()));
  const auto better = [](const Prediction& a, const Prediction& b) {
    if (std::isnan(a.score) != std::isnan(b.score)) return std::isnan(b.score);
    return a.score > b.score || (!(a.score < b.score) && a.index < b.index);
  };

  const Tensor floats = scores.converted(DataType::kFloat32);
  std::vector<std::vector<Prediction>> batch;
  std::vector<Prediction> all(classes);
  for (auto rest = floats.values<float>(); !rest.empty(); rest = rest.subspan(classes)) {
    for (std::size_t index = 0; index < classes; ++index) all[index] = {index, rest[index]};
    std::ranges::partial_sort_copy(all, batch.emplace_back(std::min(count, classes)), better);
  }
  return batch;
}

}  // namespace tandem::io

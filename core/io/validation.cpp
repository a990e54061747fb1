#include "io/validation.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "io/classes.hpp"
#include "io/picture_stream.hpp"
#include "io/text_file.hpp"

namespace tandem::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparators = " \t,;";

/// The class is the last field, so a picture's name may hold spaces and commas.
Sample parse_sample(std::string_view whole_line, const fs::path& folder) {
  const std::string_view line = whole_line.substr(0, whole_line.find_last_not_of(kSeparators) + 1);
  const std::size_t separator = line.find_last_of(kSeparators);
  const std::size_t name_last = line.find_last_not_of(kSeparators, separator);
  const std::string number = unquoted(line.substr(separator + 1));
  const char* number_end = number.data() + number.size();
  double value = 0;  // Data frames write a class as 7.0.
  const auto [end, error] = std::from_chars(number.data(), number_end, value);
  if (separator == std::string_view::npos || name_last == std::string_view::npos ||
      error != std::errc() || end != number_end || value != std::trunc(value) ||
      std::abs(value) > 1e15)
    fail("expected a picture and then the number of its class, but found '{}'", whole_line);
  std::string name = unquoted(line.substr(0, name_last + 1));
  std::ranges::replace(name, '\\', '/');
  return {folder / name, static_cast<std::int64_t>(value)};
}

/// Column titles hold neither a file's extension nor a class.
bool is_heading(std::string_view line) {
  return line.find_first_of(".0123456789") == std::string_view::npos;
}

/// Checks that the model classifies pictures, and into every class that the samples name.
void check_classifier(const Model& model, std::span<const Sample> samples) {
  if (model.inputs().size() != 1)
    fail("validation needs a model with one input, and this has {}", model.inputs().size());
  const std::size_t batch = PictureLayout(model.inputs().front().shape).batch;
  const Shape& scores = model.outputs().front().shape;
  const auto classes = static_cast<std::int64_t>(class_count(scores));
  if (classes == 0 || element_count(scores) != batch * classes)
    fail("validation needs a classifier, and this model's output is {}", to_string(scores));
  for (const Sample& sample : samples)
    if (sample.expected < 0 || sample.expected >= classes)
      fail("line {} of the list gives {} the class {}, but the model's classes are 0 to {}",
           sample.line, sample.picture.string(), sample.expected, classes - 1);
}

/// A list numbered with or without a background class that the model lacks or has would otherwise
/// just give a poor score.
class ShiftDetector {
 public:
  void add(std::int64_t predicted, std::int64_t expected) {
    ++total_;
    above_ += predicted == expected + 1;
    below_ += predicted == expected - 1;
  }

  void warn() const {
    constexpr std::size_t kTooFewToTell = 4;
    if (total_ <= kTooFewToTell || 2 * std::max(above_, below_) <= total_) return;
    log_warning(fmt::format(
        "for {} of {} pictures the best class is one {} the list's: the list and the model seem to "
        "number the classes differently",
        std::max(above_, below_), total_, above_ > below_ ? "above" : "below"));
  }

 private:
  std::size_t total_ = 0;
  std::size_t above_ = 0;
  std::size_t below_ = 0;
};

}  // namespace

std::vector<Sample> load_samples(const fs::path& list, const fs::path& folder) {
  const std::vector<std::string> lines = read_lines(list);
  std::vector<Sample> samples;
  for (std::size_t number = 1; number <= lines.size(); ++number) {
    if (lines[number - 1].find_first_not_of(kSeparators) == std::string::npos) continue;
    if (number == 1 && is_heading(lines[0])) continue;
    samples.push_back(in_context(fmt::format("{}:{}", list.string(), number),
                                 [&] { return parse_sample(lines[number - 1], folder); }));
    samples.back().line = number;
  }
  if (samples.empty()) fail("{} lists no pictures", list.string());
  return samples;
}

std::vector<fs::path> pictures_of(std::span<const Sample> samples) {
  std::vector<fs::path> files(samples.size());
  std::ranges::transform(samples, files.begin(), &Sample::picture);
  return files;
}

Accuracy measure_accuracy(const Model& model, std::span<const Sample> samples,
                          const Preprocessing& preprocessing,
                          const std::function<void(std::size_t)>& progress) {
  check_classifier(model, samples);
  Accuracy accuracy;
  ShiftDetector shift;
  const std::vector<fs::path> files = pictures_of(samples);

  const auto pass_over = [&](std::size_t file, const Error& error) {
    log_warning(fmt::format("passing over line {}: {}", samples[file].line, error.what()));
    accuracy.unreadable.push_back(files[file]);
    if (progress) progress(accuracy.scored + accuracy.unreadable.size());
  };
  const auto score = [&](std::span<const std::size_t> members, const std::vector<Tensor>& outputs) {
    const auto predictions = top_predictions(outputs.front(), 5);
    for (std::size_t member = 0; member < members.size(); ++member) {
      const std::size_t expected = samples[members[member]].expected;
      const std::vector<Prediction>& best = predictions[member];
      const auto hit = std::ranges::find(best, expected, &Prediction::index);
      const bool in_top5 = hit != best.end() && !std::isnan(hit->score);
      accuracy.top5 += in_top5;
      accuracy.top1 += in_top5 && hit == best.begin();
      shift.add(best.front().index, expected);
    }
    accuracy.scored += members.size();
    if (progress) progress(accuracy.scored + accuracy.unreadable.size());
  };
  stream_pictures(model, files, preprocessing, {pass_over, score});
  if (accuracy.scored == 0) fail("none of the {} pictures could be read", samples.size());
  shift.warn();
  return accuracy;
}

}  // namespace tandem::io

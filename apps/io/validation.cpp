#include "io/validation.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "io/classes.hpp"
#include "io/messages.hpp"
#include "io/picture_stream.hpp"

namespace tandem::io {
namespace {

namespace fs = std::filesystem;

/// Checks that the model classifies pictures, and into every class that the samples name.
void check_classifier(const Model& model, std::span<const Sample> samples) {
  if (model.inputs().size() != 1)
    fail("validation needs a model with one input, and this has {}", model.inputs().size());
  const std::size_t batch = PictureLayout(model.inputs().front().shape).batch;
  const Shape& scores = model.outputs().front().shape;
  const auto classes = static_cast<std::int64_t>(class_count(scores));
  if (classes == 0 || std::reduce(scores.begin(), scores.end(), std::size_t{1},
                                  std::multiplies()) != batch * classes)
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

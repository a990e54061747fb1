// TFLite_Detection_PostProcess, which turns the outputs of an SSD into its best boxes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "formats/suppression.hpp"
#include "formats/tflite/stages.hpp"

namespace tandem::tflite {
namespace {

constexpr const char* kDetection = "TFLite_Detection_PostProcess";

/// Gives the real values of a tensor with one scale, or none.
class RealReader {
 public:
  explicit RealReader(const TensorRecord& record) {
    if (!record.scales) return;
    const auto& scales = std::get<std::vector<float>>(record.scales->at("scale"));
    if (scales.size() != 1) fail("tensor '{}' has more than one scale", record.name);
    scale_ = scales[0];
    zero_ = static_cast<float>(std::get<graph::Ints>(record.scales->at("zero"))[0]);
  }

  Tensor operator()(const Tensor& stored) const {
    if (stored.type() == DataType::kFloat32) return stored;
    Tensor reals = stored.converted(DataType::kFloat32);
    for (float& number : reals.values<float>()) number = (number - zero_) * scale_;
    return reals;
  }

 private:
  float scale_ = 1;
  float zero_ = 0;
};

struct Detection {
  std::int64_t box;
  std::int64_t label;
  float score;
};

/// A row for each box, whose first column may be the background's.
struct ClassScores {
  std::span<const float> of(std::int64_t box) const {
    return all.subspan((box + 1) * columns - classes, classes);
  }

  std::span<const float> all;
  std::int64_t columns;
  std::int64_t classes;
};

class Detector {
 public:
  explicit Detector(const Operator& op)
      : classes_(count_option(op, "num_classes")),
        most_boxes_(count_option(op, "max_detections")),
        labels_a_box_(count_option(op, "max_classes_per_detection")),
        most_a_class_(count_option(op, "detections_per_class", 100)),
        is_by_class_(custom_option<std::int64_t>(op, "use_regular_nms", 0) != 0),
        least_score_(custom_option<float>(op, "nms_score_threshold")),
        most_overlap_(custom_option<float>(op, "nms_iou_threshold")),
        divisors_{custom_option<float>(op, "y_scale"), custom_option<float>(op, "x_scale"),
                  custom_option<float>(op, "h_scale"), custom_option<float>(op, "w_scale")} {
    if (!(most_overlap_ > 0 && most_overlap_ <= 1))
      fail("its nms_iou_threshold is {}, not above 0 and at most 1", most_overlap_);
    if (most_boxes_ * labels_a_box_ > kMostCount) fail("it has over {} results", kMostCount);
  }

  /// Of the boxes, their classes, their scores and their number.
  std::vector<Shape> result_shapes() const {
    const std::int64_t rows = most_boxes_ * labels_a_box_;
    return {{1, rows, 4}, {1, rows}, {1, rows}, {1}};
  }

  void check(const Shape& offsets, const Shape& scores, const Shape& anchors) const {
    if (offsets.size() != 3 || scores.size() != 3 || offsets[0] != 1 || scores[0] != 1 ||
        offsets[2] < 4 || scores[1] != offsets[1] || anchors != Shape{offsets[1], 4} ||
        (scores[2] != classes_ && scores[2] != classes_ + 1)) {
      fail("its inputs {}, {} and {} are not one picture's boxes, scores of {} classes and anchors",
           to_string(offsets), to_string(scores), to_string(anchors), classes_);
    }
  }

  /// The rows past the last detection hold zeros.
  std::vector<graph::Datum> run(const Tensor& offsets, const Tensor& scores,
                                const Tensor& anchors) const {
    check(offsets.shape(), scores.shape(), anchors.shape());
    const std::vector<Box> boxes = decode(offsets, anchors);
    const ClassScores table{scores.values<float>(), scores.shape()[2], classes_};
    const std::vector<Detection> found =
        is_by_class_ ? suppress_each_class(boxes, table) : suppress_all_classes(boxes, table);

    std::vector<Tensor> results;
    for (const Shape& shape : result_shapes()) results.emplace_back(DataType::kFloat32, shape);
    const std::size_t group = is_by_class_ ? 1 : std::min(labels_a_box_, classes_);
    for (std::size_t i = 0; i < found.size(); ++i) {
      const std::size_t row = is_by_class_ ? i : i / group * labels_a_box_ + i % group;
      const Box& box = boxes[found[i].box];
      std::ranges::copy(std::array{box.top, box.left, box.bottom, box.right},
                        &results[0].values<float>()[4 * row]);
      results[1].values<float>()[row] = static_cast<float>(found[i].label);
      results[2].values<float>()[row] = found[i].score;
    }
    const std::size_t count = found.size() / group;
    results[3].values<float>()[0] = static_cast<float>(count);
    return {results.begin(), results.end()};
  }

 private:
  static constexpr std::int64_t kMostCount = 1 << 24;

  static std::int64_t count_option(const Operator& op, const std::string& name,
                                   std::optional<std::int64_t> otherwise = {}) {
    const auto count = custom_option<std::int64_t>(op, name, otherwise);
    if (count < 1 || count > kMostCount)
      fail("its {} is {}, outside 1 to {}", name, count, kMostCount);
    return count;
  }

  /// An anchor and its offsets are both y, x, height and width. Key points may follow the offsets.
  std::vector<Box> decode(const Tensor& offsets, const Tensor& anchors) const {
    std::vector<Box> boxes(anchors.shape()[0]);
    const float* offset = offsets.values<float>().data();
    const float* anchor = anchors.values<float>().data();
    for (Box& box : boxes) {
      const float y = offset[0] / divisors_[0] * anchor[2] + anchor[0];
      const float x = offset[1] / divisors_[1] * anchor[3] + anchor[1];
      const float half_height = std::exp(offset[2] / divisors_[2]) * anchor[2] / 2;
      const float half_width = std::exp(offset[3] / divisors_[3]) * anchor[3] / 2;
      box = {y - half_height, x - half_width, y + half_height, x + half_width};
      offset += offsets.shape()[2];
      anchor += 4;
    }
    return boxes;
  }

  graph::Ints survivors(std::span<const Box> boxes, std::span<const float> scores,
                        std::size_t most) const {
    graph::Ints candidates;
    for (std::int64_t i = 0; i < std::ssize(scores); ++i)
      if (scores[i] >= least_score_) candidates.push_back(i);
    return suppress(boxes, scores, std::move(candidates), most_overlap_, most);
  }

  /// The fast form: a box competes once, with its best score.
  std::vector<Detection> suppress_all_classes(std::span<const Box> boxes,
                                              const ClassScores& scores) const {
    std::vector<float> best(boxes.size(), -INFINITY);
    for (std::size_t box = 0; box < boxes.size(); ++box)
      for (const float score : scores.of(box)) best[box] = std::max(best[box], score);
    std::vector<Detection> found;
    for (const std::int64_t box : survivors(boxes, best, most_boxes_)) {
      std::vector<Detection> labels;
      for (const float score : scores.of(box))
        labels.push_back({box, std::ssize(labels), std::isnan(score) ? -INFINITY : score});
      keep_best(labels, labels_a_box_);
      found.insert(found.end(), labels.begin(), labels.end());
    }
    return found;
  }

  /// The regular form.
  std::vector<Detection> suppress_each_class(std::span<const Box> boxes,
                                             const ClassScores& scores) const {
    std::vector<Detection> found;
    std::vector<float> column(boxes.size());
    for (std::int64_t label = 0; label < classes_; ++label) {
      for (std::size_t box = 0; box < boxes.size(); ++box) column[box] = scores.of(box)[label];
      for (const std::int64_t box : survivors(boxes, column, std::min(most_a_class_, most_boxes_)))
        found.push_back({box, label, column[box]});
    }
    keep_best(found, most_boxes_);
    return found;
  }

  static void keep_best(std::vector<Detection>& found, std::size_t most) {
    std::ranges::stable_sort(found, std::greater(), &Detection::score);
    found.resize(std::min(found.size(), most));
  }

  std::int64_t classes_;
  std::int64_t most_boxes_;
  std::int64_t labels_a_box_;
  std::int64_t most_a_class_;
  bool is_by_class_;
  float least_score_;
  float most_overlap_;
  std::array<float, 4> divisors_;
};

graph::HostLayer make_detector(const HostSite& site) {
  site.expect(3, 4);
  const Detector detector(site.op);
  const std::array readers{RealReader(site.input(0)), RealReader(site.input(1)),
                           RealReader(site.input(2))};
  const auto sketch = [detector](const std::vector<graph::Sketch>& inputs, const auto&) {
    detector.check(inputs[0].sample, inputs[1].sample, inputs[2].sample);
    std::vector<graph::Sketch> results;
    for (const Shape& shape : detector.result_shapes())
      results.push_back({DataType::kFloat32, shape, shape});
    return results;
  };
  const auto run = [detector, readers](const std::vector<graph::Datum>& inputs, const auto&) {
    const auto read = [&](std::size_t i) {
      return readers[i](graph::tensor_in(inputs[i], "input"));
    };
    return detector.run(read(0), read(1), read(2));
  };
  return {.sketch = sketch, .run = run};
}

}  // namespace

void add_detection_operators(HostOperators& table) { table[kDetection] = make_detector; }

void declare_detections(Model& model) {
  for (const Operator& op : model.operators) {
    if (op.name != kDetection || op.outputs.size() != 4) continue;
    const auto shapes = in_context(kDetection, [&] { return Detector(op).result_shapes(); });
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      TensorRecord& record = model.tensors[op.outputs[i]];
      record = {.name = record.name, .shape = shapes[i], .signature = shapes[i]};
    }
  }
}

}  // namespace tandem::tflite

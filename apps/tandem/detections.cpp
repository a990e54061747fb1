#include "detections.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/terminal.hpp"
#include "io/messages.hpp"

namespace tandem::app {

std::vector<DetectedObject> detected_objects(const io::DetectorOutputs& detector,
                                             const std::vector<Tensor>& outputs,
                                             const std::vector<std::string>& labels,
                                             std::size_t most) {
  const auto numbers = [&](std::size_t place) { return outputs[place].values<float>(); };
  const auto scores = numbers(detector.scores);
  // A plugin may have given these.
  const float found = numbers(detector.count)[0];
  const std::size_t room = scores.size() / detector.rows_a_box;
  if (!(found >= 0 && found <= static_cast<float>(room)))
    fail("the detector counts {} objects, but its outputs hold from 0 to {}", found, room);
  const auto count = static_cast<std::size_t>(found);
  std::vector<DetectedObject> objects;
  for (std::size_t i = 0; i < count; ++i) {
    // Each box may come with several classes, and its best one is first.
    const std::size_t row = i * detector.rows_a_box;
    DetectedObject& object = objects.emplace_back();
    object.index = static_cast<std::int64_t>(numbers(detector.classes)[row]);
    if (object.index >= 0 && object.index < std::ssize(labels)) object.label = labels[object.index];
    object.score = scores[row];
    std::ranges::copy(numbers(detector.boxes).subspan(4 * row, 4), object.box.begin());
  }
  objects.resize(std::min(objects.size(), most));
  return objects;
}

Json objects_json(const std::vector<DetectedObject>& objects) {
  Json::Array entries;
  for (const auto& [index, label, score, box] : objects) {
    Json::Object entry{
        {"class", index}, {"score", score}, {"box", Json::Array(box.begin(), box.end())}};
    if (!label.empty()) entry.emplace_back("label", label);
    entries.emplace_back(entry);
  }
  return entries;
}

void print_objects(const std::vector<DetectedObject>& objects) {
  if (objects.empty()) return fmt::print("no objects\n");
  std::vector<Row> rows{{"score", "class", "", "top", "left", "bottom", "right"}};
  for (const auto& [index, label, score, box] : objects) {
    rows.push_back({fmt::format("{:.4f}", score), std::to_string(index), label});
    for (const float side : box) rows.back().push_back(fmt::format("{:.3f}", side));
  }
  print_table(">><>>>>", rows);
}

}  // namespace tandem::app

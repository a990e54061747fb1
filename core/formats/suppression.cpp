#include "formats/suppression.hpp"

#include <algorithm>
#include <cmath>

#include "base/cancellation.hpp"

namespace tandem {
namespace {

float area_of(const Box& box) { return (box.bottom - box.top) * (box.right - box.left); }

/// The kept boxes, in strips by their left edges. No box is wider than a strip, so one can overlap
/// only those in its own strip and the two beside it. Exporters suppress all classes in one call,
/// by moving each far from the others, and the strips then part them again.
class KeptBoxes {
 public:
  KeptBoxes(std::span<const Box> boxes, std::span<const std::int64_t> candidates) {
    double last = -HUGE_VAL;
    double widest = 0;
    for (const std::int64_t index : candidates) {
      const Box& box = boxes[index];
      if (!has_area(box)) continue;
      first_ = std::min<double>(first_, box.left);
      last = std::max<double>(last, box.left);
      widest = std::max(widest, double{box.right} - box.left);
    }
    constexpr double kMostStrips = 1024;
    width_ = std::max(widest, (last - first_) / kMostStrips);
    strips_.resize(3 + (width_ > 0 ? static_cast<std::size_t>((last - first_) / width_) : 0));
  }

  /// False if it overlaps one of them by more than that, which is 0 or more.
  bool add(const Box& box, float most_overlap) {
    if (!has_area(box)) return true;
    const std::size_t strip = 1 + static_cast<std::size_t>((box.left - first_) / width_);
    for (const std::size_t near : {strip, strip - 1, strip + 1}) {
      for (const Box& kept : strips_[near])
        if (overlap_of(box, kept) > most_overlap) return false;
    }
    strips_[strip].push_back(box);
    return true;
  }

 private:
  static bool has_area(const Box& box) {
    return box.right > box.left && area_of(box) > 0 && std::isfinite(area_of(box));
  }

  double first_ = HUGE_VAL;
  double width_ = 0;
  std::vector<std::vector<Box>> strips_;
};

}  // namespace

float overlap_of(const Box& a, const Box& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float shared = std::max(height, 0.0F) * std::max(width, 0.0F);
  return shared > 0 ? shared / (area_of(a) + area_of(b) - shared) : 0;
}

std::vector<std::int64_t> suppress(std::span<const Box> boxes, std::span<const float> scores,
                                   std::vector<std::int64_t> candidates, float most_overlap,
                                   std::size_t most_kept) {
  KeptBoxes kept_boxes(boxes, candidates);
  std::vector<std::pair<float, std::int64_t>> order;
  order.reserve(candidates.size());
  for (const std::int64_t index : candidates)
    order.emplace_back(std::isnan(scores[index]) ? INFINITY : -scores[index], index);
  candidates.clear();

  // Most calls end long before the last candidate, so they are sorted a batch at a time.
  constexpr std::size_t kChecksApart = 1024;
  std::size_t sorted = 0;
  for (std::size_t i = 0; i < order.size() && candidates.size() < most_kept; ++i) {
    if (i % kChecksApart == 0) throw_if_cancelled();
    if (i == sorted) {
      sorted = std::min(order.size(), 4 * std::max(sorted, std::min(most_kept, order.size())));
      std::nth_element(order.begin() + i, order.begin() + sorted, order.end());
      std::sort(order.begin() + i, order.begin() + sorted);
    }
    // Every pair overlaps by more than a negative share.
    if (most_overlap < 0 ? i == 0 : kept_boxes.add(boxes[order[i].second], most_overlap))
      candidates.push_back(order[i].second);
  }
  return candidates;
}

}  // namespace tandem

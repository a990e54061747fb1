// The built-in operators that select elements by their values. The host runs them.
#include <algorithm>
#include <cmath>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "formats/suppression.hpp"
#include "formats/tflite/stages.hpp"

namespace tandem::tflite {
namespace {

using Data = std::vector<graph::Datum>;
using Sketches = std::vector<graph::Sketch>;

Tensor operand_as(const Data& inputs, std::size_t index, DataType type) {
  return graph::tensor_in(inputs[index], "input").converted(type);
}

double scalar_operand(const Data& inputs, std::size_t index) {
  const Tensor number = operand_as(inputs, index, DataType::kFloat64);
  if (element_count(number.shape()) != 1) fail("input {} must be one number", index);
  return number.values<double>()[0];
}

/// The elements past `numbers` are zeros.
template <class T>
Tensor tensor_from(const std::vector<T>& numbers, const Shape& shape, DataType type) {
  Tensor tensor(data_type_of<T>(), shape);
  std::ranges::copy(numbers, tensor.values<T>().begin());
  return tensor.converted(type);
}

graph::HostLayer make_where(const HostSite& site) {
  site.expect(1, 1);
  const auto sketch = [](const Sketches& inputs, const auto&) {
    const std::int64_t rank = std::ssize(inputs[0].shape);
    const std::int64_t count = typical_count(element_count(inputs[0].sample));
    return Sketches{{DataType::kInt64, {graph::kOpen, rank}, {count, rank}}};
  };
  const auto run = [](const Data& inputs, const auto&) {
    const Tensor x = operand_as(inputs, 0, DataType::kFloat32);
    const Shape& shape = x.shape();
    graph::Ints indices;
    std::int64_t count = 0;
    for (std::int64_t next = 0; const float number : x.values<float>()) {
      std::int64_t place = next++;
      if (number == 0) continue;
      indices.resize(++count * shape.size());
      for (std::size_t i = 1; i <= shape.size(); place /= shape[shape.size() - i], ++i)
        indices[indices.size() - i] = place % shape[shape.size() - i];
    }
    return Data{tensor_from(indices, {count, std::ssize(shape)}, DataType::kInt64)};
  };
  return {.sketch = sketch, .run = run};
}

/// In the order of first appearance, with the place among them of each element.
template <class T>
Data distinct_numbers(const Tensor& list, DataType index_type) {
  const Tensor converted = list.converted(data_type_of<T>());
  std::map<T, std::int64_t> known;
  std::vector<T> distinct;
  graph::Ints places;
  for (const T number : converted.values<T>()) {
    const std::int64_t next = std::ssize(distinct);
    const bool equals_nothing = std::isnan(static_cast<double>(number));
    places.push_back(equals_nothing ? next : known.try_emplace(number, next).first->second);
    if (places.back() == next) distinct.push_back(number);
  }
  return {tensor_from(distinct, {std::ssize(distinct)}, list.type()),
          tensor_from(places, list.shape(), index_type)};
}

graph::HostLayer make_distinct(const HostSite& site) {
  site.expect(1, 2);
  const DataType index_type = site.output(1).type;
  const auto sketch = [=](const Sketches& inputs, const auto&) {
    const graph::Sketch& x = inputs[0];
    return Sketches{{x.type, {graph::kOpen}, {typical_count(element_count(x.sample))}},
                    {index_type, x.shape, x.sample}};
  };
  const auto run = [=](const Data& inputs, const auto&) {
    const Tensor& x = graph::tensor_in(inputs[0], "input");
    return is_float(x.type()) ? distinct_numbers<double>(x, index_type)
                              : distinct_numbers<std::int64_t>(x, index_type);
  };
  return {.sketch = sketch, .run = run};
}

struct SuppressionLimits {
  std::int64_t count;
  float overlap;  ///< A box is dropped from this overlap on.
  float score;    ///< A box needs more than this.
  float sigma;
};

/// Soft-NMS: each kept box also lowers the scores of those that it overlaps.
graph::Ints suppress_softly(std::span<const Box> boxes, std::span<float> scores,
                            graph::Ints candidates, const SuppressionLimits& limits) {
  graph::Ints kept;
  while (!candidates.empty() && std::ssize(kept) < limits.count) {
    throw_if_cancelled();
    const std::int64_t best =
        kept.emplace_back(std::ranges::max(candidates, {}, [&](auto i) { return scores[i]; }));
    std::erase_if(candidates, [&](std::int64_t i) {
      if (i == best) return true;
      const float overlap = overlap_of(boxes[i], boxes[best]);
      scores[i] *= std::exp(-0.5F / limits.sigma * overlap * overlap);
      return overlap >= limits.overlap || !(scores[i] > limits.score);
    });
  }
  return kept;
}

std::int64_t result_count(double given) {
  constexpr double kMost = 1 << 24;
  if (!(given >= 0 && given <= kMost)) fail("it may keep 0 to {} boxes, not {}", kMost, given);
  return static_cast<std::int64_t>(given);
}

Data run_suppression(const Data& inputs, bool gives_scores) {
  const auto real = [&](std::size_t i) { return static_cast<float>(scalar_operand(inputs, i)); };
  const SuppressionLimits limits{result_count(scalar_operand(inputs, 2)), real(3), real(4),
                                 gives_scores ? real(5) : 0};
  const Tensor corners = operand_as(inputs, 0, DataType::kFloat32);
  Tensor copy = operand_as(inputs, 1, DataType::kFloat32);
  const std::span<float> scores = copy.values<float>();
  if (copy.shape().size() != 1 || corners.shape() != Shape{std::ssize(scores), 4})
    fail("its boxes {} do not suit its scores {}", to_string(corners.shape()),
         to_string(copy.shape()));
  if (!(limits.sigma >= 0)) fail("its sigma is {}", limits.sigma);

  std::vector<Box> boxes;
  graph::Ints candidates;
  for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
    const float* c = &corners.values<float>()[4 * i];
    boxes.push_back(
        {std::min(c[0], c[2]), std::min(c[1], c[3]), std::max(c[0], c[2]), std::max(c[1], c[3])});
    if (scores[i] > limits.score) candidates.push_back(i);
  }
  const graph::Ints kept =
      limits.sigma > 0
          ? suppress_softly(boxes, scores, candidates, limits)
          : suppress(boxes, scores, candidates, std::nextafter(limits.overlap, -1.F), limits.count);
  std::vector<float> kept_scores(kept.size());
  std::ranges::transform(kept, kept_scores.begin(), [&](std::int64_t i) { return scores[i]; });
  Data results{tensor_from(kept, {limits.count}, DataType::kInt32)};
  if (gives_scores)
    results.emplace_back(tensor_from(kept_scores, {limits.count}, DataType::kFloat32));
  results.emplace_back(tensor_from(graph::Ints{std::ssize(kept)}, {}, DataType::kInt32));
  return results;
}

graph::HostLayer make_suppression(const HostSite& site) {
  const bool gives_scores = site.op.name.ends_with("V5");
  site.expect(gives_scores ? 6 : 5, gives_scores ? 3 : 2);
  const auto sketch = [=](const Sketches& inputs, const auto&) {
    const graph::Sketch& limit = inputs[2];
    const bool is_fixed = limit.content && !limit.is_open();
    const Shape sample{is_fixed ? result_count(scalar_operand({*limit.content}, 0))
                                : typical_count(element_count(inputs[1].sample))};
    const Shape shape = is_fixed ? sample : Shape{graph::kOpen};
    Sketches results{{DataType::kInt32, shape, sample}};
    if (gives_scores) results.push_back({DataType::kFloat32, shape, sample});
    results.push_back({DataType::kInt32});
    return results;
  };
  return {.sketch = sketch, .run = [=](const Data& inputs, const auto&) {
            return run_suppression(inputs, gives_scores);
          }};
}

}  // namespace

void add_selection_operators(HostOperators& table) {
  table["WHERE"] = make_where;
  table["UNIQUE"] = make_distinct;
  table["NON_MAX_SUPPRESSION_V4"] = table["NON_MAX_SUPPRESSION_V5"] = make_suppression;
}

}  // namespace tandem::tflite

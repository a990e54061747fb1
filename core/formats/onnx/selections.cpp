// The operators that select elements by their values, so that the size of a result depends on data.
// The host runs them.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/stages.hpp"
#include "formats/suppression.hpp"

namespace tandem::onnx {
namespace {

using graph::Datum;
using graph::HostLayer;
using graph::Ints;
using graph::kOpen;
using graph::Sketch;
using graph::tensor_in;
using Data = std::vector<Datum>;
using Sketches = std::vector<Sketch>;

template <class MakeSketches, class Run>
HostLayer without_bodies(MakeSketches sketch, Run run) {
  return {.sketch = [sketch](const Sketches& inputs, const auto&) { return sketch(inputs); },
          .run = [run](const Data& inputs, const auto&) { return run(inputs); }};
}

Sketch with_open_axis(const Sketch& whole, std::size_t axis, std::int64_t sample) {
  Sketch part{whole.type, whole.shape, whole.sample};
  part.shape[axis] = kOpen;
  part.sample[axis] = sample;
  return part;
}

Sketch open_list(DataType type, std::int64_t sample) { return {type, {kOpen}, {sample}}; }

std::size_t axis_within(std::int64_t axis, const Shape& shape) {
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
    fail("axis {} is out of range for rank {}", axis, shape.size());
  return axis < 0 ? axis + shape.size() : axis;
}

/// A tensor as three axes, with one of its own in the middle.
struct AroundAxis {
  AroundAxis(const Shape& shape, std::size_t axis)
      : outer(element_count(Shape(shape.begin(), shape.begin() + axis))),
        extent(shape[axis]),
        inner(element_count(Shape(shape.begin() + axis + 1, shape.end()))) {}

  std::size_t outer;
  std::size_t extent;
  std::size_t inner;
};

/// It shares the tensor's elements.
Tensor as_list(Tensor tensor) {
  return {tensor.type(),
          {static_cast<std::int64_t>(element_count(tensor.shape()))},
          tensor.bytes(),
          std::make_shared<Tensor>(tensor)};
}

Tensor tensor_of(const Ints& numbers, Shape shape) {
  Tensor tensor(DataType::kInt64, std::move(shape));
  std::ranges::copy(numbers, tensor.values<std::int64_t>().begin());
  return tensor;
}

Tensor as_type(const Tensor& tensor, DataType type) {
  return tensor.type() == type ? tensor : tensor.converted(type);
}

template <class T>
T number_in(const Data& inputs, std::size_t index, std::string_view role, T otherwise) {
  if (index >= inputs.size() || inputs[index].index() == 0) return otherwise;
  const Tensor number = as_type(tensor_in(inputs[index], role), data_type_of<T>());
  if (number.values<T>().size() != 1) fail("its {} is not one number", role);
  return number.values<T>()[0];
}

/// Calls `visitor` with the elements, in one of a few types that keep their order.
template <class Visitor>
auto visit_numbers(const Tensor& tensor, const Visitor& visitor) {
  if (tensor.type() == DataType::kFloat32) return visitor(tensor.values<float>());
  if (tensor.type() == DataType::kInt64) return visitor(tensor.values<std::int64_t>());
  if (tensor.type() == DataType::kUint64) return visitor(tensor.values<std::uint64_t>());
  const Tensor reals = as_type(tensor, DataType::kFloat64);
  return visitor(reals.values<double>());
}

/// NaN comes after all numbers.
constexpr auto kIsLower = [](auto a, auto b) {
  return a < b || (std::isnan(static_cast<double>(b)) && !std::isnan(static_cast<double>(a)));
};

Ints places_of_nonzeros(const Tensor& tensor) {
  const auto find = [](auto numbers) {
    Ints places(numbers.size());
    std::size_t count = 0;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      places[count] = static_cast<std::int64_t>(i);
      count += numbers[i] != decltype(+numbers[i]){} ? 1 : 0;
    }
    places.resize(count);
    return places;
  };
  if (element_size(tensor.type()) != 1) return visit_numbers(tensor, find);
  return find(std::span(reinterpret_cast<const std::uint8_t*>(tensor.bytes().data()),
                        tensor.bytes().size()));
}

Tensor take_slices(const Tensor& tensor, std::size_t axis, const Ints& places) {
  const AroundAxis sizes(tensor.shape(), axis);
  Shape shape = tensor.shape();
  shape[axis] = std::ssize(places);
  Tensor result(tensor.type(), shape);
  if (result.bytes().empty()) return result;
  const std::size_t bytes = sizes.inner * element_size(tensor.type());
  std::byte* next = result.bytes().data();
  for (std::size_t block = 0; block < sizes.outer; ++block) {
    for (const std::int64_t place : places)
      next = std::copy_n(&tensor.bytes()[(block * sizes.extent + place) * bytes], bytes, next);
  }
  return result;
}

HostLayer make_non_zero(const HostSite& site) {
  site.expect(1, 1, {});
  const auto sketch = [](const Sketches& inputs) {
    const std::int64_t rank = std::ssize(inputs[0].shape);
    return Sketches{
        {DataType::kInt64, {rank, kOpen}, {rank, typical_count(element_count(inputs[0].sample))}}};
  };
  return without_bodies(sketch, [](const Data& inputs) {
    const Tensor& x = tensor_in(inputs[0], "X");
    Ints places = places_of_nonzeros(x);
    Tensor result(DataType::kInt64, {std::ssize(x.shape()), std::ssize(places)});
    const auto indices = result.values<std::int64_t>();
    for (std::size_t axis = x.shape().size(); axis-- > 1;) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        indices[axis * places.size() + i] = places[i] % x.shape()[axis];
        places[i] /= x.shape()[axis];
      }
    }
    if (!indices.empty()) std::ranges::copy(places, indices.begin());
    return Data{result};
  });
}

HostLayer make_compress(const HostSite& site) {
  site.expect(2, 2, {"axis"});
  const auto axis = site.find_int("axis");
  const auto sketch = [axis](const Sketches& inputs) {
    const std::int64_t count = typical_count(element_count(inputs[1].sample));
    return Sketches{axis ? with_open_axis(inputs[0], axis_within(*axis, inputs[0].shape), count)
                         : open_list(inputs[0].type, count)};
  };
  return without_bodies(sketch, [axis](const Data& inputs) {
    const Tensor x = axis ? tensor_in(inputs[0], "input") : as_list(tensor_in(inputs[0], "input"));
    const Tensor& condition = tensor_in(inputs[1], "condition");
    if (condition.type() != DataType::kBool || condition.shape().size() != 1)
      fail("its condition is {} {}, not a list of bool", to_string(condition.type()),
           to_string(condition.shape()));
    const std::size_t along = axis_within(axis.value_or(0), x.shape());
    Ints places = places_of_nonzeros(condition);
    places.erase(std::ranges::lower_bound(places, x.shape()[along]), places.end());
    return Data{take_slices(x, along, places)};
  });
}

/// The places of the slices along the axis, in groups of equal ones, by rising value.
std::vector<Ints> equal_slices(const Tensor& tensor, std::size_t axis) {
  const AroundAxis sizes(tensor.shape(), axis);
  return visit_numbers(tensor, [&](auto numbers) {
    const auto comes_first = [&](std::int64_t a, std::int64_t b) {
      for (std::size_t block = 0; block < sizes.outer; ++block) {
        for (std::size_t i = 0; i < sizes.inner; ++i) {
          const auto x = numbers[(block * sizes.extent + a) * sizes.inner + i];
          const auto y = numbers[(block * sizes.extent + b) * sizes.inner + i];
          if (kIsLower(x, y) || kIsLower(y, x)) return kIsLower(x, y);
        }
      }
      return false;
    };
    Ints order(sizes.extent);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, comes_first);
    std::vector<Ints> groups;
    for (const std::int64_t place : order) {
      if (groups.empty() || comes_first(groups.back()[0], place)) groups.emplace_back();
      groups.back().push_back(place);
    }
    return groups;
  });
}

HostLayer make_distinct(const HostSite& site) {
  site.expect(1, 1, {"axis", "sorted"});
  const auto axis = site.find_int("axis");
  const bool is_sorted = site.find_int("sorted") != 0;
  const auto sketch = [axis](const Sketches& inputs) {
    const Sketch& x = inputs[0];
    const std::size_t along = axis ? axis_within(*axis, x.shape) : 0;
    const std::int64_t slices = axis ? x.sample[along] : element_count(x.sample);
    const std::int64_t count = typical_count(slices);
    const Sketch list = open_list(DataType::kInt64, count);
    return Sketches{axis ? with_open_axis(x, along, count) : open_list(x.type, count), list,
                    open_list(DataType::kInt64, slices), list};
  };
  return without_bodies(sketch, [axis, is_sorted](const Data& inputs) {
    const Tensor x = axis ? tensor_in(inputs[0], "X") : as_list(tensor_in(inputs[0], "X"));
    const std::size_t along = axis_within(axis.value_or(0), x.shape());
    std::vector<Ints> groups = equal_slices(x, along);
    if (!is_sorted) std::ranges::sort(groups, {}, [](const Ints& group) { return group[0]; });
    Ints firsts, counts, inverse(x.shape()[along]);
    for (const Ints& group : groups) {
      for (const std::int64_t place : group) inverse[place] = std::ssize(firsts);
      firsts.push_back(group[0]);
      counts.push_back(std::ssize(group));
    }
    const auto list = [](const Ints& numbers) { return tensor_of(numbers, {std::ssize(numbers)}); };
    return Data{take_slices(x, along, firsts), list(firsts), list(inverse), list(counts)};
  });
}

std::vector<Box> boxes_in(std::span<const float> numbers, bool are_centred) {
  std::vector<Box> boxes;
  boxes.reserve(numbers.size() / 4);
  for (std::size_t i = 0; i < numbers.size(); i += 4) {
    const float a = numbers[i], b = numbers[i + 1], c = numbers[i + 2], d = numbers[i + 3];
    boxes.push_back(are_centred
                        ? Box{b - d / 2, a - c / 2, b + d / 2, a + c / 2}
                        : Box{std::min(a, c), std::min(b, d), std::max(a, c), std::max(b, d)});
  }
  return boxes;
}

Data run_suppression(const Data& inputs, bool are_centred) {
  const Tensor corners = as_type(tensor_in(inputs[0], "boxes"), DataType::kFloat32);
  const Tensor scores = as_type(tensor_in(inputs[1], "scores"), DataType::kFloat32);
  const Shape& shape = scores.shape();
  if (shape.size() != 3 || corners.shape() != Shape{shape[0], shape[2], 4})
    fail("its boxes {} do not suit its scores {}", to_string(corners.shape()), to_string(shape));
  const auto most_kept = number_in<std::int64_t>(inputs, 2, "max_output_boxes_per_class", 0);
  const auto most_overlap = number_in<float>(inputs, 3, "iou_threshold", 0);
  const auto threshold = number_in<float>(inputs, 4, "score_threshold", NAN);
  if (!(most_overlap >= 0 && most_overlap <= 1))
    fail("its iou_threshold is {}, not between 0 and 1", most_overlap);

  const std::int64_t count = shape[2];
  Ints rows;
  for (std::int64_t batch = 0; batch < shape[0] && most_kept > 0 && count > 0; ++batch) {
    const std::vector<Box> boxes =
        boxes_in(corners.values<float>().subspan(batch * count * 4, count * 4), are_centred);
    for (std::int64_t kind = 0; kind < shape[1]; ++kind) {
      const auto own = scores.values<float>().subspan((batch * shape[1] + kind) * count, count);
      Ints candidates;
      for (std::int64_t i = 0; i < count; ++i)
        if (own[i] > threshold || std::isnan(threshold)) candidates.push_back(i);
      for (const std::int64_t box :
           suppress(boxes, own, std::move(candidates), most_overlap, most_kept))
        rows.insert(rows.end(), {batch, kind, box});
    }
  }
  return {tensor_of(rows, {std::ssize(rows) / 3, 3})};
}

HostLayer make_suppression(const HostSite& site) {
  site.expect(2, 5, {"center_point_box"});
  const std::int64_t form = site.find_int("center_point_box").value_or(0);
  if (form != 0 && form != 1) fail("its center_point_box is {}, not 0 or 1", form);
  const auto sketch = [](const Sketches& inputs) {
    return Sketches{
        {DataType::kInt64, {kOpen, 3}, {typical_count(element_count(inputs[1].sample)), 3}}};
  };
  return without_bodies(sketch,
                        [form](const Data& inputs) { return run_suppression(inputs, form == 1); });
}

Data run_top_k(const Tensor& x, std::int64_t k, std::size_t axis, bool takes_largest) {
  const AroundAxis sizes(x.shape(), axis);
  if (k < 0 || k > x.shape()[axis])
    fail("it cannot take {} elements from axis {} of {}", k, axis, to_string(x.shape()));
  Shape shape = x.shape();
  shape[axis] = k;
  Tensor values(x.type(), shape);
  Tensor indices(DataType::kInt64, shape);
  const std::size_t size = element_size(x.type());
  visit_numbers(x, [&]<class T>(std::span<const T> numbers) {
    std::vector<std::pair<T, std::size_t>> line(sizes.extent);
    const auto is_better = [&](const auto& a, const auto& b) {
      if (kIsLower(b.first, a.first)) return takes_largest;
      return kIsLower(a.first, b.first) ? !takes_largest : a.second < b.second;
    };
    for (std::size_t i = 0; k > 0 && i < sizes.outer * sizes.inner; ++i) {
      const auto place = [&](std::size_t index, std::size_t extent) {
        return (i / sizes.inner * extent + index) * sizes.inner + i % sizes.inner;
      };
      const std::size_t from = place(0, sizes.extent);
      for (std::size_t j = 0; j < line.size(); ++j) line[j] = {numbers[from + j * sizes.inner], j};
      std::nth_element(line.begin(), line.begin() + k, line.end(), is_better);
      std::sort(line.begin(), line.begin() + k, is_better);
      for (std::size_t j = 0, to = place(0, k); std::cmp_less(j, k); ++j, to += sizes.inner) {
        indices.values<std::int64_t>()[to] = static_cast<std::int64_t>(line[j].second);
        std::memcpy(&values.bytes()[to * size],
                    &x.bytes()[(from + line[j].second * sizes.inner) * size], size);
      }
    }
  });
  return {values, indices};
}

HostLayer make_top_k(const HostSite& site) {
  site.expect(2, 2, {"axis", "largest", "sorted"});
  const std::int64_t axis = site.find_int("axis").value_or(-1);
  const bool takes_largest = site.find_int("largest") != 0;
  const auto sketch = [axis](const Sketches& inputs) {
    const std::size_t along = axis_within(axis, inputs[0].shape);
    const std::int64_t extent = inputs[0].sample[along];
    const auto& k = inputs[1].content;
    const Sketch values = with_open_axis(
        inputs[0], along,
        std::min(extent, k ? number_in<std::int64_t>({*k}, 0, "k", 0) : typical_count(extent)));
    return Sketches{values, {DataType::kInt64, values.shape, values.sample}};
  };
  return without_bodies(sketch, [axis, takes_largest](const Data& inputs) {
    const Tensor& x = tensor_in(inputs[0], "X");
    return run_top_k(x, number_in<std::int64_t>(inputs, 1, "k", 0), axis_within(axis, x.shape()),
                     takes_largest);
  });
}

HostLayer make_concat(const HostSite& site) {
  site.expect(1, SIZE_MAX, {"axis"});
  const auto axis = site.find_int("axis");
  if (!axis) fail("it lacks the attribute 'axis'");
  const auto sketch = [axis](const Sketches& parts) {
    const std::size_t along = axis_within(*axis, parts[0].shape);
    std::int64_t total = 0;
    for (const Sketch& part : parts) total += along < part.sample.size() ? part.sample[along] : 0;
    return Sketches{with_open_axis(parts[0], along, total)};
  };
  return without_bodies(sketch, [axis](const Data& inputs) {
    graph::Sequence parts;
    parts.reserve(inputs.size());
    for (const Datum& input : inputs) parts.push_back(tensor_in(input, "inputs"));
    return Data{concatenate(std::move(parts), *axis)};
  });
}

}  // namespace

Tensor concatenate(std::vector<Tensor> parts, std::int64_t axis) {
  // Exporters join empty tensors of any shape, and other runtimes let them.
  const auto is_empty = [](const Tensor& part) { return part.bytes().empty(); };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  const Tensor& first = parts.at(0);
  const std::size_t along = axis_within(axis, first.shape());
  Shape shape = first.shape();
  std::int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.shape().size() == shape.size()) total += shape[along] = part.shape()[along];
    if (part.type() != first.type() || part.shape() != shape)
      fail("it cannot join {} {} and {} {} along axis {}", to_string(first.type()),
           to_string(first.shape()), to_string(part.type()), to_string(part.shape()), along);
  }
  shape[along] = total;
  Tensor whole(first.type(), shape);
  if (whole.bytes().empty()) return whole;
  const std::size_t blocks = AroundAxis(shape, along).outer;
  std::byte* next = whole.bytes().data();
  for (std::size_t block = 0; block < blocks; ++block) {
    for (const Tensor& part : parts) {
      const std::size_t bytes = part.bytes().size() / blocks;
      next = std::copy_n(&part.bytes()[block * bytes], bytes, next);
    }
  }
  return whole;
}

HostOperatorTable selecting_operators() {
  return {{"Compress", {make_compress}},
          {"Concat", {make_concat, Outline::Role::kConcat}},
          {"NonMaxSuppression", {make_suppression}},
          {"NonZero", {make_non_zero}},
          {"TopK", {make_top_k, Outline::Role::kHostForSizes}},
          {"Unique", {make_distinct}}};
}

}  // namespace tandem::onnx

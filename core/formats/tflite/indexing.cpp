// Operators that read or write at computed positions, or make lists of positions.
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/positions.hpp"
#include "formats/tflite/layer.hpp"

namespace tandem::tflite {
namespace {

/// Core indexes with int32 and int64 alone.
Term index_operand(TfliteLayer& layer, std::size_t index) {
  const Term indices = layer.term(index);
  return indices.type() == DataType::kInt16 ? indices.cast(kPosition) : indices;
}

Term clamped(const Term& x, const Dim& low, const Dim& high) {
  return x.combine("Max", {x.size(low)}).combine("Min", {x.size(high)});
}

Term gather_in_batches(TfliteLayer& layer) {
  const Term x = layer.term(0);
  const Term indices = index_operand(layer, 1);
  const std::int64_t axis = x.positive(layer.options().axis);
  const std::int64_t given = layer.options().batch_dims;
  const std::int64_t batch_axes = given < 0 ? given + indices.rank() : given;
  if (batch_axes < 0 || batch_axes > std::min(axis, indices.rank()) ||
      axes_of(x.dims(), 0, batch_axes) != axes_of(indices.dims(), 0, batch_axes))
    layer.refuse(fmt::format("its inputs do not share {} batch dimensions", given));
  const Dims listed = axes_of(indices.dims(), batch_axes);
  const Dims slice = axes_of(x.dims(), axis + 1);
  const Dim batch = axes_of(x.dims(), 0, batch_axes).count();
  const Dim outer = axes_of(x.dims(), batch_axes, axis).count();
  const Term picks = indices.reshape({batch, 1, listed.count(), 1})
                         .expand({batch, outer, listed.count(), slice.count()});
  return x.reshape({batch, outer, x.dim(axis), slice.count()})
      .combine("GatherElements", {picks}, {{"axis", std::int64_t{2}}})
      .reshape(joined(joined(axes_of(x.dims(), 0, axis), listed), slice));
}

void lower_gather(TfliteLayer& layer) {
  if (layer.options().batch_dims != 0) return gather_in_batches(layer).set_as_output();
  const Placed x = layer.input();
  const Term indices = index_operand(layer, 1);
  const std::int64_t axis = layer.axis(layer.options().axis, x.rank());
  const Dims result =
      joined(joined(axes_of(x.shape, 0, axis), indices.dims()), axes_of(x.shape, axis + 1));
  layer.set_output(
      layer.pick(x, axis, indices.reshape({indices.dims().count()}).id()).reshaped(result));
}

Term scatter_nd(TfliteLayer& layer) {
  const Term updates = layer.term(1);
  return scattered_slices(updates.number(0).expand(layer.sizes_input(2)), index_operand(layer, 0),
                          updates, "add");
}

Term sparse_to_dense(TfliteLayer& layer) {
  Term tuples = index_operand(layer, 0);
  if (tuples.rank() < 2) tuples = tuples.reshape({tuples.dims().count(), 1});
  return scattered_slices(layer.term(3).reshape({}).expand(layer.sizes_input(1)), tuples,
                          layer.term(2).expand({tuples.dim(0)}), "none");
}

/// Rows with a negative number go to a first row of their own, which is dropped.
Term reduce_segments(TfliteLayer& layer, const Dim& count, const std::string& reduction) {
  const Term x = layer.term(0);
  const Term ids = index_operand(layer, 1);
  if (ids.rank() > x.rank() || ids.dims() != axes_of(x.dims(), 0, ids.rank()))
    layer.refuse("its segment numbers do not fit its data");
  const Dims slice = axes_of(x.dims(), ids.rank());
  // An integer type stops at its own limit.
  constexpr double kLargest = std::numeric_limits<float>::max();
  const std::map<std::string, double> starts{
      {"add", 0}, {"mul", 1}, {"max", -kLargest}, {"min", kLargest}};
  const Term rows = (ids.combine("Max", {ids.number(-1)}) + 1).unsqueeze(-1);
  const Term blank = x.number(starts.at(reduction)).expand(joined({count + 1}, slice));
  return scattered_slices(blank, rows, x, reduction).slice(0, 1, count);
}

Term sum_sorted_segments(TfliteLayer& layer) {
  const Ints ids = layer.integers(1);
  return reduce_segments(layer, ids.empty() ? 0 : ids.back() + 1, "add");
}

/// Each position takes the nearest element of the update, and keeps it if it is inside.
Term update_slice(TfliteLayer& layer) {
  const Term x = layer.term(0);
  Term update = layer.term(1, x.rank());
  const Term starts = layer.term(2, 1);
  if (starts.dim(0) != x.rank()) layer.refuse("it needs a start for each axis");
  if (update.dims().has_zero()) return x;
  std::optional<Term> is_inside;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim size = update.dim(axis);
    if (surely_equal(size, x.dim(axis))) continue;
    if (size > x.dim(axis)) layer.refuse("its update is larger than the tensor");
    const Term offsets = counting(layer, x.dim(axis), starts.type()) -
                         clamped(starts.at(0, axis), 0, x.dim(axis) - size);
    const Term nearest = clamped(offsets, 0, size - 1);
    if (!surely_equal(size, 1)) update = update.gather(axis, nearest);
    Dims column(x.rank() - axis, 1);
    column[0] = x.dim(axis);
    const Term here = equal(offsets, nearest).reshape(column);
    is_inside = is_inside ? is_inside->combine("And", {here}) : here;
  }
  return is_inside ? where(*is_inside, update, x) : update;
}

Term one_hot(TfliteLayer& layer) {
  const Term given = layer.term(0);
  const std::int64_t axis = layer.axis(layer.options().axis, given.rank() + 1);
  Dims along(given.rank() + 1 - axis, 1);
  along[0] = layer.sizes_input(1, 1)[0];
  if (along[0] < 0) layer.refuse("its depth is negative");
  const Term classes = counting(layer, along[0], given.type()).reshape(along);
  return where(equal(given.unsqueeze(axis), classes), layer.term(2).reshape({}),
               layer.term(3).reshape({}));
}

Term is_diagonal(TfliteLayer& layer, const Dim& rows, const Dim& columns) {
  return equal(counting(layer, rows, kPosition).unsqueeze(1), counting(layer, columns, kPosition));
}

Term diagonal_matrix(TfliteLayer& layer) {
  const Term x = layer.term(0);
  return where(is_diagonal(layer, x.dim(-1), x.dim(-1)), x.unsqueeze(-1), x.number(0));
}

Term with_diagonal(TfliteLayer& layer) {
  const Term x = layer.term(0);
  const Term diagonal = layer.term(1);
  if (diagonal.dim(-1) != min(x.dim(-2), x.dim(-1)))
    layer.refuse("its diagonal does not fit its matrices");
  return where(is_diagonal(layer, x.dim(-2), x.dim(-1)),
               diagonal.pad(-1, 0, x.dim(-2) - diagonal.dim(-1)).unsqueeze(-1), x);
}

Term dilate(TfliteLayer& layer) {
  Term x = layer.term(0);
  const Ints steps = layer.integers(1, x.rank());
  for (std::int64_t axis = 0; axis < x.rank(); ++axis)
    x = spaced(x, axis, steps[axis], layer.term(2).reshape({}));
  return x;
}

Term real_range(TfliteLayer& layer) {
  const float start = layer.real_number(0);
  const float step = layer.real_number(2);
  const float count = std::ceil((layer.real_number(1) - start) / step);
  if (!(count >= 0 && count <= 1 << 24)) layer.refuse("its step does not lead to its limit");
  // Repeated sums, which round as LiteRT's do.
  std::vector<float> numbers(static_cast<std::size_t>(count), start);
  for (std::size_t i = 1; i < numbers.size(); ++i) numbers[i] = numbers[i - 1] + step;
  return {layer, layer.add_constant(constant_of(numbers, {std::ssize(numbers)}))};
}

Term range(TfliteLayer& layer) {
  if (is_float(layer.output_type())) return real_range(layer);
  const Dim start = layer.sizes_input(0, 1)[0];
  const std::int64_t step = layer.integers(2, 1)[0];
  const Dim span = (layer.sizes_input(1, 1)[0] - start) * (step < 0 ? -1 : 1);
  if (step == 0 || span < 0) layer.refuse("its step does not lead to its limit");
  const Dim count = (span + std::abs(step) - 1) / std::abs(step);
  return Term(layer, layer.range(count, start, step)).cast(layer.output_type());
}

Term broadcast_shape(TfliteLayer& layer) {
  Dims shape = layer.sizes_input(0);
  Dims other = layer.sizes_input(1);
  if (shape.size() < other.size()) std::swap(shape, other);
  for (auto size = shape.end() - std::ssize(other); const Dim& wanted : other) {
    if (!surely_equal(*size, wanted) && wanted != 1 && *size != wanted) {
      if (*size != 1) layer.refuse("its two shapes do not broadcast");
      *size = wanted;
    }
    ++size;
  }
  return Term(layer, layer.sizes(shape, {std::ssize(shape)})).cast(layer.output_type());
}

}  // namespace

void add_indexing_lowerings(Lowerings& table) {
  table["GATHER"] = lower_gather;
  table["GATHER_ND"] = giving(
      [](TfliteLayer& layer) { return gathered_slices(layer.term(0), index_operand(layer, 1)); });
  table["EMBEDDING_LOOKUP"] =
      giving([](TfliteLayer& layer) { return layer.term(1).gather(0, layer.term(0, 1)); });
  table["SCATTER_ND"] = giving(scatter_nd);
  table["SPARSE_TO_DENSE"] = giving(sparse_to_dense);
  table["SEGMENT_SUM"] = giving(sum_sorted_segments);
  const auto segments = [](const char* reduction) {
    return giving([=](TfliteLayer& layer) {
      return reduce_segments(layer, layer.sizes_input(2, 1)[0], reduction);
    });
  };
  table["UNSORTED_SEGMENT_SUM"] = segments("add");
  table["UNSORTED_SEGMENT_PROD"] = segments("mul");
  table["UNSORTED_SEGMENT_MAX"] = segments("max");
  table["UNSORTED_SEGMENT_MIN"] = segments("min");
  table["DYNAMIC_UPDATE_SLICE"] = giving(update_slice);
  table["ONE_HOT"] = giving(one_hot);
  table["MATRIX_DIAG"] = giving(diagonal_matrix);
  table["MATRIX_SET_DIAG"] = giving(with_diagonal);
  table["DILATE"] = giving(dilate);
  table["RANGE"] = giving(range);
  table["BROADCAST_ARGS"] = giving(broadcast_shape);
  table["REVERSE_SEQUENCE"] = giving([](TfliteLayer& layer) {
    const Term x = layer.term(0);
    return reversed_sequences(x, layer.term(1, 1), x.positive(layer.options().axis),
                              layer.options().batch_axis);
  });
  table["CUMSUM"] = giving([](TfliteLayer& layer) {
    return running_total("CumSum", layer.term(0), layer.integers(1, 1)[0],
                         layer.options().exclusive, layer.options().reverse);
  });
}

}  // namespace tandem::tflite

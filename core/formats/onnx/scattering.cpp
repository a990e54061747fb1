// Lowers ONNX's operators that read or write at computed positions, and its running sums.
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

constexpr DataType kPosition = DataType::kInt32;  // It can index any tensor.

/// The row-major position, among `extents`, of each tuple along the last axis of `tuples`. Each
/// number is looked up in a table, which also counts a negative one from the end and fails the run
/// on one that is out of range.
Term flat_positions(OnnxLayer& layer, const Term& tuples, const Dims& extents) {
  std::optional<Term> sum;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Term table = counting(layer, extents[i], kPosition, axes_of(extents, i + 1).count());
    const Term offset = table.gather(0, tuples.at(-1, static_cast<std::int64_t>(i)));
    sum = sum ? *sum + offset : offset;
  }
  return *sum;
}

/// How many axes of the data each tuple indexes, after the first `skipped`.
std::int64_t tuple_length(OnnxLayer& layer, const Term& data, const Term& tuples,
                          std::int64_t skipped) {
  const std::int64_t length = tuples.dim(-1).pin();
  if (skipped < 0 || skipped >= tuples.rank() || length < 1 || skipped + length > data.rank() ||
      axes_of(data.dims(), 0, skipped) != axes_of(tuples.dims(), 0, skipped))
    layer.refuse(fmt::format("the indices {} do not fit the data {}", to_string(tuples.dims()),
                             to_string(data.dims())));
  return length;
}

void lower_gather_nd(OnnxLayer& layer) {
  const Term data = operand(layer, 0);
  const Term tuples = operand(layer, 1);
  const std::int64_t batch_axes = layer.take_int("batch_dims", 0);
  const std::int64_t end = batch_axes + tuple_length(layer, data, tuples, batch_axes);
  if (end == 1) return data.gather(0, tuples.squeeze(-1)).set_as_output();
  const Dims shape = data.dims();
  const Dims indexed = axes_of(shape, batch_axes, end);
  Term rows = flat_positions(layer, tuples, indexed);
  if (batch_axes > 0) {
    Dims samples = axes_of(shape, 0, batch_axes);
    samples.resize(rows.rank(), 1);
    rows = rows + counting(layer, samples.count(), kPosition, indexed.count()).reshape(samples);
  }
  data.reshape(joined({axes_of(shape, 0, end).count()}, axes_of(shape, end)))
      .gather(0, rows)
      .set_as_output();
}

std::string take_scatter_reduction(OnnxLayer& layer) {
  return layer.take_choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Term scattered(OnnxLayer& layer, const Term& data, const Term& indices, const Term& updates,
               std::int64_t axis, const std::string& reduction) {
  if (reduction != "mean")
    return data.combine("ScatterElements", {indices, updates},
                        {{"axis", axis}, {"reduction", reduction}});
  if (!is_float(data.type())) layer.refuse("a mean of integers is not supported");
  const Term one = data.number(1);
  const Term sums = scattered(layer, data, indices, updates, axis, "add");
  return sums / scattered(layer, one.expand(data.dims()), indices, one.expand(updates.dims()), axis,
                          "add");
}

/// `data` and `updates` are matrices, and `rows` says where each row of the updates goes.
Term with_rows(OnnxLayer& layer, const Term& data, const Term& rows, const Term& updates,
               const std::string& reduction) {
  if (reduction != "none" || (!rows.is_constant() && surely_equal(data.dim(1), 1)))
    return scattered(layer, data, rows.unsqueeze(1).expand(updates.dims()), updates, 0, reduction);
  // Only the numbers of the rows are scattered, while loading if they are constant. Any device can
  // then move the rows themselves.
  const Term old_rows = counting(layer, data.dim(0), kPosition);
  const Term new_rows = counting(layer, updates.dim(0), kPosition) + old_rows.size(data.dim(0));
  return data.concat(0, updates).gather(0, scattered(layer, old_rows, rows, new_rows, 0, "none"));
}

void lower_scatter_elements(OnnxLayer& layer) {
  const std::int64_t axis = layer.take_int("axis", 0);
  const std::string reduction = take_scatter_reduction(layer);
  if (!optional_operand(layer, 1)) return layer.pass_input_through();
  scattered(layer, operand(layer, 0), operand(layer, 1), operand(layer, 2), axis, reduction)
      .set_as_output();
}

void lower_scatter_nd(OnnxLayer& layer) {
  const Term data = operand(layer, 0);
  const Term tuples = operand(layer, 1);
  const Term updates = operand(layer, 2);
  const std::string reduction = take_scatter_reduction(layer);
  const std::int64_t length = tuple_length(layer, data, tuples, 0);
  const Dims indexed = axes_of(data.dims(), 0, length);
  const Dims slice = axes_of(data.dims(), length);
  const Dims listed = axes_of(tuples.dims(), 0, tuples.rank() - 1);
  if (updates.dims() != joined(listed, slice))
    layer.refuse(fmt::format("its updates are {}, not {}", to_string(updates.dims()),
                             to_string(joined(listed, slice))));
  if (listed.has_zero()) return layer.pass_input_through();
  const Term rows = flat_positions(layer, tuples, indexed).reshape({listed.count()});
  with_rows(layer, data.reshape({indexed.count(), slice.count()}), rows,
            updates.reshape({listed.count(), slice.count()}), reduction)
      .reshape(data.dims())
      .set_as_output();
}

void lower_tensor_scatter(OnnxLayer& layer) {
  const Term cache = operand(layer, 0);
  const Term update = operand(layer, 1, cache.rank());
  const std::int64_t axis = cache.positive(layer.take_int("axis", -2));
  if (axis == 0) layer.refuse("its axis is that of the batch");
  Dims along(cache.rank(), 1);
  along[axis] = update.dim(axis);
  Term positions = counting(layer, along[axis], DataType::kInt64).reshape(along);
  if (layer.has_input(2)) {
    Dims samples(cache.rank(), 1);
    samples[0] = cache.dim(0);
    positions = positions + operand(layer, 2, 1).reshape(samples);
  }
  if (layer.take_choice("mode", {"linear", "circular"}) == "circular")
    positions = positions.combine("Mod", {positions.size(cache.dim(axis))});
  scattered(layer, cache, positions.expand(update.dims()), update, axis, "none").set_as_output();
}

void lower_one_hot(OnnxLayer& layer) {
  const Term given = operand(layer, 0).cast(DataType::kInt64);
  const Term values = operand(layer, 2, 1);
  const std::int64_t depth = integer_operand(layer, 1, "depth");
  if (depth < 1 || depth > std::int64_t{kMaxElements} || values.dim(0) != 2)
    layer.refuse("it needs a positive depth and two values");
  const std::int64_t axis = layer.positive_axis(layer.take_int("axis", -1), given.rank() + 1);
  const Term indices =
      where(less(given, given.number(0)), given + given.size(depth), given).unsqueeze(axis);
  Dims along(indices.rank() - axis, 1);
  along[0] = depth;
  const Term is_hot = equal(indices, counting(layer, depth, DataType::kInt64).reshape(along));
  layer.set_output(where(is_hot, values.at(0, 1), values.at(0, 0)).id(), 0,
                   layer.declared_input_type(2));
}

void lower_reverse_sequence(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t time = layer.take_int("time_axis", 0);
  const std::int64_t batch = layer.take_int("batch_axis", 1);
  if (std::min(time, batch) != 0 || std::max(time, batch) != 1)
    layer.refuse("its time and batch must be the first two axes");
  const auto along = [&](std::int64_t axis) {
    Dims shape(x.rank(), 1);
    shape[x.positive(axis)] = x.dim(axis);
    return shape;
  };
  const Term steps = counting(layer, x.dim(time), DataType::kInt64).reshape(along(time));
  const Term lengths = operand(layer, 1, 1).reshape(along(batch));
  const Term sources = where(less(steps, lengths), lengths - 1 - steps, steps);
  x.combine("GatherElements", {sources.expand(x.dims())}, {{"axis", time}}).set_as_output();
}

/// The blocks of all positions are added into a padded image, which is then cropped.
void lower_columns_to_image(OnnxLayer& layer) {
  const Term columns = operand(layer, 0, 3);
  const Ints image = layer.integer_input(1, "image shape");
  const Ints block = layer.integer_input(2, "block shape");
  const std::size_t axes = image.size();
  const Ints strides = layer.take<Ints>("strides").value_or(Ints(axes, 1));
  const Ints dilations = layer.take<Ints>("dilations").value_or(Ints(axes, 1));
  const Ints pads = layer.take<Ints>("pads").value_or(Ints(2 * axes, 0));
  const auto is_positive = [&](const Ints& list) {
    return axes > 0 && list.size() == axes && std::ranges::min(list) > 0;
  };
  if (!is_positive(image) || !is_positive(block) || !is_positive(strides) ||
      !is_positive(dilations) || pads.size() != 2 * axes || std::ranges::min(pads) < 0)
    layer.refuse("its shapes, strides, dilations and pads do not describe a window");

  Dims padded;
  for (std::size_t i = 0; i < axes; ++i) padded.push_back(Dim(image[i]) + pads[i] + pads[axes + i]);
  Term taps = counting(layer, 1, kPosition);
  Term corners = taps;
  const auto extend = [&](const Term& offsets, const Dim& count, const Dim& step) {
    if (count < 1) layer.refuse("its block does not fit the image");
    return (offsets.unsqueeze(1) + counting(layer, count, kPosition, step))
        .reshape({offsets.dim(0) * count});
  };
  for (std::size_t i = 0; i < axes; ++i) {
    const Dim pitch = axes_of(padded, i + 1).count();
    const Dim room = padded[i] - Dim(block[i] - 1) * dilations[i] - 1;
    taps = extend(taps, block[i], pitch * dilations[i]);
    corners = extend(corners, room / strides[i] + 1, pitch * strides[i]);
  }
  if (columns.dim(1) % taps.dim(0) != 0 || columns.dim(2) != corners.dim(0))
    layer.refuse(fmt::format("{} does not hold the image's blocks", to_string(columns.dims())));
  const Dims planes{columns.dim(0), columns.dim(1) / taps.dim(0)};
  const Dims flat = joined(planes, {taps.dim(0) * corners.dim(0)});
  const Term positions = (taps.unsqueeze(1) + corners).reshape({flat[2]}).expand(flat);
  const Term blank = columns.number(0).expand(joined(planes, {padded.count()}));
  Term y = scattered(layer, blank, positions, columns.reshape(flat), 2, "add")
               .reshape(joined(planes, padded));
  for (std::int64_t i = 0; i < std::ssize(image); ++i) y = y.slice(2 + i, pads[i], image[i]);
  y.set_as_output();
}

void lower_running_total(OnnxLayer& layer) {
  Term x = operand(layer, 0);
  const std::int64_t axis = x.positive(integer_operand(layer, 1, "axis"));
  const Dim length = x.dim(axis);
  const bool is_reversed = layer.take_int("reverse", 0) != 0;
  const auto oriented = [&](const Term& y) {
    return is_reversed ? y.slice(axis, length - 1, length, -1) : y;
  };
  x = oriented(x);
  if (layer.take_int("exclusive", 0) != 0)
    x = x.pad(axis, 1, 0, layer.op() == "CumSum" ? 0 : 1).slice(axis, 0, length);
  oriented(x.apply(layer.op(), {{"axis", axis}})).set_as_output();
}

}  // namespace

OperatorTable scattering_operators() {
  return {{"Col2Im", {lower_columns_to_image, {1, 2}}},
          {"CumProd", {lower_running_total, {1}}},
          {"CumSum", {lower_running_total, {1}}},
          {"GatherND", {lower_gather_nd}},
          {"OneHot", {lower_one_hot, {1}}},
          {"ReverseSequence", {lower_reverse_sequence}},
          {"Scatter", {lower_scatter_elements}},
          {"ScatterElements", {lower_scatter_elements}},
          {"ScatterND", {lower_scatter_nd}},
          {"TensorScatter", {lower_tensor_scatter}}};
}

}  // namespace tandem::onnx

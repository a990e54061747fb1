#include "formats/positions.hpp"

#include <optional>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem {
namespace {

/// The row-major position, among `extents`, of each tuple along the last axis of `tuples`. Each
/// number is looked up in a table, which also counts a negative one from the end and fails the run
/// on one that is out of range.
Term flat_positions(FileLayer& layer, const Term& tuples, const Dims& extents) {
  std::optional<Term> sum;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Term table = counting(layer, extents[i], kPosition, axes_of(extents, i + 1).count());
    const Term offset = table.gather(0, tuples.at(-1, static_cast<std::int64_t>(i)));
    sum = sum ? *sum + offset : offset;
  }
  return *sum;
}

/// How many axes of the data each tuple indexes, after the first `skipped`.
std::int64_t tuple_length(FileLayer& layer, const Term& data, const Term& tuples,
                          std::int64_t skipped) {
  const std::int64_t length = tuples.dim(-1).pin();
  if (skipped < 0 || skipped >= tuples.rank() || length < 1 || skipped + length > data.rank() ||
      axes_of(data.dims(), 0, skipped) != axes_of(tuples.dims(), 0, skipped))
    layer.refuse(fmt::format("the indices {} do not fit the data {}", to_string(tuples.dims()),
                             to_string(data.dims())));
  return length;
}

/// `data` and `updates` are matrices, and `rows` says where each row of the updates goes.
Term with_rows(FileLayer& layer, const Term& data, const Term& rows, const Term& updates,
               const std::string& reduction) {
  if (reduction != "none" || (!rows.is_constant() && surely_equal(data.dim(1), 1)))
    return scattered(data, rows.unsqueeze(1).expand(updates.dims()), updates, 0, reduction);
  // Only the numbers of the rows are scattered, while loading if they are constant. Any device can
  // then move the rows themselves.
  const Term old_rows = counting(layer, data.dim(0), kPosition);
  const Term new_rows = counting(layer, updates.dim(0), kPosition) + old_rows.size(data.dim(0));
  return data.concat(0, updates).gather(0, scattered(old_rows, rows, new_rows, 0, "none"));
}

}  // namespace

Term gathered_slices(const Term& data, const Term& tuples, std::int64_t batch_axes) {
  FileLayer& layer = data.layer();
  const std::int64_t end = batch_axes + tuple_length(layer, data, tuples, batch_axes);
  if (end == 1) return data.gather(0, tuples.squeeze(-1));
  const Dims shape = data.dims();
  const Dims indexed = axes_of(shape, batch_axes, end);
  Term rows = flat_positions(layer, tuples, indexed);
  if (batch_axes > 0) {
    Dims samples = axes_of(shape, 0, batch_axes);
    samples.resize(rows.rank(), 1);
    rows = rows + counting(layer, samples.count(), kPosition, indexed.count()).reshape(samples);
  }
  return data.reshape(joined({axes_of(shape, 0, end).count()}, axes_of(shape, end)))
      .gather(0, rows);
}

Term scattered(const Term& data, const Term& indices, const Term& updates, std::int64_t axis,
               const std::string& reduction) {
  if (reduction != "mean")
    return data.combine("ScatterElements", {indices, updates},
                        {{"axis", axis}, {"reduction", reduction}});
  if (!is_float(data.type())) data.layer().refuse("a mean of integers is not supported");
  const Term one = data.number(1);
  const Term sums = scattered(data, indices, updates, axis, "add");
  return sums /
         scattered(one.expand(data.dims()), indices, one.expand(updates.dims()), axis, "add");
}

Term scattered_slices(const Term& data, const Term& tuples, const Term& updates,
                      const std::string& reduction) {
  FileLayer& layer = data.layer();
  const std::int64_t length = tuple_length(layer, data, tuples, 0);
  const Dims indexed = axes_of(data.dims(), 0, length);
  const Dims slice = axes_of(data.dims(), length);
  const Dims listed = axes_of(tuples.dims(), 0, tuples.rank() - 1);
  if (updates.dims() != joined(listed, slice))
    layer.refuse(fmt::format("its updates are {}, not {}", to_string(updates.dims()),
                             to_string(joined(listed, slice))));
  if (listed.has_zero()) return data;
  const Term rows = flat_positions(layer, tuples, indexed).reshape({listed.count()});
  return with_rows(layer, data.reshape({indexed.count(), slice.count()}), rows,
                   updates.reshape({listed.count(), slice.count()}), reduction)
      .reshape(data.dims());
}

Term reversed_sequences(const Term& x, const Term& lengths, std::int64_t time, std::int64_t batch) {
  const auto along = [&](std::int64_t axis) {
    Dims shape(x.rank(), 1);
    shape[x.positive(axis)] = x.dim(axis);
    return shape;
  };
  const Term steps = counting(x.layer(), x.dim(time), lengths.type()).reshape(along(time));
  const Term ends = lengths.reshape(along(batch));
  const Term sources = where(less(steps, ends), ends - 1 - steps, steps);
  return x.combine("GatherElements", {sources.expand(x.dims())}, {{"axis", time}});
}

Term running_total(const std::string& op, Term x, std::int64_t axis, bool is_exclusive,
                   bool is_reversed) {
  const Dim length = x.dim(axis);
  const auto oriented = [&](const Term& y) {
    return is_reversed ? y.slice(axis, length - 1, length, -1) : y;
  };
  x = oriented(x);
  if (is_exclusive) x = x.pad(axis, 1, 0, op == "CumSum" ? 0 : 1).slice(axis, 0, length);
  return oriented(x.apply(op, {{"axis", x.positive(axis)}}));
}

Term spaced(const Term& x, std::int64_t axis, std::int64_t step, const Term& filler) {
  if (step < 1) x.layer().refuse(fmt::format("a step is {}", step));
  if (step == 1 || x.dims().has_zero()) return x;
  Dims pads(2 * (x.rank() + 1), 0);
  pads[x.rank() + axis + 2] = step - 1;
  Dims shape = x.dims();
  shape[axis] *= step;
  return Term(x.layer(), x.layer().pad(x.unsqueeze(axis + 1).id(), pads, filler.id()))
      .reshape(shape)
      .slice(axis, 0, shape[axis] - (step - 1));
}

}  // namespace tandem

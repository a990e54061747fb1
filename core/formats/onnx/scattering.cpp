// Lowers ONNX's operators that read or write at computed positions, and its running sums.
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/term.hpp"
#include "formats/positions.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

void lower_gather_nd(OnnxLayer& layer) {
  gathered_slices(operand(layer, 0), operand(layer, 1), layer.take_int("batch_dims", 0))
      .set_as_output();
}

std::string take_scatter_reduction(OnnxLayer& layer) {
  return layer.take_choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

void lower_scatter_elements(OnnxLayer& layer) {
  const std::int64_t axis = layer.take_int("axis", 0);
  const std::string reduction = take_scatter_reduction(layer);
  if (!optional_operand(layer, 1)) return layer.pass_input_through();
  scattered(operand(layer, 0), operand(layer, 1), operand(layer, 2), axis, reduction)
      .set_as_output();
}

void lower_scatter_nd(OnnxLayer& layer) {
  scattered_slices(operand(layer, 0), operand(layer, 1), operand(layer, 2),
                   take_scatter_reduction(layer))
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
  scattered(cache, positions.expand(update.dims()), update, axis, "none").set_as_output();
}

void lower_one_hot(OnnxLayer& layer) {
  const Term given = operand(layer, 0).cast(DataType::kInt64);
  const Term values = operand(layer, 2, 1);
  const Dims depths = layer.sizes_input(1, "depth");
  const Dim depth = depths.size() == 1 ? depths[0] : 0;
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
  reversed_sequences(x, operand(layer, 1, 1), time, batch).set_as_output();
}

/// The blocks of all positions are added into a padded image, which is then cropped.
void lower_columns_to_image(OnnxLayer& layer) {
  const Term columns = operand(layer, 0, 3);
  const Dims image = layer.sizes_input(1, "image shape");
  const Ints block = layer.integer_input(2, "block shape");
  const std::size_t axes = image.size();
  const Ints strides = layer.take<Ints>("strides").value_or(Ints(axes, 1));
  const Ints dilations = layer.take<Ints>("dilations").value_or(Ints(axes, 1));
  const Ints pads = layer.take<Ints>("pads").value_or(Ints(2 * axes, 0));
  const auto is_positive = [&](const Dims& list) {
    return axes > 0 && list.size() == axes &&
           std::ranges::all_of(list, [](const Dim& size) { return size > 0; });
  };
  if (!is_positive(image) || !is_positive(block) || !is_positive(strides) ||
      !is_positive(dilations) || pads.size() != 2 * axes || std::ranges::min(pads) < 0)
    layer.refuse("its shapes, strides, dilations and pads do not describe a window");

  Dims padded;
  for (std::size_t i = 0; i < axes; ++i) padded.push_back(image[i] + pads[i] + pads[axes + i]);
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
  Term y =
      scattered(blank, positions, columns.reshape(flat), 2, "add").reshape(joined(planes, padded));
  for (std::int64_t i = 0; i < std::ssize(image); ++i) y = y.slice(2 + i, pads[i], image[i]);
  y.set_as_output();
}

void lower_running_total(OnnxLayer& layer) {
  running_total(layer.op(), operand(layer, 0), integer_operand(layer, 1, "axis"),
                layer.take_int("exclusive", 0) != 0, layer.take_int("reverse", 0) != 0)
      .set_as_output();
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

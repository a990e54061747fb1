// The part of Lowering that pads and gathers.
#include <algorithm>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

template <class Index>
bool all_within(const sdk::Value& indices, std::int64_t extent) {
  return std::ranges::all_of(indices.read<Index>(),
                             [&](Index index) { return index >= -extent && index < extent; });
}

bool are_known_in_range(const sdk::Value& indices, std::int64_t extent) {
  if (!indices.is_constant()) return false;
  return indices.type() == TANDEM_INT64 ? all_within<std::int64_t>(indices, extent)
                                        : all_within<std::int32_t>(indices, extent);
}

}  // namespace

View Lowering::flattened(View view, std::size_t begin) {
  if (!view.joint_stride(begin, view.rank())) {
    const bool is_stored = steps_.operand_space(view) == kArena;
    const View dense = is_stored ? steps_.scratch(view.dims) : steps_.wide_scratch(view.dims);
    steps_.copy(view, dense);
    view = dense;
  }
  const std::int64_t stride = *view.joint_stride(begin, view.rank());
  const std::int64_t count = product({view.dims.begin() + begin, view.dims.end()});
  view.dims.resize(begin);
  view.dims.push_back(count);
  view.strides.resize(begin);
  view.strides.push_back(stride);
  return view;
}

void Lowering::lower_pad(const Layer& layer) {
  const auto pads = layer.pads;
  // The shape that the constants are packed for may have no border, and so not read this.
  const View value =
      start_of(steps_.add_storage(table_for_shape(std::as_bytes(std::span(&layer.fill, 1)))));
  // Each axis peels its two borders off what is left, so no element is written twice.
  View inside = place(layer.output);
  for (std::size_t axis = 0; axis < inside.rank(); ++axis) {
    const std::int64_t kept = layer.inputs[0].dim(axis);
    for (const View& border :
         {inside.sliced(axis, 0, pads[axis]),
          inside.sliced(axis, pads[axis] + kept, pads[inside.rank() + axis])}) {
      if (border.dims[axis] > 0) steps_.copy(value.broadcast(border.dims), border);
    }
    inside = inside.sliced(axis, pads[axis], kept);
  }
  steps_.copy(view(layer.inputs[0]), inside);
}

void Lowering::lower_gather(const Layer& layer) {
  const std::size_t axis = layer.axis;
  View data = view(layer.inputs[0]);
  View indices = view(layer.inputs[1]);
  const std::int64_t extent = data.dims[axis];
  const std::int64_t stride = std::exchange(data.strides[axis], 0);
  // Both are walked in the output's shape; the index then adds its own stride to the data's place.
  if (layer.op == Op::kGather) {
    data.strides.erase(axis);
    data.strides.insert(axis, Dims(indices.rank()));
    indices.strides.insert(0, Dims(axis));
    indices.strides.resize(layer.output.rank());
  }
  const View& target = place(layer.output);
  data.dims = indices.dims = target.dims;
  Step& step = steps_.map(kLookUp, {data, indices}, target);
  step.job.depth = static_cast<int>(extent);
  step.job.source_strides[0] = static_cast<int>(stride);
  if (!are_known_in_range(layer.inputs[1], extent)) step.checked_layer = layer.node.name();
}

}  // namespace tandem::gpu

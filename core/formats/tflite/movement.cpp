// Operators that move elements without computing.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/tflite/layer.hpp"
#include "formats/tflite/rewrites.hpp"
#include "graph/shape_rules.hpp"

namespace tandem::tflite {
namespace {

Dims with_axis(Dims shape, std::int64_t axis) {
  shape.insert(shape.begin() + axis, 1);
  return shape;
}

void reshape(TfliteLayer& layer) {
  const Placed x = layer.input();
  const bool is_listed = layer.has_input(1) && layer.input(1).rank() == 1;
  Dims shape = is_listed ? layer.sizes_input(1) : layer.options().dims;
  if (!is_listed && shape == Dims{0}) shape.clear();  // How old files ask for a scalar.
  layer.set_output(x.reshaped(in_context(fmt::format("layer '{}'", layer.name()),
                                         [&] { return graph::rules::reshaped(x.shape, shape); })));
}

void squeeze(TfliteLayer& layer) {
  const Placed x = layer.input();
  Ints kept = dense_order(x.rank());
  if (layer.options().dims.empty())
    std::erase_if(kept, [&](std::int64_t axis) { return x.shape[axis] == 1; });
  for (const std::int64_t axis : layer.options().dims) std::erase(kept, layer.axis(axis, x.rank()));
  layer.set_output(x.reshaped(permuted(x.shape, kept)));
}

void expand_dims(TfliteLayer& layer) {
  const Placed x = layer.input();
  layer.set_output(
      x.reshaped(with_axis(x.shape, layer.axis(layer.integers(1, 1)[0], x.rank() + 1))));
}

void transpose(TfliteLayer& layer) {
  const Placed x = layer.input();
  Ints permutation = layer.integers(1, x.rank());
  for (std::int64_t& axis : permutation) axis = layer.axis(axis, x.rank());
  if (!std::ranges::is_permutation(permutation, dense_order(x.rank())))
    layer.refuse("its permutation repeats an axis");
  layer.set_output(layer.transposed(x, permutation));
}

/// With `stacks`, along an axis that the inputs do not have yet.
void concatenate(TfliteLayer& layer, bool stacks) {
  std::vector<Placed> parts = layer.inputs();
  const std::size_t rank = parts[0].rank();
  const std::int64_t axis = layer.axis(layer.options().axis, stacks ? rank + 1 : rank);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = layer.input_of_rank(i, rank);
    if (stacks) parts[i] = parts[i].reshaped(with_axis(parts[i].shape, axis));
  }
  const Ints order = layer.common_order(parts);
  std::vector<ValueId> values;
  values.reserve(parts.size());
  for (const Placed& part : parts) values.push_back(layer.arranged(part, order));
  layer.set_output(
      layer.placed(layer.add("Concat", values, {{"axis", inverse(order)[axis]}}), order));
}

/// A part of a tensor; at first, all of it.
struct Region {
  explicit Region(const Placed& x) : starts(x.rank()), steps(x.rank(), 1), sizes(x.shape) {}

  Dims starts;
  Ints steps;
  Dims sizes;
};

Placed cut(TfliteLayer& layer, const Placed& x, const Region& region) {
  if (const Region all(x); surely_equal(region.starts, all.starts) && region.steps == all.steps &&
                           surely_equal(region.sizes, x.shape))
    return x;
  const Ints order = x.easiest_order();
  return layer.placed(layer.add("Slice", {layer.arranged(x, order)},
                                {{"starts", permuted(region.starts, order)},
                                 {"steps", permuted(region.steps, order)},
                                 {"shape", permuted(region.sizes, order)}}),
                      order);
}

void slice(TfliteLayer& layer) {
  const Placed x = layer.input();
  Region region(x);
  region.starts = layer.sizes_input(1, x.rank());
  region.sizes = layer.sizes_input(2, x.rank());
  for (std::size_t axis = 0; axis < x.rank(); ++axis)
    if (region.sizes[axis] == -1) region.sizes[axis] = x.shape[axis] - region.starts[axis];
  layer.set_output(cut(layer, x, region));
}

/// An index past the end of any axis; negated, one before its beginning.
constexpr std::int64_t kFar = std::int64_t{1} << 40;

/// Where the start or the end of a slice falls in an axis.
Dim resolved(const Dim& at, const Dim& extent, std::int64_t step) {
  const std::int64_t low = step > 0 ? 0 : -1;
  return min(max(at < 0 ? at + extent : at, low), low + extent);
}

/// As Python reads start:end:step.
void narrow(Region& region, std::size_t axis, const Dim& start, const Dim& end, std::int64_t step) {
  region.starts[axis] = resolved(start, region.sizes[axis], step);
  const Dim span =
      (resolved(end, region.sizes[axis], step) - region.starts[axis]) * (step > 0 ? 1 : -1);
  region.steps[axis] = step;
  region.sizes[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
}

void strided_slice(TfliteLayer& layer) {
  const Options& options = layer.options();
  const Placed x = layer.input();
  const Dims begins = layer.sizes_input(1);
  const Dims ends = layer.sizes_input(2, begins.size());
  const Ints steps = layer.integers(3, begins.size());
  if (begins.size() > 2 * kMaxRank || std::popcount(options.ellipsis_mask) > 1)
    layer.refuse("it has too many indices or ellipses");

  Region region(x);
  Dims result;
  std::int64_t axis = 0;
  const auto keep_until = [&](std::int64_t stop) {
    for (; axis < stop; ++axis) result.push_back(region.sizes[axis]);
  };
  const std::uint32_t real_axes = ~options.new_axis_mask & ((1U << begins.size()) - 1);
  for (std::size_t i = 0; i < begins.size(); ++i) {
    const auto is_in = [&](std::uint32_t mask) { return (mask >> i & 1) != 0; };
    if (is_in(options.ellipsis_mask)) {
      keep_until(std::ssize(x.shape) - std::popcount(real_axes >> (i + 1)));
    } else if (is_in(options.new_axis_mask)) {
      result.push_back(1);
    } else if (axis == std::ssize(x.shape) || steps[i] == 0) {
      layer.refuse(fmt::format("index {} has no axis or a stride of 0", i));
    } else if (is_in(options.shrink_mask)) {
      const Dim at = is_in(options.begin_mask) ? 0 : begins[i];
      region.starts[axis] = at < 0 ? at + x.shape[axis] : at;
      region.sizes[axis++] = 1;
    } else {
      const std::int64_t far = steps[i] > 0 ? kFar : -kFar;
      const Dim start = is_in(options.begin_mask) ? -far : begins[i];
      Dim end = is_in(options.end_mask) ? far : ends[i];
      // In LiteRT an offset that leads anywhere decides the size, whatever the end mask says.
      if (options.end_is_offset && (ends[i] * steps[i] > 0 || !is_in(options.end_mask))) {
        end = resolved(start, x.shape[axis], steps[i]) + ends[i];
        if (end < 0) end = -kFar;
      }
      narrow(region, axis, start, end, steps[i]);
      keep_until(axis + 1);
    }
  }
  keep_until(std::ssize(x.shape));
  layer.set_output(cut(layer, x, region).reshaped(result));
}

void reverse(TfliteLayer& layer) {
  const Placed x = layer.input();
  Region region(x);
  for (const std::int64_t axis : layer.integers(1))
    narrow(region, layer.axis(axis, x.rank()), kFar, -kFar, -1);
  layer.set_output(cut(layer, x, region));
}

std::vector<Placed> split(TfliteLayer& layer, const Placed& x, std::int64_t axis,
                          const Dims& sizes) {
  if (std::accumulate(sizes.begin(), sizes.end(), Dim()) != x.shape[axis]) {
    layer.refuse(fmt::format("axis {} of {} does not split into its {} outputs", axis,
                             to_string(x.shape), sizes.size()));
  }
  std::vector<Placed> parts;
  Region region(x);
  for (const Dim& size : sizes) {
    region.sizes[axis] = size;
    parts.push_back(cut(layer, x, region));
    region.starts[axis] += size;
  }
  return parts;
}

void set_outputs(TfliteLayer& layer, const std::vector<Placed>& parts) {
  for (std::size_t i = 0; i < parts.size(); ++i) layer.set_output(parts[i], i);
}

void split_evenly(TfliteLayer& layer) {
  const Placed x = layer.input(1);
  const std::int64_t axis = layer.axis(layer.integers(0, 1)[0], x.rank());
  const std::size_t count = layer.output_count();
  set_outputs(layer, split(layer, x, axis, Dims(count, x.shape[axis] / count)));
}

void split_by_sizes(TfliteLayer& layer) {
  const Placed x = layer.input();
  const std::int64_t axis = layer.axis(layer.integers(2, 1)[0], x.rank());
  Dims sizes = layer.sizes_input(1, layer.output_count());
  if (const auto rest = std::find(sizes.begin(), sizes.end(), -1); rest != sizes.end())
    *rest += x.shape[axis] - std::accumulate(sizes.begin(), sizes.end(), Dim());
  set_outputs(layer, split(layer, x, axis, sizes));
}

void unpack(TfliteLayer& layer) {
  const Placed x = layer.input();
  const std::int64_t axis = layer.axis(layer.options().axis, x.rank());
  Dims shape = x.shape;
  shape.erase(shape.begin() + axis);
  std::vector<Placed> parts = split(layer, x, axis, Ints(layer.output_count(), 1));
  for (Placed& part : parts) part = part.reshaped(shape);
  set_outputs(layer, parts);
}

/// `sides` holds the beginning and the end of each axis in turn.
Placed padded(TfliteLayer& layer, const Placed& x, const Dims& sides,
              std::optional<ValueId> filler = {}) {
  if (surely_equal(sides, Dims(sides.size()))) return x;
  // A border around an image can then join the convolution that reads it.
  const bool is_border = x.rank() == 4 && !surely_equal(sides[2] + sides[3], 0) &&
                         surely_equal(sides[6] + sides[7], 0);
  const Ints order = is_border ? kChannelsFirst : x.easiest_order();
  Dims pads;
  for (const int side : {0, 1})
    for (const std::int64_t axis : order) pads.push_back(sides[2 * axis + side]);
  if (std::ranges::any_of(pads, [](const Dim& side) { return side < 0; }))
    layer.refuse("a pad is negative");
  if (!filler) filler = layer.scalar(0, layer.type(x));
  return layer.placed(layer.pad(layer.arranged(x, order), pads, *filler), order);
}

void pad(TfliteLayer& layer) {
  const Placed x = layer.input();
  std::optional<ValueId> filler;
  if (layer.has_input(2)) {
    const Placed given = layer.input(2);
    if (given.shape.count() != 1 || layer.type(given) != layer.type(x))
      layer.refuse(fmt::format("it must pad with one {}", to_string(layer.type(x))));
    filler = layer.dense(given.reshaped({}));
  }
  layer.set_output(padded(layer, x, layer.sizes_input(1, 2 * x.rank()), filler));
}

void mirror_pad(TfliteLayer& layer) {
  Placed x = layer.input();
  const Ints sides = layer.integers(1, 2 * x.rank());
  const std::int64_t skipped = layer.options().symmetric ? 0 : 1;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.shape[axis];
    const auto [least, most] = std::minmax(sides[2 * axis], sides[2 * axis + 1]);
    if (least == 0 && most == 0) continue;
    if (least < 0 || most > extent - skipped)
      layer.refuse(
          fmt::format("an axis of {} cannot mirror {} and {}", extent.sample(), least, most));
    const auto mirror = [skipped](std::span<const std::int64_t> sizes,
                                  std::span<std::int32_t> indices) {
      for (std::int64_t at = -sizes[1]; std::int32_t& index : indices) {
        index = at < 0 ? skipped - 1 - at : at < sizes[0] ? at : 2 * sizes[0] - 1 - skipped - at;
        ++at;
      }
    };
    x = layer.pick(
        x, axis,
        layer.generated<std::int32_t>({extent + least + most}, {extent, sides[2 * axis]}, mirror));
  }
  layer.set_output(x);
}

Placed expanded(TfliteLayer& layer, const Placed& source, const Dims& shape) {
  Placed x = source.with_rank(shape.size());
  if (surely_equal(x.shape, shape)) return x;
  if (x.rank() != shape.size())
    layer.refuse(fmt::format("cannot broadcast {} to {}", to_string(x.shape), to_string(shape)));
  const Ints order = x.easiest_order();
  return layer.placed(
      layer.add("Expand", {layer.arranged(x, order)}, {{"shape", permuted(shape, order)}}), order);
}

void tile(TfliteLayer& layer) {
  Placed x = layer.input();
  const Dims repeats = layer.sizes_input(1, x.rank());
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
    if (surely_equal(repeats[axis], 1)) continue;
    const Ints order = x.easiest_order();
    const std::int64_t place = inverse(order)[axis];
    Dims shape = permuted(x.shape, order);
    Dims copies = with_axis(shape, place);
    const ValueId one = layer.reshape(layer.arranged(x, order), copies);
    copies[place] = repeats[axis];
    shape[place] *= repeats[axis];
    x = layer.placed(layer.reshape(layer.add("Expand", {one}, {{"shape", copies}}), shape), order);
  }
  layer.set_output(x);
}

/// Splits the axes into `parts`, permutes those, and joins them again.
Placed shuffled(TfliteLayer& layer, const Placed& x, const Dims& parts, const Ints& permutation,
                const Dims& result) {
  return layer.transposed(x.reshaped(parts), permutation).reshaped(result);
}

void require_blocks(const TfliteLayer& layer, const Dim& extent, std::int64_t block) {
  if (block < 1 || extent % block != 0)
    layer.refuse(fmt::format("{} is no whole number of blocks of {}", extent.sample(), block));
}

void depth_to_space(TfliteLayer& layer) {
  const Placed x = layer.input_of_rank(0, 4);
  const Dims& s = x.shape;
  const std::int64_t block = layer.options().block;
  require_blocks(layer, s[3], block * std::abs(block));
  const Dim depth = s[3] / (block * block);
  layer.set_output(shuffled(layer, x, {s[0], s[1], s[2], block, block, depth}, {0, 1, 3, 2, 4, 5},
                            {s[0], s[1] * block, s[2] * block, depth}));
}

void space_to_depth(TfliteLayer& layer) {
  const Placed x = layer.input_of_rank(0, 4);
  const Dims& s = x.shape;
  const std::int64_t block = layer.options().block;
  for (const int axis : {1, 2}) require_blocks(layer, s[axis], block);
  layer.set_output(shuffled(layer, x, {s[0], s[1] / block, block, s[2] / block, block, s[3]},
                            {0, 1, 3, 2, 4, 5},
                            {s[0], s[1] / block, s[2] / block, block * block * s[3]}));
}

/// The arguments of SPACE_TO_BATCH_ND and its reverse, with a sequence as an image of one column.
struct Interleaving {
  explicit Interleaving(TfliteLayer& layer)
      : is_sequence(layer.input().rank() == 3),
        image(is_sequence ? layer.input().reshaped(with_axis(layer.input().shape, 2))
                          : layer.input_of_rank(0, 4)),
        block(layer.integers(1, is_sequence ? 1 : 2)),
        sides(layer.sizes_input(2, 2 * block.size())) {
    block.resize(2, 1);
    sides.insert(sides.begin(), 2, Dim());
    sides.resize(8);
  }

  Placed result(const Placed& y) const {
    return is_sequence ? y.reshaped(permuted(y.shape, {0, 1, 3})) : y;
  }

  bool is_sequence;
  Placed image;
  Ints block;
  Dims sides;
};

void space_to_batch(TfliteLayer& layer) {
  const Interleaving arguments(layer);
  const Placed x = padded(layer, arguments.image, arguments.sides);
  const Dims& s = x.shape;
  const Ints& block = arguments.block;
  for (const int axis : {0, 1}) require_blocks(layer, s[1 + axis], block[axis]);
  const Dim height = s[1] / block[0];
  const Dim width = s[2] / block[1];
  layer.set_output(arguments.result(
      shuffled(layer, x, {s[0], height, block[0], width, block[1], s[3]}, {2, 4, 0, 1, 3, 5},
               {block[0] * block[1] * s[0], height, width, s[3]})));
}

void batch_to_space(TfliteLayer& layer) {
  const Interleaving arguments(layer);
  const Dims& s = arguments.image.shape;
  const Ints& block = arguments.block;
  require_blocks(layer, s[0], block[0] * block[1]);
  const Dim batch = s[0] / (block[0] * block[1]);
  const Placed spread =
      shuffled(layer, arguments.image, {block[0], block[1], batch, s[1], s[2], s[3]},
               {2, 3, 0, 4, 1, 5}, {batch, s[1] * block[0], s[2] * block[1], s[3]});
  const Placed y = layer.placed(layer.arranged(spread, kChannelsFirst), kChannelsFirst);
  Region region(y);
  for (const int axis : {1, 2}) {
    region.starts[axis] = arguments.sides[2 * axis];
    region.sizes[axis] -= arguments.sides[2 * axis] + arguments.sides[2 * axis + 1];
  }
  layer.set_output(arguments.result(cut(layer, y, region)));
}

}  // namespace

void add_movement_lowerings(Lowerings& table) {
  table["RESHAPE"] = reshape;
  table["SQUEEZE"] = squeeze;
  table["EXPAND_DIMS"] = expand_dims;
  table["TRANSPOSE"] = transpose;
  table["CONCATENATION"] = [](TfliteLayer& layer) { concatenate(layer, false); };
  table["PACK"] = [](TfliteLayer& layer) { concatenate(layer, true); };
  table["SLICE"] = slice;
  table["STRIDED_SLICE"] = strided_slice;
  table["REVERSE_V2"] = reverse;
  table["SPLIT"] = split_evenly;
  table["SPLIT_V"] = split_by_sizes;
  table["UNPACK"] = unpack;
  table["PAD"] = pad;
  table["PADV2"] = pad;
  table["MIRROR_PAD"] = mirror_pad;
  table["TILE"] = tile;
  table["DEPTH_TO_SPACE"] = depth_to_space;
  table["SPACE_TO_DEPTH"] = space_to_depth;
  table["SPACE_TO_BATCH_ND"] = space_to_batch;
  table["BATCH_TO_SPACE_ND"] = batch_to_space;
  table["BROADCAST_TO"] = [](TfliteLayer& layer) {
    layer.set_output(expanded(layer, layer.input(), layer.sizes_input(1)));
  };
  table["FILL"] = [](TfliteLayer& layer) {
    layer.set_output(expanded(layer, layer.input(1), layer.sizes_input(0)));
  };
  // A sparse tensor is dense by the time that it is read.
  table["DENSIFY"] = table[kCopy] = [](TfliteLayer& layer) { set_outputs(layer, layer.inputs()); };
  table["ZEROS_LIKE"] = [](TfliteLayer& layer) {
    const Placed x = layer.input();
    layer.set_output(expanded(layer, layer.constant({}, {0}, layer.type(x)), x.shape));
  };
  table["RANK"] = [](TfliteLayer& layer) {
    layer.set_output(
        layer.constant({}, {std::ssize(layer.stored_input().shape)}, DataType::kInt32));
  };
  table["SHAPE"] = [](TfliteLayer& layer) {
    const Dims shape = layer.stored_input().shape;
    const Shape length{std::ssize(shape)};
    const ValueId list = layer.sizes(shape, length);
    layer.set_output(layer.cast(Placed::dense(list, length), layer.output_type()));
  };
}

}  // namespace tandem::tflite

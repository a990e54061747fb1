#include "simd/steps/elementwise.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "simd/steps/loop_nest.hpp"

namespace tandem::simd {
namespace {

using Quad [[gnu::vector_size(16)]] = float;
constexpr size_t kQuad = 4;

/// The four source rows need not differ, and the destination rows are written in order.
inline void transpose_quads(const float* source, size_t step, size_t last_step, float* destination,
                            size_t stride) {
  const auto load = [&](size_t offset) {
    Quad quad;
    std::memcpy(&quad, source + offset, sizeof quad);
    return quad;
  };
  const auto store = [&](size_t i, Quad quad) {
    std::memcpy(destination + i * stride, &quad, sizeof quad);
  };
  const auto low = [](Quad a, Quad b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Quad a, Quad b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Quad a = load(0), b = load(step), c = load(2 * step), d = load(2 * step + last_step);
  store(0, low(low(a, c), low(b, d)));
  store(1, high(low(a, c), low(b, d)));
  store(2, low(high(a, c), high(b, d)));
  store(3, high(high(a, c), high(b, d)));
}

void copy_singly(size_t rows, size_t length, const float* source, Strides from, float* destination,
                 Strides to) {
  if (length < kQuad && rows > length) {
    std::swap(rows, length);
    std::swap(from.row, from.step);
    std::swap(to.row, to.step);
  }
  for (size_t i = 0; i < rows; ++i) {
#pragma GCC unroll 4
    for (size_t j = 0; j < length; ++j) {
      destination[i * to.row + j * to.step] = source[i * from.row + j * from.step];
    }
  }
}

/// Lets the output replace an input that fills a buffer in the same way, and is read no other way.
void allow_in_place(const Schedule& schedule, Phase& phase, const std::vector<View>& inputs,
                    const View& output) {
  const auto fills_buffer = [&](const View& view) {
    return view.elements() == schedule.buffers[view.place.buffer].floats;
  };
  for (const View& input : inputs) {
    const View moved{output.place, input.dims, input.strides};
    if (fills_buffer(input) && fills_buffer(output) && moved == output &&
        std::ranges::count(phase.reads, input.place.buffer) == 1 &&
        !schedule.is_constant(input.place)) {
      phase.in_place = {output.place.buffer, input.place.buffer};
      return;
    }
  }
}

/// A link whose operand is one of the loop nest's views, or else a single number.
struct BoundLink {
  std::optional<Arithmetic> arithmetic;
  std::optional<size_t> input;
  Place number;
  bool is_reversed;
  Activation activation;
};

/// Adds the operands that have strides to `inputs`, unless they are there.
std::vector<BoundLink> bind_links(const std::vector<ChainLink>& chain, std::vector<View>& inputs) {
  std::vector<BoundLink> links;
  links.reserve(chain.size());
  for (const auto& [arithmetic, operand, is_reversed, activation] : chain) {
    links.push_back({arithmetic, std::nullopt, operand.place, is_reversed, activation});
    if (operand.strides == Dims(operand.rank())) continue;
    links.back().input = std::ranges::find(inputs, operand) - inputs.begin();
    if (links.back().input == inputs.size()) inputs.push_back(operand);
  }
  return links;
}

void run_link(const Kernels& kernels, const BoundLink& link, const Frame& frame, Operation block) {
  // Short rows are slow, and only an operand with strides of its own needs them.
  if (!link.input && block.output_stride == block.length)
    block.length *= std::exchange(block.rows, 1);
  if (link.arithmetic) {
    Operation operation = block;
    operation.arithmetic = *link.arithmetic;
    operation.operands[link.is_reversed ? 1 : 0] = {block.output, block.output_stride, false};
    operation.operands[link.is_reversed ? 0 : 1] =
        link.input ? block.operands[*link.input] : Operand{frame.at(link.number), 0, true};
    kernels.arithmetic(operation);
  }
  if (link.activation.is_identity()) return;
  kernels.activate(link.activation,
                   {block.rows, block.length, block.output, block.output_stride, block.output,
                    block.output_stride},
                   {});
}

}  // namespace

void copy_block(size_t rows, size_t length, const float* source, Strides from, float* destination,
                Strides to) {
  if (from.step == 1 && to.step == 1 && length >= kQuad) {
    if (from.row == length && to.row == length) length *= std::exchange(rows, 1);
    for (size_t i = 0; i < rows; ++i) {
      std::memcpy(destination + i * to.row, source + i * from.row, length * sizeof(float));
    }
    return;
  }
  if (length == 3 && from.row == 1 && to.row == 3 && to.step == 1) {
    // Three colour planes to pixels. Each pixel spills a float, which the next one overwrites.
    for (; rows > kQuad; rows -= kQuad, source += kQuad, destination += 3 * kQuad) {
      transpose_quads(source, from.step, 0, destination, 3);
    }
  }
  if (from.row != 1 || to.step != 1 || rows < kQuad || length < kQuad) {
    return copy_singly(rows, length, source, from, destination, to);
  }
  // A cache line of each source column at a time. The last quads overlap those before them.
  constexpr size_t kBand = 16;
  for (size_t band = 0; band < rows; band += kBand) {
    for (size_t j = 0; j < length; j += kQuad) {
      const size_t column = std::min(j, length - kQuad);
      for (size_t i = band; i < std::min(band + kBand, rows); i += kQuad) {
        const size_t row = std::min(i, rows - kQuad);
        transpose_quads(source + column * from.step + row, from.step, from.step,
                        destination + row * to.row + column, to.row);
      }
    }
  }
}

Clamp clamp_of(const Activation& activation) {
  return activation.function == Function::kClamp ? Clamp{activation.alpha, activation.beta}
                                                 : Clamp{};
}

void OutputFunction::declare(Phase& phase) const {
  if (scale) phase.reads.push_back(*scale);
  if (shift) phase.reads.push_back(*shift);
}

void OutputFunction::finish(const Kernels& kernels, const Frame& frame, float* data, size_t rows,
                            size_t length, size_t stride) const {
  if (is_clamp()) return;
  Affine affine;
  if (scale) affine.scale = *frame.at(*scale);
  if (shift) affine.shift = *frame.at(*shift);
  kernels.activate(activation, {rows, length, data, stride, data, stride}, affine);
}

void add_copy(Schedule& schedule, const View& input, const View& output) {
  LoopNest nest({output, input});
  if (nest.strides(1).step > 1) nest.turn_towards(1);
  nest.add_to(schedule, {.method = "copy", .reads = {input.place}, .writes = {output.place}},
              [source = input.place, from = nest.strides(1), destination = output.place,
               to = nest.strides(0)](const Frame& frame, Offsets at, size_t rows, size_t length) {
                copy_block(rows, length, frame.at(source + at[1]), from,
                           frame.at(destination + at[0]), to);
              });
}

View fill_borders(const View& output, const Dims& before, const Dims& inside,
                  const std::function<void(const View&)>& fill) {
  View inner = output;
  for (size_t axis = 0; axis < inside.size(); ++axis) {
    const size_t end = before[axis] + inside[axis];
    if (before[axis] != 0) fill(inner.sliced(axis, 0, before[axis]));
    if (end != output.dims[axis]) fill(inner.sliced(axis, end, output.dims[axis] - end));
    inner = inner.sliced(axis, before[axis], inside[axis]);
  }
  return inner;
}

void add_pad(Schedule& schedule, const View& input, const Dims& before, float value,
             const View& output) {
  const auto fill = [&](const View& border) {
    const LoopNest nest({border});
    nest.add_to(schedule, {.method = "pad", .writes = {border.place}},
                [value, place = border.place, to = nest.strides(0)](const Frame& frame, Offsets at,
                                                                    size_t rows, size_t length) {
                  copy_block(rows, length, &value, {0, 0}, frame.at(place + at[0]), to);
                });
  };
  add_copy(schedule, input, fill_borders(output, before, input.dims, fill));
}

void add_activation(Schedule& schedule, const Activation& activation, const View& input,
                    const View& output) {
  LoopNest nest({output, input});
  if (nest.strides(0).step != 1 || nest.strides(1).step != 1) nest.use_rows_of_one();
  Phase phase{.method = "activation", .reads = {input.place}, .writes = {output.place}};
  allow_in_place(schedule, phase, {input}, output);
  nest.add_to(
      schedule, std::move(phase),
      [activate = schedule.kernels().activate, activation, source = input.place,
       from = nest.strides(1).row, destination = output.place,
       to = nest.strides(0).row](const Frame& frame, Offsets at, size_t rows, size_t length) {
        activate(activation,
                 {rows, length, frame.at(source + at[1]), from, frame.at(destination + at[0]), to},
                 {});
      });
}

void add_arithmetic(Schedule& schedule, std::optional<Arithmetic> arithmetic,
                    std::vector<View> inputs, const Activation& activation, const View& output,
                    const std::vector<ChainLink>& chain) {
  std::vector<BoundLink> links = bind_links(chain, inputs);
  Phase phase{.method = "arithmetic", .writes = {output.place}};
  for (View& input : inputs) {
    if (input.strides != output.strides && LoopNest({output, input}).strides(1).step > 1) {
      const View reordered = schedule.add_temporary(output.dims, output.order());
      add_copy(schedule, input, reordered);
      input = reordered;
    }
    phase.reads.push_back(input.place);
  }
  // An input that a link reads is listed twice, so the output does not overwrite it first.
  for (const BoundLink& link : links) {
    if (link.arithmetic)
      phase.reads.push_back(link.input ? inputs[*link.input].place : link.number);
  }
  allow_in_place(schedule, phase, inputs, output);

  LoopNest nest({output, inputs[0], inputs[inputs.size() / 2], inputs.back()});
  if (nest.strides(0).step != 1 || (!arithmetic && nest.strides(1).step != 1))
    nest.use_rows_of_one();
  std::array<Place, kMaxViews - 1> places;
  Operation pattern{.arithmetic = arithmetic.value_or(Arithmetic::kAdd),
                    .output_stride = nest.strides(0).row};
  for (size_t i = 0; i < places.size(); ++i) {
    places[i] = inputs[std::min(i, inputs.size() - 1)].place;
    pattern.operands[i] = {nullptr, nest.strides(i + 1).row, nest.strides(i + 1).step == 0};
  }
  nest.add_to(
      schedule, std::move(phase),
      [&kernels = schedule.kernels(), activation, pattern, places, links = std::move(links),
       is_function = !arithmetic,
       to = output.place](const Frame& frame, Offsets at, size_t rows, size_t length) {
        Operation operation = pattern;
        operation.rows = rows;
        operation.length = length;
        operation.output = frame.at(to + at[0]);
        for (size_t i = 0; i < places.size(); ++i) {
          operation.operands[i].data = frame.at(places[i] + at[i + 1]);
        }
        if (!is_function) kernels.arithmetic(operation);
        if (is_function || !activation.is_identity()) {
          const Operand from = is_function ? operation.operands[0]
                                           : Operand{operation.output, pattern.output_stride};
          kernels.activate(
              activation,
              {rows, length, from.data, from.stride, operation.output, pattern.output_stride}, {});
        }
        for (const BoundLink& link : links) run_link(kernels, link, frame, operation);
      });
}

View as_rows(Schedule& schedule, const View& view) {
  if (view.matrix()) return view;
  View dense = schedule.add_temporary(view.dims, dense_order(view.dims.size()));
  add_copy(schedule, view, dense);
  return dense;
}

}  // namespace tandem::simd

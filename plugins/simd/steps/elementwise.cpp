#include "simd/steps/elementwise.hpp"

#include <algorithm>
#include <array>
#include <cstring>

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

constexpr size_t kMaxViews = 4;
using Offsets = std::array<size_t, kMaxViews>;

/// The loops over several views of one shape, in the memory order of the first, which is written.
/// The inner two make up a block for a kernel.
class Nest {
 public:
  explicit Nest(const std::vector<View>& views) {
    for (const size_t axis : views[0].order()) {
      Loop loop{views[0].dims[axis], {}};
      if (loop.extent == 1) continue;
      bool continues = !loops_.empty();
      for (size_t i = 0; i < views.size(); ++i) {
        loop.strides[i] = views[i].strides[axis];
        continues = continues && loops_.back().strides[i] == loop.strides[i] * loop.extent;
      }
      if (continues) {
        loop.extent *= loops_.back().extent;
        loops_.pop_back();
      }
      loops_.push_back(loop);
    }
    while (loops_.size() < 2) loops_.insert(loops_.begin(), {1, {1, 1, 1, 1}});
  }

  Strides strides(size_t view) const { return {rows().strides[view], row().strides[view]}; }

  /// For when a view is not consecutive along the rows.
  void use_rows_of_one() { loops_.push_back({1, {1, 1, 1, 1}}); }

  /// Makes a view's consecutive axis run across the rows, which turns a gather into a transpose.
  void turn_towards(size_t view) {
    for (size_t i = 0; i + 2 < loops_.size(); ++i) {
      if (loops_[i].strides[view] == 1) std::swap(loops_[i], loops_[loops_.size() - 2]);
    }
  }

  /// Adds a phase that calls body(frame, offsets, rows, length) for blocks that fit the L1 cache.
  template <class Body>
  void add_to(Schedule& schedule, Phase phase, const Body& body) const {
    constexpr size_t kBlockFloats = 4096;
    constexpr size_t kTransposedLength = 256;
    const bool transposes = row().strides[1] > 1;
    const size_t length = std::min(row().extent, transposes ? kTransposedLength : kBlockFloats);
    const size_t height = std::min(rows().extent, kBlockFloats / length);
    const size_t across = divide_up(row().extent, length);
    const size_t down = divide_up(rows().extent, height);
    size_t blocks = across * down;
    for (size_t i = 0; i + 2 < loops_.size(); ++i) blocks *= loops_[i].extent;

    phase.cost_ns = schedule.passing_ns(blocks * height * length);
    schedule.add_loop(std::move(phase), blocks,
                      [=, nest = *this](const Frame& frame, size_t block) {
                        const size_t column = block % across * length;
                        const size_t first_row = block / across % down * height;
                        body(frame, nest.offsets(block / across / down, first_row, column),
                             std::min(height, nest.rows().extent - first_row),
                             std::min(length, nest.row().extent - column));
                      });
  }

 private:
  struct Loop {
    size_t extent;
    Offsets strides;
  };

  const Loop& rows() const { return loops_[loops_.size() - 2]; }
  const Loop& row() const { return loops_.back(); }

  Offsets offsets(size_t outer, size_t first_row, size_t column) const {
    Offsets result{};
    const auto advance = [&](const Loop& loop, size_t count) {
      for (size_t i = 0; i < kMaxViews; ++i) result[i] += count * loop.strides[i];
    };
    advance(rows(), first_row);
    advance(row(), column);
    for (size_t i = loops_.size() - 2; i-- > 0; outer /= loops_[i].extent) {
      advance(loops_[i], outer % loops_[i].extent);
    }
    return result;
  }

  std::vector<Loop> loops_;
};

/// Lets the output replace an input that fills a buffer in the same way, and is read no other way.
void allow_in_place(const Schedule& schedule, Phase& phase, const std::vector<View>& inputs,
                    const View& output) {
  const auto fills_buffer = [&](const View& view) {
    return view.elements() == schedule.buffers[view.place.buffer].floats;
  };
  for (const View& input : inputs) {
    const View moved{output.place, input.dims, input.strides};
    if (fills_buffer(input) && fills_buffer(output) && moved.same_elements(output) &&
        std::ranges::count(phase.reads, input.place.buffer, &Place::buffer) == 1 &&
        !schedule.is_constant(input.place)) {
      phase.in_place = {output.place.buffer, input.place.buffer};
      return;
    }
  }
}

}  // namespace

void copy_block(size_t rows, size_t length, const float* source, Strides from, float* destination,
                Strides to) {
  if (from.step == 1 && to.step == 1 && length >= kQuad) {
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

bool is_identity(const Activation& activation) {
  return activation.function == Function::kClamp && activation.clamp.min == -kInfinity &&
         activation.clamp.max == kInfinity;
}

Clamp clamp_of(const Activation& activation) {
  return activation.function == Function::kClamp ? activation.clamp : Clamp{};
}

void finish_activation(const Kernels& kernels, const Activation& activation, float* data,
                       size_t rows, size_t length, size_t stride) {
  if (activation.function == Function::kClamp) return;
  kernels.activate(activation, {rows, length, data, stride, data, stride});
}

void add_copy(Schedule& schedule, const View& input, const View& output) {
  Nest nest({output, input});
  if (nest.strides(1).step > 1) nest.turn_towards(1);
  nest.add_to(schedule, {.method = "copy", .reads = {input.place}, .writes = {output.place}},
              [source = input.place, from = nest.strides(1), destination = output.place,
               to = nest.strides(0)](const Frame& frame, Offsets at, size_t rows, size_t length) {
                copy_block(rows, length, frame.at(source + at[1]), from,
                           frame.at(destination + at[0]), to);
              });
}

void add_pad(Schedule& schedule, const View& input, const Dims& before, float value,
             const View& output) {
  const auto fill = [&](const View& border) {
    if (border.elements() == 0) return;
    const Nest nest({border});
    nest.add_to(schedule, {.method = "pad", .writes = {border.place}},
                [value, place = border.place, to = nest.strides(0)](const Frame& frame, Offsets at,
                                                                    size_t rows, size_t length) {
                  copy_block(rows, length, &value, {0, 0}, frame.at(place + at[0]), to);
                });
  };
  View inner = output;
  for (size_t axis = 0; axis < input.dims.size(); ++axis) {
    const size_t end = before[axis] + input.dims[axis];
    fill(inner.slice(axis, 0, before[axis]));
    fill(inner.slice(axis, end, output.dims[axis] - end));
    inner = inner.slice(axis, before[axis], input.dims[axis]);
  }
  add_copy(schedule, input, inner);
}

void add_activation(Schedule& schedule, const Activation& activation, const View& input,
                    const View& output) {
  Nest nest({output, input});
  if (nest.strides(0).step != 1 || nest.strides(1).step != 1) nest.use_rows_of_one();
  Phase phase{.method = "activation", .reads = {input.place}, .writes = {output.place}};
  allow_in_place(schedule, phase, {input}, output);
  nest.add_to(schedule, std::move(phase),
              [activate = schedule.kernels().activate, activation, source = input.place,
               from = nest.strides(1).row, destination = output.place, to = nest.strides(0).row](
                  const Frame& frame, Offsets at, size_t rows, size_t length) {
                activate(activation, {rows, length, frame.at(source + at[1]), from,
                                      frame.at(destination + at[0]), to});
              });
}

void add_arithmetic(Schedule& schedule, Arithmetic arithmetic, std::vector<View> inputs,
                    const Activation& activation, const View& output) {
  Phase phase{.method = "arithmetic", .writes = {output.place}};
  for (View& input : inputs) {
    if (Nest({output, input}).strides(1).step > 1) {
      const View reordered = schedule.add_temporary(output.dims, output.order());
      add_copy(schedule, input, reordered);
      input = reordered;
    }
    phase.reads.push_back(input.place);
  }
  allow_in_place(schedule, phase, inputs, output);

  inputs.insert(inputs.begin(), output);
  Nest nest(inputs);
  if (nest.strides(0).step != 1) nest.use_rows_of_one();
  std::vector<Place> places;
  Operation pattern{.arithmetic = arithmetic, .output_stride = nest.strides(0).row};
  for (size_t i = 1; i < inputs.size(); ++i) {
    places.push_back(inputs[i].place);
    pattern.operands[i - 1] = {nullptr, nest.strides(i).row, nest.strides(i).step == 0};
  }
  nest.add_to(schedule, std::move(phase),
              [&kernels = schedule.kernels(), activation, pattern, places, to = output.place](
                  const Frame& frame, Offsets at, size_t rows, size_t length) {
                Operation operation = pattern;
                operation.rows = rows;
                operation.length = length;
                operation.output = frame.at(to + at[0]);
                for (size_t i = 0; i < places.size(); ++i) {
                  operation.operands[i].data = frame.at(places[i] + at[i + 1]);
                }
                kernels.calculate(operation);
                if (is_identity(activation)) return;
                kernels.activate(activation, {rows, length, operation.output, pattern.output_stride,
                                              operation.output, pattern.output_stride});
              });
}

View as_rows(Schedule& schedule, const View& view) {
  if (view.matrix()) return view;
  View dense = schedule.add_temporary(view.dims, dense_order(view.dims.size()));
  add_copy(schedule, view, dense);
  return dense;
}

}  // namespace tandem::simd

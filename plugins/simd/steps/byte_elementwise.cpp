// The quantised operators that treat each element alike.
#include <cmath>

#include "simd/runtime/memory.hpp"
#include "simd/steps/loop_nest.hpp"
#include "simd/steps/plain_loops.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {
namespace {

/// Calls convert(frame, input, scale, quant, output, length) for consecutive elements.
template <class Convert>
void add_conversion(Schedule& schedule, const char* method, const Scales& scales, const View& input,
                    const View& output, Convert convert) {
  View index{{}, output.dims, Dims(output.dims.size())};
  if (scales.scales.size() > 1) index.strides[scales.axis] = 1;
  LoopNest nest({output, input, index});
  const bool shares_a_scale = nest.strides(2).step == 0 || output.elements() == 1;
  if (nest.strides(0).step != 1 || nest.strides(1).step != 1 || !shares_a_scale)
    nest.use_rows_of_one();
  nest.add_to(
      schedule, {.method = method, .reads = {input.place}, .writes = {output.place}},
      [=, from = nest.strides(1).row, to = nest.strides(0).row, along = nest.strides(2).row](
          const Frame& frame, Offsets at, size_t rows, size_t length) {
        for (size_t i = 0; i < rows; ++i) {
          const size_t k = at[2] + i * along;
          convert(frame, input.place + (at[1] + i * from), scales.scales[k], scales.quants[k],
                  output.place + (at[0] + i * to), length);
        }
      });
}

/// 1 or 2, if the other operand's rows and the output's follow each other without gaps. Otherwise
/// 0.
size_t operand_with_one_short_row(const LoopNest& nest) {
  constexpr size_t kShort = 64;
  const auto is = [&](size_t view, size_t row) {
    return nest.strides(view).step == 1 && nest.strides(view).row == row;
  };
  if (nest.row_length() > kShort || !is(0, nest.row_length())) return 0;
  for (const size_t operand : {1, 2})
    if (is(operand, 0) && is(3 - operand, nest.row_length())) return operand;
  return 0;
}

}  // namespace

void add_quantize(Schedule& schedule, const Scales& scales, const View& input, const View& output) {
  add_conversion(
      schedule, "quantize", scales, input, output,
      [kernel = schedule.integers().quantize](const Frame& frame, Place from, float scale,
                                              const QuantParams& quant, Place to, size_t length) {
        kernel(frame.at(from), scale, quant, frame.typed(to), length);
      });
}

void add_dynamic_quantize(Schedule& schedule, const DynamicQuantisation& step) {
  const size_t count = step.rows * step.columns;
  const double cost_ns = schedule.passing_ns(count);
  const size_t parts = schedule.threads_for(cost_ns);
  // Each thread takes the floats that it wrote itself, so that only bytes move between the cores.
  const bool by_columns = parts > 1 && step.columns >= parts * kCacheLineBytes &&
                          !schedule.phases.empty() && schedule.phases.back().divides_columns;
  const size_t rows = by_columns ? step.rows : 1;
  const size_t stride = count / rows;
  const auto columns_of = [=](size_t part) {
    const Range lines = share(divide_up(stride, kCacheLineBytes), parts, part);
    return Range{lines.begin * kCacheLineBytes, std::min(lines.end * kCacheLineBytes, stride)};
  };
  // Each part has a cache line for its least and its greatest number.
  const Place ranges = schedule.add_temporary(parts * kCacheLineFloats);
  schedule.add({.method = "range",
                .cost_ns = cost_ns,
                .items = parts,
                .reads = {step.input},
                .writes = {ranges},
                .run = [=, range = schedule.kernels().range](const Frame& frame, size_t part) {
                  const Range own = columns_of(part);
                  range({rows, own.size(), frame.at(step.input + own.begin), stride,
                         frame.at(ranges + part * kCacheLineFloats), 0});
                }});
  schedule.add(
      {.method = "quantize",
       .cost_ns = cost_ns,
       .items = parts,
       .reads = {step.input, ranges},
       .writes = {step.output, step.scale, step.zero_point},
       .run = [=, quantize = schedule.integers().quantize](const Frame& frame, size_t part) {
         float least = 0;
         float most = 0;
         for (size_t i = 0; i < parts; ++i) {
           const float* range = frame.at(ranges + i * kCacheLineFloats);
           if (range[0] < least || std::isnan(range[0])) least = range[0];
           most = std::max(most, range[1]);
         }
         const float spacing = (most - least) / 255;
         const float scale = spacing == 0 ? 1 : spacing;
         const float offset = -least;
         Byte zero_point = 0;
         quantize(&offset, scale, {}, &zero_point, 1);
         const Range own = columns_of(part);
         for (size_t at = own.begin; at < count && own.size() != 0; at += stride) {
           quantize(frame.at(step.input + at), scale, {zero_point, step.flip},
                    frame.typed(step.output + at), own.size());
         }
         if (part != 0) return;
         *frame.at(step.scale) = scale;
         *frame.typed(step.zero_point) = zero_point ^ step.zero_point_flip;
       }});
}

void add_cast_to_uint8(Schedule& schedule, const View& input, const View& output) {
  LoopNest nest({output, input});
  if (nest.strides(0).step != 1 || nest.strides(1).step != 1) nest.use_rows_of_one();
  nest.add_to(schedule, {.method = "cast", .reads = {input.place}, .writes = {output.place}},
              [cast = schedule.integers().cast_to_uint8, source = input.place,
               from = nest.strides(1).row, destination = output.place, to = nest.strides(0).row](
                  const Frame& frame, Offsets at, size_t rows, size_t length) {
                for (size_t i = 0; i < rows; ++i)
                  cast(frame.at(source + (at[1] + i * from)),
                       frame.typed(destination + (at[0] + i * to)), length);
              });
}

void add_dequantize(Schedule& schedule, const Scales& scales, const View& input, bool from_int32,
                    const View& output) {
  add_conversion(schedule, "dequantize", scales, input, output,
                 [from_int32, kernel = schedule.integers().dequantize](
                     const Frame& frame, Place from, float scale, const QuantParams& quant,
                     Place to, size_t length) {
                   if (!from_int32)
                     return kernel(frame.typed(from), scale, quant, frame.at(to), length);
                   const int* sums = frame.typed<int>(from);
                   std::transform(sums, sums + length, frame.at(to),
                                  [scale](int sum) { return static_cast<float>(sum) * scale; });
                 });
}

void add_byte_pair(Schedule& schedule, BytePair pair, View a, View b, const View& output) {
  for (View* input : {&a, &b}) {
    if (LoopNest({output, *input}).strides(1).step <= 1) continue;
    const View reordered = schedule.add_byte_temporary(output.dims, output.order());
    add_byte_copy(schedule, *input, reordered);
    *input = reordered;
  }
  LoopNest nest({output, a, b});
  if (nest.strides(0).step != 1) nest.use_rows_of_one();
  pair.a.repeats = nest.strides(1).step == 0;
  pair.b.repeats = nest.strides(2).step == 0;
  nest.add_to(
      schedule,
      {.method = "8-bit arithmetic", .reads = {a.place, b.place}, .writes = {output.place}},
      [pair, shared_row = operand_with_one_short_row(nest),
       strides = std::array{nest.strides(0), nest.strides(1), nest.strides(2)},
       combine = schedule.integers().combine, places = std::array{output.place, a.place, b.place}](
          const Frame& frame, Offsets at, size_t rows, size_t length) {
        BytePair row = pair;
        // Short rows are slow. An operand that is the same for each is repeated, and they are
        // joined.
        std::array<Byte, 512> repeated;
        const size_t joined = shared_row == 0 ? 1 : std::min(rows, repeated.size() / length);
        for (size_t i = 0; joined > 1 && i < joined; ++i)
          std::copy_n(frame.typed(places[shared_row] + at[shared_row]), length,
                      &repeated[i * length]);
        for (size_t i = 0; i < rows; i += joined) {
          const auto start = [&](size_t k) {
            if (joined > 1 && k == shared_row) return repeated.data();
            return frame.typed(places[k] + (at[k] + i * strides[k].row));
          };
          row.length = std::min(joined, rows - i) * length;
          row.output = start(0);
          row.a.data = start(1);
          row.b.data = start(2);
          combine(row);
        }
      });
}

}  // namespace tandem::simd

// The quantised operators that treat each element alike.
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

}  // namespace

void add_quantize(Schedule& schedule, const Scales& scales, const View& input, const View& output) {
  add_conversion(
      schedule, "quantize", scales, input, output,
      [kernel = schedule.integers().quantize](const Frame& frame, Place from, float scale,
                                              const QuantParams& quant, Place to, size_t length) {
        kernel(frame.at(from), scale, quant, frame.typed(to), length);
      });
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
      [pair, strides = std::array{nest.strides(0), nest.strides(1), nest.strides(2)},
       combine = schedule.integers().combine, places = std::array{output.place, a.place, b.place}](
          const Frame& frame, Offsets at, size_t rows, size_t length) {
        BytePair row = pair;
        row.length = length;
        for (size_t i = 0; i < rows; ++i) {
          const auto start = [&](size_t k) {
            return frame.typed(places[k] + (at[k] + i * strides[k].row));
          };
          row.output = start(0);
          row.a.data = start(1);
          row.b.data = start(2);
          combine(row);
        }
      });
}

}  // namespace tandem::simd

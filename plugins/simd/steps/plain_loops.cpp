#include "simd/steps/plain_loops.hpp"

#include <cstring>
#include <limits>

#include "simd/steps/loop_nest.hpp"

namespace tandem::simd {
namespace {

template <class From, class To, class Body>
void add_map(Schedule& schedule, const char* method, const View& input, const View& output,
             Body body) {
  LoopNest nest({output, input});
  if (nest.strides(1).step > 1) nest.turn_towards(1);
  nest.add_to(schedule, {.method = method, .reads = {input.place}, .writes = {output.place}},
              [body, source = input.place, destination = output.place,
               strides = std::pair(nest.strides(1), nest.strides(0))](
                  const Frame& frame, Offsets at, size_t rows, size_t length) {
                const Body function = body;  // Stores cannot alias a local copy.
                const auto [from, to] = strides;
                const From* __restrict x = frame.typed<From>(source + at[1]);
                To* __restrict y = frame.typed<To>(destination + at[0]);
                for (size_t i = 0; i < rows; ++i) {
                  if (from.step == 1 && to.step == 1) {
                    for (size_t j = 0; j < length; ++j)
                      y[i * to.row + j] = function(x[i * from.row + j]);
                  } else {
                    for (size_t j = 0; j < length; ++j)
                      y[i * to.row + j * to.step] = function(x[i * from.row + j * from.step]);
                  }
                }
              });
}

/// Towards zero, up to the type's limits, and 0 for not a number.
template <class To>
To saturate(float x) {
  using Limits = std::numeric_limits<To>;
  if (x >= static_cast<float>(Limits::max())) return Limits::max();
  if (x <= static_cast<float>(Limits::min())) return Limits::min();
  return x == x ? static_cast<To>(x) : 0;
}

using Caster = void (*)(Schedule&, const View&, const View&);

template <class From, class To>
void add_cast_of(Schedule& schedule, const View& input, const View& output) {
  add_map<From, To>(schedule, "cast", input, output, [](From x) {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      return saturate<To>(x);
    } else {
      return static_cast<To>(x);
    }
  });
}

void add_cast_of_bool(Schedule& schedule, const View& input, const View& output) {
  add_map<Byte, float>(schedule, "cast", input, output, [](Byte x) { return x != 0 ? 1.F : 0.F; });
}

Caster caster(std::int32_t from, std::int32_t to) {
  static constexpr std::tuple<std::int32_t, std::int32_t, Caster> kCasters[] = {
      {TANDEM_BOOL, TANDEM_FLOAT32, add_cast_of_bool},
      {TANDEM_UINT8, TANDEM_FLOAT32, add_cast_of<std::uint8_t, float>},
      {TANDEM_INT8, TANDEM_FLOAT32, add_cast_of<std::int8_t, float>},
      {TANDEM_INT32, TANDEM_FLOAT32, add_cast_of<std::int32_t, float>},
      {TANDEM_INT64, TANDEM_FLOAT32, add_cast_of<std::int64_t, float>},
      {TANDEM_FLOAT32, TANDEM_FLOAT32, add_copy},
      {TANDEM_FLOAT64, TANDEM_FLOAT32, add_cast_of<double, float>},
      {TANDEM_FLOAT32, TANDEM_UINT8, add_cast_of<float, std::uint8_t>},
      {TANDEM_UINT8, TANDEM_INT32, add_cast_of<std::uint8_t, std::int32_t>}};
  for (const auto& [source, result, function] : kCasters) {
    if (source == from && result == to) return function;
  }
  return nullptr;
}

/// Three colours and a 0.
template <size_t PixelStride>
void copy_colours(const Byte* __restrict source, size_t count, size_t step, std::uint32_t flips,
                  std::uint32_t* __restrict words) {
  if constexpr (PixelStride == 1) {
    for (size_t x = 0; x < count; ++x)
      words[x] = (source[x] | source[x + step] << 8 | source[x + 2 * step] << 16) ^ flips;
  } else {
    for (size_t x = 0; x < count; ++x) {
      std::uint32_t word = 0;
      x + 1 < count ? std::memcpy(&word, source + 3 * x, 4) : std::memcpy(&word, source + 3 * x, 3);
      words[x] = (word & 0xffffff) ^ flips;
    }
  }
}

/// One row of an image. `group` is the channels of one, which take up `room` in the copy.
void copy_pixels(const Byte* __restrict source, size_t count, Strides from, size_t groups,
                 size_t group, size_t room, Byte flip, Byte* __restrict pixels) {
  if (groups == 1 && group == 3 && (from.row == 1 || (from.row == 3 && from.step == 1))) {
    return (from.row == 1 ? copy_colours<1>
                          : copy_colours<3>)(source, count, from.step, flip * 0x010101U,
                                             reinterpret_cast<std::uint32_t*>(pixels));
  }
  if (group == room && from.step == 1 && from.row == groups * group && flip == 0) {
    std::memcpy(pixels, source, count * from.row);
    return;
  }
  for (size_t i = 0; i < count * groups; ++i, pixels += room) {
    const Byte* channels = source + i / groups * from.row + i % groups * group * from.step;
    for (size_t c = 0; c < group; ++c) pixels[c] = channels[c * from.step] ^ flip;
    for (size_t c = group; c < room; ++c) pixels[c] = 0;
  }
}

}  // namespace

void add_byte_copy(Schedule& schedule, const View& input, const View& output, Byte flip) {
  add_map<Byte, Byte>(schedule, "copy", input, output, [flip](Byte x) -> Byte { return x ^ flip; });
}

void add_byte_pad(Schedule& schedule, const View& input, const Dims& before, Byte value,
                  const View& output) {
  const auto fill = [&](const View& border) {
    const View any{input.place, border.dims, Dims(border.dims.size())};
    add_map<Byte, Byte>(schedule, "pad", any, border, [value](Byte) { return value; });
  };
  add_byte_copy(schedule, input, fill_borders(output, before, input.dims, fill));
}

void add_lookup(Schedule& schedule, const ByteTable& table, const View& input, const View& output) {
  add_map<Byte, Byte>(schedule, "lookup", input, output, [table](Byte x) { return table[x]; });
}

View add_byte_padding(Schedule& schedule, const View& image, const ConvolutionShape& shape,
                      Byte flip, Byte zero) {
  const Window window = shape.window;
  const size_t height = window.y.pad + image.dims[1] + window.y.pad_end;
  const size_t width = window.x.pad + image.dims[2] + window.x.pad_end;
  const size_t groups = shape.groups;
  const size_t group = shape.group_inputs();
  const size_t room = round_up(group, kWordBytes);
  const size_t pixel = groups * room;
  View padded = schedule.add_byte_temporary({image.dims[0], height, width, pixel}, dense_order(4));
  std::vector<Byte> blank(width * pixel);
  for (size_t i = 0; i < blank.size(); i += room) std::fill_n(&blank[i], group, zero);

  const auto pad_row = [=](const Frame& frame, size_t row) {
    Byte* pixels = frame.typed(padded.place + row * width * pixel);
    const size_t y = row % height - window.y.pad;
    const bool is_padding = y >= image.dims[1];
    std::memcpy(pixels, blank.data(), (is_padding ? width : window.x.pad) * pixel);
    if (is_padding) return;
    copy_pixels(frame.typed(image.place + (row / height * image.strides[0] + y * image.strides[1])),
                image.dims[2], {image.strides[2], image.strides[3]}, groups, group, room, flip,
                pixels + window.x.pad * pixel);
    std::memcpy(pixels + (width - window.x.pad_end) * pixel, blank.data(),
                window.x.pad_end * pixel);
  };
  schedule.add_loop({.method = "pad",
                     .cost_ns = schedule.passing_ns(padded.elements() / 2),
                     .reads = {image.place},
                     .writes = {padded.place}},
                    image.dims[0] * height, pad_row);
  return padded;
}

bool can_cast(std::int32_t from, std::int32_t to) { return caster(from, to) != nullptr; }

void add_cast(Schedule& schedule, const TypedView& input, const TypedView& output) {
  caster(input.type, output.type)(schedule, input.view, output.view);
}

void add_int32_arithmetic(Schedule& schedule, Arithmetic arithmetic, const View& a, const View& b,
                          const View& output) {
  const LoopNest nest({output, a, b});
  nest.add_to(schedule,
              {.method = "arithmetic", .reads = {a.place, b.place}, .writes = {output.place}},
              [arithmetic, places = std::array{output.place, a.place, b.place},
               given = std::array{nest.strides(0), nest.strides(1), nest.strides(2)}](
                  const Frame& frame, Offsets at, size_t rows, size_t length) {
                const auto strides = given;
                for (size_t i = 0; i < rows; ++i) {
                  const auto row = [&](size_t k) {
                    return frame.typed<std::uint32_t>(places[k] + (at[k] + i * strides[k].row));
                  };
                  std::uint32_t* __restrict y = row(0);
                  const std::uint32_t* first = row(1);
                  const std::uint32_t* second = row(2);
                  for (size_t j = 0; j < length; ++j) {
                    const std::uint32_t p = first[j * strides[1].step];
                    const std::uint32_t q = second[j * strides[2].step];
                    y[j * strides[0].step] = arithmetic == Arithmetic::kAdd   ? p + q
                                             : arithmetic == Arithmetic::kSub ? p - q
                                                                              : p * q;
                  }
                }
              });
}

}  // namespace tandem::simd

#include "simd/steps/plain_loops.hpp"

#include <cstring>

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
  if (groups == 1 && group == 1) {
    auto* words = reinterpret_cast<std::uint32_t*>(pixels);
    for (size_t i = 0; i < count; ++i) words[i] = source[i * from.row] ^ flip;
    return;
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
  // The kernel prepares its table in each call.
  constexpr size_t kLeastLength = 128;
  const LoopNest nest({output, input});
  const auto look_up = schedule.integers().look_up;
  if (look_up == nullptr || nest.row_length() < kLeastLength || nest.strides(0).step != 1 ||
      nest.strides(1).step != 1)
    return add_map<Byte, Byte>(schedule, "lookup", input, output,
                               [table](Byte x) { return table[x]; });
  nest.add_to(
      schedule, {.method = "lookup", .reads = {input.place}, .writes = {output.place}},
      [table, look_up, source = input.place, from = nest.strides(1).row, destination = output.place,
       to = nest.strides(0).row](const Frame& frame, Offsets at, size_t rows, size_t length) {
        for (size_t i = 0; i < rows; ++i) {
          look_up(table.data(), frame.typed(source + (at[1] + i * from)),
                  frame.typed(destination + (at[0] + i * to)), length);
        }
      });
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

}  // namespace tandem::simd

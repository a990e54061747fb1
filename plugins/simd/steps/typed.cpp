#include "simd/steps/typed.hpp"

#include <array>
#include <cstring>

namespace tandem::simd {
namespace {

size_t offset_of(const View& view, size_t index) { return view.offset_of(index, view.dims.size()); }

std::byte* address(const Frame& frame, Place place, size_t offset, size_t element_bytes) {
  return reinterpret_cast<std::byte*>(frame.buffers[place.buffer]) +
         (place.offset + offset) * element_bytes;
}

template <class T, class Result>
Result read_as(const Frame& frame, const View& view, size_t index) {
  T value;
  std::memcpy(&value, address(frame, view.place, offset_of(view, index), sizeof value),
              sizeof value);
  return static_cast<Result>(value);
}

/// Positions along an axis, read from a tensor.
class Indices {
 public:
  Indices(const TypedView& indices, size_t extent, std::string layer)
      : indices_(indices), extent_(static_cast<std::int64_t>(extent)), layer_(std::move(layer)) {}

  size_t at(const Frame& frame, size_t i) const {
    const std::int64_t index = indices_.type == TANDEM_INT32
                                   ? read_as<std::int32_t, std::int64_t>(frame, indices_.view, i)
                                   : read_as<std::int64_t, std::int64_t>(frame, indices_.view, i);
    if (index >= -extent_ && index < extent_) {
      return static_cast<size_t>(index < 0 ? index + extent_ : index);
    }
    frame.fault->report(layer_, index, extent_);
    return 0;
  }

 private:
  TypedView indices_;
  std::int64_t extent_;
  std::string layer_;
};

/// Finding an element costs about as much as passing over this many floats.
constexpr size_t kScalarCost = 32;

/// For runs of a few bytes. A block of indices is checked once, and then serves many lines.
template <size_t kRunBytes>
void add_short_gather(Schedule& schedule, const TypedView& input, size_t extent,
                      const TypedView& indices, const View& output, const std::string& layer) {
  constexpr size_t kBlockIndices = 256;
  constexpr size_t kBlockLines = 64;
  const size_t size = sdk::element_size(input.type);
  const size_t count = indices.view.elements();
  const size_t lines = output.elements() * size / kRunBytes / count;
  const size_t blocks = (count + kBlockIndices - 1) / kBlockIndices;
  schedule.add_loop(
      {.method = "gather",
       .cost_ns = schedule.passing_ns(count * (4 * lines + kScalarCost)),
       .reads = {input.view.place, indices.view.place},
       .writes = {output.place}},
      blocks * ((lines + kBlockLines - 1) / kBlockLines),
      [=, from = input.view.place, to = output.place, positions = Indices(indices, extent, layer)](
          const Frame& frame, size_t item) {
        const size_t first = item % blocks * kBlockIndices;
        const size_t length = std::min(kBlockIndices, count - first);
        std::array<size_t, kBlockIndices> offsets;
        for (size_t i = 0; i < length; ++i) offsets[i] = positions.at(frame, first + i) * kRunBytes;
        const size_t first_line = item / blocks * kBlockLines;
        for (size_t line = first_line; line < std::min(first_line + kBlockLines, lines); ++line) {
          const std::byte* source = address(frame, from, 0, size) + line * extent * kRunBytes;
          std::byte* runs = address(frame, to, 0, size) + (line * count + first) * kRunBytes;
#pragma GCC unroll 4
          for (size_t i = 0; i < length; ++i)
            std::memcpy(runs + i * kRunBytes, source + offsets[i], kRunBytes);
        }
      });
}

}  // namespace

void add_scalar_copy(Schedule& schedule, const TypedView& input, const View& output) {
  schedule.add_loop({.method = "copy",
                     .cost_ns = schedule.passing_ns(kScalarCost * output.elements()),
                     .reads = {input.view.place},
                     .writes = {output.place}},
                    output.elements(),
                    [from = input.view, output, size = sdk::element_size(input.type)](
                        const Frame& frame, size_t i) {
                      std::memcpy(address(frame, output.place, offset_of(output, i), size),
                                  address(frame, from.place, offset_of(from, i), size), size);
                    });
}

void add_gather(Schedule& schedule, const TypedView& input, size_t axis, const TypedView& indices,
                const View& output, const std::string& layer) {
  const Dims& dims = input.view.dims;
  const size_t inner = product_of({dims.begin() + static_cast<ptrdiff_t>(axis) + 1, dims.end()});
  const size_t run_bytes = inner * sdk::element_size(input.type);
  if (run_bytes == 1 || run_bytes == 4) {
    const auto add = run_bytes == 1 ? add_short_gather<1> : add_short_gather<4>;
    return add(schedule, input, dims[axis], indices, output, layer);
  }
  const size_t runs = output.elements() / inner;
  schedule.add_loop(
      {.method = "gather",
       .cost_ns = schedule.passing_ns(runs * (inner + kScalarCost)),
       .reads = {input.view.place, indices.view.place},
       .writes = {output.place}},
      runs,
      [from = input.view.place, to = output.place, inner, extent = dims[axis],
       count = indices.view.elements(), size = sdk::element_size(input.type),
       positions = Indices(indices, dims[axis], layer)](const Frame& frame, size_t i) {
        const size_t run = i / count * extent + positions.at(frame, i % count);
        std::memcpy(address(frame, to, i * inner, size), address(frame, from, run * inner, size),
                    inner * size);
      });
}

void add_gather_elements(Schedule& schedule, const TypedView& input, size_t axis,
                         const TypedView& indices, const View& output, const std::string& layer) {
  View lines{input.view.place, output.dims, input.view.strides};
  lines.strides[axis] = 0;
  schedule.add_loop(
      {.method = "gather",
       .cost_ns = schedule.passing_ns(kScalarCost * output.elements()),
       .reads = {input.view.place, indices.view.place},
       .writes = {output.place}},
      output.elements(),
      [lines, to = output.place, step = input.view.strides[axis],
       size = sdk::element_size(input.type),
       positions = Indices(indices, input.view.dims[axis], layer)](const Frame& frame, size_t i) {
        const size_t offset = offset_of(lines, i) + positions.at(frame, i) * step;
        std::memcpy(address(frame, to, i, size), address(frame, lines.place, offset, size), size);
      });
}

void add_for_each_index(Schedule& schedule, Phase phase, const TypedView& indices, size_t extent,
                        const std::string& layer,
                        std::function<void(const Frame&, size_t, size_t)> body) {
  schedule.add_loop(std::move(phase), indices.view.elements(),
                    [visit = std::move(body), positions = Indices(indices, extent, layer)](
                        const Frame& frame, size_t i) { visit(frame, positions.at(frame, i), i); });
}

void add_scatter_elements(Schedule& schedule, const TypedView& target, size_t axis,
                          const TypedView& indices, const View& updates, ScatterUpdate join,
                          const std::string& layer) {
  View lines{target.view.place, indices.view.dims, target.view.strides};
  lines.strides[axis] = 0;
  // Exporters scatter whole rows by expanding the indices. Such a block of updates has one index.
  size_t block = 1;
  for (size_t i = lines.dims.size() - 1; i > axis && indices.view.strides[i] == 0; --i)
    block *= lines.dims[i];
  const size_t size = sdk::element_size(target.type);
  std::vector<std::pair<size_t, size_t>> bytes_within(block);
  for (size_t i = 0; i < block; ++i)
    bytes_within[i] = {offset_of(lines, i) * size, offset_of(updates, i) * size};

  // One item, because two updates may be for the same element.
  schedule.add({.method = "scatter",
                .cost_ns = schedule.passing_ns(updates.elements() * (1 + kScalarCost / block)),
                .reads = {indices.view.place, updates.place},
                .writes = {lines.place},
                .run = [lines, updates, join = std::move(join), step = target.view.strides[axis],
                        size, within = std::move(bytes_within),
                        positions = Indices(indices, target.view.dims[axis], layer)](
                           const Frame& frame, size_t) {
                  const bool copies_words = !join && size == 4;
                  for (size_t i = 0, count = lines.elements(); i < count; i += within.size()) {
                    std::byte* elements =
                        address(frame, lines.place,
                                offset_of(lines, i) + positions.at(frame, i) * step, size);
                    const std::byte* update =
                        address(frame, updates.place, offset_of(updates, i), size);
                    for (const auto& [to, from] : within) {
                      if (copies_words)
                        std::memcpy(elements + to, update + from, 4);
                      else if (join)
                        join(elements + to, update + from);
                      else
                        std::memcpy(elements + to, update + from, size);
                    }
                  }
                }});
}

}  // namespace tandem::simd

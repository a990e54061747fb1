#include "simd/steps/typed.hpp"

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

#include "simd/steps/outlet.hpp"

namespace tandem::simd {

size_t Outlet::Layout::pixel(size_t row) const {
  const size_t line = row / width;
  return (line / height * padded_height + top + line % height) * padded_width + left + row % width;
}

std::shared_ptr<const Outlet> Outlet::offer(Schedule& schedule, Phase& phase, const Matrix& floats,
                                            size_t rows, size_t columns) {
  if (schedule.half() == nullptr || columns % 2 != 0) return nullptr;
  const Place pairs = schedule.add_temporary(0);
  phase.writes.push_back(pairs);
  return schedule.outlets[{floats.place.buffer, floats.place.offset}] =
             std::make_shared<Outlet>(floats, rows, columns, pairs);
}

View Outlet::rounded(Schedule& schedule, const View& image, const Window& window) {
  const auto& [y, x] = window;
  const size_t columns = image.dims[3];
  const size_t rows = image.elements() / columns;
  const Dims dims{image.dims[0], y.pad + image.dims[1] + y.pad_end,
                  x.pad + image.dims[2] + x.pad_end, columns / 2};
  const Layout layout = window.is_padded()
                            ? Layout{image.dims[1], image.dims[2], y.pad, x.pad, dims[1], dims[2]}
                            : Layout{1, rows, 0, 0, 1, rows};
  const Matrix floats = *image.matrix();
  const auto claim = [&](Outlet& outlet) {
    outlet.layout_ = layout;
    outlet.narrow_ = schedule.half()->narrow;
    schedule.buffers[outlet.pairs_.buffer].floats = product_of(dims);
    return View::packed(outlet.pairs_, dims, dense_order(4));
  };
  std::shared_ptr<Outlet>& found = schedule.outlets[{floats.place.buffer, floats.place.offset}];
  if (found && found->rows_ == rows && found->columns_ == columns &&
      (rows == 1 || found->floats_.stride == floats.stride) &&
      found->layout_.value_or(layout) == layout)
    return claim(*found);

  const auto own = std::make_shared<Outlet>(floats, rows, columns, schedule.add_temporary(0));
  if (!found) found = own;
  constexpr size_t kFloatsAtOnce = 4 << 10;
  const size_t parts = divide_up(rows, divide_up(kFloatsAtOnce, columns));
  schedule.add_loop({.method = "round",
                     .cost_ns = schedule.passing_ns(rows * columns),
                     .reads = {floats.place},
                     .writes = {own->pairs_}},
                    parts, [=](const Frame& frame, size_t i) {
                      const Range part = share(rows, parts, i);
                      own->write(frame, frame.at(floats.from(part.begin, 0).place), floats.stride,
                                 part, {0, columns});
                    });
  return claim(*own);
}

void Outlet::drop_unread_floats(Schedule& schedule) {
  if (schedule.outlets.empty()) return;
  std::vector<bool> is_read(schedule.buffers.size());
  for (const Phase& phase : schedule.phases) {
    for (const size_t buffer : phase.reads) is_read[buffer] = true;
  }
  for (const auto& [place, outlet] : schedule.outlets) {
    Buffer& buffer = schedule.buffers[place.first];
    // A larger buffer has other writers.
    if (!outlet->layout_ || is_read[place.first] || buffer.kind != Buffer::Kind::kTemporary ||
        buffer.floats != outlet->rows_ * outlet->columns_)
      continue;
    outlet->keeps_floats_ = false;
    buffer.floats = 0;
  }
  schedule.outlets.clear();
}

void Outlet::write(const Frame& frame, const float* block, size_t stride, Range rows,
                   Range columns) const {
  if (!layout_) return;
  const Layout& layout = *layout_;
  const size_t pixel_floats = columns_ / 2;
  float* const pairs = frame.at(pairs_ + columns.begin / 2);
  const auto clear = [&](size_t pixel, size_t end) {
    for (; pixel != end; ++pixel)
      std::fill_n(pairs + pixel * pixel_floats, columns.size() / 2, 0.F);
  };
  for (size_t row = rows.begin; row != rows.end;) {
    const size_t count = std::min(rows.end - row, layout.width - row % layout.width);
    const size_t pixel = layout.pixel(row);
    // Whoever writes the start of a line also writes the padding before it.
    if (row % layout.width == 0) clear(row == 0 ? 0 : layout.pixel(row - 1) + 1, pixel);
    narrow_({count, columns.size(), block + (row - rows.begin) * stride, stride,
             pairs + pixel * pixel_floats, pixel_floats});
    row += count;
    if (row != rows_) continue;
    clear(pixel + count,
          rows_ / (layout.height * layout.width) * layout.padded_height * layout.padded_width);
  }
}

}  // namespace tandem::simd

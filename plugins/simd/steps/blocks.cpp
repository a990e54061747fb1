#include "simd/steps/blocks.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace tandem::simd {
namespace {

// ---- Packing ----

/// From eight 4-bit weights in order to the word that BlockPanels describes.
std::uint32_t interleave_nibbles(std::uint32_t word) {
  const auto spread = [](std::uint32_t half) {
    half = (half | half << 8) & 0x00ff00ff;
    return (half | half << 4) & 0x0f0f0f0f;
  };
  return spread(word & 0xffff) | spread(word >> 16) << 4;
}

/// A part of a packing has so many panels.
constexpr size_t kPanelsInPart = 16;

Range panels_of_part(size_t part, size_t panels) {
  return {part * kPanelsInPart, std::min(panels, (part + 1) * kPanelsInPart)};
}

Place pack_block_weights(Schedule& schedule, const BlockMatrix& matrix) {
  const size_t nr = schedule.block_kernels().nr;
  const size_t columns = matrix.rows();
  const size_t words = matrix.weights.dims[1] / sizeof(std::uint32_t);
  const size_t panels = divide_up(columns, nr);
  const auto pack = [=, bits = matrix.bits](const float* source, float* packed, size_t part) {
    const Range own = panels_of_part(part, panels);
    for (size_t first = own.begin * nr; first < own.end * nr; first += nr) {
      for (size_t k = 0; k < words; ++k) {
        for (size_t j = 0; j < nr; ++j) {
          std::uint32_t word = 0;
          if (first + j < columns)
            std::memcpy(&word, source + (first + j) * words + k, sizeof word);
          if (bits == 4) word = interleave_nibbles(word);
          std::memcpy(packed + first * words + k * nr + j, &word, sizeof word);
        }
      }
    }
  };
  return schedule.add_packed_typed(
      matrix.weights, {packing_format("blocks", {nr, matrix.bits}), panels * nr * words,
                       divide_up(panels, kPanelsInPart), pack});
}

std::uint32_t nearest_bfloat16(float number) {
  const auto bits = std::bit_cast<std::uint32_t>(number);
  return std::isnan(number) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

struct PackedTable {
  Place place;
  bool is_short;

  BlockTable from(const Frame& frame, size_t entry) const {
    return {frame.typed<const unsigned>(place) + entry / (is_short ? 2 : 1), is_short};
  }
};

PackedTable pack_block_table(Schedule& schedule, const TypedView& table, bool is_short) {
  const size_t nr = schedule.block_kernels().nr;
  const size_t lanes = schedule.block_kernels().lanes;
  const size_t columns = table.view.dims[0];
  const size_t blocks = table.view.dims[1];
  const size_t panels = divide_up(columns, nr);
  const size_t row_words = is_short ? nr / 2 : nr;
  const auto pack = [=, type = table.type](const float* source, float* packed, size_t part) {
    const auto number = [&](size_t column, size_t block) -> float {
      if (column >= columns) return 0;
      const size_t i = column * blocks + block;
      return type == TANDEM_UINT8 ? reinterpret_cast<const Byte*>(source)[i] : source[i];
    };
    const Range own = panels_of_part(part, panels);
    float* next = packed + own.begin * blocks * row_words;
    for (size_t first = own.begin * nr; first < own.end * nr; first += nr) {
      for (size_t block = 0; block < blocks; ++block) {
        for (size_t j = 0; j < nr; ++j) {
          if (!is_short) {
            *next++ = number(first + j, block);
          } else if ((j & lanes) == 0) {
            const std::uint32_t pair = nearest_bfloat16(number(first + j, block)) |
                                       nearest_bfloat16(number(first + j + lanes, block)) << 16;
            std::memcpy(next++, &pair, sizeof pair);
          }
        }
      }
    }
  };
  return {schedule.add_packed_typed(
              table.view, {packing_format("block table", {nr, lanes, row_words}),
                           panels * blocks * row_words, divide_up(panels, kPanelsInPart), pack}),
          is_short};
}

// ---- Products ----

/// With fewer rows, writing a panel out in float32 costs more than it saves.
constexpr size_t kLeastRowsToDequantise = 4;
/// So much of a dequantised panel stays in the L1 cache.
constexpr size_t kDequantisedFloats = 4096;
constexpr size_t kGroupFloats = sizeof(RoundedGroup) / sizeof(float);

class BlockGemm {
 public:
  BlockGemm(Schedule& schedule, const View& input, bool rounds)
      : floats_(&schedule.kernels()),
        kernels_(&schedule.block_kernels()),
        a_(*input.matrix()),
        depth_(input.dims.back()),
        rows_(input.elements() / depth_),
        groups_(divide_up(depth_, kRoundedLength)),
        rounds_(rounds) {}

  void add_to(Schedule& schedule, const std::vector<BlockProduct>& products) && {
    Phase phase{.method = rounds_ ? "blocks, 8-bit input" : "blocks", .divides_columns = true};
    if (rounds_ && rows_ > kMostRowsOnNibbles) add_rounding(schedule);
    phase.reads.push_back(rounded_.value_or(a_.place));
    size_t weights = 0;
    size_t words = 0;
    size_t padded_depth = 0;
    parts_.reserve(products.size());
    for (const BlockProduct& product : products) {
      const BlockMatrix& matrix = product.matrix;
      add_part(schedule, phase, product);
      weights += matrix.rows() * depth_;
      words += matrix.weights.elements() / sizeof(float);
      padded_depth = std::max(padded_depth, matrix.blocks() * (matrix.block + 1));
    }
    const double computing_ns =
        rounds_ ? static_cast<double>(rows_ * weights) / kernels_->multiplications_per_ns
                : schedule.multiplying_ns((rows_ + 1) * weights);
    phase.cost_ns = std::max(computing_ns, schedule.passing_ns(words));
    divide(schedule.threads_for(phase.cost_ns), phase.cost_ns);
    phase.items = row_blocks_ * panel_blocks_;
    phase.scratch_floats = scratch_floats(padded_depth);
    phase.streams_weights = rows_ <= kMostRowsOnNibbles;
    const auto gemm = std::make_shared<const BlockGemm>(std::move(*this));
    phase.run = [gemm](const Frame& frame, size_t item) { gemm->run(frame, item); };
    if (phase.streams_weights) {
      phase.first_weights = [gemm](const Frame& frame, size_t item) {
        return gemm->first_weights(frame, item);
      };
    }
    schedule.add(std::move(phase));
  }

 private:
  struct Part {
    size_t bits;
    size_t block;
    size_t blocks;
    size_t columns;
    Range panels;  ///< Counted through all parts.
    Place weights;
    PackedTable scales;
    std::optional<PackedTable> zeros;
    Destination destination;
    bool multiplies_output;
  };

  void add_part(Schedule& schedule, Phase& phase, const BlockProduct& product) {
    const BlockMatrix& matrix = product.matrix;
    const size_t first = parts_.empty() ? 0 : parts_.back().panels.end;
    Part part{matrix.bits,
              matrix.block,
              matrix.blocks(),
              matrix.rows(),
              product.multiplies_previous
                  ? parts_.back().panels
                  : Range{first, first + divide_up(matrix.rows(), kernels_->nr)},
              pack_block_weights(schedule, matrix),
              // Rounding the scales to 16 bits adds far less error than rounding the input does.
              pack_block_table(schedule, {matrix.scales, TANDEM_FLOAT32}, rounds_),
              {},
              product.destination,
              product.multiplies_previous};
    phase.reads.push_back(part.weights);
    phase.reads.push_back(part.scales.place);
    if (matrix.zeros) {
      part.zeros = pack_block_table(schedule, *matrix.zeros, matrix.zeros->type == TANDEM_UINT8);
      phase.reads.push_back(part.zeros->place);
    }
    part.destination.declare(phase);
    parts_.push_back(part);
  }

  void add_rounding(Schedule& schedule) {
    rounded_ = schedule.add_temporary(rows_ * groups_ * kGroupFloats);
    schedule.add_loop({.method = "round",
                       .cost_ns = schedule.passing_ns(2 * rows_ * depth_),
                       .reads = {a_.place},
                       .writes = {*rounded_}},
                      divide_up(rows_, kernels_->mr),
                      [gemm = *this](const Frame& frame, size_t tile) {
                        gemm.round(frame, tile * gemm.kernels_->mr, frame.at(*gemm.rounded_));
                      });
  }

  void round(const Frame& frame, size_t row, float* all_groups) const {
    kernels_->round(
        {std::min(kernels_->mr, rows_ - row), depth_, frame.at(a_.from(row, 0).place), a_.stride},
        reinterpret_cast<RoundedGroup*>(all_groups) + row * groups_);
  }

  /// A block of rows should stay in the L2 cache, and yet be worth unpacking each panel for.
  void divide(size_t threads, double cost_ns) {
    constexpr size_t kRowBlockFloats = 64 << 10;
    const size_t most_rows =
        rounds_ ? std::clamp<size_t>(kRowBlockFloats / (groups_ * kGroupFloats), 64, 256) : 128;
    row_blocks_ = divide_up(rows_, most_rows);
    // Further items even out the threads' speeds, but each starts with a cold prefetcher.
    constexpr double kLeastItemNs = 15e3;
    const size_t items_each = std::clamp<size_t>(
        static_cast<size_t>(cost_ns / static_cast<double>(threads) / kLeastItemNs), 1, 16);
    panel_blocks_ =
        std::min(parts_.back().panels.end, divide_up(threads * items_each, row_blocks_));
  }

  Range rows_of(size_t row_block) const {
    const Range tiles = share(divide_up(rows_, kernels_->mr), row_blocks_, row_block);
    return {tiles.begin * kernels_->mr, std::min(rows_, tiles.end * kernels_->mr)};
  }

  size_t scratch_floats(size_t padded_depth) const {
    if (rounded_) return groups_ * kRoundedLength * kernels_->nr / sizeof(float);
    if (rounds_) return rows_ * groups_ * kGroupFloats;
    if (rows_ < kLeastRowsToDequantise) return padded_depth;
    return kDequantisedFloats + (divide_up(rows_, row_blocks_) + 2 * kernels_->mr) * kernels_->nr;
  }

  BlockPanels panels_from(const Frame& frame, const Part& part, size_t column) const {
    const size_t entry = column * part.blocks;
    return {part.bits,
            part.block,
            part.blocks,
            frame.typed<const unsigned>(part.weights) + entry * part.block * part.bits / 32,
            part.scales.from(frame, entry),
            part.zeros ? part.zeros->from(frame, entry) : BlockTable{}};
  }

  void multiply_dequantised(const Frame& frame, const Part& part, size_t first_column,
                            const BlockGemmArgs& args) const {
    const size_t nr = kernels_->nr;
    const size_t most_depth = kDequantisedFloats / nr;
    float* sums = frame.scratch + kDequantisedFloats;
    for (size_t column = 0; column < args.n; column += nr) {
      const BlockPanels panel = panels_from(frame, part, first_column + column);
      for (size_t k = 0; k < depth_; k += most_depth) {
        const Segment segment{k, std::min(most_depth, depth_ - k)};
        kernels_->dequantise(panel, k, round_up(segment.length, kBlockStep), frame.scratch);
        floats_->gemm({.m = args.m,
                       .nr = nr,
                       .a = args.a,
                       .a_stride = args.a_stride,
                       .segments = &segment,
                       .segment_count = 1,
                       .panel = frame.scratch,
                       .addend = k == 0 ? nullptr : sums,
                       .addend_stride = nr,
                       .output = sums,
                       .output_stride = nr,
                       .kc = segment.length,
                       .next_weights = frame.scratch});
      }
      kernels_->store(args, column, sums);
    }
  }

  Range panels_of(size_t item) const {
    return share(parts_.back().panels.end, panel_blocks_, item % panel_blocks_);
  }

  std::span<const float> first_weights(const Frame& frame, size_t item) const {
    const Range panels = panels_of(item);
    const Part& part = *std::ranges::find_if(
        parts_, [&](const Part& candidate) { return candidate.panels.holds(panels.begin); });
    const size_t panel_floats = kernels_->nr * part.blocks * part.block * part.bits / 32;
    return {frame.at(part.weights) + (panels.begin - part.panels.begin) * panel_floats,
            (std::min(panels.end, part.panels.end) - panels.begin) * panel_floats};
  }

  void run(const Frame& frame, size_t item) const {
    const Range rows = rows_of(item / panel_blocks_);
    const Range panels = panels_of(item);
    // For a few rows, that is quicker than a phase of its own.
    if (rounds_ && !rounded_) round(frame, 0, frame.scratch);
    const auto* groups =
        reinterpret_cast<const RoundedGroup*>(rounded_ ? frame.at(*rounded_) : frame.scratch);
    for (const Part& part : parts_) {
      const Range own{std::max(panels.begin, part.panels.begin),
                      std::min(panels.end, part.panels.end)};
      if (own.begin >= own.end) continue;
      const size_t column = (own.begin - part.panels.begin) * kernels_->nr;
      const Destination to = part.destination.from(rows.begin, column);
      const BlockGemmArgs args{.m = rows.size(),
                               .n = std::min(own.size() * kernels_->nr, part.columns - column),
                               .k = depth_,
                               .a = rounds_ ? nullptr : frame.at(a_.from(rows.begin, 0).place),
                               .a_stride = a_.stride,
                               .rounded = rounds_ ? groups + rows.begin * groups_ : nullptr,
                               .b = panels_from(frame, part, column),
                               .bias = to.bias ? frame.at(*to.bias) : nullptr,
                               .addend = to.addend ? frame.at(to.addend->place) : nullptr,
                               .addend_stride = to.addend ? to.addend->stride : 0,
                               .output = frame.at(to.output.place),
                               .output_stride = to.output.stride,
                               .multiplies_output = part.multiplies_output,
                               .scratch = frame.scratch};
      if (rounds_) {
        kernels_->rounded_gemm(args);
      } else if (rows_ < kLeastRowsToDequantise) {
        kernels_->gemv(args);
      } else {
        multiply_dequantised(frame, part, column, args);
      }
      if (to.function.activation.is_identity()) continue;
      floats_->activate(
          to.function.activation,
          {args.m, args.n, args.output, args.output_stride, args.output, args.output_stride}, {});
    }
  }

  const Kernels* floats_;
  const BlockKernels* kernels_;
  Matrix a_;
  size_t depth_;
  size_t rows_;
  size_t groups_;
  bool rounds_;
  std::optional<Place> rounded_;  ///< If a phase of its own rounds the input.
  std::vector<Part> parts_;
  size_t row_blocks_ = 1;
  size_t panel_blocks_ = 1;
};

}  // namespace

void add_block_products(Schedule& schedule, const View& input, bool rounds,
                        const std::vector<BlockProduct>& products) {
  BlockGemm(schedule, input, rounds).add_to(schedule, products);
}

/// It reads the panels that a product would, since a language model may use one matrix for both.
void add_block_gather(Schedule& schedule, const BlockMatrix& matrix, const TypedView& indices,
                      const View& output, const std::string& layer) {
  const Place panels = pack_block_weights(schedule, matrix);
  const Matrix to = *output.matrix();
  Phase phase{.method = "gather blocks",
              .cost_ns = schedule.passing_ns(4 * output.elements()),
              .reads = {panels, matrix.scales.place, indices.view.place},
              .writes = {to.place}};
  if (matrix.zeros) phase.reads.push_back(matrix.zeros->view.place);
  const auto copy_row = [matrix, panels, to, width = output.dims.back(),
                         nr = schedule.block_kernels().nr](const Frame& frame, size_t row,
                                                           size_t i) {
    const size_t words = matrix.weights.dims[1] / sizeof(unsigned);
    const unsigned* column = frame.typed<const unsigned>(panels) + row / nr * nr * words + row % nr;
    float* real = frame.at(to.from(i, 0).place);
    for (size_t first = 0, entry = row * matrix.blocks(); first < width;
         first += matrix.block, ++entry) {
      const float scale = frame.at(matrix.scales.place)[entry];
      float zero = matrix.bits == 4 ? 8 : 128;
      if (const auto& zeros = matrix.zeros) {
        zero = zeros->type == TANDEM_UINT8 ? frame.typed(zeros->view.place)[entry]
                                           : frame.at(zeros->view.place)[entry];
      }
      for (size_t k = first; k < std::min(width, first + matrix.block); ++k) {
        const unsigned number = matrix.bits == 4 ? column[k / 8 * nr] >> (k % 4 * 8 + (k & 4)) & 15
                                                 : column[k / 4 * nr] >> k % 4 * 8 & 255;
        real[k] = (static_cast<float>(number) - zero) * scale;
      }
    }
  };
  add_for_each_index(schedule, std::move(phase), indices, matrix.rows(), layer, copy_row);
}

}  // namespace tandem::simd

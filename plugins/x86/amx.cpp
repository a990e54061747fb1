#include "x86/amx.hpp"

#include <immintrin.h>

#include <cstdint>

namespace tandem::x86 {
namespace {

using simd::Byte;
using simd::kWordBytes;
using simd::Segment;

constexpr size_t kTileRowBytes = kTileSide * kWordBytes;

/// GCC 12's intrinsics do not tell the compiler that they touch memory, so these are assembly.
struct Tiles {
  /// Another library may use the tiles on this thread between two calls, so each call sets them up.
  Tiles() {
    struct alignas(kTileRowBytes) Configuration {
      std::uint8_t palette = 1;
      std::uint8_t reserved[15] = {};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kAllFull;
    asm volatile("ldtilecfg %0" : : "m"(kAllFull));
  }
  ~Tiles() { asm volatile("tilerelease"); }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  template <int Tile>
  static void load(const void* source, size_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(source), "r"(stride), "i"(Tile)
                 : "memory");
  }
  template <int Tile>
  static void store(void* destination, size_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(destination), "r"(stride), "i"(Tile)
                 : "memory");
  }
  template <int Sums, int A, int B>
  static void multiply(bool is_bf16) {
    if (is_bf16) {  // NOLINT(bugprone-branch-clone): the check does not read assembly.
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
    }
  }
  static void copy(const Byte* source, size_t count, Byte* destination) {
    size_t i = 0;
    for (; i + kTileRowBytes <= count; i += kTileRowBytes)
      _mm512_storeu_si512(destination + i, _mm512_loadu_si512(source + i));
    if (i == count) return;
    const __mmask64 rest = (__mmask64{1} << (count - i)) - 1;
    _mm512_mask_storeu_epi8(destination + i, rest, _mm512_maskz_loadu_epi8(rest, source + i));
  }
};

/// Works on blocks of two by two tiles of sums, which take four registers. A and B take two each.
class TileMultiplier {
 public:
  explicit TileMultiplier(const TileProduct& product)
      : p_(product),
        row_bytes_(p_.width * kWordBytes),
        ahead_(reinterpret_cast<std::uintptr_t>(p_.next_weights)) {
    for (size_t i = 0; i < p_.segment_count; ++i)
      has_whole_steps_ &= p_.segments[i].length * p_.unit % kTileRowBytes == 0;
    const size_t steps =
        divide_up(p_.m, kBlock) * divide_up(p_.width, kBlock) * divide_up(p_.depth, kTileSide);
    lines_per_step_ = divide_up(p_.next_weights_size, kTileSide * steps);
  }

  void run() {
    const Tiles tiles;
    for (size_t row = 0; row < p_.m; row += kBlock) {
      const size_t left = p_.m - row;
      const size_t height = left > kTileSide ? kBlock : kTileSide;
      // The last block overlaps the one before it, so that no tile reads beyond A.
      const size_t top = left < height && p_.m >= height ? p_.m - height : row;
      const size_t count = left < height ? left : height;
      const bool in_place = has_whole_steps_ && p_.m >= height && add_in_place(top, height);
      if (!in_place) add_copied(row, count);
      p_.finish(p_.context, row, count, sums_ + (in_place ? row - top : 0) * row_bytes_);
    }
  }

 private:
  static constexpr size_t kBlock = 2 * kTileSide;
  /// So much of each row is copied at a time, which stays in the L1 cache.
  static constexpr size_t kCopiedBytes = 1024;
  static constexpr size_t kCopyStride = kCopiedBytes + kTileRowBytes;

  static constexpr size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

  /// A part of K for one block of rows.
  struct Pass {
    const Byte* upper;
    const Byte* lower;  ///< Null for a block of one tile's height.
    size_t stride;
    const Segment* segments;
    size_t segment_count;
    size_t unit;
    const Byte* panel;
    size_t first_rows;  ///< Of the panel, which the first step uses up. A has zeros for the others.
    bool is_first;
  };

  const Byte* a_row(size_t row) const {
    return static_cast<const Byte*>(p_.a) +
           p_.unit * (p_.a_offsets != nullptr ? p_.a_offsets[row] : row * p_.a_stride);
  }

  /// False if a tile's rows are not evenly spaced, as where an image's line ends.
  bool add_in_place(size_t top, size_t height) {
    const auto stride = static_cast<size_t>(a_row(top + 1) - a_row(top));
    for (size_t i = 2; p_.a_offsets != nullptr && i < height; ++i) {
      if (i != kTileSide && static_cast<size_t>(a_row(top + i) - a_row(top + i - 1)) != stride)
        return false;
    }
    add({a_row(top), height == kBlock ? a_row(top + kTileSide) : nullptr, stride, p_.segments,
         p_.segment_count, p_.unit, static_cast<const Byte*>(p_.panel), kTileSide, true});
    return true;
  }

  /// The step that is not whole comes first, where the panel has rows for its zeros to meet.
  void add_copied(size_t row, size_t count) {
    Segment filled{0, 0};
    Pass pass{copy_,
              count > kTileSide ? copy_ + kTileSide * kCopyStride : nullptr,
              kCopyStride,
              &filled,
              1,
              1,
              static_cast<const Byte*>(p_.panel),
              (p_.depth - 1) % kTileSide + 1,
              true};
    size_t limit = pass.first_rows * kWordBytes;
    for (size_t i = 0; i < count; ++i) __builtin_memset(copy_ + i * kCopyStride, 0, kTileRowBytes);
    for (const Segment* segment = p_.segments; segment != p_.segments + p_.segment_count;
         ++segment) {
      for (size_t at = segment->offset * p_.unit, end = at + segment->length * p_.unit;
           at != end;) {
        if (filled.length == kCopiedBytes) {
          add(pass);
          pass.panel += (kCopiedBytes / kWordBytes - kTileSide + pass.first_rows) * row_bytes_;
          pass.first_rows = kTileSide;
          pass.is_first = false;
          filled.length = 0;
        }
        const size_t bytes = end - at < limit - filled.length ? end - at : limit - filled.length;
        for (size_t i = 0; i < count; ++i)
          Tiles::copy(a_row(row + i) + at, bytes, copy_ + i * kCopyStride + filled.length);
        at += bytes;
        filled.length += bytes;
        if (filled.length == limit && limit != kCopiedBytes) {
          filled.length = kTileRowBytes;
          limit = kCopiedBytes;
        }
      }
    }
    add(pass);
  }

  void add(const Pass& pass) {
    for (size_t column = 0; column < row_bytes_; column += 2 * kTileRowBytes) {
      const bool is_wide = column + kTileRowBytes < row_bytes_;
      if (pass.lower != nullptr) {
        is_wide ? add_block<true, true>(pass, column) : add_block<true, false>(pass, column);
      } else {
        is_wide ? add_block<false, true>(pass, column) : add_block<false, false>(pass, column);
      }
    }
  }

  template <bool IsTall, bool IsWide>
  void add_block(const Pass& given, size_t column) {
    // The assembly's clobbers would make the compiler load members again.
    const Pass pass = given;
    const size_t row_bytes = row_bytes_;
    const size_t lines = lines_per_step_;
    const bool is_bf16 = p_.is_bf16;
    std::uintptr_t ahead = ahead_;

    Byte* const sums = sums_ + column;
    const Byte* start = pass.is_first ? static_cast<const Byte*>(p_.initial) + column : sums;
    const size_t start_stride = pass.is_first ? 0 : row_bytes;
    Tiles::load<0>(start, start_stride);
    if (IsWide) Tiles::load<1>(start + kTileRowBytes, start_stride);
    if (IsTall) Tiles::load<2>(start + kTileSide * start_stride, start_stride);
    if (IsTall && IsWide)
      Tiles::load<3>(start + kTileSide * start_stride + kTileRowBytes, start_stride);

    const Byte* const panel = pass.panel + column;
    size_t panel_offset = 0;
    size_t panel_rows = pass.first_rows;
    for (size_t i = 0; i < pass.segment_count; ++i) {
      const size_t begin = pass.segments[i].offset * pass.unit;
      const size_t end = begin + pass.segments[i].length * pass.unit;
      for (size_t k = begin; k != end; k += kTileRowBytes) {
        Tiles::load<4>(pass.upper + k, pass.stride);
        Tiles::load<6>(panel + panel_offset, row_bytes);
        Tiles::multiply<0, 4, 6>(is_bf16);
        if (IsWide) Tiles::load<7>(panel + panel_offset + kTileRowBytes, row_bytes);
        if (IsWide) Tiles::multiply<1, 4, 7>(is_bf16);
        if (IsTall) Tiles::load<5>(pass.lower + k, pass.stride);
        if (IsTall) Tiles::multiply<2, 5, 6>(is_bf16);
        if (IsTall && IsWide) Tiles::multiply<3, 5, 7>(is_bf16);
        panel_offset += panel_rows * row_bytes;
        panel_rows = kTileSide;
        for (size_t line = 0; line < lines; ++line, ahead += kTileRowBytes) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the end of the weights.
          __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        }
      }
    }
    ahead_ = ahead;

    Tiles::store<0>(sums, row_bytes);
    if (IsWide) Tiles::store<1>(sums + kTileRowBytes, row_bytes);
    if (IsTall) Tiles::store<2>(sums + kTileSide * row_bytes, row_bytes);
    if (IsTall && IsWide) Tiles::store<3>(sums + kTileSide * row_bytes + kTileRowBytes, row_bytes);
  }

  alignas(kTileRowBytes) Byte sums_[kBlock * simd::kMaxNR * kWordBytes];
  alignas(kTileRowBytes) Byte copy_[kBlock * kCopyStride];
  const TileProduct& p_;
  size_t row_bytes_;
  std::uintptr_t ahead_;
  size_t lines_per_step_;
  bool has_whole_steps_ = true;
};

}  // namespace

void multiply_tiles(const TileProduct& product) {
  TANDEM_PRECONDITION(product.m != 0 && product.depth >= kTileSide && product.segment_count != 0);
  TANDEM_PRECONDITION(product.width != 0 && product.width % kTileSide == 0 &&
                      product.width <= simd::kMaxNR);
  TileMultiplier(product).run();
}

}  // namespace tandem::x86

#include "io/picture.hpp"

#include <libexif/exif-data.h>
#include <stb_image.h>

#include <algorithm>
#include <memory>

#include "io/messages.hpp"
#include "io/netpbm.hpp"
#include "io/text_file.hpp"

namespace tandem::io {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kJpegMagic = "\xff\xd8";
constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kBmpMagic = "BM";
/// A few bytes of header can claim gigabytes. This is still past the largest cameras.
constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;

/// Feeds stb, which takes the end of a cut file for black pixels, and notes whether it got there.
struct Source {
  std::string_view rest;
  bool exhausted = false;

  static int read(void* user, char* data, int size) {
    auto& source = *static_cast<Source*>(user);
    const std::size_t count = source.rest.copy(data, size);
    source.rest.remove_prefix(count);
    source.exhausted |= count == 0;
    return static_cast<int>(count);
  }
  static void skip(void* user, int count) {
    std::string_view& rest = static_cast<Source*>(user)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int at_end(void* user) { return static_cast<Source*>(user)->rest.empty(); }
};

Picture decode_with_stb(std::string_view content) {
  const stbi_io_callbacks callbacks{Source::read, Source::skip, Source::at_end};
  Picture picture;
  int channels = 0;
  Source source{content};
  if (stbi_info_from_callbacks(&callbacks, &source, &picture.width, &picture.height, &channels) &&
      std::abs(std::int64_t{picture.width} * picture.height) > kMaxPixels)
    fail("{}x{} pixels are too many; the limit is {}", picture.width, picture.height, kMaxPixels);

  // Asked for outright, since stb does not count a PNG's transparent colour as a channel.
  const bool png = content.starts_with(kPngMagic);
  picture.channels = channels == 1 || channels == 2 ? 1 : 3;
  const int stride = picture.channels + (png || channels == 4 ? 1 : 0);
  source = Source{content};
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_callbacks(&callbacks, &source, &picture.width, &picture.height, &channels,
                               stride),
      stbi_image_free);
  if (source.exhausted) fail("the file is cut short");
  if (!decoded) {
    const char* reason = stbi_failure_reason();
    fail("it cannot be decoded: {}", reason != nullptr && *reason != 0 ? reason : "damaged data");
  }
  if (picture.width <= 0 || picture.height <= 0) fail("it has no pixels");

  picture.pixels.resize(std::size_t{1} * picture.width * picture.height * picture.channels);
  const stbi_uc* from = decoded.get();
  for (auto to = picture.pixels.begin(); to != picture.pixels.end(); from += stride) {
    const int alpha = stride > picture.channels ? from[picture.channels] : 255;
    for (int channel = 0; channel < picture.channels; ++channel)
      *to++ = (from[channel] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  return picture;
}

std::size_t big_endian(std::string_view bytes) {
  std::size_t number = 0;
  for (const char byte : bytes) number = number * 256 + static_cast<unsigned char>(byte);
  return number;
}

/// The EXIF block with the prefix that libexif expects, or nothing. libexif's own search knows no
/// PNG, and gives up on a JPEG that has another APP1 segment first.
std::string find_exif(std::string_view content) {
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  if (content.starts_with(kJpegMagic)) {
    constexpr char kStartOfScan = '\xda';
    for (std::size_t at = 2; at + 4 <= content.size() && content[at + 1] != kStartOfScan;) {
      const std::size_t length = big_endian(content.substr(at + 2, 2));
      const std::string_view segment = content.substr(at + 4, length - 2);
      if (segment.starts_with(kPrefix)) return std::string(segment);
      at += 2 + length;
    }
  } else if (content.starts_with(kPngMagic)) {
    for (std::size_t at = kPngMagic.size(); at + 8 <= content.size();) {
      const std::size_t length = big_endian(content.substr(at, 4));
      if (content.substr(at + 4, 4) == "eXIf")
        return std::string(kPrefix).append(content.substr(at + 8, length));
      at += 12 + length;
    }
  }
  return {};
}

/// 1 is upright.
int exif_orientation(std::string_view content) {
  const std::string block = find_exif(content);
  if (block.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()), block.size()),
      exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Picture upright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  Picture shown = stored;
  if (transposed) std::swap(shown.width, shown.height);
  auto to = shown.pixels.begin();
  for (int y = 0; y < shown.height; ++y) {
    for (int x = 0; x < shown.width; ++x) {
      std::size_t column = transposed ? y : x;
      std::size_t row = transposed ? x : y;
      if (from_right) column = stored.width - 1 - column;
      if (from_bottom) row = stored.height - 1 - row;
      to = std::copy_n(&stored.pixels[(row * stored.width + column) * stored.channels],
                       stored.channels, to);
    }
  }
  return shown;
}

}  // namespace

Picture load_picture(const std::filesystem::path& file) {
  const std::string content = read_whole(file);
  return in_context(file.string(), [&] {
    if (content.empty()) fail("the file is empty");
    if (is_netpbm(content)) return decode_netpbm(content);
    if (!content.starts_with(kJpegMagic) && !content.starts_with(kPngMagic) &&
        !content.starts_with(kBmpMagic))
      fail("this is not a JPEG, PNG, BMP, PPM or PGM picture");
    return upright(decode_with_stb(content), exif_orientation(content));
  });
}

}  // namespace tandem::io

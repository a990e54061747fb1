#include "io/netpbm.hpp"

#include <algorithm>
#include <charconv>

#include "io/messages.hpp"

namespace tandem::io {
namespace {

void drop_up_to(std::string_view& text, std::size_t position) {
  text.remove_prefix(std::min(position, text.size()));
}

int take_number(std::string_view& text) {
  for (;;) {
    drop_up_to(text, text.find_first_not_of(" \t\r\n\v\f"));
    if (!text.starts_with('#')) break;
    drop_up_to(text, text.find_first_of("\r\n"));
  }
  if (text.empty()) fail("the file is cut short");
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) fail("it has something else where a number should be");
  drop_up_to(text, end - text.data());
  return number;
}

int take_binary(std::string_view& bytes, std::size_t size) {
  int number = 0;
  for (const char byte : bytes.substr(0, size))
    number = number * 256 + static_cast<unsigned char>(byte);
  bytes.remove_prefix(size);
  return number;
}

}  // namespace

bool is_netpbm(std::string_view content) {
  return content.starts_with('P') && content.substr(1, 1).find_first_of("2356") == 0;
}

Picture decode_netpbm(std::string_view content) {
  const char kind = content[1];
  const bool binary = kind >= '5';
  content.remove_prefix(2);

  Picture picture;
  picture.channels = kind == '3' || kind == '6' ? 3 : 1;
  picture.width = take_number(content);
  picture.height = take_number(content);
  const int maximum = take_number(content);
  if (picture.width == 0 || picture.height == 0) fail("it has no pixels");
  if (maximum < 1 || maximum > 65535) fail("its maximum value {} is not from 1 to 65535", maximum);

  const std::size_t sample_bytes = binary && maximum > 255 ? 2 : 1;
  const std::size_t count = std::size_t{1} * picture.width * picture.height * picture.channels;
  // A header written on Windows ends in two characters; only the length tells that from a pixel.
  const bool crlf = content.starts_with("\r\n") && (content.size() - 2) / sample_bytes >= count;
  drop_up_to(content, crlf ? 2 : 1);
  if (content.size() / sample_bytes < count) fail("the file is cut short");

  picture.pixels.resize(count);
  for (std::uint8_t& pixel : picture.pixels) {
    const int value = binary ? take_binary(content, sample_bytes) : take_number(content);
    if (value > maximum) fail("a pixel is {}, above its maximum value {}", value, maximum);
    pixel = (value * 255 + maximum / 2) / maximum;
  }
  return picture;
}

}  // namespace tandem::io

#include <algorithm>
#include <cmath>
#include <tandem/npy.hpp>

#include "io/preprocess.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

using namespace std::string_literals;
using io::Picture;
using Colour = std::vector<int>;
using Corners = std::vector<Colour>;

const Colour kRed{200, 30, 30}, kGreen{30, 200, 30}, kBlue{30, 30, 200}, kYellow{220, 220, 40};
const Colour kWhite{255, 255, 255};

std::filesystem::path data(const std::string& name) { return source_path("tests/io/data/" + name); }

Picture decode(const std::string& content) {
  const TemporaryFolder folder;
  return io::load_picture(folder.write("picture", content));
}

/// In reading order, and to within what JPEG loses.
void check_corners(const Picture& picture, const Corners& expected) {
  for (int corner = 0; corner < 4; ++corner) {
    REQUIRE(picture.channels == static_cast<int>(expected[corner].size()));
    const int at =
        corner / 2 * (picture.height - 1) * picture.width + corner % 2 * (picture.width - 1);
    for (int channel = 0; channel < picture.channels; ++channel) {
      CAPTURE(corner, channel);
      CHECK(std::abs(picture.pixels[at * picture.channels + channel] - expected[corner][channel]) <=
            2);
    }
  }
}

TEST_CASE("pictures: each kind of file looks as in a viewer") {
  const Corners colours{kRed, kGreen, kBlue, kYellow};
  const Corners greys{{0}, {80}, {160}, {255}};
  const std::vector<std::pair<std::string, Corners>> files{
      {"UPPER.BMP", colours},
      {"progressive.jpg", colours},
      {"cmyk.jpg", colours},
      {"palette.png", colours},
      {"colour_key.png", {kRed, kWhite, kBlue, kYellow}},
      {"alpha.png", {kRed, kWhite, {127, 127, 127}, kYellow}},
      {"grey.jpg", greys},
      {"grey16.png", greys},
      {"grey_alpha.png", greys},
  };
  for (const auto& [name, corners] : files) {
    INFO(name);
    const Picture picture = io::load_picture(data(name));
    CHECK(picture.width == 32);
    CHECK(picture.height == 16);
    check_corners(picture, corners);
  }
}

TEST_CASE("pictures: all eight EXIF orientations are shown upright") {
  const std::vector<Corners> shown{
      {kRed, kGreen, kBlue, kYellow}, {kGreen, kRed, kYellow, kBlue},
      {kYellow, kBlue, kGreen, kRed}, {kBlue, kYellow, kRed, kGreen},
      {kRed, kBlue, kGreen, kYellow}, {kBlue, kRed, kYellow, kGreen},
      {kYellow, kGreen, kBlue, kRed}, {kGreen, kYellow, kRed, kBlue},
  };
  std::string jpeg = read_text(data("turned.jpg"));
  const std::string entry = "\x01\x12\0\3\0\0\0\1\0"s;
  REQUIRE(jpeg.find(entry) != std::string::npos);
  for (int orientation = 1; orientation <= 8; ++orientation) {
    CAPTURE(orientation);
    jpeg[jpeg.find(entry) + entry.size()] = static_cast<char>(orientation);
    const Picture picture = decode(jpeg);
    CHECK(picture.width == (orientation <= 4 ? 32 : 16));
    check_corners(picture, shown[orientation - 1]);
  }
  check_corners(io::load_picture(data("turned.png")), shown[5]);
  // Editors put an XMP segment before the EXIF one.
  check_corners(decode(read_text(data("turned.jpg")).insert(2, "\xff\xe1\0\6http"s)), shown[5]);
}

TEST_CASE("pictures: PGM and PPM in every form give the same pixels") {
  const std::string content = GENERATE(values<std::string>({
      "P5 3 1 255\n\x00\x55\xff"s,
      "P5\n# a comment\n3 1\n255\n\x00\x55\xff"s,
      "P5\r\n3 1\r\n255\r\n\x00\x55\xff"s,
      "P5 3 1 15\n\x00\x05\x0f"s,
      "P5 3 1 1023\n\x00\x00\x01\x55\x03\xff"s,
      "P2 3 1 255\n0 85\n255\n"s,
      "P6 1 1 255\n\x00\x55\xff"s,
      "P3 1 1 65535 0 21845 65535"s,
  }));
  const Picture picture = decode(content);
  CHECK(picture.pixels == std::vector<std::uint8_t>{0, 85, 255});
  CHECK(picture.width * picture.channels == 3);
}

TEST_CASE("pictures: a file that is cut short is refused, not padded") {
  const std::string name = GENERATE("UPPER.BMP", "progressive.jpg", "turned.jpg", "alpha.png");
  const std::string whole = read_text(data(name));
  for (std::size_t length = 0; length < whole.size(); length += 13) {
    CAPTURE(name, length);
    CHECK_THROWS_AS(decode(whole.substr(0, length)), Error);
  }
}

TEST_CASE("pictures: a bad file is refused by name and cause") {
  const auto [content, cause] = GENERATE(table<std::string, std::string>({
      {"", "empty"},
      {"GIF89a", "not a JPEG, PNG, BMP, PPM or PGM"},
      {"P6 2 2 255\nabc", "cut short"},
      {"P6 2000000000 2000000000 255\nabc", "cut short"},
      {"P5 0 2 255\n", "no pixels"},
      {"P5 1 1 0\na", "maximum value 0"},
      {"P2 1 1 9\n10", "above its maximum"},
      {read_text(data("UPPER.BMP")).replace(18, 8, "\0\x50\0\0\0\x50\0\0"s), "too many"},
  }));
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(io::load_picture(folder.write("bad.png", content)),
                    contains("bad.png") && contains(cause));
}

TEST_CASE("preprocessing: resizing and cropping agree with Pillow") {
  const bool crop = GENERATE(false, true);
  const Tensor expected = load_npy(data(crop ? "cropped.npy" : "stretched.npy"));
  io::Preprocessing preprocessing;
  if (crop) preprocessing = {.crop = 0.875, .filter = io::Filter::kBicubic};
  const Tensor actual = io::picture_tensor(io::load_picture(data("noise.png")), preprocessing,
                                           {"x", DataType::kUint8, expected.shape()});
  // Pillow's weights are in fixed point, so a sum near a half may round the other way.
  CHECK(std::ranges::equal(actual.values<std::uint8_t>(), expected.values<std::uint8_t>(),
                           [](int a, int b) { return std::abs(a - b) <= 1; }));
}

TEST_CASE("preprocessing: mean, scale and order are applied in any layout") {
  const Picture colour{2, 1, 3, {10, 20, 30, 40, 50, 60}};
  const io::Preprocessing caffe{{1, 2, 3}, {1, 2, 0.5}, io::ChannelOrder::kBgr};
  const auto values = [](const Picture& picture, const io::Preprocessing& how, const Shape& shape) {
    return floats(io::picture_tensor(picture, how, {"x", DataType::kFloat32, shape}));
  };
  using Floats = std::vector<float>;
  CHECK(values(colour, {}, {1, 3, 1, 2}) == Floats{10, 40, 20, 50, 30, 60});
  CHECK(values(colour, caffe, {3, 1, 2}) == Floats{29, 59, 36, 96, 3.5, 18.5});
  CHECK(values(colour, caffe, {1, 2, 2, 3}) ==
        Floats{29, 36, 3.5, 59, 96, 18.5, 29, 36, 3.5, 59, 96, 18.5});
  CHECK(values(colour, {}, {2, 1, 1, 2}) == Floats{18, 48, 18, 48});
  CHECK(values({1, 1, 1, {7}}, caffe, {1, 3, 1, 1}) == Floats{6, 10, 2});
  CHECK_THROWS_WITH(values(colour, {}, {1, 784}), contains("'x'") && contains("1x784"));
  CHECK_THROWS_WITH(values(colour, {}, {1, 4, 8, 8}), contains("1x4x8x8"));
}

}  // namespace
}  // namespace tandem::test

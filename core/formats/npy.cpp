#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <ostream>
#include <tandem/npy.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/npy_constant.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
/// The magic, two bytes of version, and the two bytes of a version 1 header's length.
constexpr std::size_t kPreambleBytes = kMagic.size() + 4;

struct TypeCode {
  std::string_view code;
  DataType type;
};

constexpr std::array<TypeCode, 12> kTypeCodes{{
    {"f2", DataType::kFloat16},
    {"f4", DataType::kFloat32},
    {"f8", DataType::kFloat64},
    {"i1", DataType::kInt8},
    {"i2", DataType::kInt16},
    {"i4", DataType::kInt32},
    {"i8", DataType::kInt64},
    {"u1", DataType::kUint8},
    {"u2", DataType::kUint16},
    {"u4", DataType::kUint32},
    {"u8", DataType::kUint64},
    {"b1", DataType::kBool},
}};

struct Header {
  DataType type = DataType::kFloat32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  std::uint64_t data_offset = 0;

  bool operator==(const Header&) const = default;
};

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    bool has_type = false, has_order = false, has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        parse_type();
        has_type = true;
      } else if (key == "fortran_order") {
        header_.fortran_order = accept("True");
        if (!header_.fortran_order) expect("False");
        has_order = true;
      } else if (key == "shape") {
        parse_shape();
        has_shape = true;
      } else {
        damaged();
      }
      accept(",");
    }
    if (!has_type || !has_order || !has_shape) damaged();
    return header_;
  }

 private:
  [[noreturn]] static void damaged() { fail("its .npy header is damaged"); }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) damaged();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void parse_type() {
    if (accept("[")) fail("it holds records with named fields, not an array of numbers");
    std::string_view code = quoted();
    header_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    if (code.starts_with('O')) fail("it holds pickled Python objects, not an array of numbers");
    const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (known == kTypeCodes.end())
      fail("its element type '{}' is not a real number, an integer or a boolean", code);
    header_.type = known->type;
  }

  void parse_shape() {
    header_.shape.clear();
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), header_.shape.emplace_back());
      if (error != std::errc()) damaged();
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote long integers so.
      accept(",");
    }
  }

  std::string_view rest_;
  Header header_;
};

std::string read_bytes(const InputFile& file, std::uint64_t offset, std::uint64_t count) {
  if (offset + count > file.size()) fail("{}: the file is cut short", file.path().string());
  std::string bytes(count, '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Header read_header(const InputFile& file) {
  const std::string name = file.path().string();
  const std::string magic =
      read_bytes(file, 0, std::min<std::uint64_t>(file.size(), kMagic.size()));
  if (magic.starts_with("PK")) fail("{}: this is a .npz archive; save one array as .npy", name);
  if (magic != kMagic) fail("{}: this is not a .npy file", name);

  const int version = static_cast<unsigned char>(read_bytes(file, kMagic.size(), 1)[0]);
  if (version < 1 || version > 3) fail("{}: .npy version {} is not one of 1 to 3", name, version);
  const std::string length_field = read_bytes(file, kMagic.size() + 2, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  const std::uint64_t text_offset = kMagic.size() + 2 + length_field.size();
  const std::string text = read_bytes(file, text_offset, length);

  return in_context(name, [&] {
    Header header = HeaderParser(text).parse();
    header.data_offset = text_offset + length;
    const std::uint64_t needed = byte_count(header.type, header.shape);
    const std::uint64_t present = file.size() - header.data_offset;
    if (present != needed)
      fail("{} {} takes {} bytes, but the file has {} after its header", to_string(header.type),
           to_string(header.shape), needed, present);
    return header;
  });
}

void fortran_to_row_major(const Header& header, std::span<std::byte> elements) {
  const std::vector<std::byte> source(elements.begin(), elements.end());
  const std::size_t size = element_size(header.type);
  const std::size_t rank = header.shape.size();
  std::vector<std::size_t> strides(rank, size);
  for (std::size_t axis = 1; axis < rank; ++axis)
    strides[axis] = strides[axis - 1] * header.shape[axis - 1];

  Shape index(rank, 0);
  std::size_t from = 0;
  for (std::size_t to = 0; to < elements.size(); to += size) {
    std::memcpy(&elements[to], &source[from], size);
    for (std::size_t axis = rank; axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < header.shape[axis]) break;
      from -= strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

void read_elements(const InputFile& file, const Header& header, std::span<std::byte> elements) {
  file.read(header.data_offset, elements);
  if (header.big_endian) {
    const std::size_t size = element_size(header.type);
    for (std::size_t at = 0; at < elements.size(); at += size)
      std::ranges::reverse(elements.subspan(at, size));
  }
  if (header.fortran_order) fortran_to_row_major(header, elements);
  if (header.type == DataType::kBool)
    for (std::byte& value : elements) value = std::byte{value != std::byte{0}};
}

std::string format_header(DataType type, const Shape& shape) {
  std::string dimensions;
  for (const std::int64_t size : shape)
    dimensions += fmt::format("{}{}", dimensions.empty() ? "" : ", ", size);
  if (shape.size() == 1) dimensions += ',';
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  element_size(type) == 1 ? '|' : '<',
                  std::ranges::find(kTypeCodes, type, &TypeCode::type)->code, dimensions);
  // The format asks that the elements start at a multiple of 64 bytes.
  text.append(63 - (kPreambleBytes + text.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xff),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace

Tensor load_npy(const fs::path& file) {
  const InputFile input(file);
  const Header header = read_header(input);
  Tensor tensor(header.type, header.shape);
  read_elements(input, header, tensor.bytes());
  return tensor;
}

void save_npy(const fs::path& file, const Tensor& tensor) {
  const Tensor saved =
      tensor.type() == DataType::kBfloat16 ? tensor.converted(DataType::kFloat32) : tensor;
  replace_file(file, [&](std::ostream& stream) {
    stream << format_header(saved.type(), saved.shape());
    stream.write(reinterpret_cast<const char*>(saved.bytes().data()),
                 static_cast<std::streamsize>(saved.bytes().size()));
  });
}

graph::Constant io::npy_constant(const fs::path& file) {
  const InputFile opened(file);
  const Header header = read_header(opened);
  const auto modified = fs::last_write_time(file);
  return graph::Constant::stored(
      header.type, header.shape, opened.identity(), 0,
      [path = fs::absolute(file), header, modified](std::span<std::byte> destination) {
        const InputFile input(path);
        if (fs::last_write_time(path) != modified || read_header(input) != header)
          fail("{}: the file has changed since the network was built", path.string());
        read_elements(input, header, destination);
      });
}

}  // namespace tandem

#include "io/text_file.hpp"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "io/messages.hpp"

namespace tandem::io {
namespace {

bool is_utf8_text(std::string_view text) {
  try {
    // The one strict UTF-8 decoder in the standard library that is not deprecated.
    return std::filesystem::path(text).u32string().find(U'\0') == std::u32string::npos;
  } catch (const std::filesystem::filesystem_error&) {
    return false;
  }
}

std::vector<std::string> untrimmed_lines(std::string_view rest, const std::string& name) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());

  std::vector<std::string> lines;
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (!is_utf8_text(line))
      fail("{}:{}: this is not UTF-8 text; save the file as UTF-8", name, lines.size() + 1);
    lines.emplace_back(line);
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  return lines;
}

}  // namespace

std::string read_whole(const std::filesystem::path& file) {
  constexpr std::uintmax_t kMostMebibytes = 512;
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(file, error);
  if (error) fail("{}: cannot open: {}", file.string(), error.message());
  if (!is_regular_file(status)) {
    fail("{}: is {}", file.string(),
         is_directory(status) ? "a folder, not a file" : "not a regular file");
  }
  const std::uintmax_t size = std::filesystem::file_size(file, error);
  if (!error && size > kMostMebibytes << 20) {
    fail("{}: has {} bytes, and the limit for this kind of file is {} MiB", file.string(), size,
         kMostMebibytes);
  }
  std::ifstream stream(file, std::ios::binary);
  if (error || !stream)
    fail("{}: cannot open: {}", file.string(), std::generic_category().message(errno));
  std::string content(size, '\0');
  if (!stream.read(content.data(), std::ssize(content))) fail("{}: cannot read", file.string());
  return content;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || !cell.starts_with('"') || !cell.ends_with('"')) return std::string(cell);
  std::string text;
  for (std::size_t i = 1; i + 1 < cell.size(); i += cell.substr(i, 2) == "\"\"" ? 2 : 1)
    text += cell[i];
  return text;
}

std::vector<std::string> read_untrimmed_lines(const std::filesystem::path& file) {
  return untrimmed_lines(read_whole(file), file.string());
}

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  return lines_of(read_whole(file), file.string());
}

std::vector<std::string> lines_of(std::string_view text, const std::string& name) {
  std::vector<std::string> lines = untrimmed_lines(text, name);
  for (std::string& line : lines) line = std::string(trimmed(line));
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

}  // namespace tandem::io

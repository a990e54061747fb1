// The lines of a text file, however an editor saved them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::io {

/// Refuses a file that is too large to be a picture or a list.
std::string read_whole(const std::filesystem::path& file);

/// Without a byte-order mark or line endings. Throws unless the file is UTF-8.
std::vector<std::string> read_untrimmed_lines(const std::filesystem::path& file);

/// The same, also without the spaces around each line, or blank lines at the end.
std::vector<std::string> read_lines(const std::filesystem::path& file);
/// Of a file that is already read, and has this name.
std::vector<std::string> lines_of(std::string_view text, const std::string& name);

std::string_view trimmed(std::string_view text);

/// Takes off the quotes that a spreadsheet puts around a cell, and undoubles those within it.
std::string unquoted(std::string_view cell);

}  // namespace tandem::io

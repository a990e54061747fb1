// For a program that shares Tandem's log, its way of writing files, or its notation for cores.
#pragma once

#include <filesystem>
#include <string_view>
#include <tandem/runtime.hpp>
#include <vector>

namespace tandem {

/// Adds a line to Tandem's log, unless set_log_level hides it.
TANDEM_API void write_log(LogLevel level, std::string_view message);

/// Readers see the old file or the whole new one. Tandem writes all its own files this way.
TANDEM_API void write_file(const std::filesystem::path& file, std::string_view content);
/// For a process that a signal is about to end: removes the files that are half written. Any later
/// write waits for ever.
TANDEM_API void discard_unfinished_files();

/// Where the plugins that come with Tandem are: lib/tandem in the installed tree.
TANDEM_API std::filesystem::path plugin_folder();

/// From "0-3,6", as taskset takes it, for Config::core_groups.
TANDEM_API std::vector<unsigned> core_numbers(std::string_view text);

}  // namespace tandem

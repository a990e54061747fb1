// Checking a shared library's file before the system's loader maps it.
#pragma once

#include <filesystem>

namespace tandem::backends {

/// The loader maps a library without looking at the file's length, and a page past its end is a
/// SIGBUS. This throws the cause if the file is cut short, and leaves other faults to the loader.
void require_whole_library(const std::filesystem::path& file);

}  // namespace tandem::backends

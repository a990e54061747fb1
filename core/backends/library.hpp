// Loading a plugin's file and checking its table.
#pragma once

#include <tandem/plugin.h>

#include <filesystem>
#include <string>
#include <vector>

namespace tandem::backends {

/// Gives a copy of the table in which entries that the plugin lacks are null. The library stays
/// loaded for good. Throws with the cause; the caller names the file.
TandemPluginApi load_library(const std::filesystem::path& file);

/// The same for the plugins that are linked into this library or program.
std::vector<TandemPluginApi> linked_plugins();

/// The linker's hash of the loaded library or program that holds this address; empty if it has
/// none.
std::string build_id(const void* address);

/// The library or program that this code is in.
std::filesystem::path own_file();

/// lib/tandem in the tree that this code runs from.
std::filesystem::path installed_plugin_folder();

}  // namespace tandem::backends

// The way into this folder: a backends::Isolator.
#pragma once

#include "backends/isolated_plugin.hpp"

namespace tandem::isolation {

std::shared_ptr<const backends::IsolatedPlugin> isolate(
    const std::filesystem::path& file, const std::map<std::string, PluginConfig>& settings);

}  // namespace tandem::isolation

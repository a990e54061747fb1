// Takes the place of this whole folder in a build without isolation.
#include "isolation/isolate.hpp"

namespace tandem::isolation {

std::shared_ptr<const backends::IsolatedPlugin> isolate(
    const std::filesystem::path& /*file*/,
    const std::map<std::string, PluginConfig>& /*settings*/) {
  throw Error("no plugin can be isolated, since Tandem was built with TANDEM_BUILD_ISOLATION off");
}

}  // namespace tandem::isolation

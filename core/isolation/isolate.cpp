#include "isolation/isolate.hpp"

#include "backends/library.hpp"
#include "backends/thread_pool.hpp"
#include "isolation/proxy.hpp"

namespace tandem::isolation {

std::shared_ptr<const backends::IsolatedPlugin> isolate(
    const std::filesystem::path& file, const std::map<std::string, PluginConfig>& settings) {
  const auto library =
      std::make_shared<Library>(inspect({backends::installed_plugin_folder() / "tandem-plugin-host",
                                         std::filesystem::absolute(file)}));
  const auto own = settings.find(library->name);
  if (own == settings.end() || !own->second.isolate) return nullptr;
  library->deadline_seconds = own->second.deadline_seconds;

  const auto plugin = std::make_shared<backends::IsolatedPlugin>();
  plugin->file = library->file;
  plugin->api = proxy_table(*library);
  // The table points into the library, which this function keeps alive.
  plugin->create = [library](const auto* options, const auto* threads, const auto* cache_folder,
                             TandemPlugin** handle, TandemText* error) {
    const Launch launch{*library, *options, threads->thread_count(), threads->cores(),
                        *cache_folder};
    return create_proxy(&launch, handle, error);
  };
  return plugin;
}

}  // namespace tandem::isolation

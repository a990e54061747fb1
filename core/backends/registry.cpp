#include "backends/registry.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "backends/disk_cache.hpp"
#include "backends/library.hpp"
#include "base/core_kinds.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

namespace fs = std::filesystem;

#ifdef __aarch64__
constexpr std::string_view kCpuPlugin = "neon";
#else
constexpr std::string_view kCpuPlugin = "x86";
#endif

DeviceInfo describe_device(const Device& device) {
  const TandemDeviceInfo& info = device.info();
  const Cores& cores = device.threads().cores();
  return {
      .name = device.name(),
      .description = info.description.text + (cores.empty() ? "" : ", cores " + cores_text(cores)),
      .kind = info.kind == TANDEM_KIND_CPU   ? "cpu"
              : info.kind == TANDEM_KIND_GPU ? "gpu"
                                             : "accelerator",
      .memory = info.memory == TANDEM_MEMORY_HOST     ? "host"
                : info.memory == TANDEM_MEMORY_SHARED ? "shared"
                                                      : "device",
      .only_when_named = device.has_flag(TANDEM_DEVICE_ONLY_WHEN_NAMED)};
}

std::size_t parse_index(const std::string& device_name) {
  const std::size_t colon = device_name.find(':');
  if (colon == std::string::npos) return 0;
  std::size_t index = 0;
  const char* const end = device_name.data() + device_name.size();
  const auto parsed = std::from_chars(device_name.data() + colon + 1, end, index);
  if (parsed.ec != std::errc{} || parsed.ptr != end) {
    fail("device '{}': write PLUGIN or PLUGIN:INDEX", device_name);
  }
  return index;
}

/// Settings under `cpu` give way to those under the plugin's own name.
std::map<std::string, PluginConfig> by_own_names(std::map<std::string, PluginConfig> plugins) {
  if (auto alias = plugins.extract("cpu")) {
    PluginConfig& own = plugins[std::string(kCpuPlugin)];
    own.enabled = own.enabled && alias.mapped().enabled;
    own.options.merge(alias.mapped().options);
    if (!own.isolate) own.deadline_seconds = alias.mapped().deadline_seconds;
    own.isolate |= alias.mapped().isolate;
  }
  for (const auto& [name, settings] : plugins) {
    if (!(settings.deadline_seconds > 0))
      fail("plugin '{}': deadline_seconds must be above 0", name);
  }
  return plugins;
}

}  // namespace

bool is_reference(const Device& device) { return device.name().starts_with("reference:"); }

Registry::Registry(const Config& config, std::shared_ptr<ThreadPool> threads, Isolator isolator)
    : threads_(std::move(threads)),
      cache_folder_{config.cache_mebibytes == 0
                        ? fs::path()
                        : config.cache_folder.value_or(default_cache_folder()),
                    std::uint64_t{config.cache_mebibytes} << 20},
      settings_(by_own_names(config.plugins)),
      isolator_(isolator) {
  for (const fs::path& file : config.plugin_files) {
    const Entry& entry = add_file(file);
    if (!entry.refusal.empty()) fail("plugin {}: {}", file.string(), entry.refusal);
  }
  for (const fs::path& folder : config.plugin_folders) add_folder(folder);
  add_own_plugins();
  for (const auto& [name, settings] : settings_) {
    if (!config.core_groups.contains(name)) configure(name, settings);
  }
  for (const auto& [name, cores] : config.core_groups) {
    in_context(fmt::format("core group '{}'", name), [&] { add_core_group(name, cores); });
  }
}

std::shared_ptr<Device> Registry::start_cpu_on(std::shared_ptr<ThreadPool> threads,
                                               std::map<std::string, std::string> options) {
  const Entry* cpu = entry_named("cpu");
  if (cpu == nullptr || !cpu->refusal.empty()) fail("needs the plugin '{}'", kCpuPlugin);
  options.insert(cpu->options.begin(), cpu->options.end());
  return Device::start_plugin(cpu->api, options, std::move(threads), cache_folder_, cpu->isolated)
      .at(0);
}

void Registry::add_core_group(const std::string& name, Cores cores) {
  if (name.empty() || name.find_first_of(":,= ") != std::string::npos) {
    fail("the name must be one word without ':', ',' or '='");
  }
  if (name == "host" || entry_named(name) != nullptr) fail("the name is taken");
  std::ranges::sort(cores);
  cores.erase(std::ranges::unique(cores).begin(), cores.end());
  if (cores.empty()) fail("has no cores");
  if (const Cores allowed = allowed_cores(); !std::ranges::includes(allowed, cores)) {
    fail("has cores {}, but the process may use only {}", cores_text(cores), cores_text(allowed));
  }
  std::size_t total = cores.size();
  for (const auto& other : core_groups_) {
    const Cores& taken = other->threads().cores();
    if (std::ranges::find_first_of(cores, taken) != cores.end()) {
      fail("shares a core with '{}'", other->name());
    }
    total += taken.size();
  }
  if (total > usable_cores()) {
    fail("brings the groups to {} cores, but the container allows {}", total, usable_cores());
  }
  const PluginConfig own = settings_.contains(name) ? settings_.at(name) : PluginConfig();
  if (!own.enabled || own.isolate) fail("of a plugin's settings, a group takes only the options");
  core_groups_.push_back(start_cpu_on(std::make_shared<ThreadPool>(cores), own.options));
  core_groups_.back()->rename(name);
}

const std::vector<std::shared_ptr<Device>>& Registry::kinds_of_cores() {
  if (kinds_of_cores_) return *kinds_of_cores_;
  std::vector<std::shared_ptr<Device>> groups;
  const Cores allowed = allowed_cores();
  // Under a container's limit, a thread on each core would be throttled.
  const bool may_group = core_groups_.empty() && allowed.size() <= usable_cores();
  const CoreKinds kinds = may_group ? core_kinds(allowed) : CoreKinds();
  for (const auto& [name, cores] :
       {std::pair("big", kinds.big), std::pair("little", kinds.little)}) {
    if (cores.empty() || entry_named(name) != nullptr) continue;
    groups.push_back(start_cpu_on(std::make_shared<ThreadPool>(cores)));
    groups.back()->rename(name);
  }
  return kinds_of_cores_.emplace(std::move(groups));
}

std::shared_ptr<Device> Registry::leaving_cores(const std::shared_ptr<Device>& device,
                                                unsigned cores) {
  const unsigned threads = std::max(usable_cores(), cores + 1) - cores;
  if (device->name() != fmt::format("{}:0", kCpuPlugin) || threads >= threads_->thread_count()) {
    return device;
  }
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Device>& smaller = cpu_by_threads_[threads];
  if (!smaller) smaller = start_cpu_on(std::make_shared<ThreadPool>(threads));
  return smaller;
}

// Loading a file runs its code, and only the file knows its name. So once any plugin is isolated,
// a child asks each for its name first.
void Registry::load(Entry& entry) const {
  if (std::ranges::any_of(settings_, [](const auto& plugin) { return plugin.second.isolate; })) {
    if (isolator_ == nullptr) fail("cannot be isolated by this host");
    entry.isolated = isolator_(entry.file, settings_);
  }
  entry.api = entry.isolated ? entry.isolated->api : load_library(entry.file);
}

std::vector<std::shared_ptr<Device>> Registry::start(const Entry& entry,
                                                     std::shared_ptr<ThreadPool> threads) const {
  return Device::start_plugin(entry.api, entry.options, std::move(threads), cache_folder_,
                              entry.isolated);
}

Registry::Entry& Registry::add_file(const fs::path& file) {
  std::error_code absent;
  for (Entry& entry : entries_) {
    if (fs::equivalent(entry.file, file, absent)) return entry;
  }
  return add({.file = file});
}

Registry::Entry& Registry::add(Entry entry) {
  try {
    if (!entry.is_linked) load(entry);
    if (const Entry* earlier = entry_named(entry.api.name)) {
      entry.refusal =
          fmt::format("{} came first with the name '{}'", earlier->file.string(), entry.api.name);
      entry.disabled = true;
    }
    entry.name = entry.api.name;
  } catch (const Error& error) {
    entry.refusal = error.what();
  }
  return entries_.emplace_back(std::move(entry));
}

void Registry::add_folder(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& item : fs::directory_iterator(folder, error)) {
    if (item.path().extension() == ".so") files.push_back(item.path());
  }
  if (error) fail("plugin folder {}: {}", folder.string(), error.message());
  std::ranges::sort(files);
  for (const fs::path& file : files) add_file(file);
}

void Registry::add_own_plugins() {
  const std::vector<TandemPluginApi> linked = linked_plugins();
  for (const TandemPluginApi& api : linked)
    add({.file = own_file(), .api = api, .is_linked = true});
  // A library with its plugins inside is shipped alone.
  std::error_code absent;
  if (linked.empty() || fs::exists(installed_plugin_folder(), absent))
    add_folder(installed_plugin_folder());
}

void Registry::configure(const std::string& name, const PluginConfig& settings) {
  Entry* entry = entry_named(name);
  if (entry == nullptr) {
    const std::string problem =
        fmt::format("there are settings for a plugin '{}', but {}", name, what_was_found());
    if (settings.enabled) throw Error(problem);
    log_warning(problem);
  } else if (!settings.enabled) {
    entry->disabled = true;
    entry->refusal = "the config disables it";
  } else if (settings.isolate && entry->is_linked) {
    fail("plugin '{}' cannot be isolated, since it is linked into {}", name, entry->file.string());
  } else if (!settings.options.empty()) {
    // Only the plugin can tell a wrong option, so it starts now even if it goes unused.
    entry->options = settings.options;
    try {
      entry->devices = start(*entry, threads_);
    } catch (const DeviceFailure& failure) {
      // A driver that cannot load is no fault of the settings, and matters only to its devices.
      if (failure.status != TANDEM_UNSUPPORTED) throw;
      entry->refusal = failure.what();
    }
  }
}

Registry::Entry* Registry::entry_named(std::string_view name) {
  const auto found = std::ranges::find(entries_, name == "cpu" ? kCpuPlugin : name, &Entry::name);
  return name.empty() || found == entries_.end() ? nullptr : &*found;
}

std::string Registry::what_was_found() const {
  std::vector<std::string> names;
  std::string refused;
  for (const Entry& entry : entries_) {
    if (entry.name.empty()) {
      refused += fmt::format("; {} {}", entry.file.string(), entry.refusal);
    } else {
      names.push_back(entry.name);
    }
  }
  return fmt::format("the plugins found are: {}{}", join(names), refused);
}

const std::vector<std::shared_ptr<Device>>& Registry::devices_of(Entry& entry) {
  if (entry.devices) return *entry.devices;
  entry.devices.emplace();
  if (!entry.refusal.empty()) return *entry.devices;
  try {
    entry.devices = start(entry, threads_);
  } catch (const Error& error) {
    entry.refusal = error.what();
  }
  return *entry.devices;
}

std::vector<PluginInfo> Registry::describe() {
  const std::lock_guard lock(mutex_);
  std::vector<PluginInfo> plugins;
  for (Entry& entry : entries_) {
    PluginInfo info{entry.file, entry.name, entry.name.empty() ? "" : entry.api.version};
    for (const auto& device : devices_of(entry)) info.devices.push_back(describe_device(*device));
    if (&entry == entry_named("cpu")) {
      for (const auto& group : core_groups_) info.devices.push_back(describe_device(*group));
    }
    if (&entry == entry_named("cpu") && entry.refusal.empty()) {
      for (const auto& group : kinds_of_cores())
        info.devices.emplace_back(describe_device(*group)).only_when_named = true;
    }
    info.refusal = entry.refusal;
    plugins.push_back(std::move(info));
  }
  return plugins;
}

std::shared_ptr<Device> Registry::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  for (const auto& group : core_groups_) {
    if (group->name() == name) return group;
  }
  if ((name == "big" || name == "little") && entry_named(name) == nullptr) {
    for (const auto& group : kinds_of_cores()) {
      if (group->name() == name) return group;
    }
    fail("device '{}' is not available: {}", name,
         core_groups_.empty() ? "the cores that this process may use in full are alike"
                              : "the config has core groups, and none of that name");
  }
  const std::size_t index = parse_index(name);
  Entry* entry = entry_named(name.substr(0, name.find(':')));
  if (entry == nullptr) fail("device '{}' has no plugin; {}", name, what_was_found());
  const auto& devices = devices_of(*entry);
  if (!entry->refusal.empty()) fail("device '{}' is not available: {}", name, entry->refusal);
  if (index >= devices.size()) {
    fail("device '{}' is not available: the plugin found {} device(s)", name, devices.size());
  }
  return devices[index];
}

std::vector<std::shared_ptr<Device>> Registry::default_devices() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Device>> devices = core_groups_;
  for (Entry& entry : entries_) {
    if (!core_groups_.empty() && &entry == entry_named("cpu")) continue;
    for (const auto& device : devices_of(entry)) {
      if (is_reference(*device) || !device->has_flag(TANDEM_DEVICE_ONLY_WHEN_NAMED)) {
        devices.push_back(device);
      }
    }
    if (!entry.refusal.empty() && !entry.disabled && !std::exchange(entry.was_reported, true)) {
      log_warning(fmt::format("going on without {}: {}", entry.file.string(), entry.refusal));
    }
  }
  std::ranges::stable_sort(devices, std::greater{}, [](const auto& device) {
    return is_reference(*device) ? -1 : device->info().kind;
  });
  return devices;
}

}  // namespace tandem::backends

#include "gpu/device_list.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <set>
#include <sstream>
#include <string_view>
#include <utility>

namespace tandem::gpu {
namespace {

using DeviceInfos = std::vector<sdk::DeviceInfo>;

constexpr std::string_view kNoDevices = "none";

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

std::set<std::string> names_in(const std::string& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    names.insert(entry.path().filename());
  return names;
}

std::string stamp_of(const std::string& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return file + ' ' + std::to_string(status.st_ctim.tv_sec) + '.' +
         std::to_string(status.st_ctim.tv_nsec) + '\n';
}

/// All that decides which drivers load and what they find. Empty if the machine may have a GPU, or
/// if the user steers the drivers.
std::string describe_surroundings() {
  std::string text;
  for (char** next = environ; next != nullptr && *next != nullptr; ++next) {
    if (starts_with_any(*next, {"LD_LIBRARY_PATH=", "LP_", "GALLIUM_", "VK_INSTANCE_LAYERS="})) {
      text.append(*next) += '\n';
    } else if (starts_with_any(
                   *next, {"OCL", "OPENCL_", "POCL_", "RUSTICL_", "VK_", "MESA_", "LD_PRELOAD="})) {
      return {};
    }
  }
  for (const std::string& name : names_in("/dev")) {
    if (starts_with_any(name, {"dri", "nvidia", "nvhost", "nvgpu", "kfd", "dxg", "mali", "kgsl",
                               "galcore", "pvr", "accel"}))
      return {};
    text += name + ' ';
  }
  // Installing or upgrading any library renews this file.
  text += stamp_of("/etc/ld.so.cache");
  std::string bases = "/etc:/etc/xdg:/usr/local/etc:/usr/local/share:/usr/share";
  if (const char* home = std::getenv("HOME"))
    bases.append(":").append(home).append("/.config:").append(home).append("/.local/share");
  for (const char* name :
       {"XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "XDG_DATA_DIRS"}) {
    if (const char* further = std::getenv(name)) bases.append(":").append(further);
  }
  std::istringstream list(bases);
  for (std::string base; std::getline(list, base, ':');) {
    for (const char* below : {"/OpenCL/vendors/", "/vulkan/icd.d/"}) {
      const std::string folder = base + below;
      for (const std::string& name : names_in(folder)) text += stamp_of(folder + name);
    }
  }
  return text;
}

std::string list_text(const DeviceInfos& devices) {
  std::ostringstream text;
  for (const sdk::DeviceInfo& device : devices) {
    text << std::quoted(device.description) << ' ' << std::quoted(device.hardware) << ' '
         << device.kind << ' ' << device.memory << ' ' << device.flags << '\n';
  }
  return text.str();
}

DeviceInfos parse_list(const std::string& entry) {
  DeviceInfos devices;
  std::istringstream text(entry);
  for (sdk::DeviceInfo device; text >> std::quoted(device.description) >>
                               std::quoted(device.hardware) >> device.kind >> device.memory >>
                               device.flags;)
    devices.push_back(device);
  return devices;
}

/// Passes messages on, and notes whether any was a warning.
struct WatchedLog {
  explicit WatchedLog(const sdk::Host& real) : host(real) {
    abi.host_data = this;
    abi.log = [](const TandemHost* self, std::int32_t level, const char* message) {
      auto& log = *static_cast<WatchedLog*>(self->host_data);
      log.has_warned |= level >= TANDEM_LOG_WARNING;
      log.host.log(level, message);
    };
  }

  sdk::Host host;
  TandemHost abi{.size = sizeof(TandemHost)};
  bool has_warned = false;
};

}  // namespace

DeviceList::DeviceList(const sdk::Host& host, bool use_cache, const std::string& settings,
                       Search search)
    : host_(host), search_(std::move(search)), key_(use_cache ? describe_surroundings() : "") {
  if (!key_.empty()) key_ += "devices 1 " + settings;
}

const DeviceInfos& DeviceList::devices() {
  const std::string entry = key_.empty() ? "" : host_.cache_load(key_).value_or("");
  has_searched_ = entry.empty();
  return listed_ = has_searched_ ? search_and_remember() : parse_list(entry);
}

void DeviceList::start_drivers() {
  const std::lock_guard lock(mutex_);
  if (!has_searched_) {
    const auto is_alike = [](const sdk::DeviceInfo& a, const sdk::DeviceInfo& b) {
      return a.kind == b.kind && a.memory == b.memory && a.flags == b.flags;
    };
    was_wrong_ = !std::ranges::equal(search_and_remember(), listed_, is_alike);
    has_searched_ = true;
  }
  if (was_wrong_)
    throw sdk::Failure(TANDEM_DEVICE_LOST,
                       "its drivers have changed since they were listed; try again");
}

// An empty entry stands for a list that must not be remembered.
DeviceInfos DeviceList::search_and_remember() {
  const auto remember = [&](const std::string& entry) {
    if (!key_.empty() && host_.cache_load(key_).value_or("") != entry)
      host_.cache_store(key_, entry);
  };
  WatchedLog log(host_);
  DeviceInfos found;
  try {
    found = search_(sdk::Host(log.abi));
  } catch (...) {
    remember("");
    throw;
  }
  const bool are_emulated = std::ranges::all_of(found, [](const sdk::DeviceInfo& device) {
    return (device.flags & TANDEM_DEVICE_ONLY_WHEN_NAMED) != 0;
  });
  remember(log.has_warned || !are_emulated ? ""
           : found.empty()                 ? std::string(kNoDevices)
                                           : list_text(found));
  return found;
}

}  // namespace tandem::gpu

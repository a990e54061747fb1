#include <charconv>
#include <cstdlib>
#include <tandem/config.hpp>
#include <tandem/npy.hpp>

#include "base/cores.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "config/toml_file.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kFormatVersion = 1;

class ConfigReader : backends::TomlFile {
 public:
  explicit ConfigReader(const fs::path& file)
      : TomlFile(file.string(), read_file(file), kFormatVersion),
        folder_(fs::absolute(file).parent_path()) {}

  Config read() const {
    allow_keys(root(), {"version",          "plugin_folders",   "plugin_files",  "plugins",
                        "core_groups",      "devices",          "pins",          "goal",
                        "planning_seconds", "plan_file",        "max_in_flight", "threads",
                        "precision",        "layer_precisions", "fallback",      "cache_folder",
                        "cache_mebibytes",  "dimensions",       "memory",        "adapt",
                        "max_error",        "samples"});
    Config config;
    read_devices(config);
    read_settings(config);
    for (const auto& [name, item] : table_at(root(), "dimensions"))
      config.dimensions[std::string(name)] = range(item);
    for (const auto& [name, item] : table_at(root(), "memory"))
      limit_memory(config, std::string(name), item);
    for (const toml::node& item : list_at(root(), "samples"))
      config.samples.push_back(sample(item));
    return config;
  }

 private:
  void read_devices(Config& config) const {
    for (const toml::node& item : list_at(root(), "plugin_folders")) {
      config.plugin_folders.push_back(path(item, "a plugin folder"));
    }
    for (const toml::node& item : list_at(root(), "plugin_files")) {
      config.plugin_files.push_back(path(item, "a plugin file"));
    }
    for (const auto& [name, item] : table_at(root(), "plugins")) {
      config.plugins[std::string(name)] = plugin(item);
    }
    for (const auto& [name, item] : table_at(root(), "core_groups")) {
      config.core_groups[std::string(name)] = cores(item);
    }
    for (const toml::node& item : list_at(root(), "devices")) {
      config.devices.push_back(text(item, "a device"));
    }
    for (const toml::node& item : list_at(root(), "pins")) config.pins.push_back(pin(item));
  }

  void read_settings(Config& config) const {
    for (const auto& [key, item] : root()) {
      const std::string role = fmt::format("'{}'", key.str());
      if (key == "goal") {
        config.goal = static_cast<Goal>(choice(item, role, {"latency", "throughput", "listed"}));
      } else if (key == "precision") {
        config.precision = precision(item, role);
      } else if (key == "layer_precisions") {
        for (const toml::node& rule : list_at(root(), key))
          config.layer_precisions.push_back(layer_precision(rule));
      } else if (key == "fallback") {
        config.fallback = flag(item, role);
      } else if (key == "adapt") {
        config.adapt = flag(item, role);
      } else if (key == "max_error") {
        config.max_error = amount(item, role);
      } else if (key == "planning_seconds") {
        config.planning_seconds = amount(item, role);
      } else if (key == "plan_file") {
        config.plan_file = path(item, role);
      } else if (key == "max_in_flight") {
        config.max_in_flight = count(item, role);
      } else if (key == "threads") {
        config.threads = count(item, role);
      } else if (key == "cache_folder") {
        config.cache_folder = text(item, role).empty() ? fs::path() : path(item, role);
      } else if (key == "cache_mebibytes") {
        config.cache_mebibytes = count(item, role);
      }
    }
  }

  fs::path path(const toml::node& item, std::string_view role) const {
    const std::string written = text(item, role);
    const char* home = std::getenv("HOME");
    if (written.starts_with("~/") && home != nullptr) return fs::path(home) / written.substr(2);
    return folder_ / written;
  }

  Cores cores(const toml::node& item) const {
    Cores listed;
    if (const toml::array* numbers = item.as_array()) {
      for (const toml::node& number : *numbers) listed.push_back(count(number, "a core"));
      return listed;
    }
    const std::string written = text(item, "a core group that is no list");
    try {
      return parse_cores(written);
    } catch (const Error& error) {
      reject(item, error.what());
    }
  }

  void limit_memory(Config& config, const std::string& device, const toml::node& item) const {
    const std::string size = item.is_integer() ? option(item) : text(item, "a limit on memory");
    try {
      config.limit_memory(device, size);
    } catch (const Error& error) {
      reject(item, error.what());
    }
  }

  std::vector<Tensor> sample(const toml::node& item) const {
    const toml::array* files = item.as_array();
    if (files == nullptr) return {load_npy(path(item, "a sample that is no list"))};
    std::vector<Tensor> inputs;
    for (const toml::node& file : *files) inputs.push_back(load_npy(path(file, "a sample's file")));
    return inputs;
  }

  DimensionRange range(const toml::node& item) const {
    const toml::array* ends = item.as_array();
    if (item.is_integer()) return {count(item, "a size"), count(item, "a size")};
    if (ends == nullptr || ends->size() != 2)
      reject(item, "a dimension must be a size, or a range as in [1, 512]");
    const DimensionRange sizes{count((*ends)[0], "a size"), count((*ends)[1], "a size")};
    if (sizes.max < sizes.min) reject(item, "the smaller end of a range comes first");
    return sizes;
  }

  Pin pin(const toml::node& item) const {
    const toml::table& fields = table(item, "a pin");
    allow_keys(fields, {"layers", "device"});
    if (fields.size() != 2) reject(item, "a pin needs both 'layers' and 'device'");
    return {text(*fields.get("layers"), "'layers'"), text(*fields.get("device"), "'device'")};
  }

  Precision precision(const toml::node& item, std::string_view role) const {
    return static_cast<Precision>(choice(item, role, {"f32", "f16", "bf16"}));
  }

  LayerPrecision layer_precision(const toml::node& item) const {
    const toml::table& fields = table(item, "a layer precision");
    allow_keys(fields, {"layers", "precision"});
    if (fields.size() != 2) reject(item, "a layer precision needs both 'layers' and 'precision'");
    return {text(*fields.get("layers"), "'layers'"),
            precision(*fields.get("precision"), "'precision'")};
  }

  bool flag(const toml::node& item, std::string_view role) const {
    if (!item.is_boolean()) reject(item, fmt::format("{} must be true or false", role));
    return item.as_boolean()->get();
  }

  PluginConfig plugin(const toml::node& item) const {
    const toml::table& fields = table(item, "a plugin's entry");
    allow_keys(fields, {"enabled", "options", "isolate", "deadline_seconds"});
    PluginConfig settings;
    if (const toml::node* enabled = fields.get("enabled"))
      settings.enabled = flag(*enabled, "'enabled'");
    if (const toml::node* isolate = fields.get("isolate"))
      settings.isolate = flag(*isolate, "'isolate'");
    if (const toml::node* deadline = fields.get("deadline_seconds")) {
      settings.deadline_seconds = amount(*deadline, "'deadline_seconds'");
    }
    for (const auto& [name, value] : table_at(fields, "options")) {
      settings.options[std::string(name)] = option(value);
    }
    return settings;
  }

  std::string option(const toml::node& item) const {
    if (const auto* truth = item.as_boolean()) return truth->get() ? "true" : "false";
    if (const auto* number = item.as_integer()) return std::to_string(number->get());
    if (const auto* number = item.as_floating_point()) return fmt::format("{}", number->get());
    return text(item, "an option that is no number or flag");
  }

  fs::path folder_;
};

}  // namespace

void Config::limit_memory(const std::string& device, const std::string& size) {
  constexpr std::string_view kUnits = "KMG";
  constexpr double kTooMany = 0x1p63;
  const std::size_t unit = size.empty() ? std::string_view::npos : kUnits.find(size.back());
  const bool has_unit = unit != std::string_view::npos;
  const char* const end = size.data() + size.size() - (has_unit ? 1 : 0);
  double bytes = 0;
  const auto parsed = std::from_chars(size.data(), end, bytes, std::chars_format::fixed);
  if (has_unit) bytes *= static_cast<double>(1024 << (10 * unit));
  if (parsed.ec != std::errc() || parsed.ptr != end || !(bytes >= 0 && bytes < kTooMany))
    fail("expected a size such as 512M or 1.5G, but found '{}'", size);
  memory[device] = static_cast<std::uint64_t>(bytes);
}

Config Config::load(const fs::path& toml_file) { return ConfigReader(toml_file).read(); }

}  // namespace tandem

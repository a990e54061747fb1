#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>
#include <tandem/config.hpp>

#include "base/fail.hpp"
#include "base/file.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kFormatVersion = 1;

class ConfigReader {
 public:
  explicit ConfigReader(fs::path file) : file_(std::move(file)) {}

  Config read() const {
    const toml::table root = parse();
    check_version(root);
    allow_keys(root, {"version", "plugin_folders", "plugin_files", "plugins", "devices", "pins",
                      "threads", "precision", "cache_folder"});
    Config config;
    for (const toml::node& item : list(root, "plugin_folders")) {
      config.plugin_folders.push_back(path(item, "a plugin folder"));
    }
    for (const toml::node& item : list(root, "plugin_files")) {
      config.plugin_files.push_back(path(item, "a plugin file"));
    }
    for (const toml::node& item : list(root, "devices")) {
      config.devices.push_back(text(item, "a device"));
    }
    for (const toml::node& item : list(root, "pins")) config.pins.push_back(pin(item));
    if (const toml::node* plugins = root.get("plugins")) {
      for (const auto& [name, item] : table(*plugins, "'plugins'")) {
        config.plugins[std::string(name)] = plugin(item);
      }
    }
    if (const toml::node* item = root.get("threads")) config.threads = threads(*item);
    if (const toml::node* item = root.get("precision")) config.precision = precision(*item);
    if (const toml::node* item = root.get("cache_folder")) {
      const bool is_off = text(*item, "'cache_folder'").empty();
      config.cache_folder = is_off ? fs::path() : path(*item, "'cache_folder'");
    }
    return config;
  }

 private:
  [[noreturn]] void reject(const toml::source_region& place, std::string_view cause) const {
    fail("{}:{}: {}", file_.string(), place.begin.line, cause);
  }

  toml::table parse() const {
    try {
      return toml::parse(read_file(file_));
    } catch (const toml::parse_error& error) {
      reject(error.source(), fmt::format("is not TOML in UTF-8: {}", error.description()));
    }
  }

  void check_version(const toml::table& root) const {
    const toml::node* version = root.get("version");
    if (version == nullptr) {
      fail("{}: must begin with the line 'version = {}'", file_.string(), kFormatVersion);
    }
    if (version->value_exact<std::int64_t>() != kFormatVersion) {
      reject(version->source(), fmt::format("this Tandem reads only version = {}", kFormatVersion));
    }
  }

  void allow_keys(const toml::table& table, std::initializer_list<std::string_view> known) const {
    for (const auto& [key, item] : table) {
      if (std::ranges::find(known, key.str()) != known.end()) continue;
      reject(key.source(),
             fmt::format("unknown key '{}'; the keys here are: {}", key.str(), join(known)));
    }
  }

  const toml::table& table(const toml::node& item, std::string_view role) const {
    if (!item.is_table()) reject(item.source(), fmt::format("{} must be a table", role));
    return *item.as_table();
  }

  const toml::array& list(const toml::table& table, std::string_view key) const {
    const toml::node* item = table.get(key);
    if (item == nullptr) return no_items_;
    if (!item->is_array()) reject(item->source(), fmt::format("'{}' must be a list", key));
    return *item->as_array();
  }

  std::string text(const toml::node& item, std::string_view role) const {
    if (!item.is_string()) reject(item.source(), fmt::format("{} must be text in quotes", role));
    return item.as_string()->get();
  }

  fs::path path(const toml::node& item, std::string_view role) const {
    const std::string written = text(item, role);
    const char* home = std::getenv("HOME");
    if (written.starts_with("~/") && home != nullptr) return fs::path(home) / written.substr(2);
    return fs::absolute(file_).parent_path() / written;
  }

  Pin pin(const toml::node& item) const {
    const toml::table& fields = table(item, "a pin");
    allow_keys(fields, {"layers", "device"});
    if (fields.size() != 2) reject(item.source(), "a pin needs both 'layers' and 'device'");
    return {text(*fields.get("layers"), "'layers'"), text(*fields.get("device"), "'device'")};
  }

  PluginConfig plugin(const toml::node& item) const {
    const toml::table& fields = table(item, "a plugin's entry");
    allow_keys(fields, {"enabled", "options"});
    PluginConfig settings;
    if (const toml::node* enabled = fields.get("enabled")) {
      if (!enabled->is_boolean()) reject(enabled->source(), "'enabled' must be true or false");
      settings.enabled = enabled->as_boolean()->get();
    }
    if (const toml::node* options = fields.get("options")) {
      for (const auto& [name, value] : table(*options, "'options'")) {
        settings.options[std::string(name)] = option(value);
      }
    }
    return settings;
  }

  std::string option(const toml::node& item) const {
    if (const auto* flag = item.as_boolean()) return flag->get() ? "true" : "false";
    if (const auto* number = item.as_integer()) return std::to_string(number->get());
    if (const auto* number = item.as_floating_point()) return fmt::format("{}", number->get());
    return text(item, "an option that is no number or flag");
  }

  unsigned threads(const toml::node& item) const {
    const auto count = item.is_integer() ? item.value<unsigned>() : std::nullopt;
    if (!count) reject(item.source(), "'threads' must be a whole number; 0 means all cores");
    return *count;
  }

  Precision precision(const toml::node& item) const {
    const std::string name = text(item, "'precision'");
    if (name == "f32") return Precision::kFloat32;
    if (name == "f16") return Precision::kFloat16;
    if (name == "bf16") return Precision::kBfloat16;
    reject(item.source(), fmt::format("'precision' is '{}', but must be f32, f16 or bf16", name));
  }

  fs::path file_;
  toml::array no_items_;
};

}  // namespace

Config Config::load(const fs::path& toml_file) { return ConfigReader(toml_file).read(); }

}  // namespace tandem

#include "backends/library.hpp"

#include <link.h>

#define BOOST_DLL_USE_STD_FS
#include <algorithm>
#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <cstring>
#include <functional>
#include <span>
#include <string_view>

#include "backends/library_file.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"

namespace tandem::backends {

// The linker marks both ends of the section that cmake/LinkedPlugins.cmake fills, if there is one.
using PluginEntry = decltype(&tandem_plugin_entry);
[[gnu::weak, gnu::visibility("hidden")]] extern const PluginEntry first_linked_entry[] asm(
    "__start_tandem_plugins");
[[gnu::weak, gnu::visibility("hidden")]] extern const PluginEntry linked_entries_end[] asm(
    "__stop_tandem_plugins");

namespace {

namespace dll = boost::dll;

constexpr const char* kEntry = "tandem_plugin_entry";
constexpr std::size_t kSmallestTable = offsetof(TandemPluginApi, get_extension) + sizeof(void*);

dll::shared_library open_library(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) fail("there is no such file");
  require_whole_library(file);
  // Immediate binding finds a missing symbol now, not in a run; workers may outlive an unloading.
  const auto mode = static_cast<dll::load_mode::type>(RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  std::error_code error;
  dll::shared_library library(std::filesystem::absolute(file), error, mode);
  if (!error) return library;
  const char* cause = dlerror();
  fail("cannot be loaded: {}", cause != nullptr ? cause : error.message());
}

void check_table(const TandemPluginApi& api) {
  const std::string_view name = api.name != nullptr ? api.name : "";
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string_view::npos) {
    fail("its name '{}' must be lower-case letters, digits, '_' and '-'", name);
  }
  if (name == "cpu" || name == "host") fail("the name '{}' is reserved", name);
  const auto require = [](auto entry, const char* field) {
    if (entry == nullptr) fail("its table lacks '{}'", field);
  };
  require(api.version, "version");
  require(api.create, "create");
  require(api.destroy, "destroy");
  require(api.count_devices, "count_devices");
  require(api.describe_device, "describe_device");
  require(api.query, "query");
  require(api.open_device, "open_device");
  require(api.close_device, "close_device");
  require(api.compile, "compile");
  require(api.destroy_program, "destroy_program");
  require(api.create_instance, "create_instance");
  require(api.destroy_instance, "destroy_instance");
  require(api.run, "run");
  if (api.create_queue != nullptr) {
    require(api.destroy_queue, "destroy_queue");
    require(api.signal, "signal");
    require(api.wait, "wait");
  }
}

std::string build_id_among(const dl_phdr_info& module, const ElfW(Phdr) & notes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* start = reinterpret_cast<const std::byte*>(module.dlpi_addr + notes.p_vaddr);
  const auto aligned = [step = std::max<std::size_t>(notes.p_align, 4)](std::size_t offset) {
    return (offset + step - 1) / step * step;
  };
  ElfW(Nhdr) note{};
  for (std::size_t offset = 0; offset + sizeof note <= notes.p_memsz;) {
    std::memcpy(&note, start + offset, sizeof note);
    const std::size_t content = aligned(offset + sizeof note + note.n_namesz);
    if (content + note.n_descsz > notes.p_memsz) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(start + offset + sizeof note, ELF_NOTE_GNU, note.n_namesz) == 0)
      return digest({start + content, note.n_descsz});
    offset = aligned(content + note.n_descsz);
  }
  return {};
}

/// Calls `use` with the loaded library or program that holds this address.
void with_module_at(const void* address, std::function<void(const dl_phdr_info&)> use) {
  struct Search {
    std::uintptr_t address;
    std::function<void(const dl_phdr_info&)> use;
  } search{reinterpret_cast<std::uintptr_t>(address), std::move(use)};
  const auto visit = [](dl_phdr_info* module, std::size_t /*size*/, void* context) {
    const Search& wanted = *static_cast<Search*>(context);
    const auto holds_it = [&](const auto& segment) {
      return segment.p_type == PT_LOAD &&
             wanted.address - (module->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
    };
    if (std::ranges::none_of(std::span(module->dlpi_phdr, module->dlpi_phnum), holds_it)) return 0;
    wanted.use(*module);
    return 1;
  };
  dl_iterate_phdr(visit, &search);
}

TandemPluginApi checked_copy(const TandemPluginApi* table) {
  if (table == nullptr) fail("{} gave no table", kEntry);
  if (TANDEM_HAS_FIELD(TandemPluginApi, table, abi_minor) && table->abi_major != TANDEM_ABI_MAJOR) {
    fail("was built for ABI {}.{}, but this runtime has ABI {}.{}", table->abi_major,
         table->abi_minor, TANDEM_ABI_MAJOR, TANDEM_ABI_MINOR);
  }
  if (table->size < kSmallestTable) {
    fail("its table is too short: {} bytes, where ABI {}.0 has {}", table->size, TANDEM_ABI_MAJOR,
         kSmallestTable);
  }
  TandemPluginApi api{};
  std::memcpy(&api, table, std::min<std::size_t>(table->size, sizeof api));
  check_table(api);
  return api;
}

}  // namespace

std::string build_id(const void* address) {
  std::string id;
  with_module_at(address, [&](const dl_phdr_info& module) {
    for (const auto& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type == PT_NOTE) id += build_id_among(module, segment);
    }
  });
  return id;
}

TandemPluginApi load_library(const std::filesystem::path& file) {
  const dll::shared_library library = open_library(file);
  if (!library.has(kEntry)) fail("is not a Tandem plugin: it has no symbol {}", kEntry);
  return checked_copy(library.get<decltype(tandem_plugin_entry)>(kEntry)());
}

std::vector<TandemPluginApi> linked_plugins() {
  std::vector<TandemPluginApi> tables;
  for (const PluginEntry* entry = first_linked_entry; entry != linked_entries_end; ++entry)
    tables.push_back(in_context("a linked plugin", [&] { return checked_copy((*entry)()); }));
  return tables;
}

std::filesystem::path own_file() {
  // The loader gives a program no name.
  std::filesystem::path library;
  with_module_at(kEntry, [&](const dl_phdr_info& module) { library = module.dlpi_name; });
  return library.empty() ? dll::program_location() : library;
}

std::filesystem::path installed_plugin_folder() {
  // This code is in lib/libtandem.so, or in a program in bin/.
  return std::filesystem::canonical(own_file()).parent_path().parent_path() / "lib" / "tandem";
}

}  // namespace tandem::backends

// The simulated devices, with a fault at one call of one ABI entry.
//
// Options, beside those of `sim`: `entry` (its name), `call` (from 1), `how` (fail, crash, exit,
// hang, or race with the next call) and `witness`: a file that is made when the fault happens, and
// keeps it from happening again.

#include <dlfcn.h>
#include <fcntl.h>
#include <tandem/plugin.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace {

TandemPluginApi inner;
std::map<std::string, std::string> settings;
std::atomic<int> calls;
int unguarded_count;

/// Whether the call is to fail; for the other faults this does not return.
bool strikes(const char* entry) {
  if (settings.at("entry") != entry) return false;
  const std::string& how = settings.at("how");
  if (how == "race") return ++unguarded_count < 0;
  if (std::to_string(++calls) != settings.at("call")) return false;
  const int witness = open(settings.at("witness").c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600);
  if (witness < 0) return false;
  close(witness);
  if (how == "crash") std::raise(SIGKILL);  // A sanitizer would catch SIGSEGV.
  if (how == "exit") _exit(3);
  while (how == "hang") pause();
  return true;
}

template <auto Entry>
const char* name_of = nullptr;

template <auto Entry, class Result, class... Arguments>
Result intercept(Arguments... arguments) {
  [[maybe_unused]] const bool fails = strikes(name_of<Entry>);
  if constexpr (std::is_same_v<Result, TandemStatus>) {
    if (fails) {
      std::strcpy(std::get<TandemText*>(std::tuple(arguments...))->text, "the planted fault");
      return calls % 2 == 0 ? TANDEM_FAILED : TANDEM_DEVICE_LOST;
    }
  }
  return (inner.*Entry)(arguments...);
}

TandemStatus create(const TandemHost* host, const TandemOption* const* options, std::uint32_t count,
                    TandemPlugin** plugin, TandemText* error) {
  settings = {{"entry", ""}, {"call", "1"}, {"how", "fail"}, {"witness", ""}};
  calls = 0;
  std::vector<const TandemOption*> others;
  for (std::uint32_t i = 0; i < count; ++i) {
    if (settings.contains(options[i]->name)) {
      settings[options[i]->name] = options[i]->value;
    } else {
      others.push_back(options[i]);
    }
  }
  name_of<&TandemPluginApi::create> = "create";
  return intercept<&TandemPluginApi::create, TandemStatus>(
      host, others.data(), static_cast<std::uint32_t>(others.size()), plugin, error);
}

}  // namespace

#define INTERCEPT(entry)                     \
  name_of<&TandemPluginApi::entry> = #entry; \
  api.entry = intercept<&TandemPluginApi::entry>

extern "C" const TandemPluginApi* tandem_plugin_entry() {
  static const TandemPluginApi table = [] {
    void* entry = dlsym(dlopen(SIMULATED, RTLD_NOW), "tandem_plugin_entry");
    TandemPluginApi api = inner = *reinterpret_cast<decltype(&tandem_plugin_entry)>(entry)();
    api.name = "faulty";
    api.create = create;
    INTERCEPT(destroy);
    INTERCEPT(count_devices);
    INTERCEPT(describe_device);
    INTERCEPT(query);
    INTERCEPT(open_device);
    INTERCEPT(close_device);
    INTERCEPT(compile);
    INTERCEPT(destroy_program);
    INTERCEPT(create_instance);
    INTERCEPT(destroy_instance);
    INTERCEPT(run);
    INTERCEPT(create_queue);
    INTERCEPT(destroy_queue);
    INTERCEPT(signal);
    INTERCEPT(wait);
    INTERCEPT(allocate_buffer);
    INTERCEPT(free_buffer);
    INTERCEPT(write);
    INTERCEPT(read);
    INTERCEPT(map);
    INTERCEPT(unmap);
    INTERCEPT(import_buffer);
    return api;
  }();
  return &table;
}

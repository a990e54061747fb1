/* Libraries that the loader must refuse, one for each macro. */
#include <tandem/plugin.h>

int symbol_that_nobody_defines(void);

#ifndef NO_ENTRY
const TandemPluginApi* tandem_plugin_entry(void) {
  static TandemPluginApi api = {
      .size = sizeof api, .abi_major = TANDEM_ABI_MAJOR, .name = "unloadable", .version = "1"};
#if defined(NEWER_MAJOR)
  api.abi_major = TANDEM_ABI_MAJOR + 1;
#elif defined(SHORT_TABLE)
  api.size = offsetof(TandemPluginApi, compile);
#elif defined(MISSING_SYMBOL)
  symbol_that_nobody_defines();
#endif
  return &api;
}
#endif

/* Joined to each linked plugin. The runtime finds the entry points in this section. */
const void* tandem_plugin_entry(void);

__attribute__((section("tandem_plugins"), used,
               retain)) static const void* (*const kEntry)(void) = tandem_plugin_entry;

add_custom_target(tandem_plugins)

# A plugin that does not fit the processor, or is switched off, returns from its own list.
tandem_add_subdirectories()

add_custom_target(tandem_plugins)

# The build type Check, for sanitizers and emulators, compiles quickly by optimising only here.
add_compile_options($<$<CONFIG:Check>:-O1>)

# A plugin that does not fit the processor, or is switched off, returns from its own list.
tandem_add_subdirectories()

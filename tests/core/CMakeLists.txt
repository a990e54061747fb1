add_subdirectory(plugins)
tandem_add_test(core DEPENDS core_test_plugins)

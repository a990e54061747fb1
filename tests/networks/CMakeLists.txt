if(TANDEM_BUILD_APPS)
  tandem_add_test(networks LIBRARIES tandem_networks)
endif()

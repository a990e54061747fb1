# The installed tree and the Debian package. Programs and plugins add their own install rules.
#
# The folders are always bin, lib and share, whatever the platform prefers: programs and the library
# find the plugins from their own place, which keeps the tree relocatable.

include(CMakePackageConfigHelpers)

install(TARGETS tandem tandem_c tandem_plugin_sdk tandem_plugin_common EXPORT TandemTargets
  LIBRARY DESTINATION lib ARCHIVE DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY core/include/ plugins/sdk/include/ plugins/common/include/ DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/tandem RENAME copyright)
set_target_properties(tandem_plugin_sdk PROPERTIES EXPORT_NAME plugin_sdk)
set_target_properties(tandem_plugin_common PROPERTIES EXPORT_NAME plugin_common)

# As source to copy, so that its classes are free to change.
install(DIRECTORY plugins/gpu DESTINATION share/tandem)

write_basic_package_version_file(${PROJECT_BINARY_DIR}/TandemConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(EXPORT TandemTargets NAMESPACE Tandem:: DESTINATION lib/cmake/Tandem)
install(FILES cmake/TandemConfig.cmake cmake/TandemPlugin.cmake cmake/plugin.map
  ${PROJECT_BINARY_DIR}/TandemConfigVersion.cmake DESTINATION lib/cmake/Tandem)

function(tandem_install_pkg_config package description libraries)
  configure_file(cmake/tandem.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION lib/pkgconfig)
endfunction()
tandem_install_pkg_config(tandem "${PROJECT_DESCRIPTION}" [[-L${prefix}/lib -ltandem]])
tandem_install_pkg_config(tandem-c "The C API of Tandem" [[-L${prefix}/lib -ltandem_c]])
tandem_install_pkg_config(tandem-plugin "The headers for a Tandem plugin" "")
tandem_install_pkg_config(tandem-plugin-common "Layers, fusion and views for a Tandem plugin"
  [[-L${prefix}/lib -ltandem_plugin_common]])

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME tandem)
  set(CPACK_PACKAGE_CONTACT "The Tandem project")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The runtime library, its plugins, the tandem command and the plugin SDK.")
  # Dependencies are read from the binaries, so they fit the distribution that built them.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  if(TANDEM_BUILD_OPENCL)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "ocl-icd-libopencl1 | libopencl1, pocl-opencl-icd | opencl-icd, libvulkan1")
  endif()
  include(CPack)
endif()

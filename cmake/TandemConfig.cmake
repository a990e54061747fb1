include(${CMAKE_CURRENT_LIST_DIR}/TandemTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TandemPlugin.cmake)

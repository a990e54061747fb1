# A user's project on an installed Tandem. It compiles this release's plugins with today's headers.
cmake_minimum_required(VERSION 3.25)
project(Released LANGUAGES C CXX)

find_package(Tandem 0.1 REQUIRED)

tandem_add_plugin(released_cpp ../plugins/released_cpp.cpp)

add_library(released_c MODULE ../plugins/released_c.c)
set_target_properties(released_c PROPERTIES PREFIX "")
target_link_libraries(released_c PRIVATE Tandem::plugin_sdk)

add_executable(application application.cpp)
target_link_libraries(application PRIVATE Tandem::tandem)

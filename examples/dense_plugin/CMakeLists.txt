cmake_minimum_required(VERSION 3.25)
project(DensePlugin LANGUAGES CXX)

find_package(Tandem REQUIRED)
tandem_add_plugin(dense dense.cpp)
target_link_libraries(dense PRIVATE Tandem::plugin_common)

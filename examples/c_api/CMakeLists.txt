cmake_minimum_required(VERSION 3.25)
project(RunModel C)

find_package(Tandem REQUIRED)
add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE Tandem::c)

cmake_minimum_required(VERSION 3.25)
project(Embedding LANGUAGES CXX)

find_package(Tandem REQUIRED)
add_executable(embedding embedding.cpp)
target_link_libraries(embedding PRIVATE Tandem::tandem)

cmake_minimum_required(VERSION 3.25)
project(ToyPlugin LANGUAGES CXX)

find_package(Tandem REQUIRED)
tandem_add_plugin(toy toy.cpp)

cmake_minimum_required(VERSION 3.25)
project(CubePlugin LANGUAGES C)

find_package(Tandem REQUIRED)
tandem_add_plugin(cube cube.c)

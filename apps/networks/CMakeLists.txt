add_library(tandem_networks STATIC
  built_in.cpp caffe_networks.cpp inception_v4.cpp mobilenet.cpp model_source.cpp resnet.cpp
  weights.cpp)
target_include_directories(tandem_networks PUBLIC ..)
target_link_libraries(tandem_networks PUBLIC tandem_io)
# This code runs once a layer and is slow to optimise.
target_compile_options(tandem_networks PRIVATE $<$<CONFIG:Release>:-Og>)

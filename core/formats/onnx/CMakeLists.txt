find_package(Protobuf REQUIRED)
find_file(ONNX_PROTO onnx/onnx.proto REQUIRED)

# The messages get a package of their own, so an application may link ONNX's library as well.
file(READ ${ONNX_PROTO} schema)
string(REPLACE "package onnx;" "package tandem.onnx.proto;" schema "${schema}")
string(REGEX REPLACE "option optimize_for[^;]*;" "" schema "${schema}")
string(APPEND schema [[
option optimize_for = LITE_RUNTIME;
// Fields that later versions of NodeProto and FunctionProto have.
message LaterNodeFields { optional string overload = 8; }
message LaterFunctionFields {
  repeated AttributeProto attribute_proto = 11;
  optional string overload = 13;
}
]])
file(CONFIGURE OUTPUT tandem_onnx.proto CONTENT "${schema}" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONNX_PROTO})

set(messages ${CMAKE_CURRENT_BINARY_DIR}/tandem_onnx.pb)
add_custom_command(OUTPUT ${messages}.cc ${messages}.h
  COMMAND protobuf::protoc --cpp_out=. tandem_onnx.proto
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/tandem_onnx.proto)

add_library(tandem_onnx_messages STATIC ${messages}.cc)
target_include_directories(tandem_onnx_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tandem_onnx_messages PUBLIC protobuf::libprotobuf-lite)
target_compile_options(tandem_onnx_messages PRIVATE -w $<$<CONFIG:Release>:-O1>)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(tandem_objects PRIVATE ${sources})
target_link_libraries(tandem_objects PRIVATE tandem_onnx_messages)

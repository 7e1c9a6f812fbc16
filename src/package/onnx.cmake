# The messages of an ONNX file, which protobuf-c generates from ONNX's own schema.
pkg_check_modules(NEAP_PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(NEAP_PROTOC_C protoc-c REQUIRED)
find_path(NEAP_ONNX_SCHEMAS onnx.proto PATH_SUFFIXES onnx REQUIRED)
add_custom_command(
  OUTPUT "${generated}/onnx.pb-c.c" "${generated}/onnx.pb-c.h"
  COMMAND "${NEAP_PROTOC_C}" "--proto_path=${NEAP_ONNX_SCHEMAS}" "--c_out=${generated}" onnx.proto
  DEPENDS "${NEAP_ONNX_SCHEMAS}/onnx.proto"
  VERBATIM)
target_sources(neap_library PRIVATE "${generated}/onnx.pb-c.c")
target_link_libraries(neap_library PUBLIC PkgConfig::NEAP_PROTOBUF_C)

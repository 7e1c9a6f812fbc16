# The messages of an ONNX file, which protobuf-c generates from ONNX's own schema.
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)
add_custom_command(
  OUTPUT "${generated}/onnx.pb-c.c" "${generated}/onnx.pb-c.h"
  COMMAND "${PROTOC_C}" "--proto_path=${ONNX_SCHEMA_DIR}" "--c_out=${generated}" onnx.proto
  DEPENDS "${ONNX_SCHEMA_DIR}/onnx.proto"
  VERBATIM)
target_sources(neap_library PRIVATE "${generated}/onnx.pb-c.c")
target_link_libraries(neap_library PUBLIC PkgConfig::PROTOBUF_C)

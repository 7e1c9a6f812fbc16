cmake_minimum_required(VERSION 3.18)
set(neap_host_has_version "${CMAKE_PROJECT_VERSION}")
project(neap VERSION 0.1.0 LANGUAGES C DESCRIPTION "Deep-learning engine that is scripted in Lua 5.4")

option(NEAP_CUDA "Build the CUDA backend if the toolkit's headers are found" ON)
option(NEAP_WERROR "Treat warnings as errors" OFF)
set(NEAP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" neap_is_top_level)
if(neap_is_top_level)
  option(NEAP_TESTS "Build the C tests and their fixtures" ON)
  option(NEAP_FUZZ "Build the libFuzzer harnesses, with clang; see scripts/fuzz" OFF)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
else()
  include(src/package/subproject.cmake)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Integer tensors wrap on overflow, as in PyTorch.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -fwrapv -fno-math-errno $<$<BOOL:${NEAP_WERROR}>:-Werror>)
add_compile_options(-fno-plt) # a small op makes dozens of calls into Lua's library
add_compile_definitions(_GNU_SOURCE)
if(NEAP_SANITIZE)
  # Lines are enough for a report, and more optimising costs more time than the tests win back.
  add_compile_options(-fsanitize=${NEAP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${NEAP_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_library(NEAP_CSV_LIBRARY csv REQUIRED)
find_path(NEAP_CSV_INCLUDE csv.h REQUIRED)
include(src/embed.cmake)
include(src/package/soname.cmake)
include(src/package/backends.cmake)

# Everything that does not know Lua. Each backend adds itself.
file(GLOB engine_sources CONFIGURE_DEPENDS src/core/*.c src/capture/*.c src/backend/*.c src/io/*.c)
file(GLOB_RECURSE record_sources CONFIGURE_DEPENDS src/graph/*.c src/gate/*.c src/ops/*.c src/autograd/*.c)
add_library(neap_engine STATIC ${engine_sources} ${record_sources})
target_include_directories(neap_engine PUBLIC src src/include "${PROJECT_SOURCE_DIR}")
target_link_libraries(neap_engine PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
target_link_libraries(neap_engine PRIVATE PNG::PNG JPEG::JPEG "${NEAP_CSV_LIBRARY}")
target_include_directories(neap_engine SYSTEM PRIVATE "${NEAP_CSV_INCLUDE}")
include(src/backend/cpu/backend.cmake)
include(src/backend/cuda/backend.cmake OPTIONAL)
include(src/dist/dist.cmake)

# The catalogue of ops is gathered from their records. Its list changes less often than they do, hence the stamp.
set(generated "${PROJECT_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/op_catalogue.stamp"
  BYPRODUCTS "${generated}/op_catalogue.inc"
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${record_sources}" "-DOUTPUT=${generated}/op_catalogue.inc" -P
          "${PROJECT_SOURCE_DIR}/src/gate/catalogue.cmake"
  COMMAND "${CMAKE_COMMAND}" -E touch "${generated}/op_catalogue.stamp"
  DEPENDS ${record_sources} src/gate/catalogue.cmake
  VERBATIM)
add_custom_target(neap_op_catalogue DEPENDS "${generated}/op_catalogue.stamp")
add_dependencies(neap_engine neap_op_catalogue)
target_include_directories(neap_engine PUBLIC "${generated}")

find_package(PkgConfig REQUIRED)
include(src/package/lua.cmake)
find_package(ZLIB REQUIRED)
pkg_check_modules(NEAP_JANSSON REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(neap_engine PUBLIC PkgConfig::NEAP_JANSSON)
pkg_check_modules(NEAP_ZIP REQUIRED libzip)
neap_find_soname(ZIP zip ${NEAP_ZIP_LIBRARY_DIRS})
neap_loads(src/io/archive.c ZIP)
set_source_files_properties(src/io/archive.c src/io/npz.c src/io/torch_file.c
  PROPERTIES INCLUDE_DIRECTORIES "${NEAP_ZIP_INCLUDE_DIRS}")

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/api/*.c src/binding/*.c)
file(GLOB_RECURSE lua_sources CONFIGURE_DEPENDS lua/neap/*.lua lua/meta/native.lua)
add_library(neap_library STATIC src/open.c ${library_sources})
neap_embed(neap_library neap_lua_files "${PROJECT_SOURCE_DIR}/lua" ${lua_sources})
target_link_libraries(neap_library PUBLIC neap_engine neap::lua ZLIB::ZLIB)
include(src/package/onnx.cmake)
include(src/package/libraries.cmake)

if(NOT neap_is_top_level)
  return() # a host gets the libraries alone
endif()

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(neap ${command_sources})
# The command is a host too. It exports the interface, so a C module that links libneap uses the command's copy.
target_link_libraries(neap PRIVATE neap::static)
set_target_properties(neap PROPERTIES ENABLE_EXPORTS ON)
neap_find_soname(EDIT edit)
neap_loads(src/cli/editor.c EDIT)
include(src/cli/jupyter/jupyter.cmake)
list(JOIN NEAP_BACKENDS ", " backends)
configure_file(src/cli/build_facts.h.in "${generated}/build_facts.h" @ONLY)
target_include_directories(neap PRIVATE "${generated}")

list(JOIN NEAP_LOADED_LIBRARIES "\n" loaded_libraries)
file(WRITE "${generated}/loaded_libraries.txt" "${loaded_libraries}\n") # for scripts/bundle

include(src/package/install.cmake)

if(NEAP_FUZZ)
  include(spec/fuzz/fuzz.cmake)
endif()
if(NEAP_TESTS AND EXISTS "${PROJECT_SOURCE_DIR}/spec/CMakeLists.txt")
  add_subdirectory(spec)
endif()

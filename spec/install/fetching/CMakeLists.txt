# A project that fetches neap from the git URL in REPOSITORY, and has a static Lua. scripts/install_check builds it.
cmake_minimum_required(VERSION 3.18)
project(neap_fetcher LANGUAGES C)
enable_testing()
add_compile_options(-ffast-math)

find_library(HOST_LUA_ARCHIVE liblua5.4.a REQUIRED)
find_path(HOST_LUA_HEADERS lua.h PATH_SUFFIXES lua5.4 REQUIRED)
add_library(own_lua INTERFACE)
target_include_directories(own_lua INTERFACE "${HOST_LUA_HEADERS}")
target_link_libraries(own_lua INTERFACE "${HOST_LUA_ARCHIVE}" m ${CMAKE_DL_LIBS})
add_library(neap::lua ALIAS own_lua)

include(FetchContent)
FetchContent_Declare(neap GIT_REPOSITORY "${REPOSITORY}" GIT_TAG checked)
FetchContent_MakeAvailable(neap)

add_executable(shared_host ../host.c)
target_link_libraries(shared_host PRIVATE neap::neap)
add_executable(static_host ../host.c)
target_link_libraries(static_host PRIVATE neap::static)

get_directory_property(targets DIRECTORY "${neap_SOURCE_DIR}" BUILDSYSTEM_TARGETS)
get_directory_property(folders DIRECTORY "${neap_SOURCE_DIR}" SUBDIRECTORIES)
get_directory_property(tests DIRECTORY "${neap_SOURCE_DIR}" TESTS)
list(FILTER targets EXCLUDE REGEX "^neap_")
# CMake's own modules share their entries on purpose.
get_directory_property(entries CACHE_VARIABLES)
list(FILTER entries EXCLUDE REGEX "^(_|CMAKE_|FETCHCONTENT_|FIND_PACKAGE_|GIT_|PKG_CONFIG_|PNG_|JPEG_|ZLIB_|OpenMP_)")
list(FILTER entries EXCLUDE REGEX "NEAP_|^neap_|^HOST_|^REPOSITORY$|^prefix_result$")
file(GLOB files "${CMAKE_BINARY_DIR}/CPack*")
set(brought ${targets} ${folders} ${tests} ${entries} ${files} ${CMAKE_BUILD_TYPE} ${CMAKE_PROJECT_VERSION}
            ${NEAP_LUA_VERSION})
if(brought)
  message(FATAL_ERROR "neap has brought these along: ${brought}")
endif()

# The command's Jupyter kernel. None of it is in the libraries.
pkg_check_modules(ZMQ REQUIRED libzmq)
pkg_check_modules(SODIUM REQUIRED libsodium)
neap_find_soname(ZMQ zmq ${ZMQ_LIBRARY_DIRS})
neap_find_soname(SODIUM sodium ${SODIUM_LIBRARY_DIRS})
neap_loads(src/cli/jupyter/libraries.c ZMQ)
neap_loads(src/cli/jupyter/libraries.c SODIUM)

file(GLOB kernel_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.c")
target_sources(neap PRIVATE ${kernel_sources})
neap_embed(neap neap_kernel_files "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/cells.lua")
set_property(SOURCE ${kernel_sources} "${CMAKE_CURRENT_BINARY_DIR}/neap_kernel_files.c" APPEND
  PROPERTY INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/src" ${ZMQ_INCLUDE_DIRS} ${SODIUM_INCLUDE_DIRS})
target_link_libraries(neap PRIVATE PkgConfig::NEAP_JANSSON Threads::Threads)

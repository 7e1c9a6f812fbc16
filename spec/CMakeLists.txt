# Each c/NAME_test.c is a program of its own, built as NAME_test.
neap_watch(FILES dlpack/dlpack.h FOLDERS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
neap_find_header(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
file(GLOB test_sources CONFIGURE_DEPENDS c/*_test.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name "${source}" NAME_WE)
  if(name STREQUAL "host_dlpack_test" AND NOT DLPACK_INCLUDE_DIR)
    continue()
  endif()
  add_executable(${name} "${source}")
  target_compile_options(${name} PRIVATE -O1)
  if(name MATCHES "^host_")
    target_link_libraries(${name} PRIVATE neap::static)
  else()
    target_link_libraries(${name} PRIVATE neap_engine)
  endif()
endforeach()

target_link_libraries(embedding_test PRIVATE neap_library)
target_link_libraries(kernel_table_test PRIVATE neap_library)
target_compile_definitions(host_libraries_test PRIVATE "NEAP_DNNL_LIBRARY=\"${NEAP_DNNL_LIBRARY}\""
                                                       "NEAP_OPENBLAS_LIBRARY=\"${NEAP_OPENBLAS_LIBRARY}\"")

# spec/hosts/embedding_spec.lua runs these.
add_subdirectory(../examples/embed examples)

if(NEAP_MPI AND NEAP_OPEN_MPI_FOUND)
  add_executable(mpi_host dist/host.c) # spec/dist/dist_spec.lua launches it
  target_include_directories(mpi_host SYSTEM PRIVATE ${NEAP_OPEN_MPI_INCLUDE_DIRS})
  target_link_libraries(mpi_host PRIVATE neap::static ${NEAP_OPEN_MPI_LINK_LIBRARIES})
else()
  file(REMOVE "${PROJECT_BINARY_DIR}/mpi_host") # the specs take it as the sign of MPI
endif()

include(simulator/simulator.cmake OPTIONAL)
if(TARGET simulator)
  target_compile_definitions(simulator PRIVATE "NEAP_LAPACKE_LIBRARY=\"${NEAP_LAPACKE_LIBRARY}\"")
endif()

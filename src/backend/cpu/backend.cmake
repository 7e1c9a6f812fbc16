# The CPU backend. Its inner loops are compiled once for each instruction set and compute type.
find_package(OpenMP REQUIRED COMPONENTS C)
include(CheckLibraryExists)

file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.c")
target_sources(neap_engine PRIVATE ${cpu_sources})
target_link_libraries(neap_engine PRIVATE OpenMP::OpenMP_C)

# oneDNN, OpenBLAS and LAPACKE are loaded on first use, so the build needs only their headers and names.
find_path(NEAP_DNNL_INCLUDE oneapi/dnnl/dnnl.h REQUIRED)
find_path(NEAP_CBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas-openmp openblas REQUIRED)
find_path(NEAP_LAPACKE_INCLUDE lapacke.h PATH_SUFFIXES openblas REQUIRED)
target_include_directories(neap_engine SYSTEM PRIVATE "${NEAP_CBLAS_INCLUDE}" "${NEAP_LAPACKE_INCLUDE}")

neap_find_soname(OPENBLAS openblas)
neap_find_soname(LAPACKE lapacke)

# A oneDNN that is not the system's loads from beside its headers. Only one file sees those, since a prefix such as
# conda's has other libraries' headers too.
get_filename_component(dnnl_prefix "${NEAP_DNNL_INCLUDE}" DIRECTORY)
if(NEAP_DNNL_INCLUDE IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
  neap_find_soname(DNNL dnnl "${dnnl_prefix}/lib" "${dnnl_prefix}/lib64")
else()
  unset(neap_dnnl_file CACHE)
  find_library(neap_dnnl_file dnnl PATHS "${dnnl_prefix}" PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH REQUIRED)
  get_filename_component(dnnl_folder "${neap_dnnl_file}" DIRECTORY)
  neap_find_soname(DNNL dnnl "${dnnl_folder}")
  string(PREPEND NEAP_DNNL_LIBRARY "${dnnl_folder}/")
  set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/onednn.c" PROPERTIES COMPILE_OPTIONS
                                                                              "-isystem;${NEAP_DNNL_INCLUDE}")
endif()
neap_loads("${CMAKE_CURRENT_LIST_DIR}/onednn.c" DNNL)
neap_loads("${CMAKE_CURRENT_LIST_DIR}/openblas.c" OPENBLAS)
neap_loads("${CMAKE_CURRENT_LIST_DIR}/lapack.c" LAPACKE)

set(instruction_sets baseline)
# Races do not depend on the instruction set, and the wide ones are much of a build's time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT NEAP_SANITIZE STREQUAL "thread")
  target_compile_definitions(neap_engine PRIVATE NEAP_WITH_AVX)
  list(APPEND instruction_sets avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  # libmvec has had every function that the formulas use since glibc 2.35.
  check_library_exists(mvec _ZGVbN4v_tanhf "" NEAP_WITH_LIBMVEC)
endif()
if(NEAP_WITH_LIBMVEC)
  target_link_libraries(neap_engine PRIVATE mvec)
endif()
if(NEAP_SANITIZE)
  set(sanitized_flags -DNEAP_SANITIZED)
endif()

# The table of inner loops that a file exports, under the name in `macro`, for each of the types that follow.
function(neap_add_inner_loops stem macro)
  foreach(instruction_set IN LISTS instruction_sets)
    foreach(type IN LISTS ARGN)
      set(name neap_${stem}_${instruction_set}_${type})
      add_library(${name} OBJECT "${PROJECT_SOURCE_DIR}/kernels/cpu/${stem}.c")
      target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}")
      target_compile_definitions(${name} PRIVATE ${macro}=${name} NEAP_COMPUTE_${type}
                                                 $<$<BOOL:${NEAP_WITH_LIBMVEC}>:NEAP_WITH_LIBMVEC>)
      target_compile_options(${name} PRIVATE ${${instruction_set}_flags} -fopenmp-simd -fno-trapping-math
                                             -ffp-contract=fast ${sanitized_flags})
      target_sources(neap_engine PRIVATE $<TARGET_OBJECTS:${name}>)
    endforeach()
  endforeach()
endfunction()

neap_add_inner_loops(routines NEAP_ROUTINES float32 float64 int64 int32 int16 uint8)
neap_add_inner_loops(fourier NEAP_FOURIER_ROUTINES float32 float64)

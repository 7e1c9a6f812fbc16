# Inside a host's build, this folder inherits the host's settings. Those that would break neap are undone for it alone.
set(NEAP_TESTS OFF)
set(CMAKE_UNITY_BUILD OFF) # files share the names of their static functions
include_directories(BEFORE src src/include .)

# project() gives its version to a host that has none.
if(NOT neap_host_has_version)
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

# With no build type, neap would not be optimised.
separate_arguments(release_flags UNIX_COMMAND "${CMAKE_C_FLAGS_RELEASE}")
add_compile_options("$<$<CONFIG:>:${release_flags}>")

# NaN and infinity must work, and libraries.cmake joins machine code.
add_compile_options(-fno-fast-math -fno-lto)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# What `cmake --install` copies. No file names the prefix, so the prefix can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Appends to the list `flags` the -l and -L flags for some libraries: names, paths or imported targets.
function(neap_add_link_flags)
  foreach(library IN LISTS ARGN)
    if(TARGET "${library}")
      foreach(property IMPORTED_LOCATION_RELEASE IMPORTED_LOCATION INTERFACE_LINK_LIBRARIES)
        get_target_property(parts "${library}" ${property})
        if(parts)
          neap_add_link_flags(${parts})
        endif()
      endforeach()
    elseif(library MATCHES "^(/.*)/lib([^/]+)\\.(so|a)$")
      if(NOT CMAKE_MATCH_1 IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
        list(APPEND flags "-L${CMAKE_MATCH_1}")
      endif()
      list(APPEND flags "-l${CMAKE_MATCH_2}")
    elseif(library MATCHES "^[-/]")
      list(APPEND flags "${library}")
    else()
      list(APPEND flags "-l${library}")
    endif()
  endforeach()
  set(flags "${flags}" PARENT_SCOPE)
endfunction()

set(flags "")
neap_add_link_flags(${neap_needs})
list(REMOVE_DUPLICATES flags)
list(JOIN flags " " static_flags)

set_target_properties(neap_shared PROPERTIES EXPORT_NAME neap)
set_target_properties(neap_static PROPERTIES EXPORT_NAME static)
target_link_libraries(neap_shared INTERFACE $<INSTALL_INTERFACE:neap::lua>)
target_link_libraries(neap_static INTERFACE "$<INSTALL_INTERFACE:neap::lua;${flags}>")

# The module for stock Lua is the same file, so a script and a C module that links libneap share their tensors.
set(lua_module "${PROJECT_BINARY_DIR}/lua/5.4/neap.so")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lua/5.4")
file(CREATE_LINK "../../libneap.so.${PROJECT_VERSION_MAJOR}" "${lua_module}" SYMBOLIC)

install(TARGETS neap)
install(TARGETS neap_shared neap_static EXPORT neap INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY src/include/ TYPE INCLUDE)
install(FILES "${lua_module}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/lua/5.4")
install(DIRECTORY docs examples TYPE DOC)
install(FILES README.md TYPE DOC)

set(stubs "${PROJECT_BINARY_DIR}/stubs/neap.lua")
if(NOT NEAP_SANITIZE)
  add_custom_command(
    OUTPUT "${stubs}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/stubs"
    COMMAND neap "${PROJECT_SOURCE_DIR}/scripts/generate/stubs.lua" "${stubs}"
    DEPENDS neap scripts/generate/stubs.lua
    VERBATIM)
  add_custom_target(neap_stubs ALL DEPENDS "${stubs}")
  install(FILES "${stubs}" DESTINATION "${CMAKE_INSTALL_DATADIR}/neap/stubs")
endif()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/neap")
write_basic_package_version_file("${generated}/neap-config-version.cmake" COMPATIBILITY SameMajorVersion)
install(EXPORT neap NAMESPACE neap:: FILE neap-targets.cmake DESTINATION "${package_folder}")
install(FILES src/package/neap-config.cmake "${generated}/neap-config-version.cmake" DESTINATION "${package_folder}")

file(RELATIVE_PATH library_to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(src/package/neap.pc.in "${generated}/neap.pc" @ONLY)
install(FILES "${generated}/neap.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# `cpack` makes a .deb.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "Neap maintainers <maintainers@users.noreply.neap.example>"
    CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "CPU and CUDA tensors, autograd of any order, and neural-network modules.
This package has the neap command, the module for lua5.4, the C libraries
with their headers, and annotations for editors.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "lua5.4, liblua5.4-dev, openmpi-bin")
set(CPACK_PROJECT_CONFIG_FILE "${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake")
set(CPACK_NEAP_LOADED_LIBRARIES ${NEAP_LOADED_LIBRARIES})
set(CPACK_NEAP_LIBRARY_FOLDERS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)

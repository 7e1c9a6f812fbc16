# The libraries that hosts link: neap::neap (libneap.so) and neap::static (libneap.a).

# Another Lua lacks some of 5.4's functions, and the library must load without those to refuse it by name.
set(lua_check "${PROJECT_SOURCE_DIR}/src/binding/lua_check.c")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${lua_check}")
file(READ "${lua_check}" weakenings)
string(REGEX MATCHALL "WEAK\\(lua[A-Za-z0-9_]+" weakenings "${weakenings}")
list(TRANSFORM weakenings REPLACE "WEAK\\(" "--weaken-symbol=")

# An archive cannot hide a name that its members share, so they are first joined into one object.
set(public_object "${PROJECT_BINARY_DIR}/neap.o")
add_custom_command(
  OUTPUT "${public_object}"
  COMMAND "${CMAKE_LINKER}" -r -o "${public_object}" --whole-archive $<TARGET_FILE:neap_library>
          $<TARGET_FILE:neap_engine>
  COMMAND "${CMAKE_OBJCOPY}" --localize-hidden ${weakenings} "${public_object}"
  DEPENDS neap_library neap_engine
  VERBATIM)
add_custom_target(neap_object DEPENDS "${public_object}")

# Everything that the object needs but Lua, which is the host's.
get_target_property(engine_needs neap_engine LINK_LIBRARIES)
get_target_property(library_needs neap_library LINK_LIBRARIES)
set(neap_needs ${library_needs} ${engine_needs})
list(REMOVE_ITEM neap_needs neap_engine neap::lua)

add_library(neap_shared SHARED "${public_object}")
add_library(neap_static STATIC "${public_object}")
add_library(neap::neap ALIAS neap_shared)
add_library(neap::static ALIAS neap_static)
foreach(library neap_shared neap_static)
  add_dependencies(${library} neap_object)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME neap LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src/include>")
  target_link_libraries(${library} INTERFACE $<BUILD_INTERFACE:neap::lua>)
  # A weak reference takes nothing from a static Lua. This function brings the files that nothing else would.
  target_link_options(${library} INTERFACE LINKER:-u,luaL_openlibs)
endforeach()
target_link_libraries(neap_static INTERFACE "$<BUILD_INTERFACE:${neap_needs}>")
target_link_libraries(neap_shared PRIVATE ${neap_needs})
# lua_close unloads a module, while OpenMP's threads and the tensors that a host retains still need its code.
target_link_options(neap_shared PRIVATE LINKER:-z,nodelete)
set_target_properties(neap_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

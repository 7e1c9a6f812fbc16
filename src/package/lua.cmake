# neap::lua is the Lua that neap is compiled against, and that hosts link. A host may have defined it.
if(TARGET neap::lua)
  return()
endif()
add_library(neap::lua INTERFACE IMPORTED GLOBAL)

if(NOT neap_is_top_level AND LUA_INCLUDE_DIR) # as find_package(Lua) leaves them
  target_include_directories(neap::lua INTERFACE "${LUA_INCLUDE_DIR}")
  target_link_libraries(neap::lua INTERFACE ${LUA_LIBRARIES})
  return()
endif()

pkg_search_module(NEAP_LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)
if(NOT NEAP_LUA_VERSION MATCHES "^5\\.4")
  unset(NEAP_LUA_FOUND CACHE)
  message(FATAL_ERROR "neap needs Lua 5.4, but pkg-config has only Lua ${NEAP_LUA_VERSION}")
endif()
target_link_libraries(neap::lua INTERFACE PkgConfig::NEAP_LUA)

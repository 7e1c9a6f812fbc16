// The globals of the library's own Lua. A host may leave out, remove or replace any of Lua's, so these are
// fresh copies, which no script can reach. `_G` among them is the scripts' table.
//
// Only `print`, `io` and `os` lead out of the state, and a host may have redirected them. So they, and their
// members, are the scripts' own for as long as those exist, and copies otherwise.
#pragma once

#include <lua.h>
#include <stdbool.h>

// Makes them, unless the state has them. `require` loads the library's modules. Any of these may raise.
void neap_open_standard(lua_State *L, lua_CFunction require);
void neap_push_standard(lua_State *L);
// Pushes one of the library's modules.
void neap_require(lua_State *L, const char *name);

// Whether scripts have that member of one of Lua's libraries.
bool neap_scripts_have(lua_State *L, const char *library, const char *member);

// Pushes a table with the fields `io` and `os`, for the copies. What is put in those is never replaced.
void neap_push_spare_libraries(lua_State *L);

// All strings share one table of methods. This makes those that it lacks exist for the library's Lua alone.
void neap_back_string_methods(lua_State *L);

// The requests that need Lua, which cells.lua serves. Its table must be on top of the stack, and stays there.
#pragma once

#include <jansson.h>
#include <lua.h>

// Pushes the table. It can raise.
void open_cells(lua_State *L);

// Calls one of its functions with a request's content, and returns the reply's. It never raises.
json_t *ask_cells(lua_State *L, const char *function, const json_t *content);

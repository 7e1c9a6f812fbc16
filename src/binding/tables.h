// Making Lua tables, and filling the one on the top of the stack. Any of these may raise.
#pragma once

#include <lauxlib.h>
#include <stdbool.h>

#include "neap/neap.h" // which refuses the headers of another Lua

// A list for luaL_setfuncs, from pairs such as {"name", function}.
#define NEAP_FUNCTIONS(...) ((const luaL_Reg[]){__VA_ARGS__, {NULL, NULL}})

static inline void neap_set_integer(lua_State *L, const char *key, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

static inline void neap_set_number(lua_State *L, const char *key, lua_Number value) {
  lua_pushnumber(L, value);
  lua_setfield(L, -2, key);
}

static inline void neap_set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

static inline void neap_set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

// Adds to a count.
static inline void neap_add_to_field(lua_State *L, const char *key, size_t amount) {
  lua_getfield(L, -1, key);
  lua_pushinteger(L, lua_tointeger(L, -1) + (lua_Integer)amount);
  lua_setfield(L, -3, key);
  lua_pop(L, 1);
}

// Gives the value on the top of the stack a metatable of its own.
static inline void neap_set_metamethods(lua_State *L, const luaL_Reg *metamethods) {
  lua_newtable(L);
  luaL_setfuncs(L, metamethods, 0);
  lua_setmetatable(L, -2);
}

// Pushes a new table with that __mode.
static inline void neap_push_weak_table(lua_State *L, const char *mode) {
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  neap_set_string(L, "__mode", mode);
  lua_setmetatable(L, -2);
}

#include "binding/io/withholding.h"

#include <lualib.h>

#include "binding/site.h"
#include "binding/standard.h"
#include "io/file.h"

static const struct {
  const char *library, *name;
} file_functions[] = {
    {LUA_GNAME, "dofile"},        {LUA_GNAME, "loadfile"},        {LUA_IOLIBNAME, "open"},
    {LUA_IOLIBNAME, "lines"},     {LUA_IOLIBNAME, "input"},       {LUA_IOLIBNAME, "output"},
    {LUA_IOLIBNAME, "popen"},     {LUA_IOLIBNAME, "tmpfile"},     {LUA_OSLIBNAME, "remove"},
    {LUA_OSLIBNAME, "rename"},    {LUA_OSLIBNAME, "tmpname"},     {LUA_OSLIBNAME, "execute"},
    {LUA_LOADLIBNAME, "loadlib"}, {LUA_LOADLIBNAME, "searchpath"}};

static int refuse(lua_State *L) {
  return neap_raise(L, neap_upvalue_state(L), "%s: " NEAP_FILES_ARE_WITHHELD,
                    lua_tostring(L, lua_upvalueindex(2)));
}

static int find_no_file(lua_State *L) {
  lua_pushliteral(L, "no file: " NEAP_FILES_ARE_WITHHELD);
  return 1;
}

// Lua's own searchers are C functions with the package table as their upvalue, and only the first, for
// package.preload, leaves files alone. The host's searchers stay.
static void replace_searchers(lua_State *L, int package) {
  if (lua_getfield(L, package, "searchers") != LUA_TTABLE) return;
  int searchers = lua_gettop(L);
  bool has_passed_preload = false;
  for (lua_Integer place = 1; lua_rawgeti(L, searchers, place) != LUA_TNIL; place++) {
    bool is_standard = lua_iscfunction(L, -1) && lua_getupvalue(L, -1, 1) && lua_rawequal(L, -1, package);
    lua_settop(L, searchers);
    if (is_standard && has_passed_preload) {
      lua_pushcfunction(L, find_no_file);
      lua_rawseti(L, searchers, place);
    }
    has_passed_preload |= is_standard;
  }
}

// The table on the top of the stack, which this pops, holds libraries by name.
static void refuse_in_libraries(lua_State *L, neap_state *state, bool adds_missing) {
  int libraries = lua_gettop(L);
  for (size_t i = 0; i < sizeof file_functions / sizeof *file_functions; i++, lua_settop(L, libraries)) {
    lua_pushstring(L, file_functions[i].library);
    if (lua_rawget(L, libraries) != LUA_TTABLE) continue;
    lua_pushstring(L, file_functions[i].name);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, -3) == LUA_TNIL && !adds_missing) continue;
    lua_pop(L, 1);
    lua_pushlightuserdata(L, state);
    lua_pushvalue(L, -2);
    lua_pushcclosure(L, refuse, 2);
    lua_rawset(L, -3);
  }
  lua_pushliteral(L, LUA_LOADLIBNAME);
  if (lua_rawget(L, libraries) == LUA_TTABLE) replace_searchers(L, libraries + 1);
  lua_settop(L, libraries - 1);
}

void neap_close_files_to_scripts(lua_State *L, neap_state *state) {
  state->context.withholds_files = true;
  neap_push_spare_libraries(L);
  refuse_in_libraries(L, state, true);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  refuse_in_libraries(L, state, false);
  lua_pushglobaltable(L); // since a host may have emptied package.loaded
  refuse_in_libraries(L, state, false);
}

#include "binding/standard.h"

#include <lualib.h>

#include "binding/site.h"

static const char standard_key, spares_key;

void neap_push_standard(lua_State *L) { lua_rawgetp(L, LUA_REGISTRYINDEX, &standard_key); }

void neap_push_spare_libraries(lua_State *L) { lua_rawgetp(L, LUA_REGISTRYINDEX, &spares_key); }

void neap_require(lua_State *L, const char *name) {
  neap_push_standard(L);
  lua_getfield(L, -1, "require");
  lua_remove(L, -2);
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}

// Pushes a new copy of a library. Lua's openers also write to the globals, the strings' metatable, the files'
// metatable and the default files, so those are set aside meanwhile, where no finalizer may miss them.
static void open_copy(lua_State *L, lua_CFunction opener) {
  static const char *const file_keys[] = {LUA_FILEHANDLE, "_IO_input", "_IO_output"};
  int file_key_count = opener == luaopen_io ? 3 : 0;
  luaL_checkstack(L, 10, NULL);
  int globals = lua_gettop(L) + 1, string = globals + 1, files = string + 2;
  lua_pushglobaltable(L);
  lua_pushliteral(L, "");
  if (!lua_getmetatable(L, string)) lua_pushnil(L);
  for (int i = 0; i < file_key_count; i++) lua_getfield(L, LUA_REGISTRYINDEX, file_keys[i]);
  lua_newtable(L);

  bool was_collecting = lua_gc(L, LUA_GCISRUNNING) == 1;
  if (was_collecting) lua_gc(L, LUA_GCSTOP);
  lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
  if (file_key_count && !lua_isnil(L, files)) {
    lua_pushnil(L);
    lua_setfield(L, LUA_REGISTRYINDEX, LUA_FILEHANDLE);
  }
  lua_pushcfunction(L, opener);
  int status = lua_pcall(L, 0, 1, 0);
  lua_pushvalue(L, globals);
  lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
  lua_pushvalue(L, string + 1);
  lua_setmetatable(L, string);
  if (was_collecting) lua_gc(L, LUA_GCRESTART);
  for (int i = 0; i < file_key_count && !lua_isnil(L, files); i++) {
    lua_pushvalue(L, files + i);
    lua_setfield(L, LUA_REGISTRYINDEX, file_keys[i]);
  }
  if (status != LUA_OK) lua_error(L);
  lua_replace(L, globals);
  lua_settop(L, globals);
}

// Replaces the table on the top of the stack with its raw field, and anything else with nil.
static int enter(lua_State *L, int key) {
  lua_pushvalue(L, key);
  if (lua_istable(L, -2))
    lua_rawget(L, -2);
  else
    lua_pop(L, 1), lua_pushnil(L);
  lua_remove(L, -2);
  return lua_type(L, -1);
}

// Pushes the scripts' library if it has the member. The names are at these indices.
static bool push_scripts_library(lua_State *L, int library, int member) {
  for (int place = 0; place < 2; place++) {
    if (place == 0)
      lua_pushglobaltable(L);
    else
      lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    enter(L, library);
    lua_pushvalue(L, -1);
    bool has_member = enter(L, member) != LUA_TNIL;
    lua_pop(L, has_member ? 1 : 2);
    if (has_member) return true;
  }
  return false;
}

bool neap_scripts_have(lua_State *L, const char *library, const char *member) {
  int top = lua_gettop(L);
  lua_pushstring(L, library);
  lua_pushstring(L, member);
  bool has_member = push_scripts_library(L, top + 1, top + 2);
  lua_settop(L, top);
  return has_member;
}

// Few states need the copy, so it is filled on first use. A metatable marks that as done.
static void push_spare_library(lua_State *L) {
  neap_push_spare_libraries(L);
  enter(L, lua_upvalueindex(1));
  int spare = lua_gettop(L);
  if (!lua_getmetatable(L, spare)) {
    lua_createtable(L, 0, 1);
    open_copy(L, lua_tocfunction(L, lua_upvalueindex(2)));
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
      if (lua_isuserdata(L, -1)) luaL_setmetatable(L, LUA_FILEHANDLE);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, spare);
  }
  lua_settop(L, spare);
}

static int read_member(lua_State *L) {
  if (!push_scripts_library(L, lua_upvalueindex(1), 2)) push_spare_library(L);
  lua_pushvalue(L, 2);
  lua_gettable(L, -2);
  return 1;
}

static int write_member(lua_State *L) {
  if (!push_scripts_library(L, lua_upvalueindex(1), 2)) return 0;
  lua_insert(L, 2);
  lua_rawset(L, 2);
  return 0;
}

static void add_outward_library(lua_State *L, int standard, const char *name, lua_CFunction opener) {
  lua_newtable(L);
  lua_createtable(L, 0, 2);
  lua_pushstring(L, name);
  lua_pushcfunction(L, opener);
  luaL_setfuncs(L, NEAP_FUNCTIONS({"__index", read_member}, {"__newindex", write_member}), 2);
  lua_setmetatable(L, -2);
  lua_setfield(L, standard, name);
  neap_push_spare_libraries(L);
  lua_newtable(L);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

// The upvalue is Lua's own print.
static int read_missing_global(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING || strcmp(lua_tostring(L, 2), "print") != 0) return 0;
  lua_pushglobaltable(L);
  if (enter(L, 2) == LUA_TNIL) lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static int refuse_new_global(lua_State *L) {
  return luaL_error(L, "neap's own Lua cannot set the global '%s'", luaL_checkstring(L, 2));
}

static bool is_indexed_by_library(lua_State *L) {
  lua_Debug own, caller;
  return lua_getstack(L, 1, &caller) && lua_getinfo(L, "S", &caller) && neap_is_library(&caller) &&
         lua_getstack(L, 0, &own) && lua_getinfo(L, "n", &own) && strcmp(own.namewhat, "metamethod") == 0;
}

// The library never calls dump as a method, and hosts have good reason to remove it.
static int missing_string_method(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING || strcmp(lua_tostring(L, 2), "dump") == 0) return 0;
  neap_push_standard(L);
  lua_getfield(L, -1, LUA_STRLIBNAME);
  return enter(L, 2) != LUA_TNIL && is_indexed_by_library(L);
}

void neap_back_string_methods(lua_State *L) {
  int top = lua_gettop(L);
  lua_pushliteral(L, "");
  if (!lua_getmetatable(L, -1)) {
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setmetatable(L, -3);
  }
  if (luaL_getmetafield(L, top + 1, "__index") == LUA_TNIL) luaL_getsubtable(L, -1, "__index");
  if (lua_istable(L, -1) && !lua_getmetatable(L, -1))
    neap_set_metamethods(L, NEAP_FUNCTIONS({"__index", missing_string_method}));
  lua_settop(L, top);
}

void neap_open_standard(lua_State *L, lua_CFunction require) {
  static const luaL_Reg libraries[] = {{LUA_COLIBNAME, luaopen_coroutine}, {LUA_DBLIBNAME, luaopen_debug},
                                       {LUA_MATHLIBNAME, luaopen_math},    {LUA_STRLIBNAME, luaopen_string},
                                       {LUA_TABLIBNAME, luaopen_table},    {LUA_UTF8LIBNAME, luaopen_utf8}};
  int standard = lua_gettop(L) + 1;
  neap_push_standard(L);
  bool is_open = lua_istable(L, -1);
  lua_pop(L, 1);
  if (is_open) return;

  open_copy(L, luaopen_base);
  lua_createtable(L, 0, 1);
  neap_set_string(L, "__metatable", "neap.Library"); // these never change, so compile's guards pass them by
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
    open_copy(L, libraries[i].func);
    lua_pushvalue(L, standard + 1);
    lua_setmetatable(L, -2);
    lua_setfield(L, standard, libraries[i].name);
  }
  lua_createtable(L, 0, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_setfield(L, -2, "loaded");
  lua_setfield(L, standard, LUA_LOADLIBNAME);
  lua_pushglobaltable(L);
  lua_setfield(L, standard, LUA_GNAME);
  lua_newtable(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &spares_key);
  add_outward_library(L, standard, LUA_IOLIBNAME, luaopen_io);
  add_outward_library(L, standard, LUA_OSLIBNAME, luaopen_os);
  lua_settop(L, standard);
  luaL_setfuncs(L, NEAP_FUNCTIONS({"require", require}, {"missing_string_method", missing_string_method}), 0);

  lua_createtable(L, 0, 2);
  lua_getfield(L, standard, "print");
  luaL_setfuncs(L, NEAP_FUNCTIONS({"__index", read_missing_global}, {"__newindex", refuse_new_global}), 1);
  static const char *const dropped[] = {"print", "dofile", "loadfile"};
  for (size_t i = 0; i < sizeof dropped / sizeof *dropped; i++) {
    lua_pushnil(L);
    lua_setfield(L, standard, dropped[i]);
  }
  lua_setmetatable(L, standard);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &standard_key);
}

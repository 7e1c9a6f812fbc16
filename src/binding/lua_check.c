#include "binding/lua_check.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdatomic.h>
#include <stdbool.h>

// What Lua 5.4.0 has and another version lacks. src/package/libraries.cmake makes the library's references to
// these weak, so that it loads far enough to refuse.
// clang-format off
#define NEWER_FUNCTIONS(WEAK) \
  WEAK(luaL_addgsub) WEAK(luaL_buffinitsize) WEAK(luaL_checkversion_) WEAK(luaL_execresult) \
  WEAK(luaL_fileresult) WEAK(luaL_getsubtable) WEAK(luaL_len) WEAK(luaL_loadbufferx) WEAK(luaL_loadfilex) \
  WEAK(luaL_openlibs) WEAK(luaL_prepbuffsize) WEAK(luaL_pushresultsize) WEAK(luaL_requiref) \
  WEAK(luaL_setfuncs) WEAK(luaL_setmetatable) WEAK(luaL_testudata) WEAK(luaL_tolstring) \
  WEAK(luaL_traceback) WEAK(luaL_typeerror) WEAK(lua_absindex) WEAK(lua_arith) WEAK(lua_callk) \
  WEAK(lua_compare) WEAK(lua_copy) WEAK(lua_getglobal) WEAK(lua_geti) WEAK(lua_getiuservalue) \
  WEAK(lua_isinteger) WEAK(lua_isyieldable) WEAK(lua_len) WEAK(lua_newuserdatauv) WEAK(lua_pcallk) \
  WEAK(lua_rawgetp) WEAK(lua_rawlen) WEAK(lua_rawsetp) WEAK(lua_rotate) WEAK(lua_setglobal) WEAK(lua_seti) \
  WEAK(lua_setiuservalue) WEAK(lua_setwarnf) WEAK(lua_stringtonumber) WEAK(lua_toclose) \
  WEAK(lua_tointegerx) WEAK(lua_tonumberx) WEAK(lua_upvalueid) WEAK(lua_upvaluejoin) WEAK(lua_warning) \
  WEAK(lua_yieldk) WEAK(luaopen_coroutine) WEAK(luaopen_utf8)
// clang-format on

#define NEEDS_VERSION "neap needs Lua 5.4, but this is "
#define NEEDS_NUMBERS                                                                                        \
  "neap needs Lua's default numbers, which are 64-bit integers and doubles, but this Lua has "

// A sandbox may lack _VERSION, so each Lua is known by the newest syntax that it accepts.
static const struct {
  const char *syntax, *refusal;
} versions[] = {{"return 1LL", NEEDS_VERSION "LuaJIT"}, {"global x", NEEDS_VERSION "Lua 5.5 or later"},
                {"local x <const> = 1", NULL},          {"return 1 // 1", NEEDS_VERSION "Lua 5.3"},
                {"::label::", NEEDS_VERSION "Lua 5.2"}, {"", NEEDS_VERSION "Lua 5.1 or LuaJIT"}};

// The answers are booleans, since no number could cross.
static const char number_tests[] = "return 1 << 32 == 0, 1 + 2^-30 == 1, 1 + 2^-60 ~= 1";
static const char *const number_refusals[2][3] = {
    {NULL, NEEDS_NUMBERS "32-bit floats", NEEDS_NUMBERS "long doubles"},
    {NEEDS_NUMBERS "32-bit integers", NEEDS_NUMBERS "32-bit integers and floats (LUA_32BITS)",
     NEEDS_NUMBERS "32-bit integers and long doubles"}};

static const char *failure(int status) {
  return status == LUA_ERRMEM ? "not enough memory" : "neap could not check the version of this Lua";
}

static const char *check_version(lua_State *L) {
  for (size_t i = 0;; i++) {
    int status = luaL_loadstring(L, versions[i].syntax);
    lua_pop(L, 1);
    if (status == LUA_OK) return versions[i].refusal;
    if (status != LUA_ERRSYNTAX || !*versions[i].syntax) return failure(status);
  }
}

static const char *check_functions(void) {
  static const volatile struct { // or the compiler would assume that no address is null
    void (*address)(void);
    const char *refusal;
  } functions[] = {
#define ROW(name) {(void (*)(void))name, "neap needs Lua's " #name ", which this program does not export"},
      NEWER_FUNCTIONS(ROW)};
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
    if (!functions[i].address) return functions[i].refusal;
  return NULL;
}

static const char *check_numbers(lua_State *L) {
  int top = lua_gettop(L), status = luaL_loadstring(L, number_tests);
  if (status == LUA_OK) status = lua_pcall(L, 0, 3, 0);
  const char *refusal =
      status == LUA_OK
          ? number_refusals[lua_toboolean(L, -3)][lua_toboolean(L, -2) + 2 * lua_toboolean(L, -1)]
          : failure(status);
  lua_settop(L, top);
  return refusal;
}

const char *neap_lua_refusal(lua_State *L) {
  static atomic_bool has_passed; // the library is bound to one Lua
  if (has_passed) return NULL;
  const char *refusal = check_version(L);
  if (!refusal) refusal = check_functions();
  if (!refusal) refusal = check_numbers(L);
  if (!refusal) has_passed = true;
  return refusal;
}

void neap_check_lua(lua_State *L) {
  const char *refusal = neap_lua_refusal(L);
  if (!refusal) return;
  lua_pushstring(L, refusal);
  lua_error(L);
}

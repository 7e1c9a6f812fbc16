#include "api/entry.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "binding/lua_check.h"
#include "binding/standard.h"

static _Thread_local char last_error[NEAP_ERROR_SIZE];

int neap_version(void) { return NEAP_VERSION_NUMBER; }

const char *neap_last_error(void) { return last_error; }

neap_status neap_host_fail(const char *format, ...) {
  char text[sizeof last_error]; // an argument may be the last error itself
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(last_error, text, strlen(text) + 1);
  return NEAP_FAILED;
}

typedef struct host_call {
  neap_host_body *body;
  void *data;
} host_call;

static neap_state *open_state(lua_State *L) {
  if (!neap_find_state(L)) {
    neap_preload(L);
    neap_require(L, "neap.native");
    lua_pop(L, 1);
  }
  neap_state *state = neap_find_state(L);
  if (state->is_closed) luaL_error(L, "neap has been closed along with this Lua state");
  return state;
}

static int run_body(lua_State *L) {
  const host_call *call = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return call->body(L, open_state(L), call->data);
}

static neap_status check_stack(lua_State *L) {
  if (lua_status(L) != LUA_OK) return neap_host_fail("this coroutine is suspended or dead");
  if (!lua_checkstack(L, 4)) return neap_host_fail("Lua's stack cannot grow: not enough memory");
  const char *refusal = neap_lua_refusal(L);
  return refusal ? neap_host_fail("%s", refusal) : NEAP_OK;
}

neap_status neap_host_call(lua_State *L, neap_host_body *body, void *data, int arguments) {
  if (check_stack(L) != NEAP_OK) {
    lua_pop(L, arguments);
    return NEAP_FAILED;
  }
  lua_pushcfunction(L, run_body);
  lua_insert(L, -arguments - 1);
  lua_pushlightuserdata(L, &(host_call){body, data});
  if (lua_pcall(L, arguments + 1, LUA_MULTRET, 0) == LUA_OK) return NEAP_OK;
  neap_host_fail("%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an error without a message");
  lua_pop(L, 1);
  return NEAP_FAILED;
}

neap_status neap_host_call_on(lua_State *L, int index, neap_host_body *body, void *data) {
  if (check_stack(L) != NEAP_OK) return NEAP_FAILED;
  int top = lua_gettop(L);
  if (index > LUA_REGISTRYINDEX && (index == 0 || index > top || -index > top))
    return neap_host_fail("there is no index %d on a stack of %d", index, top);
  lua_pushvalue(L, index);
  return neap_host_call(L, body, data, 1);
}

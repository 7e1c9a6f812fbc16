#include "binding/failures.h"

#include <lualib.h>

// The table has room for these from the start, so writing them never allocates.
enum { OBSERVER = 1, PENDING, KEPT };

static const char failures_key;

static bool push_observer(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &failures_key);
  bool is_set = lua_rawgeti(L, -1, OBSERVER) == LUA_TFUNCTION;
  lua_remove(L, -2);
  if (!is_set) lua_pop(L, 1);
  return is_set;
}

// Takes absolute indices, with 0 for the running thread. It never raises.
static void note(lua_State *L, int problem, int thread) {
  int top = lua_gettop(L);
  if (!lua_checkstack(L, 3) || !push_observer(L)) return;
  neap_state *state = neap_find_state(L);
  bool was_aside = state->is_aside;
  state->is_aside = true;
  lua_pushvalue(L, problem);
  if (thread) lua_pushvalue(L, thread);
  lua_pcall(L, thread ? 2 : 1, 0, 0);
  state->is_aside = was_aside;
  lua_settop(L, top);
}

// note_failure(problem, dead coroutine?) returns the problem, so it is also a message handler.
static int note_failure(lua_State *L) {
  lua_settop(L, 2);
  note(L, 1, lua_isthread(L, 2) ? 2 : 0);
  lua_settop(L, 1);
  return 1;
}

int neap_pcall_noted(lua_State *L, int arguments, int results) {
  if (!lua_checkstack(L, 2) || !push_observer(L)) return lua_pcall(L, arguments, results, 0);
  lua_pop(L, 1);
  int handler = lua_gettop(L) - arguments;
  lua_pushcfunction(L, note_failure);
  lua_insert(L, handler);
  int status = lua_pcall(L, arguments, results, handler);
  lua_remove(L, handler);
  return status;
}

static void drop(neap_state *state, int slot) {
  lua_State *L = state->scratch_thread;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &failures_key) == LUA_TTABLE) {
    lua_pushboolean(L, false);
    lua_rawseti(L, -2, slot);
  }
  lua_pop(L, 1);
}

void neap_drop_pending_failure(neap_state *state) { drop(state, PENDING); }

void neap_drop_failures(neap_state *state) {
  drop(state, PENDING);
  drop(state, KEPT);
}

static bool has_failed(lua_State *thread) { return lua_status(thread) > LUA_YIELD; }

// Lua's own function runs in this very frame, so coroutines nest as deeply as they did.
static int resume_with(lua_State *L, int own_resume) {
  lua_State *thread = lua_tothread(L, 1);
  bool was_alive = thread && !has_failed(thread);
  int results = lua_tocfunction(L, own_resume)(L);
  if (was_alive && has_failed(thread)) note(L, lua_gettop(L), 1);
  return results;
}

static int resume(lua_State *L) { return resume_with(L, lua_upvalueindex(1)); }

static int call_wrapped(lua_State *L) {
  enum { THREAD = 1, OWN_RESUME, OWN_CLOSE };
  lua_pushvalue(L, lua_upvalueindex(THREAD));
  lua_insert(L, 1);
  int results = resume_with(L, lua_upvalueindex(OWN_RESUME));
  if (lua_toboolean(L, -results)) return results - 1;
  int status = lua_status(lua_tothread(L, 1));
  if (status > LUA_YIELD) { // a __close may change the error
    lua_pushvalue(L, lua_upvalueindex(OWN_CLOSE));
    lua_pushvalue(L, 1);
    lua_call(L, 1, 2);
  }
  if (status == LUA_ERRMEM || lua_type(L, -1) != LUA_TSTRING) return lua_error(L);
  luaL_where(L, 1);
  lua_insert(L, -2);
  lua_concat(L, 2);
  return lua_error(L);
}

static int wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_State *thread = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, thread, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushcclosure(L, call_wrapped, 3);
  return 1;
}

// watch_coroutines(library) replaces `resume` and `wrap`, if they are Lua's own, with forms that note an
// error. Lua's `wrap` erases a failed coroutine's frames before any handler runs.
static int watch_coroutines(lua_State *L) {
  enum { LIBRARY = 1, OWN };
  static const luaL_Reg watched[] = {{"resume", resume}, {"wrap", wrap}};
  luaL_checktype(L, LIBRARY, LUA_TTABLE);
  lua_settop(L, LIBRARY);
  lua_pushcfunction(L, luaopen_coroutine);
  lua_call(L, 0, 1);
  for (size_t i = 0; i < sizeof watched / sizeof *watched; i++, lua_settop(L, OWN)) {
    lua_getfield(L, LIBRARY, watched[i].name);
    lua_getfield(L, OWN, watched[i].name);
    if (!lua_rawequal(L, -1, -2)) continue;
    lua_getfield(L, OWN, "resume");
    lua_getfield(L, OWN, "close");
    lua_getfield(L, OWN, watched[i].name);
    lua_pushcclosure(L, watched[i].func, 3);
    lua_setfield(L, LIBRARY, watched[i].name);
  }
  return 0;
}

// unwatched(value) is Lua's own function for either of those, and otherwise the value.
static int unwatched(lua_State *L) {
  lua_settop(L, 1);
  lua_CFunction function = lua_tocfunction(L, 1);
  if (function == resume || function == wrap) lua_getupvalue(L, 1, 3);
  return 1;
}

void neap_open_failures(lua_State *L, neap_state *state) {
  lua_createtable(L, KEPT, 0);
  for (int slot = OBSERVER; slot <= KEPT; slot++) {
    lua_pushboolean(L, false);
    lua_rawseti(L, -2, slot);
  }
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &failures_key);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "failures");
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"note_failure", note_failure}, {"watch_coroutines", watch_coroutines},
                                    {"unwatched", unwatched}));
}

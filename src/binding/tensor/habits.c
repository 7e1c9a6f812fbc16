#include "binding/tensor/habits.h"

#include <sys/stat.h>

#include "binding/standard.h"

static const char cleared_sites = 0; // the registry's key for the set of lines with nothing suspect

typedef struct report {
  const neap_state *state;
  const char *name;
  int count;
} report;

static int judge_call(lua_State *L) {
  const report *call = lua_touserdata(L, 1);
  lua_Integer site = call->state->context.site;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &cleared_sites);
  neap_require(L, "neap.habits");
  lua_getfield(L, -1, "judge_call");
  lua_pushstring(L, call->name);
  lua_pushinteger(L, call->count);
  lua_call(L, 2, 1);
  if (lua_type(L, -1) == LUA_TSTRING) return lua_error(L);
  if (lua_toboolean(L, -1)) return 0;
  lua_pushboolean(L, true);
  lua_rawseti(L, 2, site);
  return 0;
}

// The site is the nearest script's line, even if the library made the call.
static bool is_called_by_script(lua_State *L) {
  lua_Debug frame;
  return lua_getstack(L, 1, &frame) && lua_getinfo(L, "S", &frame) && frame.what[0] != 'C' &&
         !neap_is_library(&frame);
}

bool neap_check_habits(lua_State *L, neap_state *state, const neap_op *op, int count) {
  const neap_context *context = &state->context;
  if (!state->checks_habits ||
      op->flags & (NEAP_RETURNS_BOOLEAN | NEAP_RETURNS_LIST | NEAP_RETURNS_NOTHING) ||
      (count == 1 && context->temporaries[context->temporary_count - 1]->array.dtype != NEAP_BOOL))
    return true;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &cleared_sites);
  bool is_cleared = lua_rawgeti(L, -1, context->site) != LUA_TNIL;
  lua_pop(L, 2);
  return is_cleared || !is_called_by_script(L) ||
         neap_protected_aside(state, judge_call, &(report){state, neap_op_name(op), count});
}

// is_plain_file(path). Reading a script again from a pipe could wait for ever.
static int is_plain_file(lua_State *L) {
  struct stat facts;
  lua_pushboolean(L, stat(luaL_checkstring(L, 1), &facts) == 0 && S_ISREG(facts.st_mode));
  return 1;
}

void neap_open_habits(lua_State *L, neap_state *state) {
  state->checks_habits = lua_getfield(L, LUA_REGISTRYINDEX, NEAP_HABITS_KEY) == LUA_TTABLE;
  lua_setfield(L, NEAP_PRIVATE_TABLE, "habit_sources");
  if (!state->checks_habits) return;
  lua_newtable(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &cleared_sites);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL, NEAP_FUNCTIONS({"is_plain_file", is_plain_file}));
}

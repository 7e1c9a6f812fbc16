#include "binding/modes.h"

#include <stdlib.h>

static const char *const mode_names[] = {"grad", "anomaly", NULL};
static const char guard_type[] = "neap.Guard";
static const char lost_sites = 0; // the registry's key for a weak table of sites by thread

void neap_guard_begin(neap_state *state, neap_guard *guard, lua_State *thread, neap_mode mode, bool value) {
  *guard = (neap_guard){.thread = thread, .older = state->guards, .mode = mode, .value = value};
  if (guard->older) guard->older->newer = guard;
  state->guards = guard;
}

void neap_guard_end(neap_state *state, neap_guard *guard) {
  if (!guard->thread) return;
  if (guard->older) guard->older->newer = guard->newer;
  *(guard->newer ? &guard->newer->older : &state->guards) = guard->older;
  guard->thread = NULL;
}

bool neap_runs_or_waits(lua_State *thread) {
  lua_Debug frame;
  return lua_status(thread) == LUA_OK && lua_getstack(thread, 0, &frame);
}

lua_State *neap_resumed_by(lua_State *thread) {
  lua_Debug frame;
  if (!lua_getstack(thread, 0, &frame) || !lua_checkstack(thread, 2)) return NULL;
  int top = lua_gettop(thread);
  lua_State *next = top > 0 ? lua_tothread(thread, 1) : NULL;
  if (!next && lua_getinfo(thread, "f", &frame) && lua_getupvalue(thread, -1, 1))
    next = lua_tothread(thread, -1);
  lua_settop(thread, top);
  return next;
}

// How many resumes lie between a waiting coroutine and the running one. A host's own resumes cannot be
// followed, and count as far away.
static int distance(lua_State *thread, const lua_State *running) {
  enum { FAR = 256 };
  int steps = 0;
  for (; thread && thread != running && steps < FAR; steps++) thread = neap_resumed_by(thread);
  return thread ? steps : FAR;
}

static bool is_listed(const neap_state *state, lua_State *L, const neap_guard *guard) {
  if (!guard->is_scripts) return true;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->guard_list_reference);
  bool is_found = lua_rawgetp(L, -1, guard) != LUA_TNIL;
  lua_pop(L, 2);
  return is_found;
}

static bool is_in_force(const neap_state *state, lua_State *L, const neap_guard *guard) {
  return is_listed(state, L, guard) && (guard->thread == L || neap_runs_or_waits(guard->thread));
}

static void report_lost(neap_context *context, neap_site site) {
  neap_fail(context,
            "the mode that %s set was never closed, and has now ended; write 'local _ <close> = ...' "
            "there, or pass a function",
            neap_site_format(&context->sites, site).text);
}

void neap_check_for_lost_guards(neap_state *state, lua_State *L) {
  if (state->context.collecting) return; // a finalizer's error would go unseen
  for (neap_guard *guard = state->guards; guard; guard = guard->older) {
    if (guard->thread != L || guard->lasts || is_listed(state, L, guard)) continue;
    guard->lasts = true; // its finalizer is still to come
    report_lost(&state->context, guard->site);
  }
  if (!state->has_lost_guards || !lua_checkstack(L, 5)) return;
  state->has_lost_guards = false;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &lost_sites);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (!neap_runs_or_waits(lua_tothread(L, -2))) {
      state->has_lost_guards = true;
      continue;
    }
    report_lost(&state->context, (neap_site)lua_tointeger(L, -1));
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
}

// The running coroutine's newest guard decides; failing that, that of the nearest one waiting on it.
static neap_guard *deciding_guard(neap_state *state, lua_State *L, neap_mode mode) {
  for (neap_guard *guard = state->guards; guard; guard = guard->older)
    if (guard->thread == L && guard->mode == mode && is_in_force(state, L, guard)) return guard;
  bool is_main = lua_pushthread(L); // on which nothing waits
  lua_pop(L, 1);
  neap_guard *best = NULL;
  for (neap_guard *guard = is_main ? NULL : state->guards; guard; guard = guard->older) {
    if (guard->mode != mode || (best && best->thread == guard->thread) || !is_in_force(state, L, guard))
      continue;
    if (!best || distance(guard->thread, L) < distance(best->thread, L)) best = guard;
  }
  return best;
}

static bool *flag_of(neap_state *state, neap_guard *guard, neap_mode mode) {
  if (guard) return &guard->value;
  return mode == NEAP_GRAD_MODE ? &state->default_modes.grad : &state->default_modes.anomaly;
}

neap_modes neap_modes_of(neap_state *state, lua_State *L) {
  const neap_guard *autocast = deciding_guard(state, L, NEAP_AUTOCAST_MODE);
  return (neap_modes){0, *flag_of(state, deciding_guard(state, L, NEAP_GRAD_MODE), NEAP_GRAD_MODE),
                      *flag_of(state, deciding_guard(state, L, NEAP_ANOMALY_MODE), NEAP_ANOMALY_MODE),
                      autocast && autocast->value ? autocast->dtype : 0};
}

static int end_guard(lua_State *L) {
  neap_state *state = lua_touserdata(L, lua_upvalueindex(1));
  neap_guard **userdata = luaL_checkudata(L, 1, guard_type), *guard = *userdata;
  if (!guard || state->is_closed) return 0;
  *userdata = NULL;
  neap_guard_end(state, guard);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->guard_list_reference);
  lua_pushnil(L);
  lua_rawsetp(L, -2, guard);
  free(guard);
  return 0;
}

static int collect_guard(lua_State *L) {
  neap_state *state = lua_touserdata(L, lua_upvalueindex(1));
  const neap_guard *guard = *(neap_guard **)luaL_checkudata(L, 1, guard_type);
  if (!guard || state->is_closed || guard->lasts) return end_guard(L);
  neap_site site = guard->site;
  end_guard(L);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &lost_sites);
  lua_getiuservalue(L, 1, 1);
  lua_pushinteger(L, site);
  lua_rawset(L, -3);
  state->has_lost_guards = true;
  return 0;
}

static neap_guard *push_guard(lua_State *L, neap_state *state, neap_mode mode, bool value) {
  neap_guard **userdata = lua_newuserdatauv(L, sizeof(neap_guard *), 1);
  *userdata = NULL;
  luaL_setmetatable(L, guard_type);
  lua_pushthread(L); // which must outlive the userdata
  lua_setiuservalue(L, -2, 1);
  neap_guard *guard = *userdata = neap_allocate(&state->context, sizeof *guard);
  if (!guard) {
    neap_clear_error(&state->context);
    neap_raise(L, state, "out of memory on the host");
    return NULL;
  }
  neap_guard_begin(state, guard, L, mode, value);
  guard->is_scripts = true;
  guard->site = neap_running_site(L, state);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->guard_list_reference);
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, guard); // if this raises, the guard never comes into force
  lua_pop(L, 1);
  return guard;
}

// guard(mode, value)
static int new_guard(lua_State *L) {
  push_guard(L, neap_upvalue_state(L), (neap_mode)luaL_checkoption(L, 1, NULL, mode_names),
             lua_toboolean(L, 2));
  return 1;
}

// autocast_guard(dtype or false)
static int new_autocast_guard(lua_State *L) {
  bool is_on = lua_toboolean(L, 1);
  bool is_brain = is_on && luaL_checkoption(L, 1, NULL, (const char *const[]){"float16", "bfloat16", NULL});
  neap_guard *guard = push_guard(L, neap_upvalue_state(L), NEAP_AUTOCAST_MODE, is_on);
  if (guard) guard->dtype = is_brain ? NEAP_BFLOAT16 : NEAP_FLOAT16;
  return 1;
}

static int autocast_dtype(lua_State *L) {
  neap_dtype dtype = neap_modes_of(neap_upvalue_state(L), L).autocast;
  lua_pushstring(L, dtype ? neap_dtype_name(dtype) : NULL);
  return 1;
}

// mode(name, value?) returns the mode as it was, and changes it if given a value. A coroutine changes the
// grad mode only for itself: if it has no guard, it gets one for as long as it lives, which is a second
// result.
static int access_mode(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_mode mode = (neap_mode)luaL_checkoption(L, 1, NULL, mode_names);
  lua_settop(L, 2);
  neap_guard *guard = deciding_guard(state, L, mode);
  bool *flag = flag_of(state, guard, mode);
  lua_pushboolean(L, *flag);
  if (lua_isnil(L, 2)) return 1;
  if (mode != NEAP_GRAD_MODE || (guard && guard->thread == L) || lua_pushthread(L)) {
    *flag = lua_toboolean(L, 2);
    lua_settop(L, 3);
    return 1;
  }
  neap_guard *lasting = push_guard(L, state, mode, lua_toboolean(L, 2));
  if (lasting) lasting->lasts = true;
  lua_rawgetp(L, LUA_REGISTRYINDEX, guard_type);
  lua_rotate(L, 4, -1); // old, guard, lasting guards, thread
  lua_pushvalue(L, 4);
  lua_rawset(L, 5);
  lua_settop(L, 4);
  return 2;
}

void neap_close_modes(neap_state *state) {
  while (state->guards) {
    neap_guard *guard = state->guards;
    state->guards = guard->older;
    if (guard->is_scripts) free(guard);
  }
}

void neap_open_modes(lua_State *L, neap_state *state) {
  neap_push_weak_table(L, "v");
  state->guard_list_reference = luaL_ref(L, LUA_REGISTRYINDEX);
  neap_push_weak_table(L, "k");
  lua_rawsetp(L, LUA_REGISTRYINDEX, guard_type);
  neap_push_weak_table(L, "k");
  lua_rawsetp(L, LUA_REGISTRYINDEX, &lost_sites);
  luaL_newmetatable(L, guard_type);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__close", end_guard}, {"__gc", collect_guard}));
  neap_set_string(L, "__metatable", guard_type);
  lua_pop(L, 1);
  neap_add_functions(L, state, NEAP_INTERNAL_TABLE, NULL,
                     NEAP_FUNCTIONS({"guard", new_guard}, {"mode", access_mode},
                                    {"autocast_guard", new_autocast_guard},
                                    {"autocast_dtype", autocast_dtype}));
}

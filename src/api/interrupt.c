// Interrupts. A request only sets a flag, which the gate and a count hook poll: lua_sethook is not safe from
// another thread, and would have to know which coroutine is running.
#include <stdlib.h>

#include "api/entry.h"

enum {
  POLL_INSTRUCTIONS = 1000,
  GRACE_POLLS = 100 // after the first error, so that __close methods and error handlers can finish
};

struct neap_interrupter {
  atomic_bool is_requested;
  atomic_bool has_failed_call; // since the request
  atomic_int polls;            // since the request first raised an error in Lua code
  atomic_size_t count;
};

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2 && ATOMIC_INT_LOCK_FREE == 2, "signal handlers use these");

static const char registry_key;

void neap_request_interrupt(neap_interrupter *interrupter) { atomic_store(&interrupter->is_requested, true); }

bool neap_clear_interrupt(neap_interrupter *interrupter) {
  bool was_requested = atomic_exchange(&interrupter->is_requested, false);
  atomic_store(&interrupter->polls, 0);
  atomic_store(&interrupter->has_failed_call, false);
  return was_requested;
}

void neap_release_interrupter(neap_interrupter *interrupter) {
  if (interrupter && atomic_fetch_sub(&interrupter->count, 1) == 1) free(interrupter);
}

static neap_interrupter *find_interrupter(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &registry_key);
  neap_interrupter **holder = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return holder ? *holder : NULL;
}

static void poll(lua_State *L, lua_Debug *frame);

static void poll_every(lua_State *L, int instructions) {
  if (lua_gethookcount(L) != instructions) lua_sethook(L, poll, LUA_MASKCOUNT, instructions);
}

static void poll(lua_State *L, lua_Debug *frame) {
  neap_interrupter *interrupter = find_interrupter(L);
  bool is_requested = interrupter && atomic_load(&interrupter->is_requested);
  int polls = is_requested ? atomic_load(&interrupter->polls) : 0;
  bool is_in_grace = polls > 0 && polls <= GRACE_POLLS;
  if (is_in_grace) atomic_fetch_add(&interrupter->polls, 1);
  if (!is_requested || is_in_grace) {
    poll_every(L, POLL_INSTRUCTIONS);
    return;
  }
  // The library's own Lua is left to finish its bookkeeping, or to fail at an op as it may for other reasons.
  lua_getinfo(L, "Sl", frame);
  bool is_library = neap_is_library(frame);
  poll_every(L, is_library || polls > 0 ? 1 : POLL_INSTRUCTIONS);
  if (is_library) return;
  if (polls == 0) atomic_store(&interrupter->polls, 1);
  lua_pushfstring(L, "%s:%d: interrupted", frame->short_src, frame->currentline);
  lua_error(L);
}

// The lines after a long op must not run on until the hook's next turn. But once there has been an error,
// they may be its handlers.
static void end_interrupted_call(lua_State *L, bool has_failed) {
  neap_interrupter *interrupter = lua_checkstack(L, 1) ? find_interrupter(L) : NULL;
  if (!interrupter) return;
  if (has_failed) atomic_store(&interrupter->has_failed_call, true);
  bool is_unanswered = !atomic_load(&interrupter->has_failed_call) && atomic_load(&interrupter->polls) == 0;
  if (is_unanswered && lua_gethook(L) == poll) poll_every(L, 1);
}

static int drop_interrupter(lua_State *L) {
  neap_interrupter **holder = lua_touserdata(L, 1);
  if (*holder) neap_find_state(L)->context.interrupt = NULL;
  neap_release_interrupter(*holder);
  *holder = NULL;
  return 0;
}

static neap_interrupter *add_interrupter(lua_State *L, neap_state *state) {
  neap_interrupter **holder = lua_newuserdatauv(L, sizeof(neap_interrupter *), 0);
  *holder = NULL;
  neap_set_metamethods(L, NEAP_FUNCTIONS({"__gc", drop_interrupter}));
  lua_rawsetp(L, LUA_REGISTRYINDEX, &registry_key);
  *holder = malloc(sizeof **holder);
  if (!*holder) return NULL;
  **holder = (neap_interrupter){.count = 1};
  state->on_interrupted_call = end_interrupted_call;
  state->context.interrupt = &(*holder)->is_requested;
  return *holder;
}

static int get_interrupter(lua_State *L, neap_state *state, void *result) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_State *threads[] = {L, lua_tothread(L, -1)};
  for (int i = 0; i < 2; i++)
    if (lua_gethook(threads[i]) && lua_gethook(threads[i]) != poll)
      return luaL_error(L, "neap_get_interrupter: the state already has a debug hook");
  neap_interrupter *interrupter = find_interrupter(L);
  if (!interrupter) interrupter = add_interrupter(L, state);
  if (!interrupter) return luaL_error(L, "neap_get_interrupter: out of memory on the host");
  for (int i = 0; i < 2; i++) lua_sethook(threads[i], poll, LUA_MASKCOUNT, POLL_INSTRUCTIONS);
  atomic_fetch_add(&interrupter->count, 1);
  *(neap_interrupter **)result = interrupter;
  return 0;
}

neap_status neap_get_interrupter(lua_State *L, neap_interrupter **interrupter) {
  *interrupter = NULL;
  return neap_host_call(L, get_interrupter, interrupter, 0);
}

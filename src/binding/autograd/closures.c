#include "binding/autograd/closures.h"
#include "binding/failures.h"

#include <stdlib.h>

#include "binding/modes.h"

// The table is also the only key of a weak table, where an object stays for as long as a finalizer can see
// it.
static const void *weak_holder_key(const neap_state *state) { return &state->closure_table_reference; }

static bool push_if_rooted(lua_State *L, const neap_state *state) {
  if (lua_rawgeti(L, LUA_REGISTRYINDEX, state->closure_table_reference) == LUA_TTABLE) return true;
  lua_pop(L, 1);
  return false;
}

void neap_push_closure_table(lua_State *L, neap_state *state) {
  if (push_if_rooted(L, state)) return;
  lua_rawgetp(L, LUA_REGISTRYINDEX, weak_holder_key(state));
  lua_pushnil(L);
  lua_next(L, -2);
  lua_pop(L, 1);
  lua_remove(L, -2);
}

// Clearing keys that exist allocates nothing, so this is safe wherever a node can die.
static void forget_destroyed(neap_state *state) {
  lua_State *L = state->scratch_thread;
  if (!state->is_closed && !push_if_rooted(L, state)) return;
  for (neap_lua_closure *closure; (closure = state->destroyed); free(closure)) {
    state->destroyed = closure->next;
    for (lua_Integer sign = -1; !state->is_closed && sign <= 1; sign += 2) {
      lua_pushnil(L);
      lua_rawseti(L, -2, sign * closure->key);
    }
  }
  if (!state->is_closed) lua_pop(L, 1);
}

void neap_root_closures(lua_State *L, neap_state *state) {
  neap_push_closure_table(L, state);
  lua_rawseti(L, LUA_REGISTRYINDEX, state->closure_table_reference);
  forget_destroyed(state);
}

static int finalize_sentinel(lua_State *L) {
  neap_state *state = lua_touserdata(L, lua_upvalueindex(1));
  if (!state->is_closed) neap_root_closures(L, state);
  return 0;
}

// The sentinel is the newest object with a finalizer, so its finalizer runs before any that could call a
// hook.
void neap_unroot_closures(lua_State *L, neap_state *state) {
  lua_createtable(L, 1, 0);
  neap_push_closure_table(L, state);
  lua_rawseti(L, -2, 1);
  lua_createtable(L, 0, 1);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__gc", finalize_sentinel}));
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
  lua_pushboolean(L, false);
  lua_rawseti(L, LUA_REGISTRYINDEX, state->closure_table_reference);
}

static void destroy(neap_closure *base) {
  neap_lua_closure *closure = (neap_lua_closure *)base;
  neap_state *state = neap_state_of(base->context);
  if (closure->next) closure->next->previous = closure->previous;
  *(closure->previous ? &closure->previous->next : &state->closures) = closure->next;
  closure->next = state->destroyed;
  state->destroyed = closure;
  forget_destroyed(state);
}

typedef struct invocation {
  neap_lua_closure *closure;
  const neap_closure_call *call;
} invocation;

static int invoke(lua_State *L) {
  const invocation *self = lua_touserdata(L, 1);
  const neap_closure_call *call = self->call;
  neap_state *state = neap_state_of(self->closure->base.context);
  neap_push_closure_table(L, state);
  lua_rawgeti(L, -1, self->closure->key);
  lua_remove(L, -2); // or a collection inside the call would find every closure reachable
  for (int list = 0; list < 2; list++) neap_push_list(L, state, call->tensors[list], call->counts[list]);
  lua_createtable(L, call->flag_count, 0);
  for (int i = 0; i < call->flag_count; i++) {
    lua_pushboolean(L, call->flags[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return neap_pcall_noted(L, 3, 1) == LUA_OK ? 1 : lua_error(L);
}

static int call_closure(neap_closure *closure, const neap_closure_call *call) {
  neap_state *state = neap_state_of(closure->context);
  lua_State *L = state->running;
  neap_guard guard;
  neap_guard_begin(state, &guard, L, NEAP_GRAD_MODE, call->grad_enabled);
  bool ok = neap_protected(state, invoke, &(invocation){(neap_lua_closure *)closure, call});
  neap_guard_end(state, &guard);
  if (!ok) return -1;
  int count = lua_istable(L, -1) ? (int)lua_rawlen(L, -1) : 0;
  for (int i = 1; i <= count && !state->context.failed; i++) {
    lua_rawgeti(L, -1, i);
    if (lua_toboolean(L, -1))
      neap_use_tensor(L, state, -1);
    else
      neap_hold(&state->context, NULL);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return state->context.failed ? -1 : count;
}

static const neap_closure_type lua_closure_type = {call_closure, destroy};

// The function waits on the scratch thread, since a protected call cannot see its caller's stack.
static int store(lua_State *L) {
  neap_lua_closure *closure = lua_touserdata(L, 1);
  neap_state *state = neap_state_of(closure->base.context);
  lua_xmove(state->scratch_thread, L, 1);
  neap_push_closure_table(L, state);
  lua_pushvalue(L, 2);
  lua_rawseti(L, -2, closure->key);
  lua_pushlightuserdata(L, closure);
  lua_rawseti(L, -2, -closure->key);
  return 0;
}

neap_lua_closure *neap_closure_new(lua_State *L, neap_state *state, int index) {
  neap_context *context = &state->context;
  // A cycle through a closure can form with no tensor memory allocated, so this too paces the collector.
  context->collector.before_allocation(context, neap_cpu(context), 0);
  neap_lua_closure *closure = neap_allocate(context, sizeof *closure);
  if (!closure) return NULL;
  *closure = (neap_lua_closure){{&lua_closure_type, context, 1, .site = context->site},
                                ++state->closures_made,
                                .next = state->closures};
  if (closure->next) closure->next->previous = closure;
  state->closures = closure;
  int waiting = lua_gettop(state->scratch_thread);
  lua_pushvalue(L, index);
  lua_xmove(L, state->scratch_thread, 1);
  bool ok = neap_protected(state, store, closure);
  lua_settop(state->scratch_thread, waiting);
  if (ok) return closure;
  neap_closure_release(&closure->base);
  return NULL;
}

void neap_open_closures(lua_State *L, neap_state *state) {
  lua_newtable(L);
  neap_push_weak_table(L, "k");
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_rawsetp(L, LUA_REGISTRYINDEX, weak_holder_key(state));
  state->closure_table_reference = luaL_ref(L, LUA_REGISTRYINDEX);
}

#include "binding/call.h"

#include "binding/modes.h"
#include "core/deferral.h"
#include "core/profile.h"

size_t neap_enter(lua_State *L, neap_state *state) {
  enum { TRACEBACK_CALLERS = 15 };
  neap_context *context = &state->context;
  state->running = L;
  state->calls++;
  context->modes = state->guards ? neap_modes_of(state, L) : state->default_modes;
  context->modes.tangents = context->modes.grad ? context->visible_tangents : 0;
  context->site = state->fixed_site
                      ? state->fixed_site
                      : neap_script_site(L, state, 1, context->modes.anomaly ? TRACEBACK_CALLERS : 0);
  context->origin = (neap_origin){0};
  if (state->guards || state->has_lost_guards) neap_check_for_lost_guards(state, L);
  if (state->on_enter) state->on_enter(state);
  return neap_scope_open(context);
}

bool neap_protected(neap_state *state, lua_CFunction function, void *data) {
  lua_State *L = state->running;
  if (state->context.failed) return false;
  if (!lua_checkstack(L, 2)) return neap_fail_out_of_memory(&state->context);
  neap_interruption interruption = neap_interrupt(state);
  lua_pushcfunction(L, state->protected_function = function);
  lua_pushlightuserdata(L, data);
  int status = lua_pcall(L, 1, LUA_MULTRET, 0);
  neap_resume(state, interruption);
  if (status == LUA_OK) return !state->context.failed;
  state->has_error_object = lua_type(L, -1) != LUA_TSTRING && !lua_isnil(L, -1);
  neap_fail(&state->context, "%s",
            lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an error without a message");
  if (state->has_error_object)
    lua_rawsetp(L, LUA_REGISTRYINDEX, &state->has_error_object); // the key exists, so this cannot raise
  else
    lua_pop(L, 1);
  return false;
}

typedef struct notice {
  const void *key; // of the function, in the registry
  const char *event;
} notice;

static int deliver(lua_State *L) {
  const notice *self = lua_touserdata(L, 1);
  lua_rawgetp(L, LUA_REGISTRYINDEX, self->key);
  lua_pushstring(L, self->event);
  lua_call(L, 1, 3);
  return 3;
}

bool neap_call_observer(neap_state *state, const void *key, const char *event) {
  neap_context *context = &state->context;
  if (state->is_observing || context->failed) return false;
  bool was_collecting = context->collecting;
  state->is_observing = context->collecting = true;
  neap_span span;
  neap_collector_span_open(context, &span);
  bool ok = neap_protected_aside(state, deliver, &(notice){key, event});
  neap_span_close(context, &span);
  neap_clear_error(context);
  state->has_error_object = state->is_observing = false;
  context->collecting = was_collecting;
  return ok;
}

// Adds the largest rows of the memory report to the pending error.
static void explain_memory(neap_state *state) {
  neap_context *context = &state->context;
  lua_State *L = state->running;
  char cause[NEAP_ERROR_SIZE];
  memcpy(cause, context->error, sizeof cause);
  neap_clear_error(context);
  bool ok = neap_call_observer(state, &state->is_observing, "out of memory");
  neap_fail(context, "%s%s", cause, ok && lua_type(L, -3) == LUA_TSTRING ? lua_tostring(L, -3) : "");
  if (ok) lua_pop(L, 3);
}

int neap_leave(lua_State *L, neap_state *state, size_t scope, const char *name, int results) {
  neap_context *context = &state->context;
  neap_scope_release(context, scope);
  if (context->interrupt && atomic_load_explicit(context->interrupt, memory_order_relaxed))
    state->on_interrupted_call(L, context->failed);
  if (!context->failed) return results;
  const char *late_name = context->late_name;
  if (context->out_of_memory) explain_memory(state);
  neap_clear_error(context);
  if (state->has_error_object) {
    state->has_error_object = false;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &state->has_error_object);
    lua_pushboolean(L, false);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &state->has_error_object);
    return lua_error(L);
  }
  return neap_raise_at(L, state, late_name ? context->late_site : neap_running_site(L, state), "%s: %s",
                       late_name ? late_name : name, context->error);
}

bool neap_protected_aside(neap_state *state, lua_CFunction function, void *data) {
  bool was_aside = state->is_aside;
  state->is_aside = true;
  bool ok = neap_protected(state, function, data);
  state->is_aside = was_aside;
  return ok;
}

void neap_drain_or_raise(lua_State *L, neap_state *state, const char *name, const char *cause) {
  if (state->context.launching != NEAP_DEFERS) return;
  neap_interruption interruption = neap_interrupt(state);
  size_t scope = neap_enter(L, state);
  neap_drain(&state->context, cause);
  neap_resume(state, interruption);
  neap_leave(L, state, scope, name, 0);
}

void neap_share_or_raise(lua_State *L, neap_state *state, const neap_array *array) {
  neap_drain_or_raise(L, state, "DataLoader", "hands a tensor to a worker");
  if (!neap_share_storage(array)) neap_leave(L, state, neap_scope_open(&state->context), "DataLoader", 0);
}

#include "binding/handle.h"

#include <stdlib.h>

// The userdata only names its handle. Lua skips a finalizer that it has no stack or memory to call, and then
// frees the userdata all the same, so the count must live where the state can still find it.
typedef struct ticket {
  uint32_t slot, serial;
} ticket;

static const neap_handle finalized_handle;

static bool reserve_slot(neap_state *state) {
  if (state->first_free_slot) return true;
  neap_context *context = &state->context;
  if (state->handle_slots == INT32_MAX || !neap_reserve(context, &state->handles, state->handle_slots,
                                                        &state->handle_capacity, sizeof(neap_handle *)))
    return false;
  neap_handle *handle = neap_allocate(context, sizeof *handle);
  if (!handle) return false;
  *handle = (neap_handle){0};
  state->handles[state->handle_slots++] = handle;
  state->first_free_slot = state->handle_slots;
  return true;
}

// Nothing here can fail, so a slot is in use exactly when there is a finalizer to give it back.
static neap_handle *take_slot(neap_state *state, ticket *own) {
  size_t slot = state->first_free_slot;
  neap_handle *handle = state->handles[slot - 1];
  state->first_free_slot = handle->next_free_slot;
  state->handles_made += state->handles_made == UINT32_MAX ? 2 : 1;
  *handle = (neap_handle){.serial = state->handles_made,
                          .made_at = state->bytes_made,
                          .collections = (uint32_t)state->collections};
  *own = (ticket){(uint32_t)slot, handle->serial};
  return handle;
}

neap_handle *neap_push_handle(lua_State *L, neap_state *state) {
  ticket *own = lua_newuserdatauv(L, sizeof *own, 1);
  if (!reserve_slot(state)) {
    neap_clear_error(&state->context);
    neap_raise(L, state, "out of memory on the host");
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handle_list_reference);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, (lua_Integer)state->first_free_slot);
  lua_pop(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->tensor_metatable_reference);
  lua_setmetatable(L, -2);
  return take_slot(state, own);
}

static neap_handle *redeem(const neap_state *state, const ticket *own) {
  bool is_valid = own->slot - 1 < state->handle_slots && state->handles[own->slot - 1]->serial == own->serial;
  return is_valid ? state->handles[own->slot - 1] : (neap_handle *)&finalized_handle;
}

neap_handle *neap_to_handle(lua_State *L, const neap_state *state, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return NULL;
  bool matches = lua_topointer(L, -1) == state->tensor_metatable;
  lua_pop(L, 1);
  return matches ? redeem(state, lua_touserdata(L, index)) : NULL;
}

neap_tensor *neap_use_handle(neap_state *state, neap_handle *handle) {
  neap_context *context = &state->context;
  neap_tensor *tensor = handle->tensor;
  if (tensor) {
    handle->used_at = context->storages_made;
    if (context->vmaps || context->jvps)
      tensor->array.storage->version_when_used = neap_storage_version(tensor->array.storage);
    return neap_check_not_revoked(context, tensor->array.storage) && neap_hold(context, tensor) ? tensor
                                                                                                : NULL;
  }
  if (!handle->serial) return neap_fail(context, "this tensor has been finalized by the collector");
  if (handle->freed_at == NEAP_UNKNOWN_SITE)
    return neap_fail(context, "this tensor was freed by <close> or free");
  return neap_fail(context, "this tensor was freed at %s",
                   neap_site_format(&context->sites, handle->freed_at).text);
}

neap_tensor *neap_use_tensor(lua_State *L, neap_state *state, int index) {
  neap_handle *handle = neap_to_handle(L, state, index);
  if (handle) return neap_use_handle(state, handle);
  return neap_fail(&state->context, "needs a tensor, not %s (call methods with a colon)",
                   luaL_typename(L, index));
}

typedef struct results {
  neap_state *state;
  size_t first;
  int count;
  bool as_list;
} results;

static void push_tensor(lua_State *L, neap_state *state, neap_tensor *tensor) {
  if (!tensor) {
    lua_pushboolean(L, false);
    return;
  }
  neap_handle *handle = neap_push_handle(L, state);
  handle->tensor = neap_retain(tensor);
}

void neap_push_list(lua_State *L, neap_state *state, neap_tensor *const *tensors, int count) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    push_tensor(L, state, tensors[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

// A finalizer may move the temporaries, so each is looked up in its turn.
static int push_results(lua_State *L) {
  const results *all = lua_touserdata(L, 1);
  luaL_checkstack(L, all->as_list ? 4 : all->count + 4, "too many results");
  if (all->as_list) lua_createtable(L, all->count, 0);
  for (int i = 0; i < all->count; i++) {
    push_tensor(L, all->state, all->state->context.temporaries[all->first + (size_t)i]);
    if (all->as_list) lua_rawseti(L, -2, i + 1);
  }
  return all->as_list ? 1 : all->count;
}

bool neap_push_results(neap_state *state, int count, bool as_list) {
  return neap_protected(state, push_results,
                        &(results){state, state->context.temporary_count - (size_t)count, count, as_list});
}

void neap_fill_handle(neap_state *state, neap_handle *handle, neap_tensor *result) {
  if (handle->collections == (uint32_t)state->collections)
    handle->tensor = neap_retain(result);
  else if (result && neap_hold(&state->context, result))
    neap_push_results(state, 1, false);
}

static void drop(neap_handle *handle) {
  neap_tensor *tensor = handle->tensor;
  handle->tensor = NULL;
  neap_release(tensor);
}

static void free_slot(neap_state *state, size_t slot) {
  neap_handle *handle = state->handles[slot - 1];
  drop(handle);
  *handle = (neap_handle){.next_free_slot = (uint32_t)state->first_free_slot};
  state->first_free_slot = slot;
}

static int finalize(lua_State *L) {
  neap_state *state = lua_touserdata(L, lua_upvalueindex(1));
  const ticket *own = lua_touserdata(L, 1);
  if (own && redeem(state, own)->serial) free_slot(state, own->slot);
  return 0;
}

// Lua shrinks a table only when it next grows, and young collections visit all of this one.
static int shrink_list(lua_State *L) {
  const neap_state *state = lua_touserdata(L, 1);
  lua_createtable(L, (int)state->handle_slots, 0);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handle_list_reference);
  lua_getmetatable(L, 3);
  lua_setmetatable(L, 2);
  for (size_t slot = 1; slot <= state->handle_slots; slot++) {
    lua_rawgeti(L, 3, (lua_Integer)slot);
    lua_rawseti(L, 2, (lua_Integer)slot);
  }
  lua_settop(L, 2);
  lua_rawseti(L, LUA_REGISTRYINDEX, state->handle_list_reference);
  return 0;
}

void neap_sweep_handles(neap_state *state) {
  enum { SPARE_SLOTS = 4096 };
  lua_State *L = state->scratch_thread;
  size_t slots_before = state->handle_slots;
  state->first_free_slot = 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handle_list_reference);
  for (size_t slot = slots_before; slot > 0; slot--) {
    bool is_listed = lua_rawgeti(L, -1, (lua_Integer)slot) != LUA_TNIL && state->handles[slot - 1]->serial;
    lua_pop(L, 1);
    if (is_listed) continue;
    drop(state->handles[slot - 1]);
    if (slot == state->handle_slots && slot > SPARE_SLOTS)
      free(state->handles[--state->handle_slots]);
    else
      free_slot(state, slot);
  }
  lua_pop(L, 1);
  if (state->handle_slots >= slots_before / 2 || state->context.failed) return;
  neap_protected(state, shrink_list, state);
  neap_clear_error(&state->context);
}

static int free_now(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_handle *handle = neap_to_handle(L, state, 1);
  if (handle && !handle->tensor) return 0;
  bool is_unwinding = !lua_isnoneornil(L, 2); // an error has ended the frame, and only its catcher's is left
  size_t scope = neap_enter(L, state);
  if (!handle) {
    neap_use_tensor(L, state, 1);
  } else if (handle->tensor->is_parameter) {
    neap_fail(&state->context,
              "a parameter cannot be freed, because its module and optimizer share this handle");
  } else {
    handle->freed_at = is_unwinding ? NEAP_UNKNOWN_SITE : state->context.site;
    drop(handle);
  }
  return neap_leave(L, state, scope, "free", 0);
}

void neap_close_handles(neap_state *state) {
  for (size_t slot = 0; slot < state->handle_slots; slot++) {
    drop(state->handles[slot]);
    free(state->handles[slot]);
  }
  free(state->handles);
  state->handles = NULL;
  state->handle_slots = 0;
}

static int is_tensor(lua_State *L) {
  lua_pushboolean(L, neap_to_handle(L, neap_upvalue_state(L), 1) != NULL);
  return 1;
}

static int is_parameter(lua_State *L) {
  const neap_handle *handle = neap_to_handle(L, neap_upvalue_state(L), 1);
  lua_pushboolean(L, handle && handle->tensor && handle->tensor->is_parameter);
  return 1;
}

void neap_open_handles(lua_State *L, neap_state *state) {
  neap_push_weak_table(L, "v");
  state->handle_list_reference = luaL_ref(L, LUA_REGISTRYINDEX);

  lua_newtable(L);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__gc", finalize}, {"__close", free_now}));
  // Hidden, because the list of handles relies on __gc staying in place.
  neap_set_string(L, "__metatable", "neap.Tensor");
  neap_set_string(L, "__name", "neap.Tensor");
  state->tensor_metatable = lua_topointer(L, -1);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, "neap.Tensor");
  state->tensor_metatable_reference = luaL_ref(L, LUA_REGISTRYINDEX);

  neap_add_functions(L, state, NEAP_METHOD_TABLE, NULL, NEAP_FUNCTIONS({"free", free_now}));
  neap_add_functions(L, state, NEAP_CORE_TABLE, NULL, NEAP_FUNCTIONS({"is_tensor", is_tensor}));
  neap_add_functions(L, state, NEAP_INTERNAL_TABLE, NULL, NEAP_FUNCTIONS({"is_parameter", is_parameter}));
}

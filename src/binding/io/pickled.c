#include "binding/io/pickled.h"

#include "binding/handle.h"
#include "binding/io/keys.h"
#include "io/pickle.h"

typedef struct pushing {
  neap_state *state;
  const neap_contents *contents;
  int known; // the stack index of the repeated values, by address
  int64_t collisions;
} pushing;

static void push_value(lua_State *L, pushing *job, const neap_pickled *value);

static void push_tensor(lua_State *L, pushing *job, const neap_pickled_tensor *view) {
  const neap_array *whole = &job->contents->items[view->item].tensor->array;
  neap_array array = view->layout;
  array.storage = whole->storage;
  array.device = whole->device;
  array.dtype = whole->dtype;
  neap_handle *handle = neap_push_handle(L, job->state);
  handle->tensor = neap_retain(neap_alias(&job->state->context, &array));
  if (!handle->tensor) luaL_error(L, "not enough memory");
}

static void push_list(lua_State *L, pushing *job, const neap_pickled *value, size_t step) {
  lua_createtable(L, (int)(value->count / step), 0);
  for (size_t i = 0; i < value->count; i += step) {
    push_value(L, job, value->items[i]);
    lua_rawseti(L, -2, (lua_Integer)(i / step) + 1);
  }
}

// Bytes and text are both strings, and None is false, so keys that differ in Python can be equal here.
static void push_keyed(lua_State *L, pushing *job, const neap_pickled *value) {
  size_t step = value->kind == NEAP_PICKLED_DICT ? 2 : 1;
  push_list(L, job, value, step);
  neap_push_table_for_keys(L, -1, &job->collisions);
  for (size_t i = 0; i < value->count; i += step) {
    lua_rawgeti(L, -2, (lua_Integer)(i / step) + 1);
    lua_pushvalue(L, -1);
    if (!lua_rawequal(L, -1, -2) || lua_rawget(L, -3) != LUA_TNIL) {
      lua_pushliteral(L, "it has a key that is NaN, or two that are equal in Lua");
      lua_error(L);
    }
    lua_pop(L, 1);
    if (step == 2)
      push_value(L, job, value->items[i + 1]);
    else
      lua_pushboolean(L, true);
    lua_rawset(L, -3);
  }
  lua_remove(L, -2);
}

// The reader has limited the depth and the repeats. Python shares equal tuples at will, because they cannot
// change, so each place gets its own.
static void push_value(lua_State *L, pushing *job, const neap_pickled *value) {
  luaL_checkstack(L, 5, "the value is nested too deeply");
  bool is_shared = value->is_repeated && value->kind != NEAP_PICKLED_TUPLE;
  if (is_shared && lua_rawgetp(L, job->known, value) != LUA_TNIL) return;
  if (is_shared) lua_pop(L, 1);
  switch (value->kind) {
  case NEAP_PICKLED_NONE:
  case NEAP_PICKLED_BOOL: lua_pushboolean(L, value->integer != 0); break;
  case NEAP_PICKLED_INTEGER: lua_pushinteger(L, value->integer); break;
  case NEAP_PICKLED_REAL: lua_pushnumber(L, value->real); break;
  case NEAP_PICKLED_STRING: lua_pushlstring(L, value->bytes, value->count); break;
  case NEAP_PICKLED_TENSOR: push_tensor(L, job, value->tensor); break;
  case NEAP_PICKLED_DICT:
  case NEAP_PICKLED_SET: push_keyed(L, job, value); break;
  default: push_list(L, job, value, 1);
  }
  if (!is_shared) return;
  lua_pushvalue(L, -1);
  lua_rawsetp(L, job->known, value);
}

void neap_push_pickled(lua_State *L, neap_state *state, const neap_contents *contents) {
  lua_newtable(L);
  push_value(L, &(pushing){state, contents, lua_gettop(L), 0}, contents->pickle->root);
  lua_remove(L, -2);
}

#include "binding/io/pickled.h"

#include <math.h>
#include <string.h>

#include "binding/handle.h"
#include "io/pickle.h"

enum { MAX_COLLISIONS = 100000000 };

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

// Bytes and text are both strings, and None is false, so keys that differ in Python can be equal here.
static void push_entry(lua_State *L, pushing *job, const neap_pickled *key, const neap_pickled *value) {
  push_value(L, job, key);
  lua_pushvalue(L, -1);
  if (!lua_rawequal(L, -1, -2) || lua_rawget(L, -3) != LUA_TNIL) {
    lua_pushliteral(L, "it has a key that is NaN, or two that are equal in Lua");
    lua_error(L);
  }
  lua_pop(L, 1);
  if (value)
    push_value(L, job, value);
  else
    lua_pushboolean(L, true);
  lua_rawset(L, -3);
}

// Lua's hash of a number has no seed, so a file could put all of its keys in one chain, at a quadratic cost.
static uint64_t hash_of_number(const neap_pickled *key) {
  lua_Integer whole = key->integer;
  if (key->kind == NEAP_PICKLED_INTEGER ||
      (floor(key->real) == key->real && lua_numbertointeger(key->real, &whole)))
    return (uint64_t)whole;
  int exponent;
  double digits = frexp(key->real, &exponent) * 0x1p31;
  uint32_t hash = isfinite(digits) ? (uint32_t)exponent + (uint32_t)(int64_t)digits : 0;
  return hash <= INT32_MAX ? hash : ~hash;
}

static void count_collisions(lua_State *L, pushing *job, const neap_pickled *table, size_t step) {
  size_t slots = 1;
  while (slots < table->count / step) slots *= 2;
  if (slots <= 16) return;
  uint32_t *chains = memset(lua_newuserdatauv(L, slots * sizeof *chains, 0), 0, slots * sizeof *chains);
  for (size_t i = 0; i < table->count; i += step) {
    const neap_pickled *key = table->items[i];
    if (key->kind == NEAP_PICKLED_INTEGER || key->kind == NEAP_PICKLED_REAL)
      job->collisions += chains[hash_of_number(key) % (slots - 1)]++;
  }
  lua_pop(L, 1);
  if (job->collisions <= MAX_COLLISIONS) return;
  lua_pushfstring(L, "its numeric keys are past the limit of %d collisions in Lua's tables", MAX_COLLISIONS);
  lua_error(L);
}

static void push_table(lua_State *L, pushing *job, const neap_pickled *value) {
  bool is_dict = value->kind == NEAP_PICKLED_DICT, has_keys = is_dict || value->kind == NEAP_PICKLED_SET;
  int count = (int)value->count >> is_dict;
  if (has_keys) count_collisions(L, job, value, 1 + (size_t)is_dict);
  lua_createtable(L, has_keys ? 0 : count, has_keys ? count : 0);
  for (size_t i = 0; i < value->count; i += 1 + is_dict) {
    if (has_keys) {
      push_entry(L, job, value->items[i], is_dict ? value->items[i + 1] : NULL);
    } else {
      push_value(L, job, value->items[i]);
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  }
}

// The reader has limited the depth and the repeats. Python shares equal tuples at will, because they cannot
// change, so each place gets its own.
static void push_value(lua_State *L, pushing *job, const neap_pickled *value) {
  luaL_checkstack(L, 4, "the value is nested too deeply");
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
  default: push_table(L, job, value);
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

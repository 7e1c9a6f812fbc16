// The native half of neap.save and neap.load, whose arguments lua/neap/files/ has checked.
#include "binding/handle.h"
#include "binding/io/json.h"
#include "binding/io/keys.h"
#include "binding/io/pickled.h"
#include "io/formats.h"

// A table with items or with nothing is an array. Any other has one field. NULL if memory runs out.
static json_t *to_json(lua_State *L) {
  if (lua_isboolean(L, -1)) return json_boolean(lua_toboolean(L, -1));
  if (lua_isinteger(L, -1)) return json_integer(lua_tointeger(L, -1));
  if (lua_type(L, -1) == LUA_TNUMBER) return json_real(lua_tonumber(L, -1));
  if (lua_type(L, -1) == LUA_TSTRING) return json_stringn(lua_tostring(L, -1), lua_rawlen(L, -1));
  if (!lua_istable(L, -1) || !lua_checkstack(L, 3)) return NULL;
  lua_Integer length = (lua_Integer)lua_rawlen(L, -1);
  if (length == 0) {
    lua_pushnil(L);
    if (!lua_next(L, -2)) return json_array();
    const char *key = lua_tostring(L, -2);
    json_t *object = json_pack("{s:o}", key, to_json(L));
    lua_pop(L, 2);
    return object;
  }
  json_t *array = json_array();
  for (lua_Integer i = 1; array && i <= length; i++) {
    lua_rawgeti(L, -1, i);
    if (json_array_append_new(array, to_json(L)) != 0) {
      json_decref(array);
      array = NULL;
    }
    lua_pop(L, 1);
  }
  return array;
}

// Takes a name and a tensor from the top of the stack. A finalizer could give that tensor other data while
// the file is being written, hence the alias.
static void add_tensor(lua_State *L, neap_state *state, neap_contents *contents) {
  neap_context *context = &state->context;
  neap_stored *stored = neap_add_stored(context, contents, lua_tostring(L, -2), lua_rawlen(L, -2));
  const neap_tensor *tensor = stored ? neap_use_tensor(L, state, -1) : NULL;
  if (tensor && neap_alias(context, &tensor->array)) {
    stored->layout = tensor->array;
    stored->encoding = &neap_encodings[tensor->array.dtype];
  } else if (stored) {
    neap_blame_stored(context, stored);
  }
  lua_pop(L, 2);
}

// save_tensors(path, names, tensors, tree?)
static int save_tensors(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  const char *path = luaL_checkstring(L, 1);
  neap_contents contents = {0};
  lua_settop(L, 4);
  size_t scope = neap_enter(L, state);
  if (!lua_isnil(L, 4)) contents.tree = to_json(L);
  if (!lua_isnil(L, 4) && !contents.tree) neap_fail_out_of_memory(context);
  for (lua_Integer i = 1; !context->failed && i <= (lua_Integer)lua_rawlen(L, 2); i++) {
    lua_rawgeti(L, 2, i);
    lua_rawgeti(L, 3, i);
    add_tensor(L, state, &contents);
  }
  if (!context->failed) neap_save_contents(context, path, &contents);
  neap_free_contents(&contents);
  return neap_leave(L, state, scope, "save", 0);
}

typedef struct loading {
  neap_contents contents; // first, so that it leads back to the rest
  neap_state *state;
  int plan_reference;
} loading;

// A string, or nested lists of them.
static void push_text(lua_State *L, const neap_stored *stored, int axis, int64_t offset) {
  luaL_checkstack(L, 2, NULL);
  if (axis == stored->layout.ndim) {
    size_t length = stored->text.width;
    const char *item = stored->text.bytes + (size_t)offset * length;
    while (length > 0 && item[length - 1] == '\0') length--;
    lua_pushlstring(L, item, length);
    return;
  }
  lua_createtable(L, (int)stored->layout.shape[axis], 0);
  for (int64_t i = 0; i < stored->layout.shape[axis]; i++) {
    push_text(L, stored, axis + 1, offset + i * stored->layout.strides[axis]);
    lua_rawseti(L, -2, i + 1);
  }
}

// By name: each tensor or text, or true while there is none. What was set aside is { problem = why }.
static int push_tensors(lua_State *L) {
  const loading *job = lua_touserdata(L, 1);
  lua_createtable(L, 0, (int)job->contents.count);
  for (size_t i = 0; i < job->contents.count; i++) {
    const neap_stored *stored = &job->contents.items[i];
    if (stored->tensor) {
      neap_push_handle(L, job->state)->tensor = neap_retain(stored->tensor);
    } else if (stored->problem) {
      lua_createtable(L, 0, 1);
      lua_pushstring(L, stored->problem);
      lua_setfield(L, -2, "problem");
    } else if (stored->text.bytes) {
      push_text(L, stored, 0, 0);
    } else {
      lua_pushboolean(L, true);
    }
    lua_setfield(L, -2, stored->name);
  }
  return 1;
}

static int push_pickle(lua_State *L) {
  const loading *job = lua_touserdata(L, 1);
  neap_push_pickled(L, job->state, &job->contents);
  return 1;
}

static int call_plan(lua_State *L) {
  const loading *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->plan_reference);
  neap_push_json(L, job->contents.tree, true);
  push_tensors(L);
  lua_call(L, 2, 0);
  return 0;
}

static bool approve(neap_context *context, neap_contents *contents) {
  return !contents->tree || neap_protected(neap_state_of(context), call_plan, contents);
}

// load_tensors(path, device, plan) returns tensors by name, or what torch.save saved. For a checkpoint it
// first calls plan(tree, set_of_names), whose error refuses the file before any tensor is allocated.
static int load_tensors(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  const char *path = luaL_checkstring(L, 1), *device = luaL_checkstring(L, 2);
  lua_settop(L, 3);
  loading job = {{.approve = approve}, state, luaL_ref(L, LUA_REGISTRYINDEX)};
  size_t scope = neap_enter(L, state);
  job.contents.device = neap_device_named(context, device);
  if (job.contents.device && neap_load_contents(context, path, &job.contents) &&
      !neap_protected(state, job.contents.pickle ? push_pickle : push_tensors, &job))
    neap_fail_within(context, "cannot read %.1000s: ", path);
  neap_free_contents(&job.contents);
  luaL_unref(L, LUA_REGISTRYINDEX, job.plan_reference);
  return neap_leave(L, state, scope, "load", 1);
}

static int format_of(lua_State *L) {
  lua_pushstring(L, neap_format_of(luaL_checkstring(L, 1)));
  return 1;
}

// A string that is equal for tensors that show the same memory in the same way, or nothing for a freed one.
static int window_of(lua_State *L) {
  const neap_handle *handle = neap_to_handle(L, neap_upvalue_state(L), 1);
  if (!handle || !handle->tensor) return 0;
  const neap_array *array = &handle->tensor->array;
  int64_t words[3 + 2 * NEAP_MAX_DIMS] = {(intptr_t)array->storage, array->offset, array->dtype};
  size_t count = 3;
  for (int axis = 0; axis < array->ndim; axis++) {
    words[count++] = array->shape[axis];
    words[count++] = array->strides[axis];
  }
  lua_pushlstring(L, (const char *)words, count * sizeof *words);
  return 1;
}

// table_for_keys(keys, collisions) returns an empty table, and the new count.
static int table_for_keys(lua_State *L) {
  int64_t collisions = luaL_checkinteger(L, 2);
  luaL_checktype(L, 1, LUA_TTABLE);
  neap_push_table_for_keys(L, 1, &collisions);
  lua_pushinteger(L, collisions);
  return 2;
}

void neap_open_tensor_files(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"save_tensors", save_tensors}, {"load_tensors", load_tensors},
                                    {"format_of", format_of}, {"window_of", window_of},
                                    {"table_for_keys", table_for_keys}));
}

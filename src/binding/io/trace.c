// Shows a function's ops, launches and uses of bytes to a watcher in Lua, which is lua/neap/onnx/trace.lua.
#include "binding/handle.h"
#include "core/kernel_table.h"
#include "core/tracer.h"
#include "ops/index/indexing.h"

static const char watcher_key;

// A trace has a stream of its own, so that a draw from any other is known to have been seeded.
static const uint64_t TRACE_SEED = 0x6e6561706f6e6e78;

static void push_integers(lua_State *L, int count, const int64_t *items) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) lua_pushinteger(L, items[i]), lua_rawseti(L, -2, i + 1);
}

// A table with the array's place in its storage. Its `address` is good until the watcher returns.
static void push_array(lua_State *L, const neap_array *array) {
  if (!array || !array->storage) {
    array ? neap_push_scalar(L, array->number, array->dtype) : lua_pushboolean(L, false);
    return;
  }
  const neap_storage *storage = neap_backing(array->storage);
  lua_createtable(L, 0, 8);
  lua_pushlightuserdata(L, (void *)array), lua_setfield(L, -2, "address");
  push_integers(L, array->ndim, array->shape), lua_setfield(L, -2, "shape");
  push_integers(L, array->ndim, array->strides), lua_setfield(L, -2, "strides");
  neap_set_integer(L, "offset", array->offset);
  neap_set_string(L, "dtype", neap_dtype_name(array->dtype));
  neap_set_integer(L, "storage", (lua_Integer)storage->serial);
  neap_set_integer(L, "capacity", (lua_Integer)(storage->bytes / neap_dtype_size(array->dtype)));
  neap_set_boolean(L, "is_lent", storage->loan || storage->lender);
}

static void push_tensors(lua_State *L, int count, neap_tensor *const *tensors) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++)
    push_array(L, tensors[i] ? &tensors[i]->array : NULL), lua_rawseti(L, -2, i + 1);
}

// The numbers in a list of subscripts.
static void push_subscripts(lua_State *L, const neap_subscript *subscripts, int64_t count) {
  int64_t items[3 * NEAP_MAX_SUBSCRIPTS];
  int made = 0;
  for (const neap_subscript *item = subscripts; item < subscripts + count; item++) {
    if (item->kind <= NEAP_SUBSCRIPT_RANGE) items[made++] = item->first;
    if (item->kind == NEAP_SUBSCRIPT_RANGE) items[made++] = item->last, items[made++] = item->step;
  }
  push_integers(L, made, items);
}

static void push_argument(lua_State *L, const neap_call *call, neap_value value) {
  switch (value.kind) {
  case NEAP_VALUE_TENSOR: push_array(L, &value.tensor->array); break;
  case NEAP_VALUE_TENSORS: push_tensors(L, value.count, value.tensors); break;
  case NEAP_VALUE_BOOLEAN: lua_pushboolean(L, value.integer != 0); break;
  case NEAP_VALUE_INTEGER: lua_pushinteger(L, value.integer); break;
  case NEAP_VALUE_REAL: lua_pushnumber(L, value.real); break;
  case NEAP_VALUE_INTEGERS: push_integers(L, value.count, value.integers); break;
  case NEAP_VALUE_DTYPE: lua_pushstring(L, neap_dtype_name((neap_dtype)value.integer)); break;
  case NEAP_VALUE_TEXT: lua_pushstring(L, value.text); break;
  case NEAP_VALUE_REALS:
    lua_createtable(L, value.count, 0);
    for (int i = 0; i < value.count; i++) lua_pushnumber(L, value.reals[i]), lua_rawseti(L, -2, i + 1);
    break;
  default:
    if (value.kind == NEAP_VALUE_ADDRESS && (IS(index) || IS(index_put)))
      push_subscripts(L, value.address, ARGUMENT(2).integer);
    else
      lua_pushnil(L);
  }
}

typedef struct event {
  neap_context *context;
  const char *name;
  int (*push)(lua_State *L, const struct event *self); // the watcher's arguments
  const neap_call *call;
  neap_tensor *const *results;
  const neap_array *const *arrays;
  int count;
  neap_kernel_id kernel;
  const void *options;
  bool answer;
} event;

// watcher[name](site, the op that the script called, storages so far, ...)
static int deliver(lua_State *L) {
  event *self = lua_touserdata(L, 1);
  const neap_context *context = self->context;
  const neap_origin *origin = &context->origin;
  bool is_derivative = !origin->called && origin->op_name;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &watcher_key);
  lua_getfield(L, -1, self->name);
  lua_pushinteger(L, is_derivative ? origin->site : context->site);
  lua_pushfstring(L, "%s%s", is_derivative ? "the gradient of " : "",
                  is_derivative    ? origin->op_name
                  : origin->called ? origin->called
                                   : "this line");
  lua_pushinteger(L, (lua_Integer)context->storages_made);
  lua_call(L, 3 + self->push(L, self), 1);
  self->answer = lua_toboolean(L, -1);
  return 0;
}

// The watcher's own ops are not traced.
static bool tell(event *self) {
  const neap_tracer *tracer = self->context->tracer;
  self->context->tracer = NULL;
  bool ok = neap_protected_aside(neap_state_of(self->context), deliver, self);
  self->context->tracer = tracer;
  return ok;
}

static int push_call(lua_State *L, const event *self) {
  const neap_call *call = self->call;
  lua_createtable(L, call->count, 4);
  for (int i = 0; i < call->count; i++) push_argument(L, call, call->arguments[i]), lua_rawseti(L, -2, i + 1);
  neap_set_integer(L, "n", call->count);
  neap_set_string(L, "name", call->op->name);
  neap_set_boolean(L, "is_in_vmap", call->context->vmaps != NULL);
  neap_set_boolean(L, "is_primitive", neap_is_primitive(call->op));
  if (call->context->random.seed == TRACE_SEED)
    neap_set_integer(L, "draw", (lua_Integer)call->context->random.offset);
  if (call->target) push_array(L, &call->target->array), lua_setfield(L, -2, "target");
  return 1;
}

static int push_results(lua_State *L, const event *self) {
  return push_tensors(L, self->count, self->results), 1;
}

static neap_tensor *run(neap_call *call) {
  neap_context *context = call->context;
  const neap_tracer *tracer = context->tracer;
  if (context->collecting) return call->op->run(context, call);
  event before = {context, "enter", push_call, .call = call};
  if (!tell(&before)) return NULL;
  if (before.answer) context->tracer = NULL; // the watcher takes the op whole
  neap_tensor *result = call->op->run(context, call);
  context->tracer = tracer;
  event after = {context, "leave", push_results, .results = &result, .count = 1};
  if (result == (neap_tensor *)call)
    after.results = context->temporaries + call->scope, after.count = call->emitted;
  // A script may catch the op's error and go on, so the watcher hears of that too.
  if (result && !context->failed) return tell(&after) ? result : NULL;
  lua_State *L = neap_state_of(context)->running;
  if (!lua_checkstack(L, 2)) return NULL;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &watcher_key);
  lua_rawgeti(L, -1, 1);
  lua_Integer failures = lua_tointeger(L, -1);
  lua_pop(L, 1);
  lua_pushinteger(L, failures + 1), lua_rawseti(L, -2, 1); // the key exists, so this cannot raise
  lua_pop(L, 1);
  return NULL;
}

// The kernel's name, its arrays, and the options of those kernels that ops launch outside any primitive.
static int push_launch(lua_State *L, const event *self) {
  lua_pushstring(L, neap_kernels[self->kernel].name);
  lua_newtable(L);
  for (int i = 0; i < self->count; i++) {
    unsigned access = neap_access_of(self->kernel, self->options, i);
    push_array(L, self->arrays[i]);
    if (lua_istable(L, -1)) neap_set_boolean(L, "is_written", access & NEAP_IS_WRITTEN);
    lua_rawseti(L, -2, i + 1);
  }
  if (self->kernel == NEAP_KERNEL_SEQUENCE) {
    const neap_sequence_options *options = self->options;
    neap_push_scalar(L, options->start, options->is_real ? NEAP_FLOAT64 : NEAP_INT64);
    neap_push_scalar(L, options->step, options->is_real ? NEAP_FLOAT64 : NEAP_INT64);
  } else if (self->kernel == NEAP_KERNEL_REDUCE) {
    const neap_reduce_options *options = self->options;
    lua_pushinteger(L, options->kind), lua_pushnumber(L, options->scale);
  } else if (self->kernel == NEAP_KERNEL_ARGSORT) {
    const neap_sort_options *options = self->options;
    lua_pushinteger(L, options->axis), lua_pushboolean(L, options->descending);
  } else {
    return 2;
  }
  return 4;
}

static bool launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  neap_context *context = arrays[0]->device->context;
  event self = {context,
                "launch",
                push_launch,
                .arrays = arrays,
                .count = neap_array_count(kernel, options),
                .kernel = kernel,
                .options = options};
  if (!context->collecting && !tell(&self)) return false;
  const neap_tracer *tracer = context->tracer;
  context->tracer = NULL;
  bool ok = neap_launch(kernel, arrays, options);
  context->tracer = tracer;
  return ok;
}

static int push_exposed(lua_State *L, const event *self) { return push_array(L, self->arrays[0]), 1; }

static bool expose(const neap_array *array, bool writes) {
  neap_context *context = array->device->context;
  return context->collecting ||
         tell(&(event){context, writes ? "write" : "read", push_exposed, .arrays = &array});
}

static const neap_tracer watching = {run, launch, expose};

// set_tracing(is_on) pauses a trace or goes on with it, and returns whether it was on.
static int set_tracing(lua_State *L) {
  neap_context *context = &neap_upvalue_state(L)->context;
  bool is_on = lua_toboolean(L, 1) && lua_rawgetp(L, LUA_REGISTRYINDEX, &watcher_key) != LUA_TNIL;
  lua_pushboolean(L, context->tracer != NULL);
  context->tracer = is_on ? &watching : NULL;
  return 1;
}

// trace(watcher, function) is pcall(function), watched. The watcher's first item counts the ops that failed.
static int trace(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &watcher_key) != LUA_TNIL || context->vmaps || context->jvps ||
      context->pass_start)
    return neap_raise(L, state,
                      "onnx.export: cannot run inside another export, a transform or a backward pass");
  lua_settop(L, 2);
  neap_drain_or_raise(L, state, "onnx.export", "exports a model");
  lua_pushvalue(L, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &watcher_key);
  neap_random_state random = context->random;
  context->tracer = &watching, context->random = (neap_random_state){TRACE_SEED, 0};
  bool ok = lua_pcall(L, 0, 1, 0) == LUA_OK;
  context->tracer = NULL, context->random = random;
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &watcher_key);
  lua_pushboolean(L, ok);
  lua_insert(L, -2);
  return 2;
}

// describe_tensor(x) is the table that a watcher would get, and the count of storages so far.
static int describe_tensor(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const neap_handle *handle = neap_to_handle(L, state, 1);
  if (!handle || !handle->tensor) return neap_raise(L, state, "onnx.export: a tensor has been freed");
  push_array(L, &handle->tensor->array);
  lua_pushinteger(L, (lua_Integer)state->context.storages_made);
  return 2;
}

// tensor_at(address, capacity?) is an alias of that array, or of its whole storage as a vector.
static int tensor_at(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_array array = *(const neap_array *)lua_touserdata(L, 1);
  array.storage = neap_backing(array.storage);
  if (lua_isinteger(L, 2))
    array.ndim = 1, array.offset = 0, array.shape[0] = lua_tointeger(L, 2), array.strides[0] = 1;
  neap_handle *handle = neap_push_handle(L, state);
  size_t scope = neap_enter(L, state);
  neap_fill_handle(state, handle, neap_alias(&state->context, &array));
  return neap_leave(L, state, scope, "onnx.export", 1);
}

// raise_at(site, message)
static int raise_at(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_site site = (neap_site)lua_tointeger(L, 1);
  return neap_raise_at(L, state, site ? site : neap_running_site(L, state), "%s", luaL_checkstring(L, 2));
}

void neap_open_trace(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"trace", trace}, {"set_tracing", set_tracing},
                                    {"describe_tensor", describe_tensor}, {"tensor_at", tensor_at},
                                    {"raise_at", raise_at}));
}

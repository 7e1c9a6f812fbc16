// Launching a host's function or a script's CUDA source as an op. lua/neap/host_op.lua and cuda_kernel.lua
// give them their history.
#include "core/foreign.h"

#include <stdlib.h>
#include <string.h>

#include "binding/handle.h"
#include "core/hash.h"
#include "gate/call.h"

typedef struct job {
  const char *source;
  neap_foreign_options *options; // without the source
  bool is_described;
  neap_value fill;
  neap_foreign_call layouts;
} job;

static neap_device *device_of(neap_context *context, const neap_call *call, const job *self) {
  neap_device *device = NULL;
  for (int i = 0; i < self->options->inputs; i++) {
    if (!neap_is_tensor(ARGUMENT(i))) continue;
    neap_device *own = ARGUMENT(i).tensor->array.device;
    if (self->source && !own->backend->check_source)
      return neap_fail(context, "argument %d is on %s, and a CUDA kernel needs it on a GPU; use :to \"cuda\"",
                       i + 1, own->name);
    if (device && own != device)
      return neap_fail(context, "its tensors are on different devices, %s and %s", device->name, own->name);
    device = own;
  }
  return device ? device : neap_device_named(context, self->source ? "cuda" : "cpu");
}

static bool make_outputs(neap_context *context, neap_device *device, job *self, neap_tensor **outputs) {
  neap_foreign_options *options = self->options;
  const char *cause = self->is_described ? NULL : options->code->describe(&self->layouts);
  if (cause) return neap_fail(context, "%s", cause);
  options->outputs = self->layouts.outputs;
  for (int i = options->outputs; i-- > 0;) {
    const neap_foreign_value *wanted = &self->layouts.values[options->inputs + i];
    if (neap_is_complex(wanted->dtype)) return neap_fail(context, "output %d cannot be complex", i + 1);
    if (!neap_check_shape(context, (int)wanted->ndim, wanted->shape)) return false;
    if (options->is_filled && !neap_check_number_fits(context, self->fill, wanted->dtype)) return false;
    outputs[i] = neap_empty(device, wanted->dtype, (int)wanted->ndim, wanted->shape);
    if (!outputs[i] || (options->is_filled && !OP_IN_PLACE(copy, outputs[i], self->fill))) return false;
    if (neap_numel(&outputs[i]->array)) options->leader = i;
  }
  return true;
}

// The source is checked now, since the launch may wait in a queue, or have nothing to do.
static void launch(neap_device *device, const job *self, const neap_array *const *arrays) {
  size_t length = self->options->length;
  neap_foreign_options *options = neap_allocate(device->context, sizeof *options + length + 1);
  if (!options) return;
  *options = *self->options;
  memcpy(options->source, self->source ? self->source : "", length + 1);
  if (!self->source || device->backend->check_source(device, arrays, options))
    neap_launch(NEAP_KERNEL_FOREIGN, arrays, options);
  free(options);
}

NEAP_RUN(run_foreign) {
  job *self = (job *)ARGUMENT(call->count - 1).address;
  const neap_foreign_options *options = self->options;
  neap_device *device = device_of(context, call, self);
  if (!device) return NULL;
  neap_array numbers[NEAP_MAX_FOREIGN_VALUES];
  const neap_array *inputs[NEAP_MAX_FOREIGN_VALUES], *arrays[NEAP_MAX_FOREIGN_VALUES];
  int count = options->inputs;
  for (int i = 0; i < count; i++) {
    neap_tensor *packed = neap_is_tensor(ARGUMENT(i)) ? OP(contiguous, ARGUMENT(i)) : NULL;
    if (context->failed) return NULL;
    numbers[i] = neap_number_array(ARGUMENT(i), device);
    inputs[i] = packed ? &packed->array : neap_is_none(ARGUMENT(i)) ? NULL : &numbers[i];
    neap_describe_foreign_value(&self->layouts.values[i], inputs[i]);
  }
  self->layouts.device = device->name;
  neap_tensor *outputs[NEAP_MAX_FOREIGN_VALUES];
  if (!make_outputs(context, device, self, outputs)) return NULL;
  for (int i = 0; i < count + options->outputs; i++)
    arrays[neap_foreign_place(options, i)] = i < count ? inputs[i] : &outputs[i - count]->array;
  launch(device, self, arrays);
  for (int i = 0; i < options->outputs; i++) neap_emit(call, outputs[i]);
  return neap_emitted(call);
}

// Of the list in a field of the table at `index`. Returns how many items it has.
static int read_integers(lua_State *L, int index, const char *key, int64_t *items, int most) {
  int count = lua_getfield(L, index, key) == LUA_TTABLE ? (int)lua_rawlen(L, -1) : 0;
  luaL_argcheck(L, count <= most, 1, "a list is too long");
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i + 1);
    items[i] = lua_tointeger(L, -1);
  }
  lua_pop(L, 1);
  return count;
}

static void read_outputs(lua_State *L, job *self) {
  neap_foreign_call *layouts = &self->layouts;
  self->is_described = lua_getfield(L, 1, "outputs") == LUA_TTABLE;
  layouts->outputs = self->is_described ? (int)lua_rawlen(L, -1) : 0;
  luaL_argcheck(L, layouts->inputs + layouts->outputs <= NEAP_MAX_FOREIGN_VALUES, 1, "too many values");
  for (int i = 0; i < layouts->outputs; i++, lua_pop(L, 2)) {
    neap_foreign_value *output = &layouts->values[layouts->inputs + i];
    lua_rawgeti(L, -1, i + 1);
    output->ndim = read_integers(L, -1, "shape", output->shape, NEAP_MAX_DIMS);
    lua_getfield(L, -1, "dtype");
    luaL_argcheck(L, neap_dtype_from_name(luaL_checkstring(L, -1), &output->dtype), 1, "no such dtype");
  }
}

// The fields stay on the stack.
static const char *read_job(lua_State *L, job *self) {
  neap_foreign_options *options = self->options;
  int64_t grid[3] = {1, 1, 1}, block[3] = {1, 1, 1};
  read_integers(L, 1, "grid", grid, 3), read_integers(L, 1, "block", block, 3);
  for (int i = 0; i < 3; i++) options->grid[i] = (unsigned)grid[i], options->block[i] = (unsigned)block[i];
  read_outputs(L, self);
  static const char *const keys[] = {"code", "role", "source", "shared_memory", "init_value", "name"};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) lua_getfield(L, 1, keys[i]);
  self->layouts.code = options->code = lua_touserdata(L, -6);
  options->role = (int)lua_tointeger(L, -5);
  self->source = lua_tolstring(L, -4, &options->length);
  options->hash = self->source ? neap_hash_bytes(0, self->source, options->length) : 0;
  options->shared_bytes = (unsigned)lua_tointeger(L, -3);
  options->is_filled = !lua_isnil(L, -2);
  self->fill = lua_isinteger(L, -2) ? neap_integer(lua_tointeger(L, -2)) : neap_real(lua_tonumber(L, -2));
  return lua_tostring(L, -1);
}

static neap_value read_value(lua_State *L, neap_state *state, int index) {
  neap_handle *handle = neap_to_handle(L, state, index);
  if (handle) return neap_tensor_value(neap_use_handle(state, handle));
  if (lua_isboolean(L, index)) return neap_boolean(lua_toboolean(L, index));
  if (lua_isinteger(L, index)) return neap_integer(lua_tointeger(L, index));
  if (lua_type(L, index) == LUA_TNUMBER) return neap_real(lua_tonumber(L, index));
  if (!lua_isnil(L, index))
    neap_fail(&state->context, "argument %d is a %s, not a tensor, a number or a boolean", index - 1,
              luaL_typename(L, index));
  return NEAP_NONE;
}

// launch_foreign(job, ...) returns the outputs; see neap.ForeignJob in lua/neap/cuda_kernel.lua.
static int launch_foreign(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  int count = lua_gettop(L) - 1;
  neap_foreign_options options = {.inputs = count};
  job self = {.options = &options, .layouts.inputs = count};
  const char *name = read_job(L, &self);
  // Profiles and traces keep an op's name, and a script's kernel may not last as long as they do.
  neap_op op = {options.code ? options.code->name : "cuda.kernel", .kind = NEAP_PRIMITIVE,
                .flags = NEAP_NO_HISTORY, .run = run_foreign};

  size_t scope = neap_enter(L, state);
  if (context->tracer) neap_fail(context, "cannot be exported, since its code is not neap's");
  neap_value arguments[NEAP_MAX_FOREIGN_VALUES + 1];
  for (int i = 0; i < count; i++) arguments[i] = read_value(L, state, i + 2);
  arguments[count] = neap_address(&self);
  int made = context->failed ? -1 : neap_pass_gate(context, &op, false, arguments, count + 1);
  if (made > 0) neap_push_results(state, made, false);
  return neap_leave(L, state, scope, name, made);
}

void neap_open_foreign(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL, NEAP_FUNCTIONS({"launch_foreign", launch_foreign}));
}

// The native side of vmap and jvp. lua/neap/func/ gives them their public form. A level lives in a C frame,
// so it ends whatever its function does, and that function cannot yield.
#include <stdlib.h>
#include <string.h>

#include "autograd/callbacks.h"
#include "autograd/forward.h"
#include "binding/arguments.h"
#include "binding/failures.h"
#include "core/batch.h"
#include "gate/call.h"

// Calls the function at an index with the values above it, and leaves its results there, or an error.
static int call_at(lua_State *L, int function) {
  return neap_pcall_noted(L, lua_gettop(L) - function, LUA_MULTRET);
}

static int finish(lua_State *L, int status, int function) {
  if (status == LUA_OK) return lua_gettop(L) - function + 1;
  if (lua_type(L, -1) == LUA_TSTRING && strstr(lua_tostring(L, -1), "yield across a C-call boundary")) {
    lua_pushliteral(L, "; the function of a vmap or a jvp cannot yield, so yield before or after it");
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static const char *const randomness_names[] = {"error", "same", "different", NULL};

// in_vmap(size, randomness, function) passes the function its level.
static int in_vmap(lua_State *L) {
  neap_context *context = &neap_upvalue_state(L)->context;
  neap_level level = {context->vmaps, ++context->storages_made, luaL_checkinteger(L, 1),
                      .randomness = (neap_randomness)luaL_checkoption(L, 2, NULL, randomness_names)};
  lua_settop(L, 3);
  lua_pushinteger(L, (lua_Integer)level.id);
  context->vmaps = &level, context->has_batched = true;
  int status = call_at(L, 3);
  context->vmaps = level.outer;
  return finish(L, status, 3);
}

// open_vmaps() has passes keep the running levels' examples apart behind a vmap_back too.
static int open_vmaps(lua_State *L) {
  for (neap_level *level = neap_upvalue_state(L)->context.vmaps; level; level = level->outer)
    level->is_open = true;
  return 0;
}

// in_jvp(records, function) likewise.
static int in_jvp(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_forward_level level = {0};
  lua_settop(L, 2);
  size_t scope = neap_enter(L, state);
  neap_forward_begin(&state->context, &level, lua_toboolean(L, 1));
  neap_leave(L, state, scope, "jvp", 0);
  lua_pushinteger(L, (lua_Integer)level.bit);
  int status = call_at(L, 2);
  neap_forward_end(&state->context);
  return finish(L, status, 2);
}

// with_tangents(levels, function, ...) hides the tangents of all other levels.
static int with_tangents(lua_State *L) {
  neap_context *context = &neap_upvalue_state(L)->context;
  uint64_t visible = context->visible_tangents, levels = (uint64_t)luaL_checkinteger(L, 1);
  luaL_checkany(L, 2);
  context->visible_tangents &= levels;
  int status = call_at(L, 2);
  context->visible_tangents = visible;
  return finish(L, status, 2);
}

// running_transforms() returns whether a vmap is running, and the levels of jvp that are not hidden, as bits.
static int running_transforms(lua_State *L) {
  const neap_context *context = &neap_upvalue_state(L)->context;
  lua_pushboolean(L, context->vmaps != NULL);
  lua_pushinteger(L, (lua_Integer)context->visible_tangents);
  return 2;
}

// A call whose first argument is a tensor, and whose result may be one.
typedef struct tensor_call {
  neap_state *state;
  neap_context *context;
  neap_handle *handle;
  size_t scope;
  neap_tensor *x;
} tensor_call;

static tensor_call begin(lua_State *L, int arguments) {
  neap_state *state = neap_upvalue_state(L);
  lua_settop(L, arguments);
  tensor_call call = {state, &state->context, .handle = neap_push_handle(L, state)};
  call.scope = neap_enter(L, state);
  call.x = neap_use_tensor(L, state, 1);
  return call;
}

static int end(lua_State *L, const tensor_call *call, const char *name, neap_tensor *result) {
  if (result) neap_fill_handle(call->state, call->handle, result);
  return neap_leave(L, call->state, call->scope, name, result != NULL);
}

static bool check_dimension(const tensor_call *call, lua_Integer dim, int most) {
  return (dim >= 1 && dim <= most) || neap_fail(call->context, "dimension %lld is out of range", dim);
}

// A write to it would change a leaf that requires grad.
static neap_tensor *guarded(neap_tensor *proxy, const neap_tensor *x) {
  if (proxy)
    proxy->hides_history =
        x->hides_history || x->views_parameter || (neap_requires_grad(x) && neap_is_leaf(x));
  return proxy;
}

// vmap_in(x, dim, level, is_back)
static int vmap_in(lua_State *L) {
  const neap_op *op = lua_toboolean(L, 4) ? &neap_op_vmap_back : &neap_op_vmap_in;
  tensor_call call = begin(L, 3);
  lua_Integer dim = lua_tointeger(L, 2);
  if (!call.x || !check_dimension(&call, dim, call.x->array.ndim)) return end(L, &call, "vmap", NULL);
  neap_tensor *batched =
      neap_gate_result(call.context, op, NEAP_VALUES(call.x, dim - 1, lua_tointeger(L, 3)));
  return end(L, &call, "vmap", guarded(batched, call.x));
}

// vmap_out(x, dim, level, size)
static int vmap_out(lua_State *L) {
  tensor_call call = begin(L, 4);
  lua_Integer dim = lua_tointeger(L, 2);
  if (!call.x || !check_dimension(&call, dim, call.x->array.ndim + 1)) return end(L, &call, "vmap", NULL);
  return end(L, &call, "vmap",
             neap_gate_result(call.context, &neap_op_vmap_out,
                              NEAP_VALUES(call.x, dim - 1, lua_tointeger(L, 3), lua_tointeger(L, 4))));
}

// stand_in(x) has the same bytes, history and tangents, on a storage that can take another tangent.
static int stand_in(lua_State *L) {
  tensor_call call = begin(L, 1);
  if (!call.x) return end(L, &call, "jvp", NULL);
  // Elements that share memory could not have tangents of their own.
  const neap_op *op = neap_overlaps_itself(&call.x->array) ? &neap_op_cast : &neap_op_stand_in;
  return end(L, &call, "jvp", guarded(neap_gate_result(call.context, op, NEAP_VALUES(call.x)), call.x));
}

// adopt(x, written)
static int adopt(lua_State *L) {
  tensor_call call = begin(L, 2);
  neap_tensor *written = neap_use_tensor(L, call.state, 2);
  if (call.x && written) neap_pass_gate(call.context, &neap_op_adopt, true, NEAP_VALUES(call.x, written));
  return end(L, &call, "vmap", NULL);
}

// without_history(x) keeps the tangents, which detach does not.
static int without_history(lua_State *L) {
  tensor_call call = begin(L, 1);
  return end(L, &call, "grad", call.x ? neap_alias(call.context, &call.x->array) : NULL);
}

static neap_forward_level *level_at(lua_State *L, const tensor_call *call) {
  neap_forward_level *level = neap_forward_level_of(call->context, (uint64_t)lua_tointeger(L, 2));
  call->context->modes.tangents = call->context->visible_tangents;
  return level ? level : neap_fail(call->context, "its level has ended");
}

// tangent_of(x, level) returns nothing for a tangent of zero.
static int tangent_of(lua_State *L) {
  tensor_call call = begin(L, 2);
  neap_forward_level *level = call.x ? level_at(L, &call) : NULL;
  return end(L, &call, "jvp", level ? neap_tangent_of(call.x, level) : NULL);
}

// set_tangent(x, level, tangent), for a stand-in or a tensor with a storage to itself.
static int set_tangent(lua_State *L) {
  tensor_call call = begin(L, 3);
  neap_tensor *tangent = neap_use_tensor(L, call.state, 3);
  neap_forward_level *level = call.x && tangent ? level_at(L, &call) : NULL;
  if (level) neap_set_tangent(call.x, level, neap_alias_with_history(tangent));
  return end(L, &call, "jvp", NULL);
}

// storage_facts(x) returns a number for its bytes, which is above the levels that they were made inside; the
// levels of jvp at which it has tangents; whether it is a proxy that has been written; its version; and
// the version that an op last saw through it.
static int storage_facts(lua_State *L) {
  const neap_handle *handle = neap_to_handle(L, neap_upvalue_state(L), 1);
  if (!handle || !handle->tensor) return 0;
  const neap_storage *storage = handle->tensor->array.storage;
  lua_pushinteger(L, (lua_Integer)neap_backing(storage)->serial);
  lua_pushinteger(L, (lua_Integer)storage->tangent_levels);
  lua_pushboolean(L, storage->proxy && storage->version > 0);
  lua_pushinteger(L, neap_storage_version(storage));
  lua_pushinteger(L, storage->version_when_used);
  return 5;
}

// share_elements(a, b), for two tensors on one storage.
static int share_elements(lua_State *L) {
  tensor_call call = begin(L, 2);
  const neap_tensor *other = neap_use_tensor(L, call.state, 2);
  bool shares = call.x && other && neap_share_elements(&call.x->array, &other->array);
  end(L, &call, "vmap", NULL);
  lua_pushboolean(L, shares);
  return 1;
}

// innermost_vmap(x) returns the newest level that x varies with, and its size; or nothing.
static int innermost_vmap(lua_State *L) {
  const neap_handle *handle = neap_to_handle(L, neap_upvalue_state(L), 1);
  if (!handle || !handle->tensor) return 0;
  neap_batch batch;
  neap_batch_of(handle->tensor->array.storage, &batch);
  if (batch.count == 0) return 0;
  lua_pushinteger(L, (lua_Integer)batch.axes[batch.count - 1].level);
  lua_pushinteger(L, batch.axes[batch.count - 1].size);
  return 2;
}

// vmaps_of(...) lists the levels that any tensor among the values varies with, from the oldest; or returns
// nothing. Each has an id, a size, and while it is running its randomness.
static int vmaps_of(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  if (!state->context.has_batched) return 0;
  size_t scope = neap_enter(L, state);
  neap_batch batch = {0};
  for (int i = lua_gettop(L); i > 0; i--) {
    const neap_handle *handle = neap_to_handle(L, state, i);
    if (handle && handle->tensor && !neap_add_levels_of(&state->context, &batch, &handle->tensor->array))
      break;
  }
  neap_leave(L, state, scope, "vmap", 0);
  if (batch.count == 0) return 0;
  lua_createtable(L, batch.count, 0);
  for (int i = 0; i < batch.count; i++) {
    lua_createtable(L, 0, 3);
    neap_set_integer(L, "id", (lua_Integer)batch.axes[i].level);
    neap_set_integer(L, "size", batch.axes[i].size);
    const neap_level *level = neap_running_level(&state->context, batch.axes[i].level);
    lua_pushstring(L, level ? randomness_names[level->randomness] : NULL);
    lua_setfield(L, -2, "randomness");
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

// Whether an edge leads to a node from before `after`, other than by one of the variables.
static bool leads_out(neap_edge edge, uint64_t after, neap_value variables) {
  if (!edge.node || edge.node->sequence > after) return false;
  for (int i = 0; i < variables.count; i++) {
    neap_edge own = variables.tensors[i]->edge;
    if (own.node == edge.node && own.output == edge.output) return false;
  }
  return true;
}

// survey_graph(outputs, variables, nodes_made) looks at the nodes since then. It returns whether they lead to
// anything but the variables that requires grad, whether any has a hook, the bytes of their largest result,
// and whether a pass through them runs a hook or a custom backward.
static int survey_graph(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  size_t scope = neap_enter(L, state), largest = 0;
  neap_arguments arguments;
  neap_node_list list = {0};
  bool goes_outside = false, has_hooks = false, calls_script = false;
  const neap_value *given = arguments.values;
  if (neap_parse_by_signature(L, state, 1, lua_gettop(L),
                              "tensors outputs, tensors variables, int nodes_made", &arguments) &&
      neap_list_nodes(&state->context, given[0].tensors, given[0].count, (uint64_t)given[2].integer, &list)) {
    uint64_t after = (uint64_t)given[2].integer;
    for (int i = 0; i < given[0].count && !goes_outside; i++)
      goes_outside = leads_out(given[0].tensors[i]->edge, after, given[1]);
    for (int i = 0; i < given[1].count; i++) given[1].tensors[i]->visits = 1;
    for (neap_node **node = list.nodes; node < list.nodes + list.count; node++) {
      const neap_slot *output = neap_output_slot((neap_edge){*node, 0});
      goes_outside |=
          neap_is_leaf_node(*node) && output->sink && output->sink->requires_grad && !output->sink->visits;
      for (int i = 0; i < (*node)->argument_count && !goes_outside; i++)
        goes_outside = leads_out((*node)->slots[i].edge, after, given[1]);
      const neap_closure *custom = neap_attached(*node, NEAP_CUSTOM_GRADIENT);
      has_hooks |= neap_attached(*node, NEAP_HOOK) || (custom && custom->only_intercepts) ||
                   (!neap_is_leaf_node(*node) && output->sink);
      calls_script |= custom || neap_attached(*node, NEAP_HOOK);
      neap_array layout = neap_slot_layout(output);
      size_t bytes = (size_t)neap_numel(&layout) * neap_dtype_size(layout.dtype);
      if (bytes > largest) largest = bytes;
    }
    for (int i = 0; i < given[1].count; i++) given[1].tensors[i]->visits = 0;
  }
  free(list.nodes);
  neap_free_arguments(&arguments);
  lua_pushboolean(L, goes_outside);
  lua_pushboolean(L, has_hooks);
  lua_pushinteger(L, (lua_Integer)largest);
  lua_pushboolean(L, calls_script);
  return neap_leave(L, state, scope, "grad", 4);
}

void neap_open_transforms(lua_State *L, neap_state *state) {
  neap_add_functions(
      L, state, NEAP_PRIVATE_TABLE, NULL,
      NEAP_FUNCTIONS({"in_vmap", in_vmap}, {"in_jvp", in_jvp}, {"with_tangents", with_tangents},
                     {"running_transforms", running_transforms}, {"vmap_in", vmap_in}, {"vmap_out", vmap_out},
                     {"stand_in", stand_in}, {"adopt", adopt}, {"without_history", without_history},
                     {"tangent_of", tangent_of}, {"set_tangent", set_tangent},
                     {"storage_facts", storage_facts}, {"innermost_vmap", innermost_vmap},
                     {"vmaps_of", vmaps_of}, {"survey_graph", survey_graph}, {"open_vmaps", open_vmaps},
                     {"share_elements", share_elements}));
}

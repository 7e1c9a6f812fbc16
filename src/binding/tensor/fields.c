// A tensor's fields, and the methods that answer with plain Lua values.
#include <string.h>

#include "binding/arguments.h"
#include "binding/tensor/subscripts.h"
#include "gate/call.h"
#include "ops/support.h"

typedef enum field {
  SHAPE,
  DTYPE,
  DEVICE,
  NDIM,
  REQUIRES_GRAD,
  IS_LEAF,
  IS_CUDA,
  GRAD_FN,
  GRAD,
  DATA,
  T,
  MT,
  REAL,
  IMAG,
  H,
  MH,
  FIELD_COUNT
} field;
static const char *const field_names[FIELD_COUNT] = {
    "shape", "dtype", "device", "ndim", "requires_grad", "is_leaf", "is_cuda", "grad_fn",
    "grad",  "data",  "T",      "mT",   "real",          "imag",    "H",       "mH"};

// Maps the names of methods to functions, and those of fields to their numbers.
enum { MEMBERS_UPVALUE = 2 };

// The tensor at index 1, which stays valid only until Lua next allocates.
static const neap_tensor *peek(lua_State *L, neap_state *state, const char *name) {
  const neap_handle *handle = neap_to_handle(L, state, 1);
  if (handle && handle->tensor) return handle->tensor;
  size_t scope = neap_enter(L, state);
  const neap_tensor *tensor = neap_use_tensor(L, state, 1);
  neap_leave(L, state, scope, name, 0);
  return tensor;
}

static int push_sizes(lua_State *L, const neap_state *state, int count, const int64_t *sizes) {
  int64_t copy[NEAP_MAX_DIMS];
  memcpy(copy, sizes, sizeof copy);
  lua_createtable(L, count, 0);
  for (int axis = 0; axis < count; axis++) {
    lua_pushinteger(L, copy[axis]);
    lua_rawseti(L, -2, axis + 1);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->shape_metatable_reference);
  lua_setmetatable(L, -2);
  return 1;
}

static neap_tensor *tensor_field(neap_tensor *x, field which) {
  neap_context *context = x->context;
  int64_t reversed[NEAP_MAX_DIMS];
  for (int axis = 0; axis < x->array.ndim; axis++) reversed[axis] = x->array.ndim - axis;
  switch (which) {
  case GRAD: return x->grad;
  case DATA: return OP(detach, x);
  case T:
    return neap_gate_result(context, &neap_op_permute,
                            NEAP_VALUES(x, neap_integers(x->array.ndim, reversed)));
  case MT: return neap_gate_result(context, &neap_op_transpose, NEAP_VALUES(x, -2, -1));
  case REAL: return neap_gate_result(context, &neap_op_real, NEAP_VALUES(x));
  case IMAG: return neap_gate_result(context, &neap_op_imag, NEAP_VALUES(x));
  default: return neap_gate_result(context, &neap_op_adjoint, NEAP_VALUES(x));
  }
}

static int push_tensor_field(lua_State *L, neap_state *state, field which) {
  neap_handle *handle = neap_push_handle(L, state);
  size_t scope = neap_enter(L, state);
  neap_tensor *x = neap_use_tensor(L, state, 1);
  if (x) handle->tensor = neap_retain(tensor_field(x, which));
  if (!handle->tensor) lua_pushnil(L);
  return neap_leave(L, state, scope, field_names[which], 1);
}

static int push_grad_fn(lua_State *L, const neap_tensor *x) {
  if (neap_is_leaf(x)) return 0;
  const neap_node *node = x->edge.node;
  // Lua copies the text before it can run a finalizer.
  if (neap_is_stale_view(x))
    lua_pushliteral(L, "view");
  else
    lua_pushfstring(L, node->origin.called && node->origin.is_in_place ? "%s_" : "%s", neap_node_name(node));
  return 1;
}

static int push_field(lua_State *L, neap_state *state, field which) {
  const neap_tensor *x = peek(L, state, field_names[which]);
  switch (which) {
  case SHAPE: return push_sizes(L, state, x->array.ndim, x->array.shape);
  case DTYPE: lua_pushstring(L, neap_dtype_name(x->array.dtype)); return 1;
  case DEVICE: lua_pushstring(L, x->array.device->name); return 1;
  case NDIM: lua_pushinteger(L, x->array.ndim); return 1;
  case REQUIRES_GRAD: lua_pushboolean(L, neap_requires_grad(x)); return 1;
  case IS_LEAF: lua_pushboolean(L, neap_is_leaf(x)); return 1;
  case IS_CUDA: lua_pushboolean(L, !x->array.device->backend->is_host); return 1;
  case GRAD_FN: return push_grad_fn(L, x);
  default: return which == GRAD && !x->grad ? 0 : push_tensor_field(L, state, which);
  }
}

static bool is_subscript_word(lua_State *L) {
  return strcmp(lua_tostring(L, 2), "...") == 0 || strcmp(lua_tostring(L, 2), "new") == 0;
}

static int get(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  lua_settop(L, 2);
  if (lua_type(L, 2) != LUA_TSTRING) return neap_read_subscripts(L, state);
  lua_pushvalue(L, 2);
  int type = lua_rawget(L, lua_upvalueindex(MEMBERS_UPVALUE));
  if (type == LUA_TNUMBER)
    return push_field(L, state, (field)((lua_Unsigned)lua_tointeger(L, -1) % FIELD_COUNT));
  if (type != LUA_TNIL) return 1;
  if (is_subscript_word(L)) return neap_read_subscripts(L, state);
  lua_pushvalue(L, 2);
  lua_gettable(L, lua_upvalueindex(MEMBERS_UPVALUE)); // whose metatable may explain an unknown name
  return 1;
}

static void set_field(lua_State *L, neap_state *state, neap_tensor *x, const char *name) {
  neap_context *context = &state->context;
  if (strcmp(name, "requires_grad") == 0) {
    if (!lua_isboolean(L, 3))
      neap_fail(context, "must be true or false, not %s", neap_describe(L, state, 3).text);
    if (!context->failed) neap_set_requires_grad(x, lua_toboolean(L, 3));
    return;
  }
  bool is_grad = strcmp(name, "grad") == 0;
  if (!is_grad && strcmp(name, "data") != 0)
    neap_fail(context, "only a tensor's grad, data and requires_grad can be set");
  else if (is_grad && lua_isnil(L, 3))
    neap_set_grad(x, NULL);
  else if (!neap_to_handle(L, state, 3))
    neap_fail(context, "must be a tensor, not %s", neap_describe(L, state, 3).text);
  else if (is_grad && neap_use_tensor(L, state, 3))
    neap_set_grad(x, neap_use_tensor(L, state, 3));
  else
    neap_replace_data(x, NEAP_GATED_COPY(cast, OP(detach, neap_use_tensor(L, state, 3))));
}

static int set(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  lua_settop(L, 3);
  if (lua_type(L, 2) != LUA_TSTRING || is_subscript_word(L)) return neap_write_subscripts(L, state);
  size_t scope = neap_enter(L, state);
  neap_tensor *x = neap_use_tensor(L, state, 1);
  if (x) set_field(L, state, x, lua_tostring(L, 2));
  return neap_leave(L, state, scope, lua_tostring(L, 2), 0);
}

static int length(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const neap_array *x = &peek(L, state, "#")->array;
  if (x->ndim == 0) return neap_raise(L, state, "#: a 0-d tensor has no length");
  lua_pushinteger(L, x->shape[0]);
  return 1;
}

static int size_or_stride(lua_State *L, const char *name, bool wants_stride) {
  neap_state *state = neap_upvalue_state(L);
  size_t scope = neap_enter(L, state);
  neap_arguments arguments;
  neap_array x = {0};
  int64_t axis = -1;
  if (neap_parse_by_signature(L, state, 1, lua_gettop(L), "tensor input, int? dim", &arguments)) {
    x = arguments.values[0].tensor->array;
    if (!neap_is_none(arguments.values[1]))
      neap_position(&state->context, "dimension", arguments.values[1].integer, x.ndim, &axis);
  }
  neap_leave(L, state, scope, name, 0);
  if (axis < 0) return push_sizes(L, state, x.ndim, wants_stride ? x.strides : x.shape);
  lua_pushinteger(L, (wants_stride ? x.strides : x.shape)[axis]);
  return 1;
}

static int size(lua_State *L) { return size_or_stride(L, "size", false); }
static int stride(lua_State *L) { return size_or_stride(L, "stride", true); }

static const neap_array *only_argument(lua_State *L, const char *name) {
  neap_state *state = neap_upvalue_state(L);
  if (!lua_isnoneornil(L, 2))
    neap_raise(L, state, "%s: takes at most 1 argument, and got %d", name, lua_gettop(L));
  return &peek(L, state, name)->array;
}

static int dim(lua_State *L) {
  lua_pushinteger(L, only_argument(L, "dim")->ndim);
  return 1;
}

static int numel(lua_State *L) {
  lua_pushinteger(L, neap_numel(only_argument(L, "numel")));
  return 1;
}

static int element_size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)neap_dtype_size(only_argument(L, "element_size")->dtype));
  return 1;
}

static int is_floating_point(lua_State *L) {
  lua_pushboolean(L, neap_is_floating(only_argument(L, "is_floating_point")->dtype));
  return 1;
}

static int is_complex(lua_State *L) {
  lua_pushboolean(L, neap_is_complex(only_argument(L, "is_complex")->dtype));
  return 1;
}

// Printing is written in Lua, and loads when first needed.
static int to_string(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const neap_handle *handle = neap_to_handle(L, state, 1);
  if (!handle || !handle->tensor) {
    neap_site site = handle ? handle->freed_at : NEAP_UNKNOWN_SITE;
    lua_pushfstring(L, site == NEAP_UNKNOWN_SITE ? "tensor (freed)" : "tensor (freed at %s)",
                    neap_site_format(&state->context.sites, site).text);
    return 1;
  }
  if (neap_storage_is_revoked(handle->tensor->array.storage)) {
    lua_pushliteral(L, "tensor (revoked by the host program)");
    return 1;
  }
  lua_settop(L, 1);
  lua_getfield(L, lua_upvalueindex(MEMBERS_UPVALUE), "tostring");
  lua_insert(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

void neap_open_fields(lua_State *L, neap_state *state) {
  static const luaL_Reg methods[] = {{"size", size},
                                     {"stride", stride},
                                     {"dim", dim},
                                     {"element_size", element_size},
                                     {"numel", numel},
                                     {"is_floating_point", is_floating_point},
                                     {"is_complex", is_complex},
                                     {NULL, NULL}};
  neap_add_functions(L, state, NEAP_METHOD_TABLE, NULL, methods);
  neap_add_functions(L, state, NEAP_CORE_TABLE, NULL, methods + 4);
  for (int which = 0; which < FIELD_COUNT; which++) {
    lua_pushinteger(L, which);
    lua_setfield(L, NEAP_METHOD_TABLE, field_names[which]);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->tensor_metatable_reference);
  lua_pushlightuserdata(L, state);
  lua_pushvalue(L, NEAP_METHOD_TABLE);
  luaL_setfuncs(
      L,
      (const luaL_Reg[]){
          {"__index", get}, {"__newindex", set}, {"__len", length}, {"__tostring", to_string}, {NULL, NULL}},
      2);
  lua_pop(L, 1);

  luaL_getsubtable(L, NEAP_INTERNAL_TABLE, "shape_metatable");
  state->shape_metatable_reference = luaL_ref(L, LUA_REGISTRYINDEX);
}

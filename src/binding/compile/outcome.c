// Describing what a recorded call has left: gradients, writes and results.
#include <stdlib.h>
#include <string.h>

#include "autograd/callbacks.h"
#include "binding/compile/remains.h"
#include "graph/history.h"

enum { MAX_DEPTH = 20, MAX_RESULTS = 10000 };

static uint32_t add_made(neap_drafter *self, const neap_tensor *model, int32_t slot) {
  neap_need_memory(self, slot >= 0);
  neap_made_tensor made = {
      {model->array, .is_parameter = model->is_parameter, .views_parameter = model->views_parameter,
       .is_untracked_view = model->is_untracked_view, .hides_history = model->hides_history},
      (uint32_t)slot,
      .stage = (uint32_t)self->replay->stages_count,
      .history = {-1, -1, 0}};
  made.model.array.storage = NULL;
  *NEAP_APPEND(self, made) = made;
  return (uint32_t)self->replay->made_count - 1;
}

static uint32_t describe_layout(neap_drafter *self, const neap_tensor *tensor) {
  neap_storage *storage = tensor->array.storage;
  bool is_new = storage->serial > self->draft->storages_made;
  if (storage->proxy || storage->is_computed || (is_new && storage->converted))
    self->refusal =
        "leaves a tensor that a transform, a computed weight or a 16-bit sum stands behind; clone it";
  // An argument may move along its storage by half a complex number.
  if (!is_new && neap_is_complex(tensor->array.dtype))
    self->refusal = "returns a complex view of a tensor from outside; clone it";
  return add_made(self, tensor, neap_queue_slot_of(self->state->context.queue, storage));
}

static bool has_changed(const neap_sighting *was, const neap_tensor *grad) {
  if (!grad) return was->serial != 0;
  return was->serial != grad->array.storage->serial || was->layout.offset != grad->array.offset ||
         memcmp(was->layout.strides, grad->array.strides, (size_t)grad->array.ndim * sizeof(int64_t)) != 0;
}

void neap_describe_effects(neap_drafter *self) {
  neap_call_guard *guard = &self->replay->guard;
  // An old gradient's storage may be gone, so each is found through a tensor that has it now.
  for (size_t i = 0; i < guard->place_count; i++) {
    const neap_place *place = &guard->places[i];
    const neap_tensor *tensor = place->handle->tensor, *grad = tensor ? tensor->grad : NULL;
    if (tensor != neap_place_tensor(guard, i)) {
      self->refusal = "frees a tensor from outside";
      return;
    }
    for (int side = 0; tensor && side < 1 + (grad && place->has_grad); side++) {
      uint32_t target = side ? place->grad.storage : place->tensor.storage;
      const neap_storage *storage = (side ? grad : tensor)->array.storage;
      neap_sighting *was = &self->draft->storages[target];
      if (was->serial != storage->serial || was->version == neap_storage_version(storage)) continue;
      was->version = neap_storage_version(storage);
      *NEAP_APPEND(self, effects) = (neap_effect){true, target, .writer = storage->written_by,
                                                  storage->written_at, storage->is_vouched_for};
      if (side && storage->converted) self->refusal = "adds to a 16-bit .grad";
    }
    if (!place->tensor.is_first || !has_changed(&self->draft->grads[i], grad)) continue;
    if (grad && neap_requires_grad(grad)) self->refusal = "leaves a .grad with history; use autograd.grad";
    int32_t made = grad ? (int32_t)describe_layout(self, grad) : -1;
    *NEAP_APPEND(self, effects) = (neap_effect){false, (uint32_t)i, .grad = made};
  }
}

static bool is_spent(const neap_drafter *self, neap_tensor *tensor) {
  neap_node_list list = {0};
  bool ok = neap_list_nodes(&self->state->context, &tensor, 1, self->draft->nodes_made, &list);
  bool has_released = false, has_saved = false;
  for (size_t i = 0; ok && i < list.count; i++) {
    has_released |= list.nodes[i]->is_released;
    for (int k = 0; k < list.nodes[i]->argument_count + list.nodes[i]->output_count; k++)
      has_saved |= list.nodes[i]->slots[k].storage != NULL;
  }
  free(list.nodes);
  neap_need_memory(self, ok);
  return has_released && !has_saved && !neap_attached(tensor->edge.node, NEAP_CUSTOM_GRADIENT) &&
         !neap_attached(tensor->edge.node, NEAP_HOOK);
}

static neap_tensor_reference describe_tensor(neap_drafter *self, int seen, neap_tensor *tensor) {
  const neap_call_guard *guard = &self->replay->guard;
  for (uint32_t i = 0; i < guard->place_count; i++) {
    const neap_tensor *known = neap_place_tensor(guard, i);
    if (known == tensor || known->grad == tensor || known->base == tensor)
      return (neap_tensor_reference){known == tensor         ? NEAP_PLACE
                                     : known->grad == tensor ? NEAP_GRAD_OF_PLACE
                                                             : NEAP_BASE_OF_PLACE,
                                     i};
  }
  // Results may share a base, or be each other's.
  lua_State *L = self->L;
  lua_Integer described = lua_rawgetp(L, seen, tensor) == LUA_TNIL ? -1 : lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (described >= 0) return (neap_tensor_reference){NEAP_MADE, (uint32_t)described};
  bool has_history = neap_requires_grad(tensor);
  if (tensor->grad || (has_history && !is_spent(self, tensor)))
    self->refusal =
        "returns a tensor whose graph is still to be used; call backward inside, or detach the tensor";
  neap_tensor_reference base =
      tensor->base && !self->refusal ? describe_tensor(self, seen, tensor->base) : (neap_tensor_reference){0};
  uint32_t index = describe_layout(self, tensor);
  lua_pushinteger(L, index);
  lua_rawsetp(L, seen, tensor);
  neap_made_tensor *made = &self->replay->made[index];
  made->base = base;
  made->tensor = has_history ? tensor : NULL;
  return (neap_tensor_reference){NEAP_MADE, index};
}

static void add_result(neap_drafter *self, neap_result_kind kind, int64_t value) {
  *NEAP_APPEND(self, results) = (neap_result){kind, .value = {.integer = value}};
}

static void describe_value(neap_drafter *self, int seen, int depth);

static void describe_table(neap_drafter *self, int seen, int depth) {
  lua_State *L = self->L;
  size_t own = self->replay->results_count;
  add_result(self, NEAP_RESULT_TABLE, 0);
  self->replay->results[own].length = lua_rawlen(L, -1) < MAX_RESULTS ? (int)lua_rawlen(L, -1) : 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    lua_pushvalue(L, -2);
    describe_value(self, seen, depth + 1);
    lua_pop(L, 1);
    describe_value(self, seen, depth + 1);
    self->replay->results[own].value.integer++;
  }
  if (!lua_getmetatable(L, -1)) lua_pushnil(L);
  describe_value(self, seen, depth + 1);
  lua_pop(L, 1);
}

// One that the call has made.
static void describe_object(neap_drafter *self, int seen, int depth) {
  lua_State *L = self->L;
  const neap_handle *handle = neap_to_handle(L, self->state, -1);
  lua_pushvalue(L, -1);
  bool is_repeated = lua_rawget(L, seen) != LUA_TNIL;
  lua_Integer returned = is_repeated ? lua_tointeger(L, -1) : (lua_Integer)self->replay->returned_count;
  lua_pop(L, 1);
  lua_pushvalue(L, -1);
  lua_pushinteger(L, returned);
  lua_rawset(L, seen);
  if (handle && handle->tensor) {
    neap_tensor_reference reference =
        is_repeated ? (neap_tensor_reference){0} : describe_tensor(self, seen, handle->tensor);
    if (!is_repeated) *NEAP_APPEND(self, returned) = reference;
    add_result(self, NEAP_RESULT_TENSOR, returned);
  } else if (lua_istable(L, -1) && !is_repeated) {
    describe_table(self, seen, depth);
  } else {
    self->refusal = "returns a function, or another value that cannot be made again";
  }
}

static void describe_value(neap_drafter *self, int seen, int depth) {
  lua_State *L = self->L;
  int type = lua_type(L, -1), kept;
  if (depth > MAX_DEPTH || self->replay->results_count > MAX_RESULTS)
    self->refusal = "returns too much Lua data";
  if (depth > self->replay->result_depth) self->replay->result_depth = depth;
  luaL_checkstack(L, 6, NULL);
  if (self->refusal) return;
  if (type == LUA_TNIL || type == LUA_TBOOLEAN) {
    add_result(self, type == LUA_TNIL ? NEAP_RESULT_NIL : NEAP_RESULT_BOOLEAN, lua_toboolean(L, -1));
  } else if (lua_isinteger(L, -1)) {
    add_result(self, NEAP_RESULT_INTEGER, lua_tointeger(L, -1));
  } else if (type == LUA_TNUMBER) {
    add_result(self, NEAP_RESULT_FLOAT, (neap_scalar){.real = lua_tonumber(L, -1)}.integer);
  } else if (type == LUA_TSTRING) {
    lua_Integer key = (lua_Integer)lua_rawlen(L, self->anchors) + 1;
    lua_pushvalue(L, -1);
    lua_rawseti(L, self->anchors, key);
    add_result(self, NEAP_RESULT_STRING, key);
  } else if ((kept = neap_keep_object(L, &self->replay->guard, self->anchors)) >= 0) {
    add_result(self, NEAP_RESULT_KEPT, kept);
  } else {
    describe_object(self, seen, depth);
  }
}

void neap_describe_results(neap_drafter *self, int count) {
  lua_State *L = self->L;
  const neap_recording *recording = &self->draft->recording;
  int first = lua_gettop(L) - count + 1;
  self->replay->result_count = count;
  lua_newtable(L);
  // No Lua has run since the item was read, so it is the last result.
  for (int i = 0; i < count - recording->has_excused; i++) {
    lua_pushvalue(L, first + i);
    describe_value(self, first + count, 0);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  if (!self->refusal) neap_describe_remains(self);
  if (!recording->has_excused) return;
  self->replay->item =
      (int32_t)add_made(self, &(neap_tensor){.array = recording->excused}, recording->excused_slot);
  add_result(self, NEAP_RESULT_ITEM, 0);
}

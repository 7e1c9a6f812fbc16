#include "binding/compile/replay.h"

#include <stdlib.h>
#include <string.h>

#include "binding/memory/observers.h"
#include "core/bytes.h"
#include "graph/history.h"

void neap_replay_free(neap_replay *replay) {
  if (!replay) return;
  for (size_t i = 0; i < replay->stages_count; i++) {
    neap_trace_free(&replay->stages[i].trace);
    neap_plan_free(replay->stages[i].plan);
    free(replay->stages[i].cells);
  }
  for (size_t i = 0; i < replay->cells_count; i++) {
    neap_storage_release(replay->cells[i].constant);
    free(replay->cells[i].backup);
  }
  for (size_t i = 0; i < replay->remnants_count; i++) {
    free(replay->remnants[i].model);
    free(replay->remnants[i].inputs);
  }
  neap_free_guard(&replay->guard);
  void *lists[] = {replay->stages,   replay->cells, replay->made,     replay->effects,  replay->results,
                   replay->returned, replay->draws, replay->storages, replay->remnants, replay};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) free(lists[i]);
}

static void shift_cell(neap_replay *replay, int32_t index, int64_t shift) {
  neap_cell *cell = &replay->cells[index];
  for (const neap_stage_record *stage = replay->stages; stage < replay->stages + replay->stages_count;
       stage++)
    for (size_t i = 0; i < stage->trace.operand_count; i++) {
      neap_operand *operand = &stage->trace.operands[i];
      if (operand->slot >= 0 && stage->cells[operand->slot] == index) operand->offset += shift - cell->shift;
    }
  cell->shift = shift;
}

// Takes counts on all that it will use, since a finalizer may run at any allocation.
static void bind(neap_context *context, neap_replay *replay) {
  const neap_call_guard *guard = &replay->guard;
  for (size_t i = 0; i < replay->cells_count; i++) {
    neap_cell *cell = &replay->cells[i];
    cell->bound = neap_storage_retain(cell->guarded < 0 ? cell->constant
                                                        : neap_guarded_storage(guard, (size_t)cell->guarded));
    if (cell->guarded >= 0 && guard->storages[cell->guarded].shift != cell->shift)
      shift_cell(replay, (int32_t)i, guard->storages[cell->guarded].shift);
  }
  for (size_t i = 0; i < guard->place_count; i++) neap_retain(neap_place_tensor(guard, i));
  for (neap_effect *effect = replay->effects; effect < replay->effects + replay->effects_count; effect++)
    if (effect->is_write) effect->written = neap_storage_retain(neap_guarded_storage(guard, effect->target));
  for (size_t i = 0; i < replay->draws_count; i++)
    *replay->draws[i].state =
        (neap_random_state){context->random.seed, context->random.offset + replay->draws[i].delay};
}

static void copy_backups(const neap_replay *replay, bool restores) {
  for (const neap_cell *cell = replay->cells;
       replay->has_backups && cell < replay->cells + replay->cells_count; cell++) {
    if (!cell->backup) continue;
    neap_storage *storage = neap_guarded_storage(&replay->guard, (size_t)cell->guarded);
    void *bytes = neap_writable_bytes(&(neap_array){storage, storage->owner, .dtype = NEAP_UINT8});
    if (bytes) memcpy(restores ? bytes : cell->backup, restores ? cell->backup : bytes, storage->bytes);
  }
}

static void unbind(neap_replay *replay) {
  for (size_t i = 0; i < replay->cells_count; i++) neap_storage_release(replay->cells[i].bound);
  for (size_t i = 0; i < replay->effects_count; i++) neap_storage_release(replay->effects[i].written);
  for (size_t i = 0; i < replay->guard.place_count; i++) neap_release(neap_place_tensor(&replay->guard, i));
}

// The old gradient's storage, if nothing else can see it, so that two never exist at once.
static neap_storage *spare_storage(const neap_replay *replay, const neap_cell *cell) {
  const neap_tensor *old =
      cell->grad_of < 0 ? NULL : neap_place_tensor(&replay->guard, (size_t)cell->grad_of)->grad;
  neap_storage *storage = old ? old->array.storage : NULL;
  if (!old || !neap_is_exclusive(old) || old->grad || neap_storage_flags(storage) || storage->converted ||
      storage->bytes != cell->made.bytes || storage->owner != cell->made.device)
    return NULL;
  return neap_storage_retain(storage);
}

static neap_storage *storage_of(neap_replay *replay, neap_cell *cell) {
  if (cell->bound) return cell->bound;
  cell->bound = spare_storage(replay, cell);
  if (!cell->bound && cell->made.bytes == 0) cell->bound = neap_storage_new(cell->made.device, 0);
  if (!cell->bound)
    cell->bound = neap_storage_new_deferred(cell->made.device, cell->made.bytes),
    replay->bytes_made += cell->made.bytes;
  if (cell->bound) cell->bound->made_at = cell->made.made_at;
  return cell->bound;
}

// On a GPU the stages and the optimizer's launches meet in the queue, to run as one graph.
static neap_outcome run_stage(neap_context *context, neap_replay *replay, uint32_t index) {
  const neap_stage_record *stage = &replay->stages[index];
  size_t slots = stage->trace.slot_count;
  if (stage->trace.launch_count == 0) return NEAP_RAN;
  for (size_t i = 0; i < slots; i++)
    replay->storages[i] = stage->cells[i] < 0 ? NULL : storage_of(replay, &replay->cells[stage->cells[i]]);
  if (context->failed) return NEAP_RUN_FAILED;
  if (replay->uses_gpu)
    return neap_queue_add_trace(context->queue, &stage->trace, replay->storages) ? NEAP_RAN : NEAP_RUN_FAILED;
  for (size_t i = 0; i < slots; i++) {
    neap_cell *cell = replay->storages[i] ? &replay->cells[stage->cells[i]] : NULL;
    if (cell && cell->last_stage == index)
      cell->bound = NULL;
    else
      neap_storage_retain(replay->storages[i]);
  }
  return neap_plan_run(stage->plan, &stage->trace, replay->storages);
}

static bool array_of(neap_replay *replay, const neap_made_tensor *made, neap_array *array) {
  neap_cell *cell = &replay->cells[made->cell];
  *array = made->model.array;
  array->storage = storage_of(replay, cell), array->offset += cell->shift;
  return array->storage && (array->storage->slot || neap_storage_place(array->storage));
}

static bool apply_effect(neap_context *context, neap_replay *replay, const neap_effect *effect) {
  if (effect->is_write) {
    neap_storage_mark_written(effect->written, effect->writer, effect->site);
    effect->written->is_vouched_for = effect->is_vouched_for;
    return true;
  }
  neap_tensor *tensor = neap_place_tensor(&replay->guard, effect->target), *old = tensor->grad;
  neap_array array;
  if (effect->grad >= 0 && !array_of(replay, &replay->made[effect->grad], &array)) return false;
  if (effect->grad >= 0 && old && old->count == 1 && old->array.storage == array.storage &&
      !old->requires_grad) {
    old->array = array;
    return true;
  }
  tensor->grad = effect->grad < 0 ? NULL : neap_retain(neap_alias(context, &array));
  neap_release(old);
  return !context->failed;
}

static bool make_remnant(const neap_replay *replay, neap_remnant *remnant) {
  int count = remnant->model->argument_count;
  neap_edge edge;
  for (int i = 0; i < count; i++) // first, so that a leaf's node is the older
    if (remnant->inputs[i].place >= 0 &&
        !neap_current_edge(neap_place_tensor(&replay->guard, (size_t)remnant->inputs[i].place), &edge))
      return false;
  remnant->node = neap_node_from_model(remnant->model);
  for (int i = 0; remnant->node && i < count; i++) {
    neap_remnant_input input = remnant->inputs[i];
    neap_node *node = input.remnant >= 0 ? replay->remnants[input.remnant].node
                      : input.place >= 0 ? neap_place_tensor(&replay->guard, (size_t)input.place)->edge.node
                                         : NULL;
    remnant->node->slots[i].edge = (neap_edge){neap_node_retain(node), input.output};
  }
  return remnant->node;
}

static bool make_remains(neap_replay *replay) {
  for (size_t i = 0; i < replay->remnants_count; i++)
    if (!make_remnant(replay, &replay->remnants[i])) return false;
  return true;
}

static void release_remains(neap_replay *replay) {
  for (size_t i = 0; i < replay->remnants_count; i++) {
    neap_node_release(replay->remnants[i].node);
    replay->remnants[i].node = NULL;
  }
}

static neap_tensor *find_tensor(neap_context *context, neap_replay *replay, neap_tensor_reference reference) {
  if (reference.source != NEAP_MADE) {
    neap_tensor *tensor = neap_place_tensor(&replay->guard, reference.index);
    return reference.source == NEAP_PLACE           ? tensor
           : reference.source == NEAP_GRAD_OF_PLACE ? tensor->grad
                                                    : tensor->base;
  }
  neap_made_tensor *made = &replay->made[reference.index];
  if (made->tensor) return made->tensor;
  neap_tensor *base = made->base.source ? find_tensor(context, replay, made->base) : NULL;
  neap_array array;
  neap_tensor *tensor =
      !context->failed && array_of(replay, made, &array) ? neap_alias(context, &array) : NULL;
  if (!tensor) return NULL;
  tensor->is_parameter = made->model.is_parameter, tensor->views_parameter = made->model.views_parameter;
  tensor->is_untracked_view = made->model.is_untracked_view,
  tensor->hides_history = made->model.hides_history;
  tensor->base = neap_retain(base), tensor->generation = base ? base->generation : 0;
  made->tensor = tensor;
  if (made->history.remnant >= 0)
    neap_set_edge(tensor, (neap_edge){replay->remnants[made->history.remnant].node, made->history.output});
  return tensor;
}

// Leaves the returned tensors' handles on the stack.
static bool make_results(neap_state *state, neap_replay *replay, neap_scalar *item) {
  neap_context *context = &state->context;
  for (size_t i = 0; i < replay->made_count; i++) replay->made[i].tensor = NULL;
  if (replay->item >= 0 &&
      !neap_item(find_tensor(context, replay, (neap_tensor_reference){NEAP_MADE, (uint32_t)replay->item}),
                 item))
    return false;
  make_remains(replay);
  for (size_t i = 0; i < replay->returned_count && !context->failed; i++)
    find_tensor(context, replay, replay->returned[i]);
  for (size_t i = 0; i < replay->returned_count && !context->failed; i++)
    neap_hold(context, find_tensor(context, replay, replay->returned[i]));
  release_remains(replay);
  return !context->failed &&
         (replay->returned_count == 0 || neap_push_results(state, (int)replay->returned_count, false));
}

// Returns Lua's status, and leaves an error on the stack.
static int call_live(lua_State *L, neap_state *state, const neap_stage_record *stage, int anchors, int kept) {
  neap_interruption interruption = neap_interrupt(state);
  lua_rawgeti(L, anchors, stage->function);
  lua_pushvalue(L, kept + stage->argument);
  state->fixed_site = stage->site;
  int status = lua_pcall(L, 1, 0, 0);
  state->fixed_site = NEAP_UNKNOWN_SITE;
  neap_resume(state, interruption);
  return status;
}

typedef struct assembly {
  const neap_replay *replay;
  const neap_result *next;
  int anchors, kept, handles; // on the stack
  neap_scalar item;
} assembly;

static void push_result(lua_State *L, assembly *self) {
  const neap_result *result = self->next++;
  neap_dtype dtype =
      result->kind == NEAP_RESULT_ITEM ? self->replay->made[self->replay->item].model.array.dtype : NEAP_BOOL;
  switch (result->kind) {
  case NEAP_RESULT_NIL: lua_pushnil(L); return;
  case NEAP_RESULT_BOOLEAN: lua_pushboolean(L, (int)result->value.integer); return;
  case NEAP_RESULT_INTEGER: lua_pushinteger(L, result->value.integer); return;
  case NEAP_RESULT_FLOAT: lua_pushnumber(L, result->value.real); return;
  case NEAP_RESULT_STRING: lua_rawgeti(L, self->anchors, result->value.integer); return;
  case NEAP_RESULT_KEPT: lua_pushvalue(L, self->kept + (int)result->value.integer); return;
  case NEAP_RESULT_TENSOR: lua_pushvalue(L, self->handles + (int)result->value.integer); return;
  case NEAP_RESULT_ITEM: neap_push_scalar(L, self->item, dtype); return;
  case NEAP_RESULT_TABLE:
    lua_createtable(L, result->length, (int)result->value.integer); // growing would shorten its list
    for (int64_t i = 0; i < 2 * result->value.integer + 1; i++) {
      push_result(L, self);
      if (i % 2 == 1) lua_rawset(L, -3);
    }
    lua_setmetatable(L, -2);
  }
}

static int push_results(lua_State *L) {
  assembly *self = lua_touserdata(L, -1);
  luaL_checkstack(L, self->replay->result_count + 3 * self->replay->result_depth + 4, "too many results");
  for (int i = 0; i < self->replay->result_count; i++) push_result(L, self);
  return self->replay->result_count;
}

// Tables take memory, so a finalizer could call the function again, and it must find it busy until they are
// done.
static int assemble(lua_State *L, assembly *self) {
  if (self->replay->result_depth == 0 && lua_checkstack(L, self->replay->result_count + 4)) {
    for (int i = 0; i < self->replay->result_count; i++) push_result(L, self);
    return LUA_OK;
  }
  int first = self->kept;
  lua_pushcfunction(L, push_results);
  lua_pushvalue(L, self->anchors);
  lua_rotate(L, first, 2);
  self->anchors = 1, self->handles += 2 - first, self->kept = 2;
  lua_pushlightuserdata(L, self);
  return lua_pcall(L, lua_gettop(L) - first, LUA_MULTRET, 0);
}

// On a GPU, what has been queued still runs after an error, as it would have without the queue.
static void end_queue(neap_context *context) {
  bool has_failed = context->failed;
  context->failed = false;
  context->failed = !neap_queue_end(context->queue) || has_failed;
}

int neap_run_replay(lua_State *L, neap_state *state, neap_replay *replay, neap_plans *plans, int anchors,
                    bool *is_busy) {
  neap_context *context = &state->context;
  assembly results = {replay, replay->results, anchors, lua_gettop(L) - replay->guard.kept_count + 1,
                      .handles = lua_gettop(L) + 1};
  size_t scope = neap_enter(L, state);
  *is_busy = true;
  replay->bytes_made = 0;
  bind(context, replay);
  copy_backups(replay, false);
  bool is_queued = replay->uses_gpu && !context->failed && neap_queue_begin(context, plans, NULL);
  neap_outcome outcome = context->failed ? NEAP_RUN_FAILED : NEAP_RAN;
  int status = LUA_OK;
  size_t effect = 0;
  for (uint32_t i = 0; i < replay->stages_count && outcome == NEAP_RAN && status == LUA_OK; i++) {
    const neap_stage_record *stage = &replay->stages[i];
    outcome = run_stage(context, replay, i);
    if (outcome != NEAP_CHECK_FAILED)
      context->random.offset += stage->draws_end - (i ? stage[-1].draws_end : 0);
    for (; outcome == NEAP_RAN && effect < stage->effects_end; effect++)
      if (!apply_effect(context, replay, &replay->effects[effect])) outcome = NEAP_RUN_FAILED;
    if (outcome == NEAP_RAN && stage->function) status = call_live(L, state, stage, anchors, results.kept);
  }
  if (outcome == NEAP_CHECK_FAILED) copy_backups(replay, true);
  if (is_queued) end_queue(context);
  bool is_done = outcome == NEAP_RAN && status == LUA_OK && !context->failed &&
                 make_results(state, replay, &results.item);
  unbind(replay);
  if (is_done) status = assemble(L, &results);
  int count = outcome == NEAP_CHECK_FAILED ? -1 : replay->result_count;
  if (is_done)
    context->collector.before_allocation(context, replay->stages[0].plan->device, replay->bytes_made);
  if (is_done && replay->has_backward) neap_observe_backward(state, false);
  *is_busy = false;
  neap_leave(L, state, scope, "compile", 0);
  return status == LUA_OK ? count : lua_error(L);
}

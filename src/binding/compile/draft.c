#include "binding/compile/draft.h"

#include <stdlib.h>
#include <string.h>

static neap_sighting sight(const neap_storage *storage, neap_array layout) {
  return (neap_sighting){storage->serial, neap_storage_version(storage), layout};
}

static void sight_places(neap_draft *draft) {
  const neap_call_guard *guard = &draft->replay->guard;
  for (size_t i = 0; i < guard->place_count; i++) {
    const neap_place *place = &guard->places[i];
    const neap_tensor *tensor = place->handle->tensor, *grad = tensor ? tensor->grad : NULL;
    draft->grads[i] = grad ? sight(grad->array.storage, grad->array) : (neap_sighting){0};
    neap_sighting *was = &draft->storages[place->tensor.storage];
    if (!tensor || tensor->array.storage->serial != was->serial) continue;
    was->version = neap_storage_version(tensor->array.storage);
  }
}

const char *neap_begin_draft(lua_State *L, neap_state *state, neap_draft *draft, neap_roots roots) {
  neap_context *context = &state->context;
  neap_drafter self = {L, state, draft, .anchors = roots.anchors};
  draft->replay = neap_draft_zeros(&self, 1, sizeof(neap_replay));
  draft->replay->item = -1;
  neap_call_guard *guard = &draft->replay->guard;
  const char *refusal = neap_record_guard(L, state, guard, roots);
  if (refusal) return refusal;
  draft->storages = neap_draft_zeros(&self, guard->storage_count, sizeof(neap_sighting));
  draft->grads = neap_draft_zeros(&self, guard->place_count, sizeof(neap_sighting));
  for (size_t i = 0; i < guard->storage_count; i++)
    draft->storages[i] = sight(neap_guarded_storage(guard, i), (neap_array){0});
  sight_places(draft);
  draft->random = context->random;
  draft->storages_made = ++context->storages_made; // which also tells the handles that it uses
  draft->nodes_made = context->nodes_made, draft->backward_passes = context->backward_passes;
  return NULL;
}

static neap_stage_record *end_stage(neap_drafter *self) {
  neap_stage_record *stage = NEAP_APPEND(self, stages);
  *stage = (neap_stage_record){self->draft->recording.count, self->replay->effects_count,
                               self->state->context.random.offset - self->draft->random.offset,
                               .site = self->state->context.site};
  return stage;
}

const char *neap_end_stage(lua_State *L, neap_state *state, neap_draft *draft, int anchors) {
  neap_drafter self = {L, state, draft, draft->replay, .anchors = anchors};
  neap_describe_effects(&self);
  neap_stage_record *stage = end_stage(&self);
  stage->argument = neap_keep_object(L, &draft->replay->guard, anchors);
  stage->function = (lua_Integer)lua_rawlen(L, anchors) + 1;
  lua_pushvalue(L, -2);
  lua_rawseti(L, anchors, stage->function);
  stage->digests[0] = neap_digest(L, state->reach->names, anchors);
  lua_rawgeti(L, anchors, NEAP_SEEN_OBJECTS);
  lua_insert(L, -2);
  lua_rawseti(L, -2, (lua_Integer)draft->replay->stages_count);
  return self.refusal;
}

void neap_begin_stage(lua_State *L, neap_state *state, neap_draft *draft, int anchors) {
  draft->replay->stages[draft->replay->stages_count - 1].digests[1] =
      neap_digest(L, state->reach->names, anchors);
  sight_places(draft);
}

// A replay steps each optimizer as it finds it, so the script must not have changed one only for a while.
static void check_optimizers(neap_drafter *self) {
  lua_State *L = self->L;
  lua_rawgeti(L, self->anchors, NEAP_SEEN_OBJECTS);
  for (size_t i = 0; i < self->replay->stages_count; i++) {
    const neap_stage_record *stage = &self->replay->stages[i];
    lua_rawgeti(L, -1, (lua_Integer)i + 1);
    uint64_t digest = neap_digest(L, self->state->reach->names, self->anchors);
    lua_pop(L, 1);
    if (stage->argument >= 0 && digest == stage->digests[0] && digest == stage->digests[1]) continue;
    self->state->context.site = stage->site;
    self->refusal = stage->argument < 0
                        ? "steps an optimizer that it has made"
                        : "changes an optimizer's options or state around its step; change them outside";
  }
  lua_pop(L, 1);
}

// Says where a storage from before the call comes from.
static void find_source(neap_drafter *self, uint32_t slot, neap_cell *cell) {
  neap_recording *recording = &self->draft->recording;
  neap_call_guard *guard = &self->replay->guard;
  for (size_t i = 0; i < recording->constant_count; i++)
    if (recording->constants[i].slot == slot)
      cell->constant = neap_storage_retain(recording->constants[i].storage);
  for (size_t i = 0; i < guard->storage_count; i++)
    if (self->draft->storages[i].serial == self->state->context.queue->slots[slot].serial)
      cell->guarded = (int32_t)i;
  if (!cell->constant && cell->guarded < 0)
    self->refusal = "uses a tensor that the check cannot find from its variables";
  for (size_t i = 0; cell->guarded >= 0 && i < guard->place_count; i++)
    guard->places[i].uses_grad |=
        guard->places[i].has_grad && guard->places[i].grad.storage == (uint32_t)cell->guarded;
}

static uint32_t use_cell(neap_drafter *self, uint32_t slot, uint32_t stage) {
  const neap_queue *queue = self->state->context.queue;
  uint32_t *number = &self->draft->cell_of_slot[slot];
  if (!*number) {
    neap_cell *cell = NEAP_APPEND(self, cells);
    *cell = (neap_cell){-1, .made = queue->trace.slots[slot], .first_stage = stage, .grad_of = -1};
    *number = (uint32_t)self->replay->cells_count;
    if (!queue->slots[slot].is_fresh && cell->made.bytes > 0) find_source(self, slot, cell);
  }
  neap_cell *cell = &self->replay->cells[*number - 1];
  if (stage < cell->first_stage) cell->first_stage = stage;
  if (stage > cell->last_stage) cell->last_stage = stage;
  return *number - 1;
}

// Gives a cell to each slot that is older than the call, or that more than one stage's launches use.
static void extract_stages(neap_drafter *self) {
  neap_replay *replay = self->replay;
  neap_queue *queue = self->state->context.queue;
  for (size_t i = 0; i < replay->made_count; i++) // which must last until the stage's effects
    replay->made[i].cell = use_cell(self, replay->made[i].cell, replay->made[i].stage + 1);
  size_t slots = queue->trace.slot_count;
  uint32_t *first_stages = self->draft->cell_of_slot + slots;
  for (uint32_t index = 0; index < replay->stages_count; index++) {
    neap_stage_record *stage = &replay->stages[index];
    size_t first = index ? stage[-1].end : 0;
    neap_need_memory(self, neap_trace_extract(&stage->trace, &queue->trace,
                                              self->draft->recording.order + first, stage->end - first));
    for (size_t i = 0; i < stage->trace.slot_count; i++) {
      uint32_t slot = stage->trace.slots[i].origin;
      if (!first_stages[slot]) first_stages[slot] = index + 1;
      if (queue->slots[slot].is_fresh && first_stages[slot] == index + 1 && !self->draft->cell_of_slot[slot])
        continue;
      use_cell(self, slot, first_stages[slot] - 1);
      use_cell(self, slot, index);
    }
  }
}

static void survey_launches(neap_drafter *self, uint32_t index, bool *has_checks) {
  neap_replay *replay = self->replay;
  const neap_trace *trace = &replay->stages[index].trace;
  bool can_go_back = index == 0 && neap_arrange_undoing(self);
  for (const neap_traced *launch = trace->launches; launch < trace->launches + trace->launch_count;
       launch++) {
    replay->uses_gpu |= !launch->device->backend->is_host;
    if (neap_is_check(launch)) {
      *has_checks = true;
      if (can_go_back) continue;
      self->state->context.site = launch->site;
      self->refusal =
          index > 0
              ? "checks values that an optimizer's step could change; compile the two parts apart"
              : "checks values after it has written over 1 MB from outside; compile the two parts apart";
      continue;
    }
    neap_random_state *random =
        neap_random_state_in((neap_kernel_id)launch->kernel, neap_options_of(trace, launch));
    if (random) *NEAP_APPEND(self, draws) = (neap_draw){random, random->offset - self->draft->random.offset};
  }
  replay->launches += trace->launch_count;
}

static bool is_converted_copy(const neap_call_guard *guard, int32_t storage) {
  for (size_t i = 0; storage >= 0 && i < guard->storage_count; i++)
    if (guard->storages[i].converted == storage) return true;
  return false;
}

static void plan_stage(neap_drafter *self, uint32_t index) {
  neap_replay *replay = self->replay;
  neap_stage_record *stage = &replay->stages[index];
  stage->cells = neap_draft_zeros(self, stage->trace.slot_count, sizeof *stage->cells);
  for (size_t i = 0; i < stage->trace.slot_count; i++) {
    neap_trace_slot *slot = &stage->trace.slots[i];
    stage->cells[i] = (int32_t)self->draft->cell_of_slot[slot->origin] - 1;
    if (stage->cells[i] < 0) continue;
    const neap_cell *cell = &replay->cells[stage->cells[i]];
    slot->life = cell->guarded >= 0 || cell->constant || cell->first_stage < index ? NEAP_GIVEN : NEAP_KEPT;
    if (index > 0 && is_converted_copy(&replay->guard, cell->guarded))
      self->refusal = "uses a frozen weight under autocast after an optimizer's step";
  }
  stage->plan = neap_plan_new(&self->state->context, &stage->trace);
  neap_need_memory(self, stage->plan);
  replay->bytes += stage->plan->bytes + neap_trace_bytes(&stage->trace);
  for (size_t i = index ? stage[-1].effects_end : 0; i < stage->effects_end; i++) {
    const neap_effect *effect = &replay->effects[i];
    if (!effect->is_write && effect->grad >= 0)
      replay->cells[replay->made[effect->grad].cell].grad_of = (int32_t)effect->target;
  }
  for (size_t i = 0; i < stage->trace.slot_count; i++)
    if (stage->cells[i] >= 0 && !stage->plan->placements[i].follows_checks)
      replay->cells[stage->cells[i]].grad_of = -1;
}

static void refuse_history(neap_drafter *self) {
  const neap_call_guard *guard = &self->replay->guard;
  for (const neap_place *place = guard->places; place < guard->places + guard->place_count; place++)
    if ((place->tensor.history && place->handle->used_at >= self->draft->storages_made) ||
        (place->uses_grad && place->grad.history))
      self->refusal = "uses a tensor from outside that has history; detach it, or compute it inside";
}

const char *neap_finish_draft(lua_State *L, neap_state *state, neap_draft *draft, int anchors, int results) {
  neap_context *context = &state->context;
  neap_replay *replay = draft->replay;
  neap_drafter self = {L, state, draft, replay, .anchors = anchors};
  refuse_history(&self);
  check_optimizers(&self);
  if (!self.refusal) neap_describe_effects(&self);
  if (!self.refusal) neap_describe_results(&self, results);
  if (self.refusal || !context->queue->recording) return self.refusal;
  end_stage(&self);
  neap_hoist_checks(&self);
  size_t most_slots = context->queue->trace.slot_count;
  draft->cell_of_slot = neap_draft_zeros(&self, 2 * most_slots, sizeof(uint32_t));
  extract_stages(&self);
  refuse_history(&self);
  bool has_checks = false;
  for (uint32_t i = 0; i < replay->stages_count && !self.refusal; i++) {
    plan_stage(&self, i);
    survey_launches(&self, i, &has_checks);
  }
  if (has_checks && replay->uses_gpu)
    return "looks at values on the CPU and works on a GPU; compile the two parts apart";
  if (draft->recording.has_changed_settings && replay->uses_gpu)
    return "changes a backend's setting, as a checkpoint does, and works on a GPU";
  replay->storages = neap_draft_zeros(&self, most_slots, sizeof(neap_storage *));
  replay->has_backward = context->backward_passes != draft->backward_passes;
  replay->bytes += neap_guard_bytes(&replay->guard) + replay->made_capacity * sizeof(neap_made_tensor) +
                   replay->cells_capacity * sizeof(neap_cell);
  return self.refusal;
}

void neap_free_draft(neap_draft *draft) {
  neap_replay_free(draft->replay);
  neap_recording_free(&draft->recording);
  neap_free_guard(&draft->second_guard);
  free(draft->storages);
  free(draft->grads);
  free(draft->cell_of_slot);
  *draft = (neap_draft){0};
}

// A failed check sends the call back to its script, so nothing before it may last. One that follows an
// optimizer's step moves to the start, with a second copy of the launches that it depends on. Small writes
// that come before one are taken back.
#include <stdlib.h>
#include <string.h>

#include "binding/compile/drafter.h"

enum { STAYS, IS_COPIED, MOVES };

// False if a check needs what the call writes outside itself, or too much to be run twice. An optimizer may
// write any floats from outside, since a script can put a tensor into its state at any time.
static bool choose(const neap_drafter *self, uint8_t *fates, uint8_t *is_needed) {
  enum { MOST_FOR_A_CHECK = 32 };
  const neap_queue *queue = self->state->context.queue;
  const neap_recording *recording = &self->draft->recording;
  size_t allowance = 0;
  for (size_t place = recording->count; place-- > 0;) {
    const neap_traced *launch = &queue->trace.launches[recording->order[place]];
    const neap_operand *first = neap_operands_of(&queue->trace, launch), *end = first + launch->count;
    if (neap_is_check(launch) && place >= self->replay->stages[0].end)
      fates[place] = MOVES, allowance += MOST_FOR_A_CHECK;
    else if (launch->kernel == NEAP_CHECK_INDICES &&
             is_needed[first->slot]) // or the copy of a gather could fail
      fates[place] = IS_COPIED, allowance++;
    for (const neap_operand *operand = first; operand < end; operand++)
      if (operand->access & NEAP_IS_WRITTEN && is_needed[operand->slot]) fates[place] = IS_COPIED;
    if (fates[place] && allowance-- == 0) return false;
    for (const neap_operand *operand = first; fates[place] && operand < end; operand++) {
      if (operand->slot < 0) continue;
      if (!queue->slots[operand->slot].is_fresh &&
          (operand->access & NEAP_IS_WRITTEN || neap_is_differentiable((neap_dtype)operand->dtype)))
        return false;
      is_needed[operand->slot] = true;
    }
  }
  return true;
}

static void reorder(const neap_drafter *self, const uint8_t *fates, uint32_t *order) {
  neap_recording *recording = &self->draft->recording;
  size_t count = 0, place = 0;
  for (size_t i = 0; i < recording->count; i++)
    if (fates[i]) order[count++] = recording->order[i];
  for (size_t i = 0; i < self->replay->stages_count; i++) {
    for (; place < self->replay->stages[i].end; place++)
      if (fates[place] != MOVES) order[count++] = recording->order[place];
    self->replay->stages[i].end = count;
  }
  free(recording->order);
  recording->order = order, recording->count = recording->capacity = count;
}

void neap_hoist_checks(neap_drafter *self) {
  neap_context *context = &self->state->context;
  size_t count = self->draft->recording.count;
  uint8_t *fates = neap_draft_zeros(self, count + context->queue->trace.slot_count, 1);
  bool moves = choose(self, fates, fates + count) && memchr(fates, MOVES, count);
  uint32_t *order = moves ? neap_allocate(context, 2 * count * sizeof *order) : NULL;
  if (order) reorder(self, fates, order);
  free(fates);
  neap_need_memory(self, order || !moves);
}

bool neap_arrange_undoing(neap_drafter *self) {
  enum { MOST_BYTES = 1 << 20 };
  neap_replay *replay = self->replay;
  const neap_stage_record *stage = replay->stages;
  bool precedes_check = false;
  size_t bytes = 0;
  for (size_t index = stage->trace.launch_count; stage->plan->writes_before_check && index-- > 0;) {
    const neap_traced *launch = &stage->trace.launches[index];
    const neap_operand *operands = neap_operands_of(&stage->trace, launch);
    precedes_check |= neap_is_check(launch);
    for (uint32_t i = 0; precedes_check && i < launch->count; i++) {
      int32_t number = operands[i].access & NEAP_IS_WRITTEN ? stage->cells[operands[i].slot] : -1;
      neap_cell *cell = number < 0 ? NULL : &replay->cells[number];
      if (!cell || cell->guarded < 0 || cell->backup) continue;
      if ((bytes += cell->made.bytes) > MOST_BYTES) return false;
      cell->backup = neap_draft_zeros(self, cell->made.bytes, 1);
      replay->bytes += cell->made.bytes, replay->has_backups = true;
    }
  }
  return true;
}

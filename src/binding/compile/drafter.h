// What the parts of a recording share: draft.c, checks.c, and outcome.c, which describes what the call has
// left.
#pragma once

#include "binding/compile/replay.h"

// A guarded storage or a .grad, as the running stage found it.
typedef struct neap_sighting {
  uint64_t serial; // 0 for no .grad
  uint32_t version;
  neap_array layout; // a .grad's; its storage may be gone
} neap_sighting;

typedef struct neap_draft {
  neap_replay *replay; // NULL unless a call is being recorded
  neap_recording recording;
  neap_call_guard second_guard; // made after the call, with all that it reached
  neap_sighting *storages, *grads;
  neap_random_state random;
  uint64_t storages_made, nodes_made, backward_passes;
  uint32_t *cell_of_slot; // 0, or 1 more than it
} neap_draft;

typedef struct neap_drafter {
  lua_State *L;
  neap_state *state;
  neap_draft *draft;
  neap_replay *replay;
  int anchors;
  const char *refusal;
} neap_drafter;

// Raises unless it is true.
void neap_need_memory(const neap_drafter *self, bool ok);
void *neap_draft_zeros(const neap_drafter *self, size_t count, size_t size);
// Gives room for one more, and its address.
#define NEAP_APPEND(self, name)                                                                              \
  (neap_need_memory(self, neap_reserve(&(self)->state->context, &(self)->replay->name,                       \
                                       (self)->replay->name##_count, &(self)->replay->name##_capacity,       \
                                       sizeof *(self)->replay->name)),                                       \
   &(self)->replay->name[(self)->replay->name##_count++])
// Puts the checks of later stages at the start of the first, if they can go there.
void neap_hoist_checks(neap_drafter *self);
// Once the first stage has its plan. False if too much is written before its last check.
bool neap_arrange_undoing(neap_drafter *self);
void neap_describe_effects(neap_drafter *self);
void neap_describe_results(neap_drafter *self, int count);

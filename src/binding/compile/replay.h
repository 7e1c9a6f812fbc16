// Replays: a recorded call, run again without its script.
//
// An optimizer's step is not recorded but called again, so its rates and counts are always the present ones.
// It divides the call into stages, each of which is a plan and then some changes to tensors.
#pragma once

#include "binding/compile/guard.h"
#include "capture/queue.h"
#include "graph/node.h"

// A storage that a stage is given, or that outlives its stage.
typedef struct neap_cell {
  int32_t guarded;        // among the guard's storages, or -1
  neap_storage *constant; // counted; with neither, the replay makes it
  neap_trace_slot made;
  uint32_t first_stage, last_stage;
  int32_t grad_of;     // a place whose old gradient may lend it its storage, or -1
  int64_t shift;       // that the traces' offsets have now
  neap_storage *bound; // counted, during a replay
  void *backup;        // room for its old bytes, if it is written before a check
} neap_cell;

typedef enum neap_tensor_source {
  NEAP_NO_TENSOR,
  NEAP_MADE,
  NEAP_PLACE,
  NEAP_GRAD_OF_PLACE,
  NEAP_BASE_OF_PLACE
} neap_tensor_source;

typedef struct neap_tensor_reference {
  neap_tensor_source source;
  uint32_t index;
} neap_tensor_reference;

// An edge to an earlier remnant or to a place's leaf, or with both -1, to nothing.
typedef struct neap_remnant_input {
  int32_t remnant, place;
  int output;
} neap_remnant_input;

// A node of the results' freed graph; see remains.h.
typedef struct neap_remnant {
  neap_node *model;
  neap_remnant_input *inputs;
  neap_node *node; // counted, while the results are being made
} neap_remnant;

// A tensor that the call leaves behind.
typedef struct neap_made_tensor {
  neap_tensor model; // only its layout and its flags
  uint32_t cell;     // while it is being recorded, the queue's slot
  uint32_t stage;
  neap_tensor_reference base;
  neap_remnant_input history;
  neap_tensor *tensor; // while the results are being made; while they are recorded, if it has history
} neap_made_tensor;

typedef struct neap_effect {
  bool is_write;
  uint32_t target; // one of the guard's storages; or a place, whose .grad is set
  int32_t grad;    // a made tensor, or -1 for none
  const char *writer;
  neap_site site;
  bool is_vouched_for;
  neap_storage *written; // counted, during a replay
} neap_effect;

typedef struct neap_stage_record {
  size_t end, effects_end; // in the recording's order, and in the effects
  uint64_t draws_end;      // the random numbers drawn in the call by then
  neap_trace trace;
  neap_plan *plan;
  int32_t *cells; // by slot, or -1
  // The call that follows: its function in the anchors, or 0, and its argument among the kept objects.
  lua_Integer function;
  int argument;
  neap_site site;
  uint64_t digests[2]; // of that argument, before the recorded call of the function and after it
} neap_stage_record;

typedef enum neap_result_kind {
  NEAP_RESULT_NIL,
  NEAP_RESULT_BOOLEAN,
  NEAP_RESULT_INTEGER,
  NEAP_RESULT_FLOAT,
  NEAP_RESULT_STRING, // in the anchors
  NEAP_RESULT_KEPT,
  NEAP_RESULT_TENSOR, // among `returned`
  NEAP_RESULT_ITEM,   // the value of a made tensor
  NEAP_RESULT_TABLE   // so many keys with their values follow, and then its metatable
} neap_result_kind;

typedef struct neap_result {
  neap_result_kind kind;
  int length; // a table's, which its keys do not settle if it has holes
  neap_scalar value;
} neap_result;

typedef struct neap_draw {
  neap_random_state *state; // in a trace's options
  uint64_t delay;           // how many came before it in the call
} neap_draw;

#define NEAP_LIST(type, name)                                                                                \
  type *name;                                                                                                \
  size_t name##_count, name##_capacity

typedef struct neap_replay {
  neap_call_guard guard;
  NEAP_LIST(neap_stage_record, stages);
  NEAP_LIST(neap_cell, cells);
  NEAP_LIST(neap_made_tensor, made);
  NEAP_LIST(neap_remnant, remnants);
  NEAP_LIST(neap_effect, effects);
  NEAP_LIST(neap_result, results);
  NEAP_LIST(neap_tensor_reference, returned);
  NEAP_LIST(neap_draw, draws);
  int result_count, result_depth;
  int32_t item;            // the made tensor whose value is returned, or -1
  neap_storage **storages; // room for a stage's
  uint64_t launches;
  bool has_backward, uses_gpu, has_backups;
  size_t bytes;
  size_t bytes_made;     // by the running replay, for what outlives it
  uint64_t hits, misses; // the second are in a row
} neap_replay;

void neap_replay_free(neap_replay *replay);

// The guard has held, and its kept objects are on the top of the stack. Returns how many results it has
// pushed, or -1 if a check failed and nothing has happened. It may raise, and `is_busy` is set until then.
int neap_run_replay(lua_State *L, neap_state *state, neap_replay *replay, neap_plans *plans, int anchors,
                    bool *is_busy);

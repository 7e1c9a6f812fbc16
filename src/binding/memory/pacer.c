#include "binding/memory/pacer.h"

#include <math.h>

#include "binding/failures.h"
#include "binding/handle.h"
#include "binding/memory/collector.h"
#include "binding/memory/observers.h"

// Times are in estimated nanoseconds of the kernels' work, so that a run's memory is repeatable.
enum {
  OBJECT_BYTES = 400, // about what a tensor or a node takes on the host, which small tensors mostly are
  BYTES_PER_NANOSECOND = 64, // allocating counts as work too, or a GPU's would seem to take no time
  SLACK_SHARE = 12,          // less garbage than this share of the need is not worth any collection
  LEAST_GARBAGE = 1 << 16,
  DECAY_SHARE = 32, // the need falls by this share at each collection that finds less
  WORK_PER_YOUNG = 50000,
  WORK_PER_HANDLE = 50, // a young collection visits their list
  CACHE_BYTES = 16 << 20,
  WORK_PER_FULL_COST = 2, // when garbage may have doubled the memory
  FASTEST_WRITING = 16,   // bytes a nanosecond; one large allocation seems faster, but does not go on
  SAVED_FULLS = 32,
  SAVED_WORK = 200000000,
  HEAPS_PER_CYCLE = 3, // an incremental cycle is spread over this many times the heap in new tensors
  HEAP_BYTES_PER_STEP = 1 << 17,
  SHORT_PAUSE = 2000000 // a cycle this short is not worth cutting into steps
};

typedef struct device_pace {
  size_t need;       // the most that was lately in use after a full collection
  size_t high;       // likewise after any, so with the garbage that young ones cannot free
  size_t gap;        // how much garbage young ones must leave, so as not to age handles
  size_t top;        // the most that has been in use during an incremental cycle, less what that has freed
  size_t made_since; // the last collection, or the start of the cycle that is under way
} device_pace;

typedef struct neap_pacer {
  device_pace devices[NEAP_MAX_DEVICES];
  uint64_t calls_at_young; // Lua can have dropped handles only between its calls
  uint64_t time_at_young;  // on the pacer's own clock
  double paid_until;       // when its work will have paid for the full collections so far
  size_t heap_at_young, heap_at_full;

  double steps_owed; // to the incremental cycle that is under way
  uint64_t steps_in_cycle, steps_in_last_cycle;

  bool collects_always; // before every allocation: the least that memory can be, and a test of ownership
} neap_pacer;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static size_t excess_over(size_t bytes, size_t level) { return bytes > level ? bytes - level : 0; }
static size_t lately_most(size_t old, size_t now) { return larger(now, old - old / DECAY_SHARE); }
static size_t slack(size_t need) { return need / SLACK_SHARE + LEAST_GARBAGE; }

static device_pace *pace_of(neap_state *state, const neap_device *device) {
  return &state->pacer->devices[device->backend->is_host ? 0 : device->index + 1];
}

static uint64_t now(const neap_state *state) {
  return state->context.work + state->bytes_made / BYTES_PER_NANOSECOND;
}

static size_t footprint(const neap_context *context, const neap_device *device) {
  size_t objects = device->backend->is_host ? context->live_tensors + context->live_nodes : 0;
  return neap_live_bytes(device) + device->deferred_bytes + OBJECT_BYTES * objects;
}

// Each byte of Lua's heap costs more once that has left the caches, and twice over if there may be cycles.
static double full_cost(const neap_state *state) {
  double heap = (double)neap_heap_bytes(state);
  return heap * (0.35 + 0.2 * heap / (heap + CACHE_BYTES)) * (state->closures ? 2 : 1);
}

// The work that pays for a full collection. It falls with the square of the share that may be won.
static double full_price(const neap_state *state, const device_pace *pace, size_t garbage) {
  double share = (double)garbage / (double)(pace->need + neap_heap_bytes(state));
  return WORK_PER_FULL_COST * full_cost(state) / (share * share);
}

// A script starts with savings, since it must learn what it needs before it has done any work.
static double most_savings(const neap_state *state) { return SAVED_FULLS * full_cost(state) + SAVED_WORK; }

static double savings(const neap_state *state) {
  return most_savings(state) - fmax(0, state->pacer->paid_until - (double)now(state));
}

static bool full_is_worth_it(const neap_state *state, const device_pace *pace, size_t wanted) {
  size_t garbage = excess_over(wanted, pace->need);
  return garbage > larger(slack(pace->need), neap_heap_bytes(state) / 2) &&
         full_price(state, pace, garbage) <= savings(state);
}

static void pay_for_full(neap_state *state, const device_pace *pace, size_t wanted) {
  double price = fmin(full_price(state, pace, excess_over(wanted, pace->need) + 1), savings(state));
  state->pacer->paid_until = fmax(state->pacer->paid_until, (double)now(state)) + price;
}

static void collect_fully(neap_state *state, neap_device *device, device_pace *pace, size_t bytes) {
  neap_pacer *pacer = state->pacer;
  pay_for_full(state, pace, footprint(&state->context, device) + bytes);
  neap_collect_fully(state);
  pacer->heap_at_young = pacer->heap_at_full = neap_heap_bytes(state);
  pace->top = footprint(&state->context, device);
  pace->gap -= pace->gap / DECAY_SHARE;
  pace->need = pace->high = lately_most(pace->need, footprint(&state->context, device) + bytes);
}

// Forced young collections starve Lua's own major ones. Had the heap grown by a fifth in between, Lua would
// have had its turn.
static bool heap_has_doubled(neap_state *state) {
  neap_pacer *pacer = state->pacer;
  size_t heap = neap_heap_bytes(state);
  if (heap > pacer->heap_at_young + pacer->heap_at_young / 5 || heap < pacer->heap_at_full)
    pacer->heap_at_full = heap;
  pacer->heap_at_young = heap;
  return heap > 2 * pacer->heap_at_full;
}

typedef struct ageing {
  size_t bytes;
  size_t life; // the most bytes that have been made since one of them was
} ageing;

// The handles that have just survived their second young collection.
static ageing just_aged(const neap_state *state, const neap_device *device) {
  ageing aged = {0};
  for (size_t slot = 0; slot < state->handle_slots; slot++) {
    const neap_handle *handle = state->handles[slot];
    const neap_tensor *tensor = handle->tensor;
    if (!tensor || handle->collections + 2 != (uint32_t)state->collections || tensor->is_parameter ||
        tensor->array.device != device)
      continue;
    aged.bytes += neap_backing(tensor->array.storage)->bytes / (tensor->base ? tensor->base->count : 1);
    aged.life = larger(aged.life, state->bytes_made - handle->made_at);
  }
  return aged;
}

// Whether full collections can keep the garbage below half the need, if this much ages between young ones.
static bool can_afford_ageing(const neap_state *state, const device_pace *pace, size_t bytes) {
  size_t tolerated = pace->need / 2 + 1;
  double rate = (double)bytes / (double)(now(state) - state->pacer->time_at_young + 1);
  return fmin(rate, FASTEST_WRITING) * full_price(state, pace, tolerated) <= (double)tolerated;
}

// Only a full collection can free an aged handle. Where those are dear, young ones must come further apart
// than handles live. A few bytes that age widen the gap only a little, as they may be there to stay.
static void adjust_gap(const neap_state *state, const neap_device *device, device_pace *pace) {
  ageing aged = just_aged(state, device);
  size_t scale = larger(pace->need, neap_heap_bytes(state) / 2);
  if (!can_afford_ageing(state, pace, aged.bytes))
    pace->gap = larger(pace->gap, smaller(aged.life + aged.life / 16, pace->gap + 3 * aged.bytes));
  if (can_afford_ageing(state, pace, pace->made_since)) pace->gap /= 2;
  pace->gap = smaller(pace->gap, 3 * scale);
}

// Takes in what a step has left. `longest` is the pause that a full collection may take on top.
static void review(neap_state *state, neap_device *device, device_pace *pace, neap_step_outcome outcome,
                   size_t bytes, double longest) {
  neap_pacer *pacer = state->pacer;
  size_t wanted = footprint(&state->context, device) + bytes, old_high = pace->high;
  if (outcome == NEAP_COLLECTED_YOUNG) {
    adjust_gap(state, device, pace);
    pacer->steps_in_cycle = 0, pacer->steps_owed = 0;
  } else {
    pace->top = larger(wanted, pace->need);
    wanted = excess_over(wanted, pace->made_since); // which the cycle need not have seen
    pacer->steps_in_last_cycle = pacer->steps_in_cycle;
    pacer->steps_in_cycle = 0, pacer->steps_owed = fmin(pacer->steps_owed, 0);
    if (!state->closures) pace->need = lately_most(pace->need, wanted);
  }
  pacer->calls_at_young = state->calls;
  pacer->time_at_young = now(state);
  pacer->paid_until =
      fmin(pacer->paid_until, (double)now(state) + most_savings(state)); // the heap may shrink
  pace->made_since = 0;
  pace->high = lately_most(pace->high, wanted);
  pace->need = smaller(pace->need, pace->high);
  bool is_due =
      (outcome == NEAP_COLLECTED_YOUNG && heap_has_doubled(state)) || full_is_worth_it(state, pace, wanted);
  if (is_due && neap_expected_full_pause(state) <= longest) collect_fully(state, device, pace, bytes);
  if (pace->high > old_high) neap_observe_growth(state);
}

// Steps at least once, and then until the cycle ends, the time is up or, unless it is idle, nothing is owed.
static void advance(neap_state *state, neap_device *device, size_t bytes, double seconds, bool is_idle) {
  neap_pacer *pacer = state->pacer;
  device_pace *pace = pace_of(state, device);
  double start = neap_wall_seconds();
  // On a full stack Lua skips finalizers, and young collections then look like a cycle that never ends.
  size_t most_steps = 16 * (neap_heap_bytes(state) / HEAP_BYTES_PER_STEP + 1);
  for (size_t steps = 1; steps <= most_steps; steps++) {
    size_t before = footprint(&state->context, device);
    neap_step_outcome outcome = neap_step_collector(state);
    pace->top = excess_over(pace->top, excess_over(before, footprint(&state->context, device)));
    double spent = neap_wall_seconds() - start;
    if (outcome != NEAP_COLLECTED_YOUNG && pacer->steps_in_cycle++ == 0) pace->made_since = 0;
    pacer->steps_owed--;
    if (outcome != NEAP_CYCLE_GOES_ON) {
      review(state, device, pace, outcome, bytes, seconds - spent);
      return;
    }
    if ((pacer->steps_owed < 1 && !is_idle) || spent + 2 * spent / (double)steps > seconds) return;
  }
}

static bool young_is_worth_it(const neap_state *state, const device_pace *pace, size_t wanted, size_t bytes) {
  const neap_pacer *pacer = state->pacer;
  // When a backward pass runs, most handles of the forward one have died and cannot age.
  size_t gap = state->context.origin.op_name ? smaller(pace->gap, pace->need / 2) : pace->gap;
  return wanted > pace->high + slack(pace->high) && pace->made_since + bytes > gap &&
         state->calls != pacer->calls_at_young &&
         now(state) - pacer->time_at_young >= WORK_PER_YOUNG + WORK_PER_HANDLE * state->handle_slots;
}

// A long cycle is owed steps in proportion to the memory's growth, and a short one is run at once.
static bool cycle_is_behind(neap_state *state, device_pace *pace, size_t wanted) {
  neap_pacer *pacer = state->pacer;
  size_t heap = neap_heap_bytes(state), growth = excess_over(wanted, pace->top);
  pace->top += growth;
  if (full_cost(state) > SHORT_PAUSE) {
    double steps = (double)larger(pacer->steps_in_last_cycle, heap / HEAP_BYTES_PER_STEP);
    pacer->steps_owed += steps * (double)growth / (double)(pace->need + HEAPS_PER_CYCLE * heap);
  } else if (pacer->steps_owed < 1 && state->calls != pacer->calls_at_young &&
             full_is_worth_it(state, pace, wanted)) {
    pay_for_full(state, pace, wanted);
    pacer->steps_owed = INFINITY;
  }
  return pacer->steps_owed >= 1;
}

static void before_allocation(neap_context *context, neap_device *device, size_t bytes) {
  neap_state *state = neap_state_of(context);
  device_pace *pace = pace_of(state, device);
  if (context->collecting) return;
  if (state->pacer->collects_always) neap_collect_everything(context);
  if (state->observers->all[NEAP_TIMELINE].is_on) neap_observe_time(state);
  state->bytes_made += bytes;
  size_t wanted = footprint(context, device) + bytes;
  bool is_due = state->collector->is_incremental ? cycle_is_behind(state, pace, wanted)
                                                 : young_is_worth_it(state, pace, wanted, bytes);
  if (is_due && neap_may_collect_unasked(state))
    advance(state, device, bytes, state->collector->pause_budget, false);
  pace->made_since += bytes + OBJECT_BYTES;
}

// What it frees was never made, so a young collection is always worth its pause here.
static void before_plan(neap_context *context, neap_device *device) {
  neap_state *state = neap_state_of(context);
  if (context->collecting || !neap_may_collect_unasked(state)) return;
  if (state->pacer->collects_always || state->collector->is_incremental)
    before_allocation(context, device, 0);
  else if (state->calls != state->pacer->calls_at_young)
    advance(state, device, 0, state->collector->pause_budget, false);
  state->bytes_made += device->deferred_bytes;
  pace_of(state, device)->made_since += device->deferred_bytes;
}

// Work that would be due soon anyway, since collecting at every chance would age handles.
static bool is_nearly_due(const neap_state *state, const device_pace *pace) {
  const neap_pacer *pacer = state->pacer;
  if (pacer->steps_in_cycle > 0) return true;
  if (pace->made_since <= larger(pace->gap, slack(pace->high)) / 2) return false;
  return !state->collector->is_incremental || full_cost(state) <= SHORT_PAUSE ||
         pacer->steps_owed > -(double)pacer->steps_in_last_cycle / 4;
}

void neap_use_idle_time(neap_state *state, double seconds) {
  for (int slot = 0; slot < NEAP_MAX_DEVICES && seconds > 0 && neap_may_collect_unasked(state); slot++) {
    neap_device *device = state->context.devices[slot];
    if (!device || !is_nearly_due(state, pace_of(state, device))) continue;
    advance(state, device, 0, seconds, true);
    return;
  }
}

void neap_pacer_restart(neap_state *state) {
  for (int slot = 0; slot < NEAP_MAX_DEVICES; slot++) {
    neap_device *device = state->context.devices[slot];
    device_pace *pace = &state->pacer->devices[slot];
    size_t used = device ? footprint(&state->context, device) : 0;
    pace->high = smaller(pace->high, used);
    pace->need = smaller(pace->need, used);
    pace->top = used;
  }
}

static void make_room(neap_context *context) {
  neap_drop_failures(neap_state_of(context));
  neap_collect_everything(context);
}

static int collect_always(lua_State *L) {
  neap_upvalue_state(L)->pacer->collects_always = lua_toboolean(L, 1);
  return 0;
}

void neap_open_pacer(lua_State *L, neap_state *state) {
  state->pacer = neap_new_record(L, sizeof *state->pacer, NULL);
  state->context.collector = (neap_collector){before_allocation, make_room, before_plan};
  neap_add_functions(L, state, NEAP_INTERNAL_TABLE, NULL, NEAP_FUNCTIONS({"collect_always", collect_always}));
}

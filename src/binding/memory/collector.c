#include "binding/memory/collector.h"

#include <math.h>

#include "autograd/forward.h"
#include "binding/failures.h"
#include "binding/handle.h"
#include "binding/memory/cycles.h"
#include "core/profile.h"

static const char canary_type[] = "neap.Canary";

size_t neap_heap_bytes(const neap_state *state) { return (size_t)lua_gc(state->running, LUA_GCCOUNT) << 10; }

// Lua refuses to collect from inside a finalizer, and says so with -1.
static int collector_status(const neap_state *state) {
  return state->context.failed ? -1 : lua_gc(state->running, LUA_GCISRUNNING);
}

bool neap_may_collect_unasked(const neap_state *state) { return collector_status(state) == 1; }

// Lua cannot be asked for its mode without changing it. But only a young collection finalizes, in one step,
// an object that was made just before.
static int release_canary(lua_State *L) {
  const neap_collecting *collector = lua_touserdata(L, 1);
  *(uint64_t *)lua_newuserdatauv(L, sizeof(uint64_t), 0) = collector->steps;
  luaL_setmetatable(L, canary_type);
  return 0;
}

static int note_dead_canary(lua_State *L) {
  neap_collecting *collector = ((neap_state *)lua_touserdata(L, lua_upvalueindex(1)))->collector;
  uint64_t step = *(uint64_t *)luaL_checkudata(L, 1, canary_type);
  if (step > collector->last_dead_canary) collector->last_dead_canary = step;
  return 0;
}

// Lua's own steps take milliseconds on a large heap. And once a cycle has begun it hurries to the end, so it
// is given back the room that it would have had before beginning one.
static bool take_short_step(neap_state *state) {
  enum { STEP_MULTIPLIER = 12 };
  lua_State *L = state->running;
  int multiplier = lua_gc(L, LUA_GCSETSTEPMUL, STEP_MULTIPLIER);
  bool has_ended = lua_gc(L, LUA_GCSTEP, 0) == 1;
  lua_gc(L, LUA_GCSETSTEPMUL, multiplier);
  neap_collecting *collector = state->collector;
  collector->is_incremental = has_ended || collector->last_dead_canary != collector->steps;
  int kilobytes = lua_gc(L, LUA_GCCOUNT);
  int *before = &collector->kilobytes_before_cycle;
  if (*before == 0) *before = kilobytes;
  if (has_ended || !collector->is_incremental) *before = 0;
  if (kilobytes - *before < *before) lua_gc(L, LUA_GCSTEP, kilobytes - *before - *before);
  return has_ended;
}

// Returns whether a cycle ended.
static bool collect(neap_state *state, bool is_full) {
  neap_collecting *collector = state->collector;
  neap_context *context = &state->context;
  neap_interruption interruption = neap_interrupt(state);
  double start = neap_wall_seconds();
  bool was_collecting = context->collecting;
  context->collecting = true;
  neap_drop_pending_failure(state);
  neap_span span;
  neap_collector_span_open(context, &span);
  if (!is_full && !neap_protected(state, release_canary, collector)) neap_clear_error(context);
  bool has_ended = is_full ? lua_gc(state->running, LUA_GCCOLLECT) == 0 : take_short_step(state);
  neap_resume(state, interruption);
  if (is_full && state->closures) neap_collect_cycles(state);
  neap_resume(state, interruption);
  if (is_full) neap_sweep_handles(state);
  neap_drop_dead_tangents(context);
  neap_span_close(context, &span);
  context->collecting = was_collecting;
  double seconds = neap_wall_seconds() - start;
  collector->seconds += seconds;
  if (is_full) collector->seconds_per_heap_byte = seconds / (double)neap_heap_bytes(state);
  return has_ended;
}

neap_step_outcome neap_step_collector(neap_state *state) {
  neap_collecting *collector = state->collector;
  // Lua may have finished the cycle by itself.
  bool has_ended = collector->is_incremental && collector->last_dead_canary != collector->last_seen_dead;
  collector->steps++;
  if (has_ended) collector->kilobytes_before_cycle = 0;
  has_ended = has_ended || collect(state, false);
  collector->last_seen_dead = collector->last_dead_canary;
  if (collector->is_incremental && !has_ended) return NEAP_CYCLE_GOES_ON;
  state->collections++;
  return has_ended ? NEAP_CYCLE_ENDED : NEAP_COLLECTED_YOUNG;
}

void neap_collect_fully(neap_state *state) {
  collect(state, true);
  state->collections++;
  state->collector->full_count++;
  state->collector->last_seen_dead = state->collector->last_dead_canary;
}

double neap_expected_full_pause(const neap_state *state) {
  return state->collector->seconds_per_heap_byte * (double)neap_heap_bytes(state);
}

void neap_collect_everything(neap_context *context) {
  neap_state *state = neap_state_of(context);
  if (collector_status(state) < 0) return;
  // A finalizer can be what kept another object, so go on while that frees something.
  for (int round = 0; round < 16; round++) {
    size_t objects = context->live_tensors + context->live_nodes;
    neap_collect_fully(state);
    if (round > 0 && context->live_tensors + context->live_nodes >= objects) break;
  }
}

void neap_open_collector(lua_State *L, neap_state *state) {
  state->collector = neap_new_record(L, sizeof *state->collector, NULL);
  // Until one has been timed, a heap is taken to be small tables, the slowest kind.
  *state->collector = (neap_collecting){.seconds_per_heap_byte = 3e-9, .pause_budget = INFINITY};
  luaL_newmetatable(L, canary_type);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__gc", note_dead_canary}));
  lua_pop(L, 1);
}

// Compiled functions: choosing, for each call, whether to replay, record, queue or just run it.
// lua/neap/compile/ gives them their public form.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "binding/compile/compiled.h"
#include "binding/compile/draft.h"
#include "binding/compile/thrift.h"
#include "binding/failures.h"
#include "binding/modes.h"

enum { MAX_REPLAYS = 8 };

// Its user values.
enum { RAN_SET = 1, OPENED_SET, ANCHORS /* each replay's, by its address */, USER_VALUE_COUNT = ANCHORS };

typedef struct compiled {
  neap_plans plans;
  neap_thrift thrift;
  neap_names *names;
  neap_replay *replays[MAX_REPLAYS]; // the last one used comes first
  int replay_count;
  uint64_t calls, replayed, launches;
  bool is_freed;
} compiled;

// The one call that has the queue. Any other that starts meanwhile just runs.
typedef struct neap_session {
  compiled *function; // NULL between calls
  lua_State *thread;
  bool is_queued, is_replaying, is_paused, has_learnt;
  uint64_t launches, work, plans_made; // as it began
  neap_draft draft;
} session;

// The registry has a table under the session's address.
enum { SESSION_FUNCTION = 1, SESSION_THREAD, SESSION_ANCHORS, SESSION_ROOTS };

static const char compiled_type[] = "neap.CompiledFunction";

static void count_replays(compiled *self) {
  self->plans.replay_count = (size_t)self->replay_count,
  self->plans.replay_bytes = self->names ? sizeof *self->names : 0;
  for (int i = 0; i < self->replay_count; i++) self->plans.replay_bytes += self->replays[i]->bytes;
}

static void drop_replay(lua_State *L, compiled *self, int anchors, int index) {
  lua_pushnil(L);
  lua_rawsetp(L, anchors, self->replays[index]);
  neap_replay_free(self->replays[index]);
  memmove(self->replays + index, self->replays + index + 1,
          (size_t)(--self->replay_count - index) * sizeof(neap_replay *));
  count_replays(self);
}

static void put_first(compiled *self, int index, neap_replay *replay) {
  for (; index > 0; index--) self->replays[index] = self->replays[index - 1];
  self->replays[0] = replay;
}

static void note_difference(compiled *self, const neap_difference *difference, const char *format) {
  char cause[sizeof(neap_note)];
  snprintf(cause, sizeof cause, format, difference->path);
  neap_add_note(&self->plans, difference->site ? difference->site : self->plans.site, false, cause);
}

static void set_session_value(lua_State *L, const session *call, int which) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, call);
  lua_insert(L, -2);
  lua_rawseti(L, -2, which);
  lua_pop(L, 1);
}

static int push_session_value(lua_State *L, const session *call, int which) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, call);
  lua_rawgeti(L, -1, which);
  lua_remove(L, -2);
  return lua_gettop(L);
}

// Call it inside neap_enter. The queue's error, if any, is left pending.
static void end_session(neap_state *state) {
  session *call = state->session;
  neap_context *context = &state->context;
  compiled *self = call->function;
  state->on_enter = NULL;
  neap_stop_following(state->reach);
  if (call->is_queued) {
    bool has_failed = context->failed;
    context->failed = false, context->launching = NEAP_DEFERS;
    context->failed = !neap_queue_end(context->queue) || has_failed;
  }
  if (call->draft.replay && !call->has_learnt) neap_thrift_refused(&self->thrift);
  neap_free_draft(&call->draft);
  self->launches += context->launches - call->launches;
  neap_thrift_ran(&self->thrift, context->work - call->work, context->launches - call->launches,
                  call->is_queued, self->plans.made != call->plans_made);
  call->function = NULL, call->is_queued = call->is_paused = false;
  for (int which = SESSION_FUNCTION; which <= SESSION_ROOTS; which++) {
    lua_pushboolean(state->scratch_thread, false);
    set_session_value(state->scratch_thread, call, which);
  }
}

// Anomaly mode and the profiler look at each op as it runs.
static void on_enter(neap_state *state) {
  session *call = state->session;
  neap_context *context = &state->context;
  if (context->launching == NEAP_RUNS_PLAN || context->collecting) return;
  if (state->running != call->thread && !neap_runs_or_waits(call->thread)) {
    end_session(state);
  } else if (call->is_queued && !call->is_paused) {
    bool is_watched = context->modes.anomaly || context->profiles;
    if (is_watched)
      neap_drain(context, "runs under anomaly mode or the profiler, which look at each op by itself");
    context->launching = is_watched ? NEAP_AT_ONCE : NEAP_DEFERS;
    // A finalizer's work would not come again.
    if (context->queue->recording && lua_gc(state->running, LUA_GCISRUNNING) < 0)
      neap_queue_spoil(context->queue, false, NULL);
  }
}

// Runs a step of the recording on `count` values, with no collection, since a finalizer could change what it
// walks. It returns a refusal as a light userdata. A lack of memory only costs the recording.
static bool draft(lua_State *L, neap_state *state, lua_CFunction step, int count) {
  bool was_running = lua_gc(L, LUA_GCISRUNNING) == 1;
  lua_pushcfunction(L, step);
  lua_insert(L, -count - 1);
  lua_pushlightuserdata(L, state);
  if (was_running) lua_gc(L, LUA_GCSTOP);
  bool ok = lua_pcall(L, count + 1, 1, 0) == LUA_OK;
  if (was_running) lua_gc(L, LUA_GCRESTART);
  const char *refusal = ok ? lua_touserdata(L, -1) : NULL;
  lua_pop(L, 1);
  if (refusal) neap_add_note(&state->session->function->plans, state->context.site, false, refusal);
  return ok && !refusal;
}

static neap_state *pop_state(lua_State *L) {
  neap_state *state = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return state;
}

static int answer(lua_State *L, const char *refusal) {
  lua_pushlightuserdata(L, (void *)refusal);
  return 1;
}

// (compiled, function, arguments...)
static int begin_recording(lua_State *L) {
  static const char *const named_by_c[] = {"forward", "init",   "training", "tostring",
                                           "is_leaf", "params", "inf",      "nan"};
  neap_state *state = pop_state(L);
  compiled *self = lua_touserdata(L, 1);
  int count = lua_gettop(L) - 1;
  if (!self->names && !(self->names = calloc(1, sizeof *self->names))) return luaL_error(L, "out of memory");
  for (size_t i = 0; i < sizeof named_by_c / sizeof *named_by_c; i++)
    neap_add_name(self->names, named_by_c[i], strlen(named_by_c[i]));
  state->reach->names = self->names, state->reach->catchers = 0;
  lua_rawgetp(L, LUA_REGISTRYINDEX, state->reach);
  lua_getiuservalue(L, 1, RAN_SET);
  lua_rawseti(L, -2, NEAP_RAN_SET);
  lua_getiuservalue(L, 1, OPENED_SET);
  lua_rawseti(L, -2, NEAP_OPENED_SET);
  lua_createtable(L, count, 0);
  for (int i = 1; i <= count; i++) {
    lua_pushvalue(L, i + 1);
    lua_rawseti(L, -2, i);
  }
  set_session_value(L, state->session, SESSION_ROOTS);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  set_session_value(L, state->session, SESSION_ANCHORS);
  return answer(
      L, neap_begin_draft(L, state, &state->session->draft, (neap_roots){2, count - 1, lua_gettop(L)}));
}

// (function, argument)
static int end_stage(lua_State *L) {
  neap_state *state = pop_state(L);
  push_session_value(L, state->session, SESSION_ANCHORS);
  lua_insert(L, 1);
  return answer(L, neap_end_stage(L, state, &state->session->draft, 1));
}

// (argument)
static int begin_stage(lua_State *L) {
  neap_state *state = pop_state(L);
  push_session_value(L, state->session, SESSION_ANCHORS);
  lua_insert(L, 1);
  neap_begin_stage(L, state, &state->session->draft, 1);
  return answer(L, NULL);
}

// Whether the guard took in all that the call went on to reach.
static bool is_complete(lua_State *L, neap_state *state, neap_roots roots, const char **refusal) {
  neap_draft *own = &state->session->draft;
  const neap_call_guard *first = &own->replay->guard;
  lua_newtable(L);
  roots.anchors = lua_gettop(L);
  *refusal = neap_record_guard(L, state, &own->second_guard, roots);
  bool is_same = !*refusal && own->second_guard.entry_count == first->entry_count;
  for (size_t i = 0; is_same && i < first->entry_count; i++)
    is_same = first->entries[i].kind == own->second_guard.entries[i].kind;
  lua_pop(L, 1);
  return is_same;
}

// (results...)
static int finish_recording(lua_State *L) {
  neap_state *state = pop_state(L);
  session *call = state->session;
  compiled *self = call->function;
  neap_replay *replay = call->draft.replay;
  int results = lua_gettop(L), count = replay->guard.argument_count;
  luaL_checkstack(L, count + results + 8, NULL);
  int anchors = push_session_value(L, call, SESSION_ANCHORS),
      list = push_session_value(L, call, SESSION_ROOTS);
  for (int i = 1; i <= count + 1; i++) lua_rawgeti(L, list, i);
  neap_roots roots = {list + 1, count, anchors};
  neap_difference difference;
  if (!neap_guard_holds(L, state, &replay->guard, roots, true, &difference)) {
    note_difference(self, &difference,
                    "changes %s, which it can also read; change it outside, or write to a tensor in place");
    return answer(L, NULL);
  }
  const char *refusal;
  if (!is_complete(L, state, roots, &refusal)) {
    call->has_learnt = !refusal && neap_thrift_learnt(&self->thrift);
    return answer(L,
                  refusal || call->has_learnt ? refusal : "reaches other functions or objects at each call");
  }
  lua_settop(L, anchors);
  for (int i = 1; i <= results; i++) lua_pushvalue(L, i);
  refusal = neap_finish_draft(L, state, &call->draft, anchors, results);
  if (refusal || !state->context.queue->recording) return answer(L, refusal);
  if (!neap_thrift_accepts(&self->thrift, state->queues_always ? 0 : replay->guard.entry_count,
                           replay->launches))
    return answer(L, "can reach so much Lua data that the check would take longer than the script");
  lua_pushnil(L);
  lua_rawseti(L, anchors, NEAP_SEEN_OBJECTS);
  lua_getiuservalue(L, push_session_value(L, call, SESSION_FUNCTION), ANCHORS);
  if (self->replay_count == MAX_REPLAYS) drop_replay(L, self, lua_gettop(L), MAX_REPLAYS - 1);
  lua_pushvalue(L, anchors);
  lua_rawsetp(L, -2, replay);
  put_first(self, self->replay_count++, replay);
  call->draft.replay = NULL;
  self->plans.made += replay->stages_count;
  count_replays(self);
  return answer(L, NULL);
}

static bool is_in_session(lua_State *L, const neap_state *state) {
  return state->session->function == lua_touserdata(L, 1) && state->session->thread == L;
}

// (compiled, results...)
static int finish_call(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  int results = lua_gettop(L) - 1;
  if (!is_in_session(L, state)) return results;
  bool was_followed = neap_stop_following(state->reach);
  luaL_checkstack(L, 4, NULL);
  size_t scope = neap_enter(L, state);
  if (was_followed && context->queue->recording && !context->failed && neap_queue_flush(context->queue) &&
      context->queue->recording && lua_checkstack(L, results + 4)) {
    for (int i = 0; i < results; i++) lua_pushvalue(L, i + 2);
    context->site = state->session->function->plans.site;
    draft(L, state, finish_recording, results);
  }
  end_session(state);
  return neap_leave(L, state, scope, "compile", results);
}

// After an error. One from the queue is of an earlier line, and so takes its place.
static int close_call(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  if (!is_in_session(L, state)) return 0;
  size_t scope = neap_enter(L, state);
  end_session(state);
  return neap_leave(L, state, scope, "compile", 0);
}

// Returns how many results it has pushed, or -1.
static int try_replays(lua_State *L, neap_state *state, compiled *self) {
  enum { TRIAL_MISSES = 16, MOST_MISSES = 1024 };
  int top = lua_gettop(L);
  neap_roots roots = {2, top - 2, top + 2};
  neap_difference difference = {0};
  lua_getiuservalue(L, 1, ANCHORS);
  for (int i = 0; i < self->replay_count; i++) {
    neap_replay *replay = self->replays[i];
    lua_settop(L, top + 1);
    lua_rawgetp(L, top + 1, replay);
    if (!neap_guard_holds(L, state, &replay->guard, roots, false, i ? NULL : &difference)) continue;
    put_first(self, i, replay);
    uint64_t launches = state->context.launches;
    int results =
        neap_run_replay(L, state, replay, &self->plans, roots.anchors, &state->session->is_replaying);
    self->launches += state->context.launches - launches;
    if (results >= 0) {
      if (self->replayed == 0) neap_clear_notes(&self->plans); // which were of warming up
      self->replayed++, replay->hits++, replay->misses = 0;
      neap_thrift_replayed(&self->thrift, replay->launches);
      return results;
    }
    neap_add_note(
        &self->plans, state->context.late_site, false,
        "reads a value that differs from the recorded one; keep it in a tensor, as with neap.where");
    if (++replay->misses > replay->hits) drop_replay(L, self, top + 1, 0);
    lua_settop(L, top);
    return -1;
  }
  note_difference(
      self, &difference,
      difference.is_number
          ? "finds %s changed since it was recorded; a number that varies is best kept in a tensor"
          : "finds %s changed since it was recorded");
  for (int i = self->replay_count; i-- > 0;)
    if (++self->replays[i]->misses > (self->replays[i]->hits ? MOST_MISSES : TRIAL_MISSES))
      drop_replay(L, self, top + 1, i);
  lua_settop(L, top);
  return -1;
}

// Why no call could be replayed just now, or NULL.
static const char *find_obstacle(lua_State *L, neap_state *state) {
  const neap_context *context = &state->context;
  if (context->vmaps || context->jvps || context->pass_start)
    return "is called inside a transform or a backward pass; compile around that";
  if (context->follower) return "runs beside DistributedDataParallel, whose exchanges cannot be replayed";
  if (!neap_can_follow(L)) return "runs under a debug hook";
  return neap_engine_facts_of(L, state).modes.anomaly || context->profiles
             ? "runs under anomaly mode or the profiler, which look at each op by itself"
             : NULL;
}

static void begin_session(lua_State *L, neap_state *state, compiled *self, bool may_record) {
  session *call = state->session;
  neap_context *context = &state->context;
  int top = lua_gettop(L);
  *call = (session){self, L, .launches = context->launches, .work = context->work,
                    .plans_made = self->plans.made};
  lua_pushvalue(L, 1);
  set_session_value(L, call, SESSION_FUNCTION);
  lua_pushthread(L);
  set_session_value(L, call, SESSION_THREAD);
  bool records = may_record && neap_thrift_records(&self->thrift) && lua_checkstack(L, top + 4);
  for (int i = 1; records && i <= top; i++) lua_pushvalue(L, i);
  context->site = self->plans.site;
  records = records && draft(L, state, begin_recording, top);
  if (records || state->queues_always || neap_thrift_queues(&self->thrift))
    call->is_queued = neap_queue_begin(context, &self->plans, records ? &call->draft.recording : NULL);
  neap_clear_error(context);
  state->on_enter = on_enter;
  if (records && call->is_queued) neap_follow(L, state->reach);
}

static int return_results(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L) - 1;
}

// call_compiled(compiled, function, ...)
static int call_compiled(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  session *call = state->session;
  compiled *self = lua_touserdata(L, 1);
  self->calls++;
  if (call->function && call->thread != L && !neap_runs_or_waits(call->thread))
    neap_leave(L, state, neap_enter(L, state), "compile", 0);
  if (call->function || call->is_replaying || self->is_freed || state->context.collecting ||
      state->context.tracer) {
    lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, return_results);
    return lua_gettop(L) - 1;
  }
  const char *obstacle = find_obstacle(L, state);
  if (obstacle) neap_add_note(&self->plans, self->plans.site, false, obstacle);
  const atomic_bool *interrupt = state->context.interrupt; // which the script's first op reports
  int results =
      obstacle || self->replay_count == 0 || (interrupt && *interrupt) ? -1 : try_replays(L, state, self);
  if (results >= 0) return results;
  luaL_checkstack(L, 3 * LUA_MINSTACK, NULL); // for the hook and close_call, which must not lack memory
  lua_toclose(L, 1);
  begin_session(L, state, self, !obstacle);
  lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, finish_call);
  return finish_call(L, LUA_OK, 0);
}

// live(function, argument) makes a call that a replay makes too. On the CPU nothing of it waits, so its
// counts never get ahead of a plan that fails.
static int live(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  session *call = state->session;
  lua_settop(L, 2);
  if (!call->is_queued || call->is_paused || context->launching != NEAP_DEFERS ||
      (context->queue->has_gpu_work && !context->queue->recording)) {
    lua_call(L, 1, 0);
    return 0;
  }
  bool was_followed = neap_stop_following(state->reach);
  size_t scope = neap_enter(L, state);
  neap_queue *queue = context->queue;
  if (call->is_queued && !was_followed) neap_queue_spoil(queue, false, NULL);
  if (call->is_queued && queue->recording && state->reach->catchers > 0)
    neap_queue_spoil(queue, false,
                     "steps an optimizer inside a pcall; put the pcall around the compiled call");
  if (call->is_queued && !context->failed && neap_queue_flush(queue) && queue->recording) {
    lua_pushvalue(L, 1);
    lua_pushvalue(L, 2);
    if (!draft(L, state, end_stage, 2)) neap_queue_spoil(queue, false, NULL);
  }
  neap_leave(L, state, scope, "step", 0);
  call->is_paused = true, context->launching = NEAP_AT_ONCE;
  lua_pushvalue(L, 2);
  lua_insert(L, 1);
  int status = neap_pcall_noted(L, 1, 0);
  call->is_paused = false;
  if (call->is_queued) context->launching = NEAP_DEFERS;
  if (call->is_queued && status != LUA_OK) neap_queue_spoil(queue, false, NULL);
  if (status != LUA_OK) return lua_error(L);
  if (!call->is_queued || !queue->recording) return 0;
  if (draft(L, state, begin_stage, 1))
    neap_follow(L, state->reach);
  else
    neap_queue_spoil(queue, false, NULL);
  return 0;
}

static void abandon_session(neap_state *state) {
  state->running = state->scratch_thread;
  end_session(state);
  neap_clear_error(&state->context);
}

// A call that is under way holds its function, so this meets one only as the state closes.
static void release(neap_state *state, compiled *self) {
  if (self->is_freed) return;
  if (state->session->function == self) abandon_session(state);
  self->is_freed = true;
  while (self->replay_count > 0) neap_replay_free(self->replays[--self->replay_count]);
  neap_plans_close(&self->plans);
  free(self->names);
  self->names = NULL;
}

static int free_compiled(lua_State *L) {
  release(lua_touserdata(L, lua_upvalueindex(1)), lua_touserdata(L, 1));
  return 0;
}

// new_compiled(function)
static int new_compiled(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  compiled *self = lua_newuserdatauv(L, sizeof *self, USER_VALUE_COUNT);
  *self = (compiled){.thrift = neap_thrift_new()};
  neap_plans_open(&self->plans, neap_running_site(L, state));
  for (int which = 1; which <= USER_VALUE_COUNT; which++) {
    neap_push_weak_table(L, which == ANCHORS ? "" : "k");
    lua_setiuservalue(L, -2, which);
  }
  luaL_setmetatable(L, compiled_type);
  lua_rawgetp(L, LUA_REGISTRYINDEX, compiled_type);
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  return 1;
}

// A list of the storages' addresses.
static void push_constants(lua_State *L, const compiled *self) {
  lua_newtable(L);
  for (int i = 0; i < self->replay_count; i++)
    for (size_t k = 0; k < self->replays[i]->cells_count; k++) {
      if (!self->replays[i]->cells[k].constant) continue;
      lua_pushlightuserdata(L, self->replays[i]->cells[k].constant);
      lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
}

// compiled_stats(compiled) also returns its line, its notes, and what it holds.
static int compiled_stats(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const compiled *self = luaL_checkudata(L, 1, compiled_type);
  lua_newtable(L);
  neap_set_integer(L, "calls", (lua_Integer)self->calls);
  neap_set_integer(L, "replays", (lua_Integer)self->replayed);
  neap_set_integer(L, "plans", (lua_Integer)self->plans.made);
  neap_set_integer(L, "launches", (lua_Integer)self->launches);
  lua_newtable(L);
  neap_set_string(L, "site", neap_site_format(&state->context.sites, self->plans.site).text);
  neap_set_integer(L, "entries", (lua_Integer)self->plans.cache.entries + self->replay_count);
  neap_set_integer(L, "max_entries", NEAP_MAX_PLANS + MAX_REPLAYS);
  neap_set_integer(L, "bytes", (lua_Integer)self->plans.bytes + (lua_Integer)self->plans.replay_bytes);
  neap_set_integer(L, "checked", self->replay_count ? (lua_Integer)self->replays[0]->guard.entry_count : 0);
  push_constants(L, self);
  lua_setfield(L, -2, "constants");
  for (size_t i = 0; i < self->plans.note_count; i++) {
    neap_note note = self->plans.notes[i];
    lua_newtable(L);
    neap_set_string(L, "site", neap_site_format(&state->context.sites, note.site).text);
    neap_set_string(L, "cause", note.cause);
    neap_set_boolean(L, "splits", note.splits);
    neap_set_boolean(L, "prevents_graph", note.prevents_graph);
    neap_set_integer(L, "count", (lua_Integer)note.count);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 2;
}

// For tests: with true, no call is judged too small to gain from the queue or from a replay.
static int queue_always(lua_State *L) {
  neap_upvalue_state(L)->queues_always = lua_toboolean(L, 1);
  return 0;
}

void neap_close_compiled(neap_state *state) {
  if (!state->session) return;
  if (state->session->function) abandon_session(state);
  // Lua does not finalize those that were made as it closed.
  lua_State *L = state->scratch_thread;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, compiled_type) == LUA_TTABLE)
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) release(state, lua_touserdata(L, -2));
  lua_pop(L, 1);
  neap_queue_free(&state->context);
}

void neap_open_compiled(lua_State *L, neap_state *state) {
  state->session = neap_new_record(L, sizeof(session), NULL);
  lua_createtable(L, SESSION_ROOTS, 0);
  lua_rawsetp(L, LUA_REGISTRYINDEX, state->session);
  lua_pushvalue(L, NEAP_METHOD_TABLE);
  state->method_table_reference = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_pushliteral(L, "");
  state->empty_string_reference = luaL_ref(L, LUA_REGISTRYINDEX);
  luaL_newmetatable(L, compiled_type);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__gc", free_compiled}, {"__close", close_call}));
  neap_set_string(L, "__metatable", compiled_type);
  lua_pop(L, 1);
  neap_push_weak_table(L, "k");
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, compiled_type);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "all_compiled");
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"new_compiled", new_compiled}, {"call_compiled", call_compiled},
                                    {"compiled_stats", compiled_stats}, {"live", live}));
  neap_add_functions(L, state, NEAP_INTERNAL_TABLE, NULL, NEAP_FUNCTIONS({"queue_always", queue_always}));
}

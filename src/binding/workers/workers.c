#include "binding/workers/workers.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "binding/io/withholding.h"
#include "binding/standard.h"
#include "binding/workers/message.h"
#include "binding/workers/snapshot_reader.h"
#include "core/budget.h"
#include "core/threads.h"

enum {
  STACK_BYTES = 8 << 20,
  INSTRUCTIONS_PER_CHECK = 1000,
  WAIT_NANOSECONDS = 20000000,
  EXIT_SECONDS = 2,
  SECOND = 1000000000
};

typedef struct queue {
  neap_message *first, *last;
  pthread_cond_t changed;
} queue;

typedef struct worker {
  struct team *team;
  pthread_t thread;
  queue jobs, results;
  bool has_ended;
  char failure[NEAP_ERROR_SIZE]; // why; written before has_ended
} worker;

typedef struct team {
  struct team *next;
  const neap_state *parent;
  void (*preload)(lua_State *L);
  neap_message *setup;
  neap_snapshot *snapshot;
  neap_device *pinned; // the parent's, if results are to be pinned
  neap_budget *budget;
  size_t memory_ceiling;
  bool limits_threads;
  bool withholds_files;
  bool is_inherited; // through a fork, without its threads
  atomic_bool is_stopping;
  pthread_mutex_t lock; // guards the queues and has_ended
  int count, started;
  worker workers[];
} team;

// The one list that belongs to the process: exit must find every thread before it unloads their libraries.
static pthread_mutex_t teams_lock = PTHREAD_MUTEX_INITIALIZER;
static team *teams;

static const char team_type[] = "neap.Workers";
static const char worker_key; // in a worker's registry

static void put(team *crew, queue *line, neap_message *message) {
  pthread_mutex_lock(&crew->lock);
  *(line->first ? &line->last->next : &line->first) = message;
  line->last = message;
  pthread_cond_signal(&line->changed);
  pthread_mutex_unlock(&crew->lock);
}

static void wait_briefly(team *crew, queue *line) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += (deadline.tv_nsec + WAIT_NANOSECONDS) / SECOND;
  deadline.tv_nsec = (deadline.tv_nsec + WAIT_NANOSECONDS) % SECOND;
  pthread_cond_timedwait(&line->changed, &crew->lock, &deadline);
}

static neap_message *take(queue *line) {
  neap_message *message = line->first;
  if (message) line->first = message->next;
  return message;
}

static int send_list(lua_State *L, team *crew, queue *line, int list, neap_device *pinned) {
  neap_state *state = neap_upvalue_state(L);
  size_t scope = neap_enter(L, state);
  neap_message *message = neap_message_pack(state, list, pinned);
  if (message) put(crew, line, message);
  return neap_leave(L, state, scope, "DataLoader", 0);
}

// Returns the message's list, or nothing for NULL, and frees it if it is not shared.
static int return_list(lua_State *L, neap_state *state, neap_message *message, bool is_shared) {
  if (!message) return 0;
  size_t scope = neap_enter(L, state);
  neap_message_unpack(state, message);
  if (!is_shared) neap_message_free(message);
  return neap_leave(L, state, scope, "DataLoader", 1);
}

// Coroutines inherit this hook. Once it has raised it fires at every instruction, so no pcall can hold on.
static void watch(lua_State *L, lua_Debug *event) {
  if (event->event != LUA_HOOKCOUNT) {
    neap_snapshot_before_call(L, event);
    return;
  }
  const worker *self = *(worker **)lua_getextraspace(L);
  if (!self->team->is_stopping) return;
  lua_sethook(L, watch, LUA_MASKCOUNT, 1);
  luaL_error(L, "the loader has stopped");
}

static int run_worker_module(lua_State *L) {
  const worker *self = lua_touserdata(L, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &worker_key);
  luaL_openlibs(L); // the module removes what the parent lacks, before any of the script's code runs
  self->team->preload(L);
  lua_gc(L, LUA_GCGEN, 0, 0);
  neap_require(L, "neap.data.worker");
  lua_call(L, 0, 0);
  return 0;
}

static void *work(void *data) {
  worker *self = data;
  pthread_setname_np(pthread_self(), "neap-worker");
  const char *failure = "out of memory on the host";
  lua_State *L = luaL_newstate();
  if (L) {
    *(worker **)lua_getextraspace(L) = self;
    lua_sethook(L, watch, LUA_MASKCOUNT, INSTRUCTIONS_PER_CHECK);
    lua_pushcfunction(L, run_worker_module);
    lua_pushlightuserdata(L, self);
    lua_pcall(L, 1, 1, 0);
    failure = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "it ended without a message";
  }
  snprintf(self->failure, sizeof self->failure, "%s", failure);
  if (L) lua_close(L);
  pthread_mutex_lock(&self->team->lock);
  self->has_ended = true;
  pthread_cond_signal(&self->results.changed);
  pthread_mutex_unlock(&self->team->lock);
  return NULL;
}

static worker *own_worker(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &worker_key) == LUA_TNIL)
    luaL_error(L, "this is not a loader's worker");
  worker *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return self;
}

// begin(raw_arguments) gives the worker its parent's restrictions, and returns the setup list and the
// snapshot's reader.
static int begin_work(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const team *crew = own_worker(L)->team;
  state->context.threads = 1;
  if (crew->limits_threads) state->context.max_threads = 1;
  if (crew->withholds_files) neap_close_files_to_scripts(L, state);
  neap_cpu(&state->context)->ceiling = state->context.default_ceiling = crew->memory_ceiling;
  neap_budget_join(crew->budget, neap_cpu(&state->context), &crew->is_stopping);
  return_list(L, state, crew->setup, true);
  neap_snapshot_open(L, state, crew->snapshot, 1);
  if (crew->snapshot->index_count)
    lua_sethook(L, watch, LUA_MASKCOUNT | LUA_MASKCALL, INSTRUCTIONS_PER_CHECK);
  return 2;
}

// next_job() waits for a list, and returns nothing once the team is stopping.
static int next_job(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  worker *self = own_worker(L);
  team *crew = self->team;
  pthread_mutex_lock(&crew->lock);
  while (!self->jobs.first && !crew->is_stopping) {
    wait_briefly(crew, &self->jobs);
    pthread_mutex_unlock(&crew->lock);
    size_t scope = neap_enter(L, state);
    neap_answer_workers(&state->context); // since its garbage counts towards the others' limit
    neap_leave(L, state, scope, "DataLoader", 0);
    pthread_mutex_lock(&crew->lock);
  }
  neap_message *job = crew->is_stopping ? NULL : take(&self->jobs);
  pthread_mutex_unlock(&crew->lock);
  return return_list(L, state, job, false);
}

static int send_result(lua_State *L) {
  worker *self = own_worker(L);
  return send_list(L, self->team, &self->results, 1, self->team->pinned);
}

static void ask_to_stop(team *crew) {
  pthread_mutex_lock(&crew->lock);
  crew->is_stopping = true;
  for (int i = 0; i < crew->count; i++) pthread_cond_signal(&crew->workers[i].jobs.changed);
  pthread_mutex_unlock(&crew->lock);
}

// A worker that is blocked in a system call must not keep the process alive.
static void stop_teams_at_exit(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += EXIT_SECONDS;
  pthread_mutex_lock(&teams_lock);
  team *all = teams;
  teams = NULL;
  pthread_mutex_unlock(&teams_lock);
  for (team *crew = all; crew; crew = crew->next) ask_to_stop(crew);
  for (team *crew = all; crew; crew = crew->next)
    for (int i = 0; i < crew->started; i++) pthread_timedjoin_np(crew->workers[i].thread, NULL, &deadline);
}

static void lock_teams(void) {
  pthread_mutex_lock(&teams_lock);
  for (team *crew = teams; crew; crew = crew->next) pthread_mutex_lock(&crew->lock);
}

static void unlock_teams(void) {
  for (team *crew = teams; crew; crew = crew->next) pthread_mutex_unlock(&crew->lock);
  pthread_mutex_unlock(&teams_lock);
}

static void inherit_teams(void) {
  for (team *crew = teams; crew; crew = crew->next) {
    pthread_mutex_init(&crew->lock, NULL); // which a waiting thread may count as in use
    crew->is_inherited = true;
    crew->started = 0;
    for (worker *each = crew->workers; each < crew->workers + crew->count; each++) {
      pthread_cond_init(&each->jobs.changed, NULL);
      pthread_cond_init(&each->results.changed, NULL);
    }
  }
  pthread_mutex_unlock(&teams_lock);
}

static void watch_process(void) {
  (void)atexit(stop_teams_at_exit);
  pthread_atfork(lock_teams, unlock_teams, inherit_teams);
}

static void destroy_queue(queue *line) {
  while (line->first) neap_message_free(take(line));
  pthread_cond_destroy(&line->changed);
}

// Ends `wanted`, or any team of the parent's if that is NULL. False if there is no such team.
static bool end_team(const neap_state *parent, const team *wanted) {
  pthread_mutex_lock(&teams_lock);
  team **link = &teams;
  while (*link && ((*link)->parent != parent || (wanted && *link != wanted))) link = &(*link)->next;
  team *crew = *link;
  if (crew) *link = crew->next;
  pthread_mutex_unlock(&teams_lock);
  if (!crew) return false;
  ask_to_stop(crew);
  for (int i = 0; i < crew->count; i++) {
    if (i < crew->started) pthread_join(crew->workers[i].thread, NULL);
    destroy_queue(&crew->workers[i].jobs);
    destroy_queue(&crew->workers[i].results);
  }
  neap_message_free(crew->setup);
  neap_snapshot_free(crew->snapshot);
  pthread_mutex_destroy(&crew->lock);
  free(crew);
  return true;
}

void neap_close_workers(const neap_state *state) {
  while (end_team(state, NULL)) continue;
}

static int stop(lua_State *L) {
  team **box = luaL_checkudata(L, 1, team_type);
  if (*box) end_team(lua_touserdata(L, lua_upvalueindex(1)), *box);
  *box = NULL;
  return 0;
}

static void launch(neap_context *context, team *crew) {
  pthread_mutex_init(&crew->lock, NULL);
  for (int i = 0; i < crew->count; i++) {
    crew->workers[i] = (worker){.team = crew};
    pthread_cond_init(&crew->workers[i].jobs.changed, NULL);
    pthread_cond_init(&crew->workers[i].results.changed, NULL);
  }
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_mutex_lock(&teams_lock);
  for (; crew->started < crew->count; crew->started++) {
    worker *next = &crew->workers[crew->started];
    int error = pthread_create(&next->thread, &attributes, work, next);
    if (!error) continue;
    neap_fail(context, "cannot start worker %d: %s", crew->started + 1, strerror(error));
    break;
  }
  crew->next = teams;
  teams = crew;
  pthread_mutex_unlock(&teams_lock);
  pthread_attr_destroy(&attributes);
  neap_forget_threads();
}

// start(count, setup, pins, snapshot) returns a team, which stops when it is collected.
static int start(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  lua_Integer count = luaL_checkinteger(L, 1);
  luaL_argcheck(L, count >= 1 && count <= NEAP_MAX_THREADS, 1, "out of range");
  bool pins = lua_toboolean(L, 3);
  team **box = lua_newuserdatauv(L, sizeof(team *), 0);
  *box = NULL;
  luaL_setmetatable(L, team_type);
  neap_snapshot *snapshot = neap_snapshot_of(L, 4);
  size_t scope = neap_enter(L, state);
  neap_device *pinned = pins ? neap_pinned_device(context) : NULL;
  neap_budget *budget = neap_budget_of(neap_cpu(context));
  neap_message *setup = context->failed ? NULL : neap_message_pack(state, 2, NULL);
  team *crew = setup ? neap_allocate(context, sizeof *crew + (size_t)count * sizeof(worker)) : NULL;
  if (crew) {
    *crew = (team){.parent = state,
                   .preload = state->preload,
                   .setup = setup,
                   .snapshot = snapshot,
                   .pinned = pinned,
                   .budget = budget,
                   .memory_ceiling = neap_cpu(context)->ceiling,
                   .limits_threads = context->max_threads < NEAP_MAX_THREADS,
                   .withholds_files = context->withholds_files,
                   .count = (int)count};
    neap_snapshot_disown(L, 4);
    launch(context, crew);
    if (context->failed) end_team(state, crew);
    *box = context->failed ? NULL : crew;
  } else {
    neap_message_free(setup);
  }
  return neap_leave(L, state, scope, "DataLoader", 1);
}

// is_current(count, setup, pins, snapshot, team) is whether start would make a team just like that one.
static int is_current(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_context *context = &state->context;
  const neap_snapshot *snapshot = neap_snapshot_of(L, 4);
  team **box = luaL_checkudata(L, 5, team_type);
  size_t scope = neap_enter(L, state);
  neap_message *setup = neap_message_pack(state, 2, NULL);
  const team *crew = *box;
  lua_pushboolean(L, setup && crew && !crew->is_inherited && crew->count == lua_tointeger(L, 1) &&
                         (crew->pinned != NULL) == lua_toboolean(L, 3) &&
                         crew->memory_ceiling == neap_cpu(context)->ceiling &&
                         crew->limits_threads == (context->max_threads < NEAP_MAX_THREADS) &&
                         crew->withholds_files == context->withholds_files &&
                         neap_message_equals(crew->setup, setup) &&
                         neap_snapshot_equals(crew->snapshot, snapshot));
  neap_message_free(setup);
  return neap_leave(L, state, scope, "DataLoader", 1);
}

static worker *chosen_worker(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  team *crew = *(team **)luaL_checkudata(L, 1, team_type);
  lua_Integer number = luaL_checkinteger(L, 2);
  if (crew && crew->is_inherited)
    neap_raise(
        L, state,
        "DataLoader: this loop began before a fork, and its workers are the parent's; start a new loop");
  if (crew && number >= 1 && number <= crew->count) return &crew->workers[number - 1];
  neap_raise(L, state, "DataLoader: its workers have stopped");
  __builtin_unreachable();
}

// send(team, worker, list)
static int send_job(lua_State *L) {
  worker *chosen = chosen_worker(L);
  return send_list(L, chosen->team, &chosen->jobs, 3, NULL);
}

// receive(team, worker) returns a list, or nothing after a short wait, so that the caller's hooks can run.
static int receive_result(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  size_t scope = neap_enter(L, state);
  neap_answer_workers(&state->context); // first, since a finalizer could stop the team
  neap_leave(L, state, scope, "DataLoader", 0);
  worker *chosen = chosen_worker(L);
  scope = neap_enter(L, state);
  if (!neap_may_continue(&state->context)) return neap_leave(L, state, scope, "DataLoader", 0);
  pthread_mutex_lock(&chosen->team->lock);
  if (!chosen->results.first && !chosen->has_ended) wait_briefly(chosen->team, &chosen->results);
  neap_message *result = take(&chosen->results);
  bool has_failed = !result && chosen->has_ended;
  pthread_mutex_unlock(&chosen->team->lock);
  if (has_failed)
    return neap_raise(L, state, "DataLoader: in worker %d, %s", (int)lua_tointeger(L, 2), chosen->failure);
  return return_list(L, state, result, false);
}

// allowed() is how many workers the host's limit on threads allows a loader.
static int allowed(lua_State *L) {
  int threads = neap_upvalue_state(L)->context.max_threads;
  lua_pushinteger(L, threads > 1 ? threads : 0);
  return 1;
}

// address_of(value) tells C functions apart in a way that holds across states. It is false for other values.
static int address_of(lua_State *L) {
  if (lua_iscfunction(L, 1))
    lua_pushinteger(L, (lua_Integer)(uintptr_t)lua_tocfunction(L, 1));
  else
    lua_pushboolean(L, false);
  return 1;
}

void neap_open_workers(lua_State *L, neap_state *state) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_process);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, "workers",
                     NEAP_FUNCTIONS({"start", start}, {"is_current", is_current}, {"stop", stop},
                                    {"send", send_job}, {"receive", receive_result}, {"begin", begin_work},
                                    {"next_job", next_job}, {"reply", send_result},
                                    {"address_of", address_of}, {"allowed", allowed}));
  luaL_newmetatable(L, team_type);
  neap_set_functions(L, state, NEAP_FUNCTIONS({"__gc", stop}));
  lua_pop(L, 1);
}

// Runs a script to its next line, or to a function's return, for a breakpoint. A thread has only one hook, so
// this one passes events on to the one that it displaced, and gives the place back before the prompt opens.
#include "binding/modes.h"
#include "binding/site.h"

enum { EVENTS = LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE, MAX_RESULTS = 20, MAX_RESUMERS = 256 };
enum { CALLBACK = 1, DISPLACED, TARGET }; // the stepper's user values

typedef enum step_goal { ANY_LINE, LINE_IN_FRAME, FRAME_RETURN, NO_GOAL } step_goal;

typedef struct hook {
  lua_Hook function;
  int mask, count;
} hook;

typedef struct stepper {
  step_goal goal;
  lua_State *target;
  int height;     // of the target's frame, counted from the bottom of its stack
  hook inherited; // what a coroutine that was made meanwhile would have had
} stepper;

static const char stepper_key;

static void on_event(lua_State *L, lua_Debug *frame);

static hook hook_of(lua_State *thread) {
  return (hook){lua_gethook(thread), lua_gethookmask(thread), lua_gethookcount(thread)};
}

// Pushes the stepper, and above it the displaced hooks by thread.
static stepper *push_stepper(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &stepper_key);
  lua_getiuservalue(L, -1, DISPLACED);
  return lua_touserdata(L, -2);
}

static hook displaced_in(lua_State *L) {
  const stepper *self = push_stepper(L);
  lua_pushthread(L);
  hook old = lua_rawget(L, -2) == LUA_TUSERDATA ? *(hook *)lua_touserdata(L, -1) : self->inherited;
  lua_pop(L, 3);
  return old;
}

static void watch(lua_State *L, lua_State *thread) {
  hook old = hook_of(thread);
  if (old.function == on_event || !lua_checkstack(thread, 1)) return;
  push_stepper(L);
  lua_pushthread(thread);
  lua_xmove(thread, L, 1);
  *(hook *)lua_newuserdatauv(L, sizeof old, 0) = old;
  lua_rawset(L, -3);
  lua_pop(L, 2);
  lua_sethook(thread, on_event, EVENTS | old.mask, old.count);
}

static void give_back(lua_State *thread, hook old) {
  if (lua_gethook(thread) == on_event) lua_sethook(thread, old.function, old.mask, old.count);
}

static int stop_stepping(lua_State *L) {
  stepper *self = push_stepper(L);
  self->goal = NO_GOAL;
  for (lua_pushnil(L); lua_next(L, -2);) {
    give_back(lua_tothread(L, -2), *(hook *)lua_touserdata(L, -1));
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    lua_pushnil(L);
    lua_rawset(L, -4);
  }
  give_back(L, self->inherited);
  lua_pop(L, 1);
  lua_pushnil(L);
  lua_setiuservalue(L, -2, CALLBACK);
  lua_pushnil(L);
  lua_setiuservalue(L, -2, TARGET);
  lua_pop(L, 1);
  return 0;
}

static bool is_taller_than(lua_State *L, int height) {
  lua_Debug frame;
  return lua_getstack(L, height, &frame);
}

static bool is_scripts(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  return frame->what[0] != 'C' && !neap_is_library(frame);
}

// A new call has taken the frame's place, so the goal passes to whichever of its callers are left.
static void leave_frame(lua_State *L, stepper *self) {
  while (!is_taller_than(L, self->height)) self->height--;
  self->goal = ANY_LINE;
  lua_Debug caller;
  for (int level = 1; self->goal == ANY_LINE && lua_getstack(L, level, &caller); level++)
    if (is_scripts(L, &caller)) self->goal = LINE_IN_FRAME;
}

static bool has_ended(lua_State *thread) {
  return lua_status(thread) != LUA_YIELD && !neap_runs_or_waits(thread);
}

// An error ends frames with no event, so this goes by the stack's height and counts nothing.
static bool has_arrived(lua_State *L, stepper *self, lua_Debug *frame) {
  bool is_line = frame->event == LUA_HOOKLINE;
  if (self->goal != ANY_LINE && has_ended(self->target)) self->goal = ANY_LINE;
  if (self->goal == ANY_LINE) return is_line && is_scripts(L, frame);
  if (L != self->target || is_taller_than(L, self->height)) return false;
  if (self->goal == FRAME_RETURN && frame->event != LUA_HOOKCALL && is_taller_than(L, self->height - 1))
    return frame->event == LUA_HOOKRET;
  self->goal = LINE_IN_FRAME;
  if (frame->event == LUA_HOOKCALL || frame->event == LUA_HOOKTAILCALL) leave_frame(L, self);
  return is_line && is_scripts(L, frame);
}

static void call_back(lua_State *L, lua_Debug *frame) {
  luaL_checkstack(L, MAX_RESULTS + LUA_MINSTACK, NULL);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &stepper_key);
  lua_getiuservalue(L, -1, CALLBACK);
  stop_stepping(L);
  bool is_return = frame->event == LUA_HOOKRET;
  lua_pushboolean(L, is_return);
  lua_getinfo(L, "r", frame);
  int count = 0;
  while (is_return && count < frame->ntransfer && count < MAX_RESULTS &&
         lua_getlocal(L, frame, frame->ftransfer + count))
    count++;
  lua_call(L, 1 + count, 0);
}

static void on_event(lua_State *L, lua_Debug *frame) {
  int top = lua_gettop(L), event = frame->event;
  stepper *self = push_stepper(L);
  lua_settop(L, top);
  hook old = displaced_in(L);
  if (self->goal == NO_GOAL) {
    give_back(L, old);
    return;
  }
  if (old.mask & (event == LUA_HOOKTAILCALL ? LUA_MASKCALL : 1 << event)) {
    old.function(L, frame);
    lua_settop(L, top);
    watch(L, L); // it may have set itself again
  }
  const neap_state *state = neap_find_state(L);
  if (event == LUA_HOOKCOUNT || state->is_aside || state->is_closed) return;
  lua_State *resumed = event == LUA_HOOKCALL ? neap_resumed_by(L) : NULL;
  if (resumed) watch(L, resumed);
  if (has_arrived(L, self, frame)) call_back(L, frame);
  lua_settop(L, top);
}

// start_stepping(goal, thread, height, callback). The callback runs inside the hook. It is told whether a
// function is returning, and then gets the results.
static int start_stepping(lua_State *L) {
  static const char *const goals[] = {"step", "next", "return", NULL};
  step_goal goal = (step_goal)luaL_checkoption(L, 1, NULL, goals);
  luaL_checktype(L, 2, LUA_TTHREAD);
  int height = (int)luaL_checkinteger(L, 3);
  lua_settop(L, 4);
  stop_stepping(L);
  stepper *self = push_stepper(L);
  lua_pop(L, 1);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, -2, TARGET);
  lua_pushvalue(L, 4);
  lua_setiuservalue(L, -2, CALLBACK);
  *self = (stepper){goal, lua_tothread(L, 2), height, hook_of(L)};
  watch(L, L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_State *waiting = lua_tothread(L, -1);
  for (int i = 0; waiting && waiting != L && i < MAX_RESUMERS; i++, waiting = neap_resumed_by(waiting))
    watch(L, waiting);
  return 0;
}

// resumed_by(thread) is the coroutine for which it waits, or nothing.
static int resumed_by(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTHREAD);
  lua_State *thread = lua_tothread(L, 1), *resumed = thread == L ? NULL : neap_resumed_by(thread);
  if (!resumed || !lua_checkstack(resumed, 1)) return 0;
  lua_pushthread(resumed);
  lua_xmove(resumed, L, 1);
  return 1;
}

void neap_open_stepping(lua_State *L, neap_state *state) {
  *(stepper *)lua_newuserdatauv(L, sizeof(stepper), TARGET) = (stepper){.goal = NO_GOAL};
  neap_push_weak_table(L, "k");
  lua_setiuservalue(L, -2, DISPLACED);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &stepper_key);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"start_stepping", start_stepping}, {"stop_stepping", stop_stepping},
                                    {"resumed_by", resumed_by}));
}

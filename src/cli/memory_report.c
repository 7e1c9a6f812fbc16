#include "memory_report.h"

#include <errno.h>
#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char recording_key;
static volatile sig_atomic_t pending_signal;

const char *neap_report_refusal(const char *path, const char *script) {
  const char *suffix = strrchr(path, '.');
  struct stat page, source;
  if ((suffix && strcmp(suffix, ".lua") == 0) ||
      (script && stat(path, &page) == 0 && stat(script, &source) == 0 && page.st_dev == source.st_dev &&
       page.st_ino == source.st_ino))
    return "that would overwrite a script; give the name of the file to write";
  FILE *file = fopen(path, "a");
  return file && fclose(file) == 0 ? NULL : strerror(errno);
}

typedef struct request {
  const char *method, *argument;
  bool answer;
} request;

static int deliver(lua_State *L) {
  request *self = lua_touserdata(L, 1);
  self->answer = lua_rawgetp(L, LUA_REGISTRYINDEX, &recording_key) == LUA_TNIL;
  if (self->answer) return 0;
  lua_getfield(L, -1, self->method);
  lua_pushstring(L, self->argument);
  lua_call(L, 1, 1);
  self->answer = lua_toboolean(L, -1);
  return 0;
}

static bool call_recording(lua_State *L, const char *method, const char *argument) {
  request call = {method, argument, false};
  lua_pushcfunction(L, deliver);
  lua_pushlightuserdata(L, &call);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK) lua_pop(L, 1);
  return call.answer;
}

// A hook keeps the whole frame alive, with the slots of locals whose blocks have ended.
static void clear_dead_slots(lua_State *L, lua_Debug *frame) {
  const char *name;
  for (int slot = 1; (name = lua_getlocal(L, frame, slot)); slot++) {
    lua_pop(L, 1);
    if (name[0] != '(') continue;
    lua_pushnil(L);
    if (!lua_setlocal(L, frame, slot)) return;
  }
}

// A chunk's locals have gone by the time its caller resumes, so only a hook can still name them.
static void on_return(lua_State *L, lua_Debug *event) {
  enum { BELOW_THE_COMMAND = 2 };
  int number = pending_signal;
  if (number) {
    call_recording(L, "reach_end", NULL);
    call_recording(L, "finish", number == SIGINT ? "interrupted" : "terminated");
    fflush(NULL);
    raise(number);
  }
  lua_Debug outer;
  if (lua_getstack(L, BELOW_THE_COMMAND, &outer)) return;
  bool is_main_thread = lua_pushthread(L);
  lua_pop(L, 1);
  if (!is_main_thread || !lua_getstack(L, 1, &outer)) return;
  clear_dead_slots(L, event);
  call_recording(L, "reach_end", NULL);
}

static void note_signal(int number) { pending_signal = number; }

// Only once, so a second signal ends a script that never returns from a call.
static void defer_signal(int number) {
  struct sigaction old, action = {.sa_handler = note_signal, .sa_flags = (int)SA_RESETHAND};
  if (sigaction(number, NULL, &old) == 0 && old.sa_handler == SIG_DFL) sigaction(number, &action, NULL);
}

void neap_report_start(lua_State *L, const char *path, const char *title) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "neap.memory.recording");
  lua_call(L, 1, 1);
  lua_pushstring(L, path);
  lua_pushstring(L, title);
  lua_call(L, 2, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &recording_key);
  lua_sethook(L, on_return, LUA_MASKRET, 0);
  defer_signal(SIGINT);
  defer_signal(SIGTERM);
}

void neap_report_code(lua_State *L, const char *code) { call_recording(L, "note_code", code); }

static void remove_hook(lua_State *L) {
  if (lua_gethook(L) == on_return) lua_sethook(L, NULL, 0, 0);
}

void neap_report_failing(lua_State *L) {
  remove_hook(L);
  call_recording(L, "reach_end", NULL);
}

bool neap_report_finish(lua_State *L, const char *failure) {
  remove_hook(L);
  return call_recording(L, "finish", failure);
}

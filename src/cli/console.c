#include "console.h"

#include <errno.h>
#include <lauxlib.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "editor.h"
#include "neap/neap.h"

static bool always_catches;
static neap_interrupter *_Atomic running; // of the entry that Ctrl-C would stop, if any

static atomic_bool is_acknowledged;

static pthread_t main_thread;
static lua_State *main_state;
static _Atomic lua_Hook interrupter_hook;

// The hook polls rarely, so a loop of slow calls would make hundreds more. Lua allows this in a signal
// handler, on the state's own thread.
static void poll_at_once(lua_State *L) {
  if (lua_gethook(L) == interrupter_hook) lua_sethook(L, interrupter_hook, LUA_MASKCOUNT, 1);
}

// An op cannot be stopped halfway, so this is all that shows until it ends.
static void acknowledge(void) {
  const char *text = atomic_exchange(&is_acknowledged, true) ? " still busy; Ctrl-\\ ends neap "
                                                             : " stopping after the current op ";
  int saved = errno;
  if (isatty(STDERR_FILENO)) (void)!write(STDERR_FILENO, text, strlen(text));
  errno = saved;
}

static void on_interrupt(int number) {
  (void)number;
  neap_interrupter *interrupter = running;
  if (!interrupter) return;
  neap_request_interrupt(interrupter);
  if (pthread_equal(pthread_self(), main_thread)) poll_at_once(main_state);
  acknowledge();
}

// Stands for os.execute, its upvalue, which ignores SIGINT while it waits and so would lose a Ctrl-C.
static int execute(lua_State *L) {
  if (!running || lua_isnoneornil(L, 1)) return lua_tocfunction(L, lua_upvalueindex(1))(L);
  char *arguments[] = {"sh", "-c", "--", (char *)luaL_checkstring(L, 1), NULL};
  pid_t child;
  int status = -1, failure = posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ);
  while (!failure && waitpid(child, &status, 0) < 0) failure = errno == EINTR ? 0 : errno;
  if (is_acknowledged) poll_at_once(L);
  errno = failure;
  return luaL_execresult(L, status);
}

// The request has done its work once an error gets this far, and __close methods must be able to run.
static int handle_error(lua_State *L) {
  if (running) neap_clear_interrupt(running);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

// call(is_interruptible, fn, handler) returns true, or false, what the handler made of the error, and whether
// Ctrl-C was pressed. Calls nest, and each leaves the signal and the hooks as it found them, so a script goes
// on from a breakpoint unchanged.
static int call(lua_State *L) {
  enum { IS_INTERRUPTIBLE = 1, FUNCTION, HANDLER };
  lua_settop(L, HANDLER);
  lua_pushcclosure(L, handle_error, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_State *threads[] = {L, lua_tothread(L, -1)};
  bool had_hook[] = {lua_gethook(threads[0]) != NULL, lua_gethook(threads[1]) != NULL};

  neap_interrupter *interrupter = NULL, *outer = running;
  bool catches = (always_catches || isatty(STDIN_FILENO)) && neap_get_interrupter(L, &interrupter) == NEAP_OK;
  lua_Hook polling_hook = catches ? lua_gethook(L) : NULL;
  if (catches) interrupter_hook = polling_hook;
  bool is_interruptible = lua_toboolean(L, IS_INTERRUPTIBLE);
  // A running entry's reads are cut short. The prompt's own reads and writes go on.
  struct sigaction old, action = {.sa_handler = on_interrupt, .sa_flags = is_interruptible ? 0 : SA_RESTART};
  // The signal for an earlier entry may have been handled late, on another thread.
  if (catches && is_interruptible) neap_clear_interrupt(interrupter);
  running = is_interruptible ? interrupter : NULL;
  if (catches) sigaction(SIGINT, &action, &old);

  lua_pushvalue(L, FUNCTION);
  bool has_succeeded = lua_pcall(L, 0, 0, HANDLER) == LUA_OK;

  running = NULL;
  bool is_unanswered = false;
  if (catches) {
    sigaction(SIGINT, &old, NULL);
    is_unanswered = neap_clear_interrupt(interrupter) && is_interruptible;
    for (int i = 0; i < 2; i++)
      if (!had_hook[i] && lua_gethook(threads[i]) == polling_hook) lua_sethook(threads[i], NULL, 0, 0);
  }
  running = outer;
  neap_release_interrupter(interrupter);
  bool was_pressed = atomic_exchange(&is_acknowledged, false);
  if (has_succeeded && is_unanswered) lua_pushliteral(L, "interrupted");
  has_succeeded = has_succeeded && !is_unanswered;
  lua_pushboolean(L, has_succeeded);
  if (has_succeeded) return 1;
  lua_insert(L, -2);
  lua_pushboolean(L, was_pressed);
  return 3;
}

// size() returns the columns and the rows, or nothing.
static int size(lua_State *L) {
  struct winsize window;
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || !window.ws_col || !window.ws_row) return 0;
  lua_pushinteger(L, window.ws_col);
  lua_pushinteger(L, window.ws_row);
  return 2;
}

void neap_offer_console(lua_State *L, bool is_interactive) {
  static const luaL_Reg functions[] = {{"call", call},
                                       {"size", size},
                                       {"edit", neap_editor_edit},
                                       {"remember", neap_editor_remember},
                                       {NULL, NULL}};
  always_catches = is_interactive;
  main_thread = pthread_self(), main_state = L;
  luaL_newlib(L, functions);
  lua_getglobal(L, "os");
  lua_getfield(L, -1, "execute");
  lua_pushvalue(L, -1);
  lua_setfield(L, -4, "plain_execute");
  lua_pushcclosure(L, execute, 1);
  lua_setfield(L, -3, "execute");
  lua_pop(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, "neap.console");
}

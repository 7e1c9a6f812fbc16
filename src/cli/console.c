#include "console.h"

#include <errno.h>
#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "editor.h"
#include "neap/neap.h"

static bool always_catches;
static neap_interrupter *_Atomic running; // of the entry that Ctrl-C would stop, if any

static atomic_bool is_acknowledged;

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
  acknowledge();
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
  luaL_newlib(L, functions);
  lua_setfield(L, LUA_REGISTRYINDEX, "neap.console");
}

// Consoles, on lua/neap/repl/hosted.lua. Each is a userdata, which the registry keeps under its own address.
#include "neap/console.h"

#include "api/entry.h"
#include "binding/standard.h"

struct neap_console {
  void (*print)(void *data, const char *text, size_t length);
  void *data;
};

static const char console_type[] = "neap.Console";

enum { OBJECT = 1, REPLY_TEXT, CHOICES, CHOICE_POINTERS }; // its user values

static int print_line(lua_State *L) {
  const neap_console *console = lua_touserdata(L, lua_upvalueindex(1));
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  if (console->print) console->print(console->data, text, length);
  return 0;
}

typedef struct opening {
  neap_console_options options;
  neap_console *console;
} opening;

static int open_console(lua_State *L, neap_state *state, void *data) {
  enum { ENVIRONMENT = 1, CONSOLE };
  (void)state;
  opening *call = data;
  const neap_console_options *options = &call->options;
  if (options->environment && !lua_istable(L, ENVIRONMENT))
    return luaL_error(L, "neap_console_open: the environment must be a table, not %s", luaL_typename(L, 1));
  lua_settop(L, ENVIRONMENT);
  neap_console *console = lua_newuserdatauv(L, sizeof *console, CHOICE_POINTERS);
  *console = (neap_console){options->print, options->data};
  luaL_newmetatable(L, console_type);
  lua_setmetatable(L, CONSOLE);

  neap_require(L, "neap.repl.hosted");
  lua_newtable(L);
  lua_pushvalue(L, ENVIRONMENT);
  lua_setfield(L, -2, "environment");
  neap_set_string(L, "name", options->name);
  if (options->width) neap_set_integer(L, "width", options->width);
  if (options->print) {
    lua_pushvalue(L, CONSOLE);
    lua_pushcclosure(L, print_line, 1);
    lua_setfield(L, -2, "print");
  }
  lua_call(L, 1, 1);
  lua_setiuservalue(L, CONSOLE, OBJECT);
  lua_rawsetp(L, LUA_REGISTRYINDEX, console);
  call->console = console;
  return 0;
}

neap_status neap_console_open(lua_State *L, const neap_console_options *options, neap_console **console) {
  opening call = {options ? *options : (neap_console_options){0}, NULL};
  int environment = call.options.environment;
  neap_status status = environment ? neap_host_call_on(L, environment, open_console, &call)
                                   : neap_host_call(L, open_console, &call, 0);
  *console = call.console;
  return status;
}

typedef struct request {
  const char *method;
  const neap_console *console;
  const char *text;
  void *answer;
} request;

enum { CONSOLE = 1, FIRST_RESULT, SECOND_RESULT };

// Leaves those three on the stack.
static void call_method(lua_State *L, const request *call) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, call->console);
  if (!luaL_testudata(L, CONSOLE, console_type))
    luaL_error(L, "neap_console_%s: this is not an open console of this state", call->method);
  lua_getiuservalue(L, CONSOLE, OBJECT);
  lua_getfield(L, -1, call->method);
  lua_insert(L, -2);
  lua_pushstring(L, call->text);
  lua_call(L, 2, 2);
}

static int evaluate(lua_State *L, neap_state *state, void *data) {
  static const char *const statuses[] = {
      [NEAP_ENTRY_DONE] = "done", [NEAP_ENTRY_WANTS_MORE] = "more", [NEAP_ENTRY_FAILED] = "failed", NULL};
  (void)state;
  const request *call = data;
  neap_console_reply *reply = call->answer;
  call_method(L, call);
  reply->status = (neap_entry_status)luaL_checkoption(L, FIRST_RESULT, NULL, statuses);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, call->console) == LUA_TNIL) return 0; // the entry has closed it
  lua_pop(L, 1);
  reply->text = lua_tolstring(L, SECOND_RESULT, &reply->length);
  lua_setiuservalue(L, CONSOLE, REPLY_TEXT);
  return 0;
}

neap_status neap_console_evaluate(lua_State *L, neap_console *console, const char *line,
                                  neap_console_reply *reply) {
  neap_console_reply answer = {NEAP_ENTRY_FAILED, "", 0};
  neap_status status = neap_host_call(L, evaluate, &(request){"evaluate", console, line, &answer}, 0);
  *reply = answer;
  return status;
}

static int complete(lua_State *L, neap_state *state, void *data) {
  (void)state;
  const request *call = data;
  call_method(L, call);
  size_t count = lua_rawlen(L, FIRST_RESULT), start = (size_t)lua_tointeger(L, SECOND_RESULT) - 1;
  const char **choices = lua_newuserdatauv(L, count * sizeof *choices, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, FIRST_RESULT, (lua_Integer)i + 1);
    choices[i] = lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  lua_setiuservalue(L, CONSOLE, CHOICE_POINTERS);
  lua_pushvalue(L, FIRST_RESULT);
  lua_setiuservalue(L, CONSOLE, CHOICES);
  *(neap_completions *)call->answer = (neap_completions){choices, count, start};
  return 0;
}

neap_status neap_console_complete(lua_State *L, neap_console *console, const char *before_cursor,
                                  neap_completions *completions) {
  *completions = (neap_completions){0};
  return neap_host_call(L, complete, &(request){"complete", console, before_cursor, completions}, 0);
}

static int cancel(lua_State *L, neap_state *state, void *call) {
  (void)state;
  call_method(L, call);
  return 0;
}

neap_status neap_console_cancel(lua_State *L, neap_console *console) {
  return neap_host_call(L, cancel, &(request){.method = "cancel", .console = console}, 0);
}

static int close_console(lua_State *L, neap_state *state, void *console) {
  (void)state;
  call_method(L, &(request){.method = "close", .console = console});
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, console);
  return 0;
}

neap_status neap_console_close(lua_State *L, neap_console *console) {
  return console ? neap_host_call(L, close_console, console, 0) : NEAP_OK;
}

// The neap command: Lua 5.4 with neap built in. It uses only the public headers.
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "jupyter/jupyter.h"
#include "memory_report.h"
#include "neap/neap.h"
#include "profile.h"
#include "version.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: neap [options] [script.lua [arguments]]\n"
    "  -e CODE               run CODE, in which neap, nn, F and optim are ready\n"
    "  -i                    then open the prompt, as happens with no script or CODE\n"
    "  -                     run the script on standard input\n"
    "  --memory-report FILE  write a page about the run's memory to FILE, as HTML\n"
    "  --profile[=FILE]      print time by op and by line, and write a Chrome trace\n"
    "  --install-kernel      register this command as the Jupyter kernel neap\n"
    "  --kernel FILE         serve as that kernel, where a connection file says\n"
    "  -v, --version         print the version, and the backends that were built\n"
    "  -h, --help            print this text\n";

// Kept on the first line, so that CODE's lines keep their numbers.
static const char prelude[] =
    "local neap = require 'neap'; local nn, F, optim = neap.nn, neap.nn.functional, neap.optim; ";

typedef struct command {
  int count;
  char **words;
  int script; // the script's place among the words, or `count`
  const char *report_path, *trace_path, *connection_path;
  bool asks_for_prompt, has_prompt;
} command;

static const char *script_path(const command *line) {
  return line->script < line->count ? line->words[line->script] : NULL;
}

static bool is_report_option(const char *word) { return strcmp(word, "--memory-report") == 0; }
static bool takes_value(const char *word) { return strcmp(word, "-e") == 0 || is_report_option(word); }

static bool is_kernel_option(const char *word) {
  return strcmp(word, "--kernel") == 0 || strcmp(word, "--install-kernel") == 0;
}

// As read_options. Front ends add words of their own after the file.
static int read_kernel_option(command *line, int place) {
  bool installs = strcmp(line->words[place], "--install-kernel") == 0;
  if (place > 1 || installs != (line->count == 2)) {
    fprintf(stderr, "neap: %s takes %s, and no other option\n%s", line->words[place],
            installs ? "no value" : "a connection file", usage);
    return EXIT_USAGE;
  }
  if (installs) return !neap_install_kernel();
  line->connection_path = line->words[place + 1];
  line->count = line->script = 1;
  return -1;
}

// Returns an exit status if there is nothing more to do, and otherwise -1.
static int read_options(command *line) {
  int place = 1;
  bool has_code = false;
  for (; place < line->count && line->words[place][0] == '-' && line->words[place][1]; place++) {
    const char *option = line->words[place];
    if (strcmp(option, "--") == 0) {
      place++;
      break;
    }
    if (strcmp(option, "-v") == 0 || strcmp(option, "--version") == 0) return !neap_print_version();
    if (strcmp(option, "-h") == 0 || strcmp(option, "--help") == 0) return fputs(usage, stdout) < 0;
    if (is_kernel_option(option)) return read_kernel_option(line, place);
    if (strcmp(option, "-i") == 0) {
      line->asks_for_prompt = true;
      continue;
    }
    if (neap_trace_path_in(option)) {
      line->trace_path = neap_trace_path_in(option);
      continue;
    }
    if (takes_value(option) && ++place < line->count) {
      if (is_report_option(option))
        line->report_path = line->words[place];
      else
        has_code = true;
      continue;
    }
    fprintf(stderr, "neap: %s '%s'\n%s", takes_value(option) ? "a value must follow" : "unknown option",
            option, usage);
    return EXIT_USAGE;
  }
  line->script = place;
  line->has_prompt = line->asks_for_prompt || (!has_code && !script_path(line));
  if (line->has_prompt && line->report_path) {
    fprintf(stderr, "neap: --memory-report needs a script and no -i; at the prompt, type :memory\n%s", usage);
    return EXIT_USAGE;
  }
  if (line->has_prompt && line->trace_path) {
    fprintf(stderr, "neap: --profile needs a script and no -i; at the prompt, call neap.profile\n%s", usage);
    return EXIT_USAGE;
  }
  if (line->trace_path && !neap_check_trace_path(line->trace_path, script_path(line))) return EXIT_USAGE;
  const char *refusal = line->report_path ? neap_report_refusal(line->report_path, script_path(line)) : NULL;
  if (!refusal) return -1;
  fprintf(stderr, "neap: cannot write the memory report %s: %s\n", line->report_path, refusal);
  return EXIT_USAGE;
}

static int add_traceback(lua_State *L) {
  neap_report_failing(L);
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

// Calls the chunk just loaded, which lies under its arguments, or raises why it did not load.
static void run_chunk(lua_State *L, int load_status, int argument_count) {
  if (load_status != LUA_OK) lua_error(L);
  int handler = lua_gettop(L) - argument_count;
  lua_pushcfunction(L, add_traceback);
  lua_insert(L, handler);
  if (lua_pcall(L, argument_count, 0, handler) != LUA_OK) lua_error(L);
  lua_pop(L, 1);
}

// Pushes the words from `first` on, and returns how many they are.
static int push_words(lua_State *L, const command *line, int first) {
  luaL_checkstack(L, line->count - first + 1, "too many arguments");
  for (int place = first; place < line->count; place++) lua_pushstring(L, line->words[place]);
  return line->count - first;
}

static void run_script(lua_State *L, const command *line) {
  const char *path = line->words[line->script];
  int status = luaL_loadfilex(L, strcmp(path, "-") == 0 ? NULL : path, "t");
  run_chunk(L, status, status == LUA_OK ? push_words(L, line, line->script + 1) : 0);
}

// The CODE of the next -e after `*place`, or NULL.
static const char *next_code(const command *line, int *place) {
  while (++*place < line->script)
    if (takes_value(line->words[*place]) && !is_report_option(line->words[(*place)++]))
      return line->words[*place];
  return NULL;
}

// The prompt runs the code and the script itself, so that their locals last. Returns whether all went well.
static bool run_prompt(lua_State *L, const command *line) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "neap.repl");
  lua_call(L, 1, 1);
  lua_newtable(L);
  int place = 0;
  for (const char *code; (code = next_code(line, &place));) {
    lua_pushstring(L, code);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  lua_call(L, 1 + push_words(L, line, line->script), 1);
  return lua_toboolean(L, -1);
}

// The __index of the globals. Python's constants would be nil, which stands for an option's default.
static int refuse_python_constant(lua_State *L) {
  static const char *const spellings[][2] = {{"True", "true"}, {"False", "false"}, {"None", "nil"}};
  for (size_t i = 0; lua_type(L, 2) == LUA_TSTRING && i < sizeof spellings / sizeof *spellings; i++)
    if (strcmp(lua_tostring(L, 2), spellings[i][0]) == 0)
      return luaL_error(L, "%s is Python; Lua spells it %s", spellings[i][0], spellings[i][1]);
  return 0;
}

static void watch_for_habits(lua_State *L) {
  lua_newtable(L);
  lua_setfield(L, LUA_REGISTRYINDEX, NEAP_HABITS_KEY);
  lua_pushglobaltable(L);
  luaL_newlib(L, ((const luaL_Reg[]){{"__index", refuse_python_constant}, {NULL, NULL}}));
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

// Returns false after a failure that has been reported already.
static int run(lua_State *L) {
  const command *line = lua_touserdata(L, 1);
  luaL_openlibs(L);
  neap_preload(L);
  watch_for_habits(L);
  neap_offer_console(L, line->asks_for_prompt || line->connection_path);
  lua_pushboolean(L, true);
  lua_setfield(L, LUA_REGISTRYINDEX, NEAP_WATCH_KEY);
  lua_newtable(L);
  for (int i = 0; i < line->count; i++) {
    lua_pushstring(L, line->words[i]);
    lua_rawseti(L, -2, line->script < line->count ? i - line->script : i);
  }
  lua_setglobal(L, "arg");
  // Young collections free most tensors, in microseconds, however large the script's own data.
  lua_gc(L, LUA_GCGEN, 0, 0);
  if (line->connection_path || line->has_prompt) {
    lua_pushboolean(L, line->has_prompt ? run_prompt(L, line) : neap_run_kernel(L, line->connection_path));
    return 1;
  }
  const char *title = script_path(line) ? script_path(line) : "(command line)";
  if (line->trace_path) neap_command_profile_start(L, line->trace_path, title);
  if (line->report_path) neap_report_start(L, line->report_path, title);
  int place = 0;
  for (const char *code; (code = next_code(line, &place));) {
    neap_report_code(L, code);
    code = lua_pushfstring(L, "%s%s", prelude, code);
    lua_getfield(L, LUA_REGISTRYINDEX, NEAP_HABITS_KEY);
    lua_pushvalue(L, -2);
    lua_setfield(L, -2, "=(command line)");
    run_chunk(L, luaL_loadbufferx(L, code, strlen(code), "=(command line)", "t"), 0);
  }
  if (line->script < line->count) run_script(L, line);
  lua_pushboolean(L, true);
  return 1;
}

int main(int count, char **words) {
  command line = {.count = count, .words = words, .script = count};
  int status = read_options(&line);
  if (status >= 0) return status;
  lua_State *L = luaL_newstate();
  if (!L) {
    fputs("neap: not enough memory\n", stderr);
    return EXIT_FAILURE;
  }
  lua_pushcfunction(L, run);
  lua_pushlightuserdata(L, &line);
  bool has_raised = lua_pcall(L, 1, 1, 0) != LUA_OK;
  status = !has_raised && lua_toboolean(L, -1) ? EXIT_SUCCESS : EXIT_FAILURE;
  const char *failure = NULL;
  if (has_raised) {
    failure = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an error without a message";
    fflush(stdout);
    fprintf(stderr, "neap: %s\n", failure);
  }
  if (!neap_command_profile_finish(L)) status = EXIT_FAILURE;
  if (!neap_report_finish(L, failure)) status = EXIT_FAILURE;
  lua_close(L);
  return status;
}

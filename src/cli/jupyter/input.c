#include "input.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

#include "connection.h"
#include "output.h"
#include "service.h"
#include "text.h"

enum { WAIT_MILLISECONDS = 50 };

static const char end_of_input[] = "\4"; // as Jupyter's console sends Ctrl-D

static struct {
  FILE *file;
  const message *request;
  json_t *line;
  size_t taken;
  bool has_refused;
} input;

static void keep_line(json_t *line) {
  json_decref(input.line);
  input.line = json_incref(line);
  input.taken = 0;
}

// Sets the line, which is NULL at the end. Returns 0, or why there is none as errno.
static int ask(const char *prompt) {
  keep_line(NULL);
  if (!input.request) return ENOTSUP;
  while (await_message(connection.input, 0)) free_message(receive_message(connection.input)); // late answers
  flush_streams();
  for (bool is_asked = false; !is_cell_interrupted() && !is_kernel_ending();) {
    // The front end's socket may still be connecting.
    is_asked = is_asked || send_answer(connection.input, input.request, "input_request",
                                       json_pack("{so sb}", "prompt", valid_text(prompt, strlen(prompt)),
                                                 "password", false));
    if (!await_message(connection.input, WAIT_MILLISECONDS)) {
      if (errno == EINTR) break;
      continue;
    }
    message *reply = receive_message(connection.input);
    json_t *value = reply ? json_object_get(reply->content, "value") : NULL;
    bool is_answer = json_is_string(value) && strcmp(reply->type, "input_reply") == 0;
    if (is_answer && strcmp(json_string_value(value), end_of_input) != 0) keep_line(value);
    free_message(reply);
    if (is_answer) return 0;
  }
  return EINTR;
}

static ssize_t read_bytes(void *cookie, char *bytes, size_t size) {
  (void)cookie;
  int failure = input.line ? 0 : ask("");
  if (failure) {
    // Lua's read would only return nil, which a script takes for the end.
    input.has_refused = failure == ENOTSUP;
    stop_cell();
    errno = failure;
    return -1;
  }
  if (!input.line) return 0;
  size_t left = json_string_length(input.line) - input.taken, count = left < size ? left : size;
  memcpy(bytes, json_string_value(input.line) + input.taken, count);
  input.taken += count;
  if (count < size) {
    bytes[count++] = '\n';
    keep_line(NULL);
  }
  return (ssize_t)count;
}

void offer_input(lua_State *L) {
  int nothing = open("/dev/null", O_RDONLY);
  if (nothing > STDIN_FILENO) {
    dup2(nothing, STDIN_FILENO);
    close(nothing);
  }
  input.file = fopencookie(NULL, "r", (cookie_io_functions_t){.read = read_bytes});
  if (!input.file) luaL_error(L, "not enough memory");
  lua_getglobal(L, "io");
  lua_getfield(L, -1, "stdin");
  ((luaL_Stream *)luaL_checkudata(L, -1, LUA_FILEHANDLE))->f = input.file;
  lua_pop(L, 2);
}

void take_input_from(const message *request) {
  input.request = request;
  input.has_refused = false;
  keep_line(NULL);
  __fpurge(input.file);
  clearerr(input.file);
}

bool has_refused_input(void) { return input.has_refused; }

int ask_for_line(lua_State *L) {
  if (ask(luaL_checkstring(L, 1)) == EINTR) return luaL_error(L, "interrupted");
  if (!input.line) return 0;
  lua_pushlstring(L, json_string_value(input.line), json_string_length(input.line));
  keep_line(NULL);
  return 1;
}

// The main thread: it answers the shell channel's requests in turn.
#include <errno.h>
#include <lauxlib.h>
#include <string.h>

#include "cells.h"
#include "connection.h"
#include "input.h"
#include "jupyter.h"
#include "output.h"
#include "service.h"

// "Run all" sends its cells in a burst, whose first may fail before the last has come.
enum { BURST_MILLISECONDS = 50, MAX_ABORTED = 10000 };

static const char *const lua_requests[] = {"complete_request", "inspect_request", "is_complete_request",
                                           "history_request"};

// Those that were waiting when a cell failed. They are taken before its reply, so none answers that.
static message *overtaken;

static void take_waiting_requests(void) {
  message **end = &overtaken;
  for (int i = 0; i < MAX_ABORTED && await_message(connection.shell, BURST_MILLISECONDS); i++)
    if ((*end = receive_message(connection.shell))) end = &(*end)->next;
}

static void execute(lua_State *L, const message *request) {
  const json_t *content = request->content;
  bool is_silent = json_is_true(json_object_get(content, "silent"));
  direct_output(request, is_silent);
  take_input_from(json_is_true(json_object_get(content, "allow_stdin")) ? request : NULL);
  set_cell_running(true);
  json_t *reply = ask_cells(L, request->type, content);
  set_cell_running(false);
  take_input_from(NULL);
  direct_output(NULL, false);
  bool has_failed = json_object_get(reply, "ename");
  if (has_failed && !is_silent && !json_is_false(json_object_get(content, "stop_on_error")))
    take_waiting_requests();
  send_reply(connection.shell, request, reply);
}

static bool needs_lua(const message *request) {
  for (size_t i = 0; i < sizeof lua_requests / sizeof *lua_requests; i++)
    if (strcmp(request->type, lua_requests[i]) == 0) return true;
  return false;
}

static void answer(lua_State *L, const message *request, bool is_overtaken) {
  bool is_cell = strcmp(request->type, "execute_request") == 0;
  publish_busy(request);
  if (!request->content)
    send_reply(connection.shell, request, failure_content("the request is not a JSON object in UTF-8"));
  else if (is_cell && is_overtaken)
    send_reply(connection.shell, request, ask_cells(L, "abort", request->content));
  else if (is_cell)
    execute(L, request);
  else if (needs_lua(request))
    send_reply(connection.shell, request, ask_cells(L, request->type, request->content));
  else
    answer_plainly(connection.shell, request);
  publish_idle(request);
}

static void serve(lua_State *L) {
  while (overtaken || !is_kernel_ending()) {
    bool is_overtaken = overtaken;
    message *request = overtaken;
    if (request)
      overtaken = request->next;
    else if (await_message(connection.shell, -1))
      request = receive_message(connection.shell);
    if (request) answer(L, request, is_overtaken);
    free_message(request);
  }
}

bool neap_run_kernel(lua_State *L, const char *connection_path) {
  if (!load_kernel_libraries()) return false;
  offer_input(L);
  open_cells(L);
  neap_interrupter *interrupter;
  if (neap_get_interrupter(L, &interrupter) != NEAP_OK) luaL_error(L, "%s", neap_last_error());
  open_messages();
  bool is_connected = open_connection(connection_path);
  bool has_started = is_connected && capture_streams() && start_service(L, interrupter);
  int failure = errno;
  if (has_started) {
    serve(L);
    stop_service();
  }
  release_streams();
  if (is_connected && !has_started) fprintf(stderr, "neap: cannot start the kernel: %s\n", strerror(failure));
  close_connection();
  close_messages();
  neap_release_interrupter(interrupter);
  return has_started;
}

// A host's own console.
#include "host_support.h"
#include "neap/console.h"

static bool replies(lua_State *L, neap_console *console, const char *line, neap_entry_status status,
                    const char *text) {
  neap_console_reply reply;
  int top = lua_gettop(L);
  if (!succeeds(neap_console_evaluate(L, console, line, &reply))) return false;
  bool matches =
      status == NEAP_ENTRY_FAILED ? strstr(reply.text, text) != NULL : strcmp(reply.text, text) == 0;
  if (!matches || reply.status != status) printf("%s gave %d: %s\n", line, reply.status, reply.text);
  return matches && reply.status == status && reply.length == strlen(reply.text) && lua_gettop(L) == top;
}

#define SHOWS(console, line, text) CHECK(replies(L, console, line, NEAP_ENTRY_DONE, text))
#define WAITS(console, line) CHECK(replies(L, console, line, NEAP_ENTRY_WANTS_MORE, ""))
#define REFUSES(console, line, text) CHECK(replies(L, console, line, NEAP_ENTRY_FAILED, text))

static bool offers(lua_State *L, neap_console *console, const char *text, size_t start, const char *first) {
  neap_completions found;
  if (!succeeds(neap_console_complete(L, console, text, &found))) return false;
  lua_gc(L, LUA_GCCOLLECT);
  return first ? found.count > 0 && found.start == start && strcmp(found.choices[0], first) == 0
               : !found.count;
}

static void test_entries(lua_State *L) {
  neap_console *one, *other;
  CHECK(succeeds(neap_console_open(L, NULL, &one)));
  CHECK(succeeds(neap_console_open(L, &(neap_console_options){.name = "other", .width = 30}, &other)));
  SHOWS(one, "local x = F.relu(neap.tensor { 1.0, -1 })", "");
  WAITS(one, "print('sum', x:sum():item(),");
  SHOWS(other, "x", "nil\n");
  SHOWS(one, "nil)", "sum\t1.0\tnil\n");
  REFUSES(one, "x:view(7)", "console:4: view");
  REFUSES(other, "error 'no'", "other:2: no\n");
  SHOWS(other, "{ 'aaaaaaaaaaaaaaaa', 'bbbbbbbbbbbbbbbb' }",
        "{\n  \"aaaaaaaaaaaaaaaa\",\n  \"bbbbbbbbbbbbbbbb\",\n}\n");
  WAITS(one, "if x then");
  CHECK(succeeds(neap_console_cancel(L, one)));
  SHOWS(one, "local y = 2\r\ny * 3\r\nprint(y)", "6\n2\n");
  CHECK(offers(L, one, "y + x:softm", 6, "softmax") && offers(L, other, "x:softm", 0, NULL));

  REFUSES(one, ":quit", "no command :quit");
  SHOWS(one, "exit", "nil\n");
  REFUSES(one, "neap.breakpoint()", "needs a terminal");
  REFUSES(one, "require 'neap.repl' ()", "needs a terminal");
  REFUSES(one, "coroutine.yield()", "yield");

  CHECK(succeeds(neap_console_close(L, one)) && succeeds(neap_console_close(L, NULL)));
  CHECK(runs(L, "neap.memory.collect(); assert(neap.memory.stats().live_bytes == 0)"));
  neap_console_reply reply;
  CHECK(fails(neap_console_evaluate(L, one, "1", &reply), "not an open console") && !*reply.text);
  lua_State *stranger = open_state();
  CHECK(fails(neap_console_cancel(stranger, other), "not an open console"));
  lua_close(stranger);
  lua_pushinteger(L, 1);
  CHECK(fails(neap_console_open(L, &(neap_console_options){.environment = -1}, &one), "must be a table") &&
        !one);
  lua_pop(L, 1);
  CHECK(fails(neap_console_open(L, &(neap_console_options){.environment = 3}, &one), "no index 3"));
  CHECK(fails(neap_console_open(L, &(neap_console_options){.width = -1}, &one), "width"));
}

typedef struct window {
  char text[64];
  lua_State *L;
  neap_console *console;
  neap_interrupter *interrupter;
} window;

static void take_line(void *data, const char *text, size_t length) {
  window *self = data;
  snprintf(self->text, sizeof self->text, "%.*s", (int)length, text);
  if (strcmp(text, "stop\n") == 0) neap_request_interrupt(self->interrupter);
  if (strcmp(text, "close\n") == 0) CHECK(succeeds(neap_console_close(self->L, self->console)));
}

static void test_print_and_interrupts(lua_State *L) {
  window own = {.L = L};
  CHECK(succeeds(neap_get_interrupter(L, &own.interrupter)));
  CHECK(runs(L, "standard_print = print; function greet() print 'hello' end"));
  CHECK(succeeds(
      neap_console_open(L, &(neap_console_options){.print = take_line, .data = &own}, &own.console)));
  SHOWS(own.console, "local n = 5 greet() return n", "5\n");
  CHECK(strcmp(own.text, "hello\n") == 0);
  static const char *const endless[] = {"print 'stop' while true do end",
                                        "print 'stop' while true do pcall(neap.ones, 2) end",
                                        "print 'stop' while true do neap.ones(2):exp() end"};
  for (size_t i = 0; i < sizeof endless / sizeof *endless; i++) {
    REFUSES(own.console, endless[i], "interrupted");
    CHECK(neap_clear_interrupt(own.interrupter));
    SHOWS(own.console, "n", "5\n");
  }
  SHOWS(own.console,
        "neap.data.DataLoader({ size = function() return 1 end, get = function() return type(print) end },"
        "{ num_workers = 1 }):iter()()[1]",
        "function\n");
  SHOWS(own.console, "print 'close' print 'late'", "");
  CHECK(strcmp(own.text, "close\n") == 0 && runs(L, "assert(print == standard_print)"));
  neap_release_interrupter(own.interrupter);
}

static void test_environments(lua_State *L) {
  neap_console *bare, *with_neap;
  CHECK(runs(L, "local secret = io; box = setmetatable({}, { __index = { speed = 3, error = error,"
                "  fail = function() return secret.nothing() end } })"
                "return box, { neap = neap }"));
  CHECK(succeeds(neap_console_open(L, &(neap_console_options){.environment = -2}, &bare)));
  CHECK(succeeds(neap_console_open(L, &(neap_console_options){.environment = 2}, &with_neap)));
  lua_pop(L, 2);
  SHOWS(bare, "neap, nn, F, optim, io, load, require, _G, speed",
        "nil\tnil\tnil\tnil\tnil\tnil\tnil\tnil\t3\n");
  SHOWS(bare, "made = 1 print(made)", "1\n");
  CHECK(runs(L, "assert(box.made == 1 and made == nil and box.print == nil)"));
  CHECK(offers(L, bare, "spe", 0, "speed") && offers(L, bare, "coll", 0, NULL));
  CHECK(offers(L, bare, "x = '/", 0, NULL));
  REFUSES(bare, "_KEEP_LOCAL('taken', fail)", "own use");
  REFUSES(bare, ":memory", "no command");
  REFUSES(bare, ":plot { 1, 2 }", "no command");
  SHOWS(with_neap, "nn.ReLU(), io", "ReLU()\tnil\n");
}

int main(void) {
  lua_State *L = open_state();
  test_entries(L);
  test_environments(L);
  test_print_and_interrupts(L);
  lua_close(L);
  return check_summary();
}

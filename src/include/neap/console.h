// A console of your own, with the behaviour of neap's prompt and no terminal. neap.h has the rules for errors
// and threads.
//
// A console belongs to its state. Pass that state, or one of its coroutines, to each call. lua_close frees
// the consoles that are still open.
#ifndef NEAP_CONSOLE_H
#define NEAP_CONSOLE_H

#include "neap.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct neap_console neap_console;

// Zero is the default of each.
typedef struct neap_console_options {
  const char *name; // what errors call the console's lines; "console"
  int environment;  // the stack index of the table that entries have as their globals; the state's own
  int width;        // of tables, help and drawings, in columns; 80
  // Takes each line that `print` makes during an entry, at once, with its newline. It must not raise, yield
  // or throw. Without it, those lines go into the reply.
  void (*print)(void *data, const char *text, size_t length);
  void *data; // it must last until the console closes
} neap_console_options;

// `options` may be NULL.
NEAP_API neap_status neap_console_open(struct lua_State *L, const neap_console_options *options,
                                       neap_console **console);
// Frees its locals. It accepts NULL, and may be called during one of the console's own entries.
NEAP_API neap_status neap_console_close(struct lua_State *L, neap_console *console);

typedef enum neap_entry_status {
  NEAP_ENTRY_DONE,
  NEAP_ENTRY_WANTS_MORE, // the entry is unfinished, and the next line continues it
  NEAP_ENTRY_FAILED      // the text ends with the error and its trace
} neap_entry_status;

typedef struct neap_console_reply {
  neap_entry_status status;
  const char *text; // what to show: whole lines, or "". It lasts until the console next evaluates or closes.
  size_t length;
} neap_console_reply;

// Takes a line, or pasted lines, and runs each entry that is then whole. An entry's own error, or its
// interruption, is in the reply, and the call still returns NEAP_OK.
NEAP_API neap_status neap_console_evaluate(struct lua_State *L, neap_console *console, const char *line,
                                           neap_console_reply *reply);
// Drops the entry that wants more, if there is one.
NEAP_API neap_status neap_console_cancel(struct lua_State *L, neap_console *console);

typedef struct neap_completions {
  const char *const *choices; // sorted. They last until the console next completes or closes.
  size_t count;
  size_t start; // a choice replaces the text from this offset on, which counts bytes from 0
} neap_completions;

// Finds what could end the text that lies before the cursor. It calls no function of the script's.
NEAP_API neap_status neap_console_complete(struct lua_State *L, neap_console *console,
                                           const char *before_cursor, neap_completions *completions);

#ifdef __cplusplus
}
#endif

#endif

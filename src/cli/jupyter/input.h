// A cell's standard input: each line is asked of the front end that sent the cell.
#pragma once

#include <lua.h>
#include <stdbool.h>

#include "message.h"

// Puts it behind io.stdin. Subprocesses read nothing. It can raise.
void offer_input(lua_State *L);
// NULL while nobody can be asked. It drops what the last cell left unread.
void take_input_from(const message *request);
// Whether the cell was stopped because it read when nobody could be asked.
bool has_refused_input(void);
// ask(prompt) returns a line, or nothing at the end or if nobody can be asked. It raises on an interrupt.
int ask_for_line(lua_State *L);

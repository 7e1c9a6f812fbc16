// Lets a console see the frames of an error that is caught and raised again on its way out, as in a hook, a
// transform or a coroutine. lua/neap/repl/failure.lua keeps them, in a table from which the collector takes
// them back.
#pragma once

#include "binding/state.h"

// lua_pcall, for a script's function whose error will be raised again.
int neap_pcall_noted(lua_State *L, int arguments, int results);

// The frames of an error that the script may have caught.
void neap_drop_pending_failure(neap_state *state);
// And those that wait for :debug.
void neap_drop_failures(neap_state *state);

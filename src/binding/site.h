// Finding the script's line that is running, and raising errors at it.
#pragma once

#include <string.h>

#include "binding/state.h"

// How the chunk names of the library's own Lua begin.
#define NEAP_LIBRARY_CHUNK "=[neap] "

// Every op asks, and a script's file differs at the first character.
static inline bool neap_is_library(const lua_Debug *frame) {
  return frame->source[0] == NEAP_LIBRARY_CHUNK[0] &&
         strncmp(frame->source, NEAP_LIBRARY_CHUNK, sizeof NEAP_LIBRARY_CHUNK - 1) == 0;
}

// The innermost line, from `level` outwards, that is neither C nor the library's own Lua, linked to as many
// as `callers` further such lines.
neap_site neap_script_site(lua_State *L, neap_state *state, int level, int callers);

static inline neap_site neap_running_site(lua_State *L, neap_state *state) {
  return state->fixed_site ? state->fixed_site : neap_script_site(L, state, 1, 0);
}

// Raises "file:line: text". Call it outside any scope.
int neap_raise_at(lua_State *L, neap_state *state, neap_site site, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
#define neap_raise(L, state, ...) neap_raise_at(L, state, neap_running_site(L, state), __VA_ARGS__)

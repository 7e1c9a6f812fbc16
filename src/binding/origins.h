// Where each site's text can be found. A site has only Lua's short name for its chunk.
#pragma once

#include "binding/state.h"

// Call it with a frame's "Sl", if the state has origins. It never raises, and leaves Lua alone.
void neap_note_origin(neap_state *state, const lua_Debug *frame);

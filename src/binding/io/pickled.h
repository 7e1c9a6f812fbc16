// The value in a file of torch.save's, as Lua's.
#pragma once

#include "binding/state.h"
#include "io/stored.h"

// The contents have been loaded. It can raise.
void neap_push_pickled(lua_State *L, neap_state *state, const neap_contents *contents);

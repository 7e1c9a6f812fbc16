// What the two kinds of host op share.
#pragma once

#include "api/entry.h"
#include "neap/op.h"

// Pushes the function of lua/neap/host_op.lua and its three arguments. The caller adds to the last, a table,
// and makes the call.
void neap_begin_host_op(lua_State *L, const char *name, int arguments, int results, unsigned flags);

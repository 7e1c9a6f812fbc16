// Lua's hash of a number has no seed, so a file could put all of its keys in one chain, at a quadratic cost.
#pragma once

#include <lua.h>
#include <stdint.h>

// Pushes an empty table that need not grow to hold the keys in a list. It adds the pairs of them that would
// share a chain to a file's `collisions`, and raises a bare message past the limit.
void neap_push_table_for_keys(lua_State *L, int list, int64_t *collisions);

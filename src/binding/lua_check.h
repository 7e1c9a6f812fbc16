// Whether the host's Lua is the one that neap was compiled for. Any other would misread its calls.
#pragma once

struct lua_State;

// NULL, or why neap cannot run in this Lua. It is safe in every Lua from 5.1 on, needs four free slots, and
// does not raise.
const char *neap_lua_refusal(struct lua_State *L);
// Raises that.
void neap_check_lua(struct lua_State *L);

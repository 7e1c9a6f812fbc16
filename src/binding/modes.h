// Modes per coroutine. A guard sets one mode, and counts while its coroutine runs or waits on one that it
// resumed, not while it is suspended or dead.
#pragma once

#include "binding/site.h"

typedef enum neap_mode { NEAP_GRAD_MODE, NEAP_ANOMALY_MODE, NEAP_AUTOCAST_MODE } neap_mode;

struct neap_guard {
  lua_State *thread; // NULL when it is not in the state's list
  neap_guard *newer, *older;
  neap_mode mode;
  bool value;
  neap_dtype dtype; // for autocast
  // A script's guard is allocated apart from its userdata, whose finalizer Lua may skip, and its thread is
  // known to exist only while a weak table still lists that userdata.
  bool is_scripts;
  bool lasts;     // it needs no closing, or it has been reported as lost
  neap_site site; // where a script made it
};

void neap_guard_begin(neap_state *state, neap_guard *guard, lua_State *thread, neap_mode mode, bool value);
void neap_guard_end(neap_state *state, neap_guard *guard);
// A guard that is collected unclosed ends at no line of the script, so its coroutine's next call fails.
void neap_check_for_lost_guards(neap_state *state, lua_State *L);
neap_modes neap_modes_of(neap_state *state, lua_State *L);
// False for a coroutine that is suspended or dead.
bool neap_runs_or_waits(lua_State *thread);
// The coroutine that a waiting one resumed: coroutine.resume's first argument, or coroutine.wrap's upvalue.
lua_State *neap_resumed_by(lua_State *thread);
void neap_close_modes(neap_state *state);
neap_opener neap_open_modes;

// What a compiled function reaches, as a call hook sees it: the functions that run, the names that they could
// use, and the tables that C functions look into. A C function with effects of its own spoils the recording.
#pragma once

#include "binding/compile/names.h"
#include "binding/state.h"

// What is known of a C function. Any other has effects.
typedef enum neap_native {
  NEAP_HAS_EFFECTS,
  NEAP_PASSES_TABLES, // it reads no field of its arguments, except through their metamethods
  NEAP_READS_TABLES,
  NEAP_FORMATS,        // it would show an object's address
  NEAP_SETS_METATABLE, // which may have a finalizer
  NEAP_ITERATES,       // a closure with a state of its own, so it must be made inside the call
  NEAP_READS_ITEM,
  NEAP_FORWARDS, // passes tables, and returns what the last function that it calls does
  NEAP_CATCHES   // likewise, or that one's error
} neap_native;

// The registry keeps a table under the reach's address, with these in it.
enum {
  NEAP_NATIVES = 1, // neap_native by light C function
  NEAP_RAN_SET,     // these two have weak keys, and belong to the function that is being recorded
  NEAP_OPENED_SET
};

typedef struct neap_reach {
  neap_names *names;
  lua_State *thread; // NULL unless the hook is set
  lua_Hook old_hook; // a host's interrupter, which goes on being called
  int old_mask, old_count;
  bool awaits_return; // an item has been read, so no more Lua may run
  bool has_item;      // and returned, so each function must now return it last
  uint64_t item;      // as a hash
  neap_site item_site;
  int catchers; // the calls of pcall and xpcall that are under way
} neap_reach;

// Pushes one of the tables.
void neap_push_reach_table(lua_State *L, const neap_reach *reach, int which);
neap_native neap_native_of(lua_State *L, const neap_reach *reach, lua_CFunction function);
// False for a thread that a debugger or the like has hooked, since that wants to see the script run.
bool neap_can_follow(lua_State *L);
void neap_follow(lua_State *L, neap_reach *reach);
// False if something has replaced the hook, so that calls went unseen.
bool neap_stop_following(neap_reach *reach);
neap_opener neap_open_reach;
// Of a number or a boolean, or of which object or string it is.
uint64_t neap_hash_value(lua_State *L, int index, uint64_t seed);

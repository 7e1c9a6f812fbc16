// The binding's state, one for each Lua universe, and how a part adds its functions for scripts. Every part
// rests on this, and src/open.c opens and closes them.
#pragma once

#include "binding/tables.h"
#include "gate/op.h"

typedef struct neap_handle neap_handle;
typedef struct neap_guard neap_guard;

typedef struct neap_state {
  neap_context context;      // first, so that a context leads back to its state
  lua_State *running;        // the coroutine inside the current call
  lua_State *scratch_thread; // for work that comes with no coroutine of its own
  bool is_closed, checks_habits;
  bool has_error_object; // a callback raised something other than a string, which waits in the registry
  bool is_observing; // its address is also the registry's key for the observer that explains a lack of memory
  uint64_t calls, bytes_made, collections; // so far; the clocks by which handles age

  neap_modes default_modes;
  neap_guard *guards; // newest first
  int guard_list_reference;
  bool has_lost_guards;

  // Every handle has a slot, here and in a weak Lua list, so that both sides can enumerate them.
  neap_handle **handles;
  uint32_t handles_made;
  size_t handle_slots, handle_capacity, first_free_slot;
  int handle_list_reference, tensor_metatable_reference, shape_metatable_reference;
  const void *tensor_metatable;

  struct neap_lua_closure *closures;  // those alive
  struct neap_lua_closure *destroyed; // those whose functions have yet to leave the table
  lua_Integer closures_made;
  int closure_table_reference;

  struct neap_origins *origins; // NULL until a report wants the text of lines

  // The records of memory/, from neap_new_record.
  struct neap_collecting *collector;
  struct neap_pacer *pacer;
  struct neap_observers *observers;
  // And those of compile/.
  struct neap_reach *reach;
  struct neap_session *session;
  int method_table_reference, empty_string_reference;
  bool queues_always;
  void (*on_enter)(struct neap_state *state); // NULL unless a compiled function is running
  lua_CFunction protected_function;           // the last that neap_protected called
  bool is_aside;                              // the running Lua is no part of the script
  // Told of each call that ends while an interrupt is requested.
  void (*on_interrupted_call)(lua_State *L, bool has_failed);
  neap_site fixed_site; // if it is known, it stands for whatever line is running

  void (*preload)(lua_State *L); // gives a worker's new Lua state the whole library
} neap_state;

static inline neap_state *neap_state_of(neap_context *context) { return (neap_state *)context; }
// For the binding's functions, whose first upvalue is the state. It raises once the state has closed.
neap_state *neap_upvalue_state(lua_State *L);
// Zeroed bytes, which the registry keeps until lua_close has run every finalizer. Their own may be NULL.
void *neap_new_record(lua_State *L, size_t size, lua_CFunction finalizer);
// The state is such a record.
neap_state *neap_state_new(lua_State *L, const neap_backend *cpu, const neap_backend *gpu,
                           lua_CFunction finalizer);
// Lets neap_find_state see it, once every part of the binding is open.
void neap_publish_state(lua_State *L, neap_state *state);
// NULL until the module has loaded. It needs one free slot on the stack, and never raises.
neap_state *neap_find_state(lua_State *L);

// Opens a part, which adds to the tables at these stack indices. The private table can break the process, so
// only the library's own Lua files get it, as their `...`.
typedef void neap_opener(lua_State *L, neap_state *state);
enum { NEAP_CORE_TABLE = 1, NEAP_INTERNAL_TABLE, NEAP_METHOD_TABLE, NEAP_PRIVATE_TABLE };
// Adds functions, with the state as their upvalue, to the table on the top of the stack.
void neap_set_functions(lua_State *L, neap_state *state, const luaL_Reg *functions);
// Likewise to the table at an index, or to its field `subtable` if that is not NULL.
void neap_add_functions(lua_State *L, neap_state *state, int table, const char *subtable,
                        const luaL_Reg *functions);

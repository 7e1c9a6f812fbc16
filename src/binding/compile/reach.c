#include "binding/compile/reach.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "binding/site.h"
#include "capture/queue.h"
#include "core/hash.h"

void neap_push_reach_table(lua_State *L, const neap_reach *reach, int which) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, reach);
  lua_rawgeti(L, -1, which);
  lua_remove(L, -2);
}

neap_native neap_native_of(lua_State *L, const neap_reach *reach, lua_CFunction function) {
  neap_push_reach_table(L, reach, NEAP_NATIVES);
  lua_pushcfunction(L, function);
  lua_rawget(L, -2);
  neap_native kind = (neap_native)lua_tointeger(L, -1);
  lua_pop(L, 2);
  return kind;
}

// Adds the value on the top of the stack. False if it was there.
static bool add_to_set(lua_State *L, const neap_reach *reach, int which) {
  neap_push_reach_table(L, reach, which);
  lua_pushvalue(L, -2);
  bool is_new = lua_rawget(L, -2) == LUA_TNIL;
  if (is_new) {
    lua_pushvalue(L, -3);
    lua_pushboolean(L, true);
    lua_rawset(L, -4);
  }
  lua_pop(L, 2);
  return is_new;
}

static void spoil(neap_state *state, neap_site site, const char *cause) {
  neap_site running = state->context.site;
  state->context.site = site;
  neap_queue_spoil(state->context.queue, false, cause);
  state->context.site = running;
}

// A tail call has no name, so the libraries are asked first. The function is on the top of the stack.
static void name_function(lua_State *L, lua_Debug *frame, char *name, size_t size) {
  lua_getinfo(L, "n", frame);
  snprintf(name, size, "%s", frame->name ? frame->name : "a C function");
  int function = lua_gettop(L);
  if (lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE) != LUA_TTABLE) return;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || !lua_istable(L, -1) || strchr(lua_tostring(L, -2), '.')) continue;
    const char *library = lua_tostring(L, -2);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      if (lua_type(L, -2) != LUA_TSTRING || !lua_rawequal(L, -1, function)) continue;
      bool is_global = strcmp(library, LUA_GNAME) == 0;
      snprintf(name, size, "%s%s%s", is_global ? "" : library, is_global ? "" : ".", lua_tostring(L, -2));
    }
  }
}

static void refuse_call(lua_State *L, neap_state *state, lua_Debug *frame, const char *fault) {
  char name[48], cause[160];
  name_function(L, frame, name, sizeof name);
  snprintf(cause, sizeof cause, "calls %s, %s; call it outside", name, fault);
  spoil(state, neap_script_site(L, state, 0, 0), cause);
}

// The table on the top of the stack, and those that it inherits from.
static void open_table(lua_State *L, const neap_reach *reach) {
  enum { LONGEST_CHAIN = 2000 }; // Lua's own
  int top = lua_gettop(L);
  lua_pushvalue(L, -1);
  for (int i = 0; i < LONGEST_CHAIN && lua_istable(L, -1); i++) {
    add_to_set(L, reach, NEAP_OPENED_SET);
    if (luaL_getmetafield(L, -1, "__index") == LUA_TNIL) break;
    lua_remove(L, -2);
  }
  lua_settop(L, top);
}

// Says what is wrong with an argument, which is on the top of the stack.
static const char *see_argument(lua_State *L, const neap_reach *reach, neap_native kind, int place) {
  int type = lua_type(L, -1);
  if (kind == NEAP_READS_TABLES && type == LUA_TTABLE) open_table(L, reach);
  if (kind == NEAP_FORMATS && type >= LUA_TTABLE) {
    if (luaL_getmetafield(L, -1, "__tostring") == LUA_TNIL) return "which shows an address";
    lua_pop(L, 1);
  }
  if (kind != NEAP_SETS_METATABLE || place != 1 || type != LUA_TTABLE) return NULL;
  lua_pushliteral(L, "__gc");
  bool finalizes = lua_rawget(L, -2) != LUA_TNIL;
  lua_pop(L, 1);
  return finalizes ? "which sets a finalizer" : NULL;
}

// The strings among a function's arguments or results.
static void add_names(lua_State *L, const neap_reach *reach, lua_Debug *frame, int first, int step,
                      int count) {
  for (int i = 0; i < count && lua_getlocal(L, frame, first + i * step); i++) {
    size_t length;
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : NULL;
    if (text) neap_add_name(reach->names, text, length);
    lua_pop(L, 1);
  }
}

static void on_event(lua_State *L, lua_Debug *frame);

static bool forwards(neap_native kind) { return kind == NEAP_FORWARDS || kind == NEAP_CATCHES; }

static void see_call(lua_State *L, neap_state *state, lua_Debug *frame) {
  neap_reach *reach = state->reach;
  lua_getinfo(L, "fr", frame);
  lua_CFunction function = lua_tocfunction(L, -1);
  if (function && function == state->protected_function) return;
  if (add_to_set(L, reach, NEAP_RAN_SET) && !function) neap_add_constants(L, reach->names);
  if (!function) { // gsub, for one, passes strings that it has made
    add_names(L, reach, frame, frame->ftransfer, 1, frame->ntransfer);
    add_names(L, reach, frame, -1, -1, INT_MAX); // its `...`
    return;
  }
  neap_native kind = neap_native_of(L, reach, function);
  const char *fault = kind == NEAP_HAS_EFFECTS ? "which has effects of its own" : NULL;
  bool passes_tables = kind == NEAP_PASSES_TABLES || forwards(kind);
  reach->catchers += kind == NEAP_CATCHES;
  for (int i = 0; !fault && !passes_tables && i < frame->ntransfer; i++) {
    lua_getlocal(L, frame, frame->ftransfer + i);
    fault = see_argument(L, reach, kind, i);
    lua_pop(L, 1);
  }
  if (fault) refuse_call(L, state, frame, fault);
  if (fault || kind != NEAP_READS_ITEM) return;
  reach->awaits_return = state->context.queue->recording->excuses_read = true;
  reach->has_item = false;
  reach->item_site = neap_script_site(L, state, 0, 0);
  lua_sethook(L, on_event, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

static void see_results(lua_State *L, neap_reach *reach, lua_Debug *frame) {
  lua_getinfo(L, "fr", frame);
  if (!lua_iscfunction(L, -1)) return;
  reach->catchers -= neap_native_of(L, reach, lua_tocfunction(L, -1)) == NEAP_CATCHES;
  add_names(L, reach, frame, frame->ftransfer, 1, frame->ntransfer);
}

// An integer that the script goes on to use becomes a check, like one that an op reads.
static void see_use_of_item(lua_State *L, neap_state *state) {
  neap_reach *reach = state->reach;
  neap_site running = state->context.site;
  state->context.site = reach->item_site;
  neap_queue_unexcuse(state->context.queue);
  state->context.site = running;
  reach->awaits_return = false;
  lua_sethook(L, on_event, LUA_MASKCALL | LUA_MASKRET | reach->old_mask, reach->old_count);
}

uint64_t neap_hash_value(lua_State *L, int index, uint64_t seed) {
  int64_t words[] = {lua_type(L, index), lua_isinteger(L, index), lua_toboolean(L, index),
                     (int64_t)(intptr_t)lua_topointer(L, index)};
  if (lua_isinteger(L, index))
    words[3] = lua_tointeger(L, index);
  else if (lua_type(L, index) == LUA_TNUMBER)
    words[3] = (neap_scalar){.real = lua_tonumber(L, index)}.integer;
  return neap_hash_bytes(seed, words, sizeof words);
}

// A C function may make something else of the item, and a __close drops it, with no more Lua run.
static bool returns_item(lua_State *L, neap_reach *reach, lua_Debug *frame) {
  lua_getinfo(L, "fr", frame);
  lua_CFunction function = lua_tocfunction(L, -1);
  neap_native kind = function ? neap_native_of(L, reach, function) : NEAP_FORWARDS;
  if (!reach->has_item && kind != NEAP_READS_ITEM) return true;
  if (reach->has_item && !forwards(kind)) return false;
  if (!frame->ntransfer || !lua_getlocal(L, frame, frame->ftransfer + frame->ntransfer - 1)) return false;
  uint64_t last = neap_hash_value(L, -1, 0);
  if (!reach->has_item) reach->has_item = true, reach->item = last;
  return last == reach->item;
}

static int see_event(lua_State *L) {
  neap_state *state = lua_touserdata(L, 1);
  lua_Debug *frame = lua_touserdata(L, 2);
  if (frame->event == LUA_HOOKRET) {
    see_results(L, state->reach, frame);
    if (state->reach->awaits_return && !returns_item(L, state->reach, frame)) see_use_of_item(L, state);
    return 0;
  }
  if (state->reach->awaits_return) see_use_of_item(L, state);
  if (frame->event != LUA_HOOKCOUNT && state->context.queue->recording) see_call(L, state, frame);
  return 0;
}

// A lack of memory only costs the recording. Raising here would skip the call, which may be a __close.
static void on_event(lua_State *L, lua_Debug *frame) {
  neap_state *state = neap_find_state(L);
  neap_reach *reach = state->reach;
  if (L != reach->thread) { // a coroutine that was made with this hook
    lua_sethook(L, reach->old_hook, reach->old_mask, reach->old_count);
    return;
  }
  int top = lua_gettop(L);
  if (!state->context.queue->recording) {
    neap_stop_following(reach);
  } else if (frame->event == LUA_HOOKCOUNT && !reach->awaits_return) {
    reach->old_hook(L, frame);
  } else if (!state->context.collecting && !state->is_aside) {
    lua_pushcfunction(L, see_event);
    lua_pushlightuserdata(L, state);
    lua_pushlightuserdata(L, frame);
    if (lua_pcall(L, 2, 0, 0) != LUA_OK) neap_queue_spoil(state->context.queue, false, NULL);
  }
  lua_settop(L, top);
}

bool neap_can_follow(lua_State *L) { return !(lua_gethookmask(L) & ~LUA_MASKCOUNT); }

void neap_follow(lua_State *L, neap_reach *reach) {
  reach->thread = L, reach->awaits_return = false;
  reach->old_hook = lua_gethook(L), reach->old_mask = lua_gethookmask(L),
  reach->old_count = lua_gethookcount(L);
  lua_sethook(L, on_event, LUA_MASKCALL | LUA_MASKRET | reach->old_mask, reach->old_count);
}

bool neap_stop_following(neap_reach *reach) {
  lua_State *L = reach->thread;
  reach->thread = NULL;
  if (!L || lua_gethook(L) != on_event) return false;
  lua_sethook(L, reach->old_hook, reach->old_mask, reach->old_count);
  return true;
}

// know_native(kind, function) does nothing for a function that is not C's, or is missing.
static int know_native(lua_State *L) {
  static const char *const kinds[] = {"passes",   "reads",   "formats", "sets metatable", "iterates", "item",
                                      "forwards", "catches", NULL};
  int kind = NEAP_PASSES_TABLES + luaL_checkoption(L, 1, NULL, kinds);
  if (!lua_iscfunction(L, 2)) return 0;
  neap_push_reach_table(L, neap_upvalue_state(L)->reach, NEAP_NATIVES);
  lua_pushcfunction(L, lua_tocfunction(L, 2));
  lua_pushinteger(L, kind);
  lua_rawset(L, -3);
  return 0;
}

// forbid_replay(cause) is for library code that does what no guard can see, or that has better advice.
static int forbid_replay(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  if (state->context.queue && state->context.queue->recording)
    spoil(state, neap_running_site(L, state), luaL_checkstring(L, 1));
  return 0;
}

// new_notes() makes a table with weak keys, which guards do not look into. So no step may depend on it.
static int new_notes(lua_State *L) {
  neap_push_weak_table(L, "k");
  lua_getmetatable(L, -1);
  neap_set_string(L, "__metatable", "neap.Notes");
  lua_pop(L, 1);
  return 1;
}

void neap_open_reach(lua_State *L, neap_state *state) {
  state->reach = neap_new_record(L, sizeof *state->reach, NULL);
  lua_createtable(L, NEAP_OPENED_SET, 0);
  lua_newtable(L);
  lua_rawseti(L, -2, NEAP_NATIVES);
  lua_rawsetp(L, LUA_REGISTRYINDEX, state->reach);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"know_native", know_native}, {"forbid_replay", forbid_replay},
                                    {"new_notes", new_notes}));
}

#include "cells.h"

#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

#include "core/embedded.h"
#include "input.h"
#include "output.h"
#include "service.h"
#include "text.h"

enum { MAX_DEPTH = 8 }; // deeper than any of the protocol's messages

extern const neap_embedded_file neap_kernel_files[];

static void push_value(lua_State *L, const json_t *value, int depth) {
  luaL_checkstack(L, 3, NULL);
  if (json_is_object(value) && depth < MAX_DEPTH) {
    lua_newtable(L);
    const char *key;
    json_t *item;
    json_object_foreach((json_t *)value, key, item) {
      push_value(L, item, depth + 1);
      lua_setfield(L, -2, key);
    }
  } else if (json_is_string(value)) {
    lua_pushlstring(L, json_string_value(value), json_string_length(value));
  } else if (json_is_integer(value)) {
    lua_pushinteger(L, json_integer_value(value));
  } else if (json_is_boolean(value)) {
    lua_pushboolean(L, json_is_true(value));
  } else {
    lua_pushnil(L); // no request here has a list or a fraction
  }
}

// Of the value on top. A table with a metatable is a list, so that one can be empty. It never raises.
static json_t *to_json(lua_State *L, int depth) {
  size_t length;
  switch (lua_type(L, -1)) {
  case LUA_TBOOLEAN: return json_boolean(lua_toboolean(L, -1));
  case LUA_TNUMBER: return json_integer(lua_tointeger(L, -1));
  case LUA_TSTRING: {
    const char *bytes = lua_tolstring(L, -1, &length);
    return valid_text(bytes, length);
  }
  case LUA_TTABLE: break;
  default: return json_null();
  }
  if (depth >= MAX_DEPTH || !lua_checkstack(L, 2)) return json_null();
  if (lua_getmetatable(L, -1)) {
    lua_pop(L, 1);
    json_t *list = json_array();
    for (length = lua_rawlen(L, -1); json_array_size(list) < length;) {
      lua_rawgeti(L, -1, (lua_Integer)json_array_size(list) + 1);
      if (json_array_append_new(list, to_json(L, depth + 1)) != 0) length = 0;
      lua_pop(L, 1);
    }
    return list;
  }
  json_t *object = json_object();
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING)
      json_object_set_new(object, lua_tostring(L, -2), to_json(L, depth + 1));
  return object;
}

// publish(type, content)
static int publish_table(lua_State *L) {
  const char *type = luaL_checkstring(L, 1);
  lua_settop(L, 2);
  publish_output(type, to_json(L, 0));
  return 0;
}

static int base64(lua_State *L) {
  size_t length;
  const char *bytes = luaL_checklstring(L, 1, &length);
  size_t size = sodium_base64_ENCODED_LEN(length, sodium_base64_VARIANT_ORIGINAL);
  luaL_Buffer text;
  loaded.sodium_bin2base64(luaL_buffinitsize(L, &text, size), size, (const unsigned char *)bytes, length,
                           sodium_base64_VARIANT_ORIGINAL);
  luaL_pushresultsize(&text, size - 1);
  return 1;
}

static int is_interrupted(lua_State *L) {
  lua_pushboolean(L, is_cell_interrupted());
  return 1;
}

static int has_refused(lua_State *L) {
  lua_pushboolean(L, has_refused_input());
  return 1;
}

static int refuse_exit(lua_State *L) {
  return luaL_error(L, "os.exit ends only the cell; shut the kernel down from the front end");
}

// unique() is a name that no other kernel's notebook holds.
static int unique(lua_State *L) {
  unsigned char bytes[16];
  char digits[2 * sizeof bytes + 1];
  loaded.randombytes_buf(bytes, sizeof bytes);
  lua_pushstring(L, loaded.sodium_bin2hex(digits, sizeof digits, bytes, sizeof bytes));
  return 1;
}

// So that a slip in a cell, such as `table = {}`, does not end the session.
static void push_copy_of_globals(lua_State *L) {
  lua_newtable(L);
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
}

void open_cells(lua_State *L) {
  static const luaL_Reg natives[] = {{"publish", publish_table},
                                     {"ask", ask_for_line},
                                     {"base64", base64},
                                     {"unique", unique},
                                     {"has_refused_input", has_refused},
                                     {"exit", refuse_exit},
                                     {"is_interrupted", is_interrupted},
                                     {NULL, NULL}};
  // Named as the library's files are, so that traces leave it out and interrupts let it finish.
  if (luaL_loadbufferx(L, neap_kernel_files->text, neap_kernel_files->length, "=[neap] cells.lua", "t") !=
      LUA_OK)
    lua_error(L);
  push_copy_of_globals(L);
  lua_setupvalue(L, -2, 1);
  luaL_newlib(L, natives);
  lua_call(L, 1, 1);
}

static int call_with_content(lua_State *L) {
  enum { CELLS = 1, FUNCTION, CONTENT };
  lua_getfield(L, CELLS, lua_touserdata(L, FUNCTION));
  push_value(L, lua_touserdata(L, CONTENT), 0);
  lua_call(L, 1, 1);
  return 1;
}

json_t *ask_cells(lua_State *L, const char *function, const json_t *content) {
  lua_pushcfunction(L, call_with_content);
  lua_pushvalue(L, -2);
  lua_pushlightuserdata(L, (void *)function);
  lua_pushlightuserdata(L, (void *)content);
  json_t *reply = lua_pcall(L, 3, 1, 0) == LUA_OK
                      ? to_json(L, 0)
                      : failure_content(lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1)
                                                                       : "an error without a message");
  lua_pop(L, 1);
  return reply;
}

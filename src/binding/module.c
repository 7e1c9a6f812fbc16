#include "binding/module.h"

#include <stdarg.h>

#include "binding/handle.h"
#include "binding/site.h"
#include "binding/standard.h"
#include "binding/tables.h"

// A module's user values.
enum {
  FIELDS = 1, // key -> value
  CLASS,      // a table that inherits from its parent class
  KEYS,       // the fields' keys, in the order of assignment
  BUFFERS,    // name -> whether the buffer is saved in state_dict
  CHILDREN,   // the keys of the fields that hold modules, in order; only where the class sets __is_list
  HOOKS,      // nil, or what to call in place of forward; see lua/neap/nn/hooks.lua
  ORIGINAL,   // nil, or the module whose tables it shares
  USER_VALUE_COUNT = ORIGINAL
};

typedef struct assignment {
  int line;
  uint64_t serial; // of the value, which is higher for a newer one
} assignment;

typedef struct module {
  uint64_t serial;
  assignment last_child, last_parameter;
  bool was_read; // whether a tensor was read from a field since `init`; see lua/neap/nn/listings.lua
} module;

static module *module_at(lua_State *L, int index) { return lua_touserdata(L, index); }

// Every function here has these upvalues.
enum { METATABLE = 1, RAISE, IS_PARAMETER, MODULES_MADE, UPVALUE_COUNT = MODULES_MADE };

// The engine finds the script's line, which may be several library frames up.
static int raise_error(lua_State *L, const char *format, ...) {
  lua_pushvalue(L, lua_upvalueindex(RAISE));
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_call(L, 1, 0);
  return 0;
}

static bool is_module(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return false;
  bool matches = lua_rawequal(L, -1, lua_upvalueindex(METATABLE));
  lua_pop(L, 1);
  return matches;
}

static bool is_tensor(lua_State *L, int index) { return luaL_testudata(L, index, "neap.Tensor") != NULL; }

static bool is_parameter(lua_State *L, int index) {
  if (!is_tensor(L, index)) return false;
  lua_pushvalue(L, lua_upvalueindex(IS_PARAMETER));
  lua_pushvalue(L, index);
  lua_call(L, 1, 1);
  bool answer = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return answer;
}

static void check_self(lua_State *L) {
  if (!is_module(L, 1))
    raise_error(L, "Module: expected a module, got %s (call methods with a colon)", luaL_typename(L, 1));
}

// Leaves the name on the stack, so it is for messages only.
static const char *class_name(lua_State *L) {
  lua_getiuservalue(L, 1, CLASS);
  lua_getfield(L, -1, "__name");
  return luaL_tolstring(L, -1, NULL);
}

// Pushes what one of the module's own tables holds under the key at index 2, and returns its type.
static int get_entry(lua_State *L, int table) {
  lua_getiuservalue(L, 1, table);
  lua_pushvalue(L, 2);
  int type = lua_gettable(L, -2);
  lua_remove(L, -2);
  return type;
}

// Pops a value into one of the module's own tables, under the key at index 2.
static void set_entry(lua_State *L, int table) {
  lua_getiuservalue(L, 1, table);
  lua_pushvalue(L, 2);
  lua_rotate(L, -3, 2);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

// Adds the key at index 2 to the end of one of the module's lists, or takes it out.
static void update_list(lua_State *L, int list, bool was_listed, bool is_listed) {
  if (was_listed == is_listed) return;
  int top = lua_gettop(L);
  if (lua_getiuservalue(L, 1, list) == LUA_TTABLE) {
    lua_Integer length = (lua_Integer)lua_rawlen(L, -1);
    if (is_listed) {
      lua_pushvalue(L, 2);
      lua_rawseti(L, -2, length + 1);
    } else {
      // From the end, each entry gives way to the one that followed it, until the key itself has.
      lua_pushnil(L);
      for (lua_Integer i = length; i >= 1 && !lua_rawequal(L, -1, 2); i--) {
        lua_rawgeti(L, -2, i);
        lua_insert(L, -2);
        lua_rawseti(L, -3, i);
      }
    }
  }
  lua_settop(L, top);
}

// Pushes CHILDREN for a list and FIELDS for any other module, and says which it is.
static bool push_sequence(lua_State *L) {
  if (lua_getiuservalue(L, 1, CHILDREN) == LUA_TTABLE) return true;
  lua_pop(L, 1);
  lua_getiuservalue(L, 1, FIELDS);
  return false;
}

static int raise_out_of_range(lua_State *L, lua_Integer position, lua_Integer length) {
  return raise_error(L, "%s: index %I is out of range for length %I (positions count from 1)", class_name(L),
                     position, length);
}

// Replaces the position at index 2 by its field's key. In a list the two differ once children have names.
// Returns false, and leaves the position, if it is past the end of a list.
static bool resolve_position(lua_State *L) {
  int is_integer;
  lua_Integer position = lua_tointegerx(L, 2, &is_integer);
  if (!is_integer) raise_error(L, "%s: index %f is not an integer", class_name(L), lua_tonumber(L, 2));
  bool is_list = push_sequence(L);
  lua_Integer length = (lua_Integer)lua_rawlen(L, -1);
  if (position == 0 || position < -length) raise_out_of_range(L, position, length);
  if (position < 0) position += length + 1;
  if (is_list && position <= length)
    lua_rawgeti(L, -1, position);
  else
    lua_pushinteger(L, position);
  lua_replace(L, 2);
  lua_pop(L, 1);
  return !is_list || position <= length;
}

// A field that holds a table with a __read metamethod is computed: it reads as __read(table, module).
static int read_field(lua_State *L) {
  check_self(L);
  if (lua_type(L, 2) == LUA_TNUMBER && !resolve_position(L)) return 0;
  int type = get_entry(L, FIELDS);
  if (type == LUA_TNIL) get_entry(L, CLASS);
  if (type == LUA_TUSERDATA && !module_at(L, 1)->was_read) module_at(L, 1)->was_read = !is_module(L, -1);
  if (type == LUA_TTABLE && luaL_getmetafield(L, -1, "__read") != LUA_TNIL) {
    lua_insert(L, -2);
    lua_pushvalue(L, 1);
    lua_call(L, 2, 1);
  }
  return 1;
}

// The checks below read the key at index 2 and the new value, which is not nil, at index 3.

static void check_keeps_method(lua_State *L) {
  if (!lua_isfunction(L, 3) && get_entry(L, CLASS) == LUA_TFUNCTION)
    raise_error(L, "%s: a field named '%s' would hide the method of that name", class_name(L),
                luaL_tolstring(L, 2, NULL));
}

static void check_buffer_value(lua_State *L) {
  if (!is_tensor(L, 3))
    raise_error(L, "%s: buffer '%s' must be a tensor or nil, got %s", class_name(L), lua_tostring(L, 2),
                luaL_typename(L, 3));
  lua_getfield(L, 3, "is_leaf");
  if (!lua_toboolean(L, -1))
    raise_error(L,
                "%s: buffer '%s' cannot hold a value with history, which would keep its graph; use :detach()",
                class_name(L), lua_tostring(L, 2));
}

// A parameter replaced by a plain value would stop learning without a word.
static void check_keeps_parameter(lua_State *L) {
  get_entry(L, FIELDS);
  if (is_parameter(L, lua_gettop(L)))
    raise_error(L, "%s: '%s' is a parameter: assign an nn.Parameter or nil, or write to its .data",
                class_name(L), luaL_tolstring(L, 2, NULL));
}

static bool is_computed(lua_State *L, int index) {
  return lua_istable(L, index) && luaL_getmetafield(L, index, "__read") != LUA_TNIL;
}

// The parameters that it was computed from would stay, and stop learning.
static void check_keeps_computed(lua_State *L) {
  if (get_entry(L, FIELDS) == LUA_TTABLE && is_computed(L, lua_gettop(L)) && !is_computed(L, 3))
    raise_error(L,
                "%s: '%s' is computed from other parameters; remove its weight_norm or spectral_norm first",
                class_name(L), luaL_tolstring(L, 2, NULL));
}

static void store_field(lua_State *L) {
  bool was_set = get_entry(L, FIELDS) != LUA_TNIL, was_module = is_module(L, -1);
  update_list(L, KEYS, was_set, !lua_isnil(L, 3));
  update_list(L, CHILDREN, was_module, is_module(L, 3));
  lua_pushvalue(L, 3);
  set_entry(L, FIELDS);
}

// A list takes only modules at its positions, and grows by one at a time, under an unused number.
static void resolve_position_to_write(lua_State *L) {
  bool exists = resolve_position(L);
  if (!push_sequence(L)) return;
  lua_Integer length = (lua_Integer)lua_rawlen(L, -1), key = length + 1;
  if (!lua_isnil(L, 3) && !is_module(L, 3))
    raise_error(L, "%s: a child must be a module, got %s", class_name(L), luaL_typename(L, 3));
  if (exists) return;
  if (lua_tointeger(L, 2) != key) raise_out_of_range(L, lua_tointeger(L, 2), length);
  lua_getiuservalue(L, 1, FIELDS);
  for (; lua_rawgeti(L, -1, key) != LUA_TNIL; key++) lua_pop(L, 1);
  lua_pushinteger(L, key);
  lua_replace(L, 2);
}

// Lua runs `self.a, self.b = A(), B()` from the right, which shows as one line storing ever older values.
static void watch_order(lua_State *L, assignment *last, uint64_t serial) {
  lua_Debug caller;
  if (lua_type(L, 2) != LUA_TSTRING || get_entry(L, FIELDS) != LUA_TNIL || !lua_getstack(L, 1, &caller))
    return;
  lua_getinfo(L, "Sl", &caller);
  if (neap_is_library(&caller)) return;
  lua_getiuservalue(L, 1, FIELDS);
  if (caller.currentline == last->line && serial < last->serial) neap_set_boolean(L, "_is_unordered", true);
  *last = (assignment){caller.currentline, serial};
}

static int write_field(lua_State *L) {
  check_self(L);
  lua_settop(L, 3);
  if (lua_type(L, 2) == LUA_TNUMBER)
    resolve_position_to_write(L);
  else if (lua_type(L, 2) != LUA_TSTRING)
    raise_error(L, "%s: a field's key must be a name or a position, got %s", class_name(L),
                luaL_typename(L, 2));

  lua_settop(L, 3);
  if (!lua_isnil(L, 3)) {
    check_keeps_method(L);
    check_keeps_computed(L);
    if (is_module(L, 3)) watch_order(L, &module_at(L, 1)->last_child, module_at(L, 3)->serial);
    if (is_parameter(L, 3)) {
      const neap_handle *handle = neap_to_handle(L, neap_find_state(L), 3);
      const neap_tensor *tensor = handle ? handle->tensor : NULL;
      if (tensor) watch_order(L, &module_at(L, 1)->last_parameter, tensor->array.storage->serial);
      lua_pushnil(L);
      set_entry(L, BUFFERS);
    } else if (get_entry(L, BUFFERS) != LUA_TNIL) {
      check_buffer_value(L);
    } else {
      check_keeps_parameter(L);
    }
  }
  store_field(L);
  return 0;
}

// set_buffer(module, name, tensor or nil, persistent)
static int set_buffer(lua_State *L) {
  check_self(L);
  luaL_checktype(L, 2, LUA_TSTRING);
  lua_settop(L, 4);
  check_keeps_method(L);
  if (!lua_isnil(L, 3)) check_buffer_value(L);
  if (get_entry(L, FIELDS) != LUA_TNIL && get_entry(L, BUFFERS) == LUA_TNIL)
    raise_error(L, "%s: cannot register buffer '%s': the field exists", class_name(L), lua_tostring(L, 2));
  lua_pushboolean(L, lua_toboolean(L, 4));
  set_entry(L, BUFFERS);
  store_field(L);
  return 0;
}

static int return_stack(lua_State *L, int status, lua_KContext context) {
  (void)status, (void)context;
  return lua_gettop(L);
}

// Calls the module's method, with the whole stack as its arguments, and lets it yield.
static int call_method(lua_State *L, const char *name, int result_count, lua_KFunction finish) {
  int argument_count = lua_gettop(L);
  lua_getfield(L, 1, name);
  lua_insert(L, 1);
  lua_callk(L, argument_count, result_count, 0, finish);
  return finish(L, LUA_OK, 0);
}

// In C, so that `return layer(x)` is no tail call, and an error in the layer still finds that line.
static int call_forward(lua_State *L) {
  check_self(L);
  if (lua_getiuservalue(L, 1, HOOKS) == LUA_TNIL) {
    lua_pop(L, 1);
    return call_method(L, "forward", LUA_MULTRET, return_stack);
  }
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_stack);
  return lua_gettop(L);
}

// set_hooks(module, hooks or nil)
static int set_hooks(lua_State *L) {
  check_self(L);
  lua_settop(L, 2);
  lua_setiuservalue(L, 1, HOOKS);
  return 0;
}

static int describe(lua_State *L) {
  check_self(L);
  return call_method(L, "__tostring", 1, return_stack);
}

static int list_fields(lua_State *L) {
  check_self(L);
  return call_method(L, "__pairs", 3, return_stack);
}

static int measure_length(lua_State *L) {
  check_self(L);
  lua_settop(L, 1);
  if (lua_getfield(L, 1, "__len") != LUA_TNIL) {
    lua_pop(L, 1);
    return call_method(L, "__len", 1, return_stack);
  }
  push_sequence(L);
  lua_pushinteger(L, (lua_Integer)lua_rawlen(L, -1));
  return 1;
}

static void push_blank_module(lua_State *L) {
  uint64_t *made = lua_touserdata(L, lua_upvalueindex(MODULES_MADE));
  *(module *)lua_newuserdatauv(L, sizeof(module), USER_VALUE_COUNT) = (module){.serial = ++*made};
}

static int finish_construction(lua_State *L, int status, lua_KContext context) {
  (void)status, (void)context;
  module_at(L, 1)->was_read = false;
  return 1;
}

// construct(class, ...) makes a module, and returns it after class.init(module, ...).
static int construct(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "__is_list");
  int last_slot = lua_toboolean(L, -1) ? CHILDREN : BUFFERS;
  lua_pop(L, 1);
  push_blank_module(L);
  for (int slot = 1; slot <= last_slot; slot++) {
    if (slot == CLASS)
      lua_pushvalue(L, 1);
    else
      lua_newtable(L);
    lua_setiuservalue(L, -2, slot);
  }
  lua_pushvalue(L, lua_upvalueindex(METATABLE));
  lua_setmetatable(L, -2);
  neap_set_boolean(L, "training", true);

  lua_getfield(L, 1, "init");
  lua_pushvalue(L, -2);
  lua_rotate(L, 2, 3); // class, module, init, module, arguments
  lua_remove(L, 1);
  lua_callk(L, lua_gettop(L) - 2, 0, 0, finish_construction);
  return finish_construction(L, LUA_OK, 0);
}

static int call_checked(lua_State *L) {
  check_self(L);
  lua_pushvalue(L, lua_upvalueindex(UPVALUE_COUNT + 1));
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_stack);
  return lua_gettop(L);
}

// method(fn) returns fn behind a check that its first argument is a module.
static int make_method(lua_State *L) {
  for (int i = 1; i <= UPVALUE_COUNT; i++) lua_pushvalue(L, lua_upvalueindex(i));
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, call_checked, UPVALUE_COUNT + 1);
  return 1;
}

// contents(module) returns the user values, in order. Their keys must not change.
static int contents(lua_State *L) {
  check_self(L);
  for (int slot = 1; slot <= USER_VALUE_COUNT; slot++) lua_getiuservalue(L, 1, slot);
  return USER_VALUE_COUNT;
}

// twin(module, class) makes a module of that class, with the very same fields.
static int make_twin(lua_State *L) {
  check_self(L);
  push_blank_module(L);
  for (int slot = 1; slot <= USER_VALUE_COUNT; slot++) {
    if (slot == HOOKS) continue;
    if (slot == CLASS || slot == ORIGINAL)
      lua_pushvalue(L, slot == CLASS ? 2 : 1);
    else
      lua_getiuservalue(L, 1, slot);
    lua_setiuservalue(L, -2, slot);
  }
  lua_pushvalue(L, lua_upvalueindex(METATABLE));
  lua_setmetatable(L, -2);
  return 1;
}

static int answer_is_module(lua_State *L) {
  lua_pushboolean(L, is_module(L, 1));
  return 1;
}

static int answer_was_read(lua_State *L) {
  check_self(L);
  lua_pushboolean(L, module_at(L, 1)->was_read);
  return 1;
}

// Adds functions to the table on top. Their upvalues stand in order from `first_upvalue`.
static void add_functions(lua_State *L, const luaL_Reg *functions, int first_upvalue) {
  for (int i = 0; i < UPVALUE_COUNT; i++) lua_pushvalue(L, first_upvalue + i);
  luaL_setfuncs(L, functions, UPVALUE_COUNT);
}

int neap_open_module(lua_State *L) {
  neap_require(L, "neap.core");
  lua_getfield(L, -1, "internal");
  int internal = lua_gettop(L), metatable = internal + 1;

  luaL_newmetatable(L, "neap.Module");
  lua_getfield(L, internal, "raise");
  lua_getfield(L, internal, "is_parameter");
  *(uint64_t *)lua_newuserdatauv(L, sizeof(uint64_t), 0) = 0;
  lua_pushvalue(L, metatable);
  add_functions(L,
                NEAP_FUNCTIONS({"__index", read_field}, {"__newindex", write_field}, {"__call", call_forward},
                               {"__len", measure_length}, {"__tostring", describe}, {"__pairs", list_fields}),
                metatable);
  lua_newtable(L);
  add_functions(L,
                NEAP_FUNCTIONS({"construct", construct}, {"contents", contents},
                               {"is_module", answer_is_module}, {"method", make_method},
                               {"set_buffer", set_buffer}, {"set_hooks", set_hooks}, {"twin", make_twin},
                               {"was_read", answer_was_read}),
                metatable);
  return 1;
}

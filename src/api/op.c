// Ops by name, and the host's own. lua/neap/host_op.lua gives those their history.
#include "api/op.h"

#include <limits.h>
#include <string.h>

#include "binding/standard.h"

enum {
  MAX_HOST_VALUES = 64, // arguments, or results
  KNOWN_FLAGS = NEAP_READS_ARGUMENTS | NEAP_READS_RESULTS | NEAP_GRADIENT_USES_OPS
};

// Replaces the table on the top of the stack with what a dotted path leads to. False unless that can be
// called.
static bool follow(lua_State *L, const char *path) {
  for (size_t length;; path += length + 1) {
    if (!lua_istable(L, -1)) return false;
    length = strcspn(path, ".");
    lua_pushlstring(L, path, length);
    lua_gettable(L, -2);
    lua_remove(L, -2);
    if (!path[length]) break;
  }
  if (luaL_getmetafield(L, -1, "__call") == LUA_TNIL) return lua_isfunction(L, -1);
  lua_pop(L, 1);
  return true;
}

typedef struct named_call {
  const char *name;
  int results;
} named_call;

static int call_by_name(lua_State *L, neap_state *state, void *data) {
  const named_call *call = data;
  int arguments = lua_gettop(L);
  neap_require(L, "neap");
  if (!follow(L, call->name)) {
    lua_settop(L, arguments);
    neap_require(L, "neap.native");
    lua_getfield(L, -1, "internal");
    lua_getfield(L, -1, "methods");
    if (!follow(L, call->name))
      return neap_raise(L, state, "neap_call_op: there is no op '%.80s'", call->name);
    lua_replace(L, arguments + 1);
    lua_settop(L, arguments + 1);
  }
  lua_insert(L, 1);
  luaL_checkstack(L, call->results > 0 ? call->results : 0, "too many results");
  lua_call(L, arguments, call->results);
  return lua_gettop(L);
}

neap_status neap_call_op(lua_State *L, const char *name, int arguments, int results) {
  if (arguments < 0 || arguments > lua_gettop(L))
    return neap_host_fail("neap_call_op: cannot take %d arguments from a stack of %d", arguments,
                          lua_gettop(L));
  if (name && results >= LUA_MULTRET && results <= SHRT_MAX)
    return neap_host_call(L, call_by_name, &(named_call){name, results}, arguments);
  lua_pop(L, arguments);
  return name ? neap_host_fail("neap_call_op: cannot return %d results", results)
              : neap_host_fail("neap_call_op: the name is NULL");
}

neap_status neap_set_error(const char *message) { return neap_host_fail("%s", message ? message : ""); }

typedef struct definition {
  neap_host_op op;
  neap_host_rules rules;
} definition;

enum { OP_UPVALUE = 2, NAME_UPVALUE };

// A failed call has already put the script's line in front of its message, and the op's error will do so
// again.
static const char *cause_of_failure(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  neap_enter(L, state);
  neap_site_text site = neap_site_format(&state->context.sites, state->context.site);
  const char *message = neap_last_error();
  size_t length = strlen(site.text);
  bool has_site = strncmp(message, site.text, length) == 0 && strncmp(message + length, ": ", 2) == 0;
  return has_site ? message + length + 2 : *message ? message : "it failed without a message";
}

static const definition *begin_callback(lua_State *L) {
  neap_upvalue_state(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  neap_set_error(NULL);
  return lua_touserdata(L, lua_upvalueindex(OP_UPVALUE));
}

static int run_for_results(lua_State *L, const neap_host_op *op,
                           neap_status (*function)(lua_State *, void *)) {
  const char *name = lua_tostring(L, lua_upvalueindex(NAME_UPVALUE));
  if (function(L, op->data) != NEAP_OK)
    return neap_raise(L, neap_upvalue_state(L), "%s: %s", name, cause_of_failure(L));
  if (lua_gettop(L) >= op->results) return op->results;
  return neap_raise(L, neap_upvalue_state(L), "%s: the host's function left too few results", name);
}

static int run_forward(lua_State *L) {
  const definition *self = begin_callback(L);
  return run_for_results(L, &self->op, self->op.forward);
}

static int run_jvp(lua_State *L) {
  const definition *self = begin_callback(L);
  return run_for_results(L, &self->op, self->rules.jvp);
}

static int run_vmap(lua_State *L) {
  const definition *self = begin_callback(L);
  return run_for_results(L, &self->op, self->rules.vmap);
}

// The backward pass says which op failed, and where.
static int run_gradient(lua_State *L) {
  int argument = (int)luaL_checkinteger(L, 1);
  lua_remove(L, 1);
  const neap_host_op *op = &begin_callback(L)->op;
  if (op->gradient && op->gradient(L, argument, op->data) == NEAP_OK) return lua_gettop(L) > 0;
  const char *cause = op->gradient ? cause_of_failure(L) : "it has no derivative";
  lua_settop(L, 0);
  lua_pushstring(L, cause);
  return lua_error(L);
}

static void set_callback(lua_State *L, neap_state *state, const char *key, lua_CFunction function) {
  lua_pushlightuserdata(L, state);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  lua_pushcclosure(L, function, 3);
  lua_setfield(L, -2, key);
}

void neap_begin_host_op(lua_State *L, const char *name, int arguments, int results, unsigned flags) {
  neap_require(L, "neap.host_op");
  neap_require(L, "neap");
  lua_pushstring(L, name);
  lua_newtable(L);
  neap_set_integer(L, "arguments", arguments);
  neap_set_integer(L, "results", results);
  neap_set_integer(L, "flags", flags);
}

static int register_op(lua_State *L, neap_state *state, void *data) {
  const definition *self = data;
  const neap_host_op *op = &self->op;
  *(definition *)lua_newuserdatauv(L, sizeof *self, 0) = *self;
  lua_pushstring(L, op->name);
  neap_begin_host_op(L, op->name, op->arguments, op->results, op->flags);
  set_callback(L, state, "forward", run_forward);
  set_callback(L, state, "gradient", run_gradient);
  if (self->rules.jvp) set_callback(L, state, "jvp", run_jvp);
  if (self->rules.vmap) set_callback(L, state, "vmap", run_vmap);
  neap_set_integer(L, "rule_flags", self->rules.flags);
  lua_call(L, 3, 0);
  return 0;
}

neap_status neap_register_op(lua_State *L, const neap_host_op *op) {
  return neap_register_op_with_rules(L, op, NULL);
}

neap_status neap_register_op_with_rules(lua_State *L, const neap_host_op *op, const neap_host_rules *rules) {
  if (!op->name || !op->forward)
    return neap_host_fail("neap_register_op: an op needs a name and a forward function");
  if (op->arguments < 0 || op->arguments > MAX_HOST_VALUES || op->results < 1 ||
      op->results > MAX_HOST_VALUES)
    return neap_host_fail(
        "neap_register_op: an op takes 0 to %d arguments and returns 1 to %d results, not %d and %d",
        MAX_HOST_VALUES, MAX_HOST_VALUES, op->arguments, op->results);
  if (op->flags & ~(unsigned)KNOWN_FLAGS)
    return neap_host_fail("neap_register_op: unknown flags %#x", op->flags);
  if (rules && rules->flags & ~(unsigned)NEAP_JVP_USES_OPS)
    return neap_host_fail("neap_register_op: unknown flags %#x for its rules", rules->flags);
  definition copy = {*op, rules ? *rules : (neap_host_rules){0}};
  return neap_host_call(L, register_op, &copy, 0);
}

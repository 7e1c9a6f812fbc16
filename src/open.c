// Puts the layers together as the Lua module "neap".
#include <string.h>

#include "backend/backends.h"
#include "binding/arguments.h"
#include "binding/autograd/closures.h"
#include "binding/compile/compiled.h"
#include "binding/compile/reach.h"
#include "binding/io/json.h"
#include "binding/lua_check.h"
#include "binding/memory/collector.h"
#include "binding/memory/observers.h"
#include "binding/memory/pacer.h"
#include "binding/modes.h"
#include "binding/module.h"
#include "binding/random.h"
#include "binding/standard.h"
#include "binding/tensor/habits.h"
#include "binding/workers/snapshot.h"
#include "binding/workers/workers.h"
#include "core/embedded.h"
#include "dist/world.h"
#include "neap/neap.h"

extern const neap_embedded_file neap_lua_files[];

// The parts that only scripts call export nothing else, and so have no headers.
neap_opener neap_open_settings, neap_open_system, neap_open_parameters, neap_open_profile, neap_open_dist,
    neap_open_foreign, neap_open_failures, neap_open_stepping, neap_open_callbacks, neap_open_transforms,
    neap_open_memory, neap_open_inspection, neap_open_survey, neap_open_functions, neap_open_fields,
    neap_open_operators, neap_open_lists, neap_open_tensor_files, neap_open_image, neap_open_readers,
    neap_open_events, neap_open_folders, neap_open_trace, neap_open_onnx, neap_open_origins,
    neap_open_whole_files;

// From the bottom up: the root of src/binding, and then autograd/, memory/, tensor/, io/, workers/ and
// compile/.
static neap_opener *const openers[] = {
    neap_open_modes,        neap_open_handles,     neap_open_arguments,  neap_open_settings,
    neap_open_random,       neap_open_system,      neap_open_parameters, neap_open_profile,
    neap_open_origins,      neap_open_dist,        neap_open_foreign,    neap_open_failures,
    neap_open_stepping,     neap_open_closures,    neap_open_callbacks,  neap_open_transforms,
    neap_open_observers,    neap_open_collector,   neap_open_pacer,      neap_open_memory,
    neap_open_inspection,   neap_open_survey,      neap_open_habits,     neap_open_functions,
    neap_open_fields,       neap_open_operators,   neap_open_lists,      neap_open_json,
    neap_open_tensor_files, neap_open_image,       neap_open_readers,    neap_open_events,
    neap_open_folders,      neap_open_whole_files, neap_open_trace,      neap_open_onnx,
    neap_open_snapshots,    neap_open_workers,     neap_open_reach,      neap_open_compiled};

static const char private_table_key, modules_key[] = "neap.modules";

// source_of(path) is the text of one of the library's Lua files, whose annotations neap.help reads.
static int source_of(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  const neap_embedded_file *file = neap_lua_files;
  while (file->name && strcmp(file->name, path) != 0) file++;
  lua_pushlstring(L, file->text, file->length);
  return 1;
}

// call_without_yields(fn, ...) returns the first result.
static int call_without_yields(lua_State *L) {
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

// Lua finalizes this after every handle that it finalizes at all; those made while it closes are left to us.
static int close_state(lua_State *L) {
  neap_state *state = lua_touserdata(L, 1);
  if (state->is_closed) return 0;
  state->is_closed = true;
  neap_world_disclaim(&state->context);
  neap_close_compiled(state);
  neap_close_workers(state);
  neap_close_handles(state);
  neap_close_modes(state);
  neap_scope_release(&state->context, 0);
  neap_context_close(&state->context);
  return 0;
}

static int open_core(lua_State *L) {
  lua_settop(L, 0);
  for (int table = NEAP_CORE_TABLE; table <= NEAP_PRIVATE_TABLE; table++) lua_newtable(L);
  lua_pushvalue(L, NEAP_INTERNAL_TABLE);
  lua_setfield(L, NEAP_CORE_TABLE, "internal");
  lua_pushvalue(L, NEAP_METHOD_TABLE);
  lua_setfield(L, NEAP_INTERNAL_TABLE, "methods");
  lua_pushliteral(L, NEAP_VERSION);
  lua_setfield(L, NEAP_CORE_TABLE, "version");

  neap_state *state = neap_state_new(L, &neap_cpu_backend, NEAP_GPU_BACKEND, close_state);
  state->preload = neap_preload;
  for (size_t i = 0; i < sizeof openers / sizeof *openers; i++) openers[i](L, state);
  lua_pushcfunction(L, source_of);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "source_of");
  lua_pushcfunction(L, call_without_yields);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "call_without_yields");
  luaL_getsubtable(L, LUA_REGISTRYINDEX, modules_key);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "modules");
  lua_rawsetp(L, LUA_REGISTRYINDEX, &private_table_key);
  neap_publish_state(L, state);
  lua_settop(L, NEAP_CORE_TABLE);
  return 1;
}

// A second state in one Lua universe would give two kinds of tensor, so a reload returns the first.
static int load_core(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, neap_lua_files) == LUA_TTABLE) return 1;
  lua_pushcfunction(L, open_core);
  lua_call(L, 0, 1);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, neap_lua_files);
  return 1;
}

static const luaL_Reg native_modules[] = {
    {"neap.native", load_core}, {"neap.nn.native", neap_open_module}, {NULL, NULL}};

static bool is_module(const neap_embedded_file *file) {
  return strncmp(file->name, "neap/", strlen("neap/")) == 0; // the others are annotations, which never run
}

// "neap/nn/init.lua" is the module "neap.nn".
static bool holds_module(const char *path, const char *name) {
  for (; *name; name++, path++)
    if (*path != (*name == '.' ? '/' : *name)) return false;
  return strcmp(path, ".lua") == 0 || strcmp(path, "/init.lua") == 0;
}

static void push_module_name(lua_State *L, const char *path) {
  const char *last = strrchr(path, '/');
  size_t length =
      last && strcmp(last, "/init.lua") == 0 ? (size_t)(last - path) : strlen(path) - strlen(".lua");
  luaL_gsub(L, lua_pushlstring(L, path, length), "/", ".");
  lua_remove(L, -2);
}

// Pushes what it returns.
static void run_module(lua_State *L, const char *name) {
  for (const luaL_Reg *native = native_modules; native->name; native++) {
    if (strcmp(native->name, name) != 0) continue;
    lua_pushcfunction(L, native->func);
    lua_call(L, 0, 1);
    return;
  }
  const neap_embedded_file *file = neap_lua_files;
  while (file->name && !(holds_module(file->name, name) && is_module(file))) file++;
  if (!file->name) luaL_error(L, "neap has no module '%s'", name);
  const char *chunk_name = lua_pushfstring(L, NEAP_LIBRARY_CHUNK "%s", file->name);
  if (luaL_loadbufferx(L, file->text, file->length, chunk_name, "t") != LUA_OK) lua_error(L);
  lua_remove(L, -2);
  neap_push_standard(L);
  lua_setupvalue(L, -2, 1);
  neap_back_string_methods(L);
  lua_pushcfunction(L, load_core);
  lua_call(L, 0, 0);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &private_table_key);
  lua_call(L, 1, 1);
}

// The library's own `require`. Its list of modules is its own too, which scripts can neither read nor empty.
static int require_module(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, modules_key);
  if (lua_getfield(L, -1, name) != LUA_TNIL) return 1;
  lua_pop(L, 1);
  run_module(L, name);
  if (lua_isnil(L, -1)) lua_pop(L, 1), lua_pushboolean(L, true);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, name);
  return 1;
}

// The inner modules can do all that the debug library can. Scripts that lack it get only the members of
// `neap`, and the two prompts, which make checks of their own.
static int load_for_script(lua_State *L) {
  const char *name = lua_tostring(L, lua_upvalueindex(1));
  bool is_prompt = strcmp(name, "neap.repl") == 0 || strcmp(name, "neap.console") == 0;
  if (is_prompt || neap_scripts_have(L, "debug", "getupvalue")) {
    neap_require(L, name);
    return 1;
  }
  neap_require(L, "neap");
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    lua_pushlstring(L, dot + 1, strcspn(dot + 1, "."));
    if (!lua_istable(L, -2) || lua_rawget(L, -2) == LUA_TNIL)
      return luaL_error(
          L, "module '%s' is internal, and needs the debug library, which this program withholds", name);
  }
  return 1;
}

// The name is on the top of the stack, and the table of loaders below it.
static void add_loader(lua_State *L) {
  lua_pushvalue(L, -1);
  lua_pushcclosure(L, load_for_script, 1);
  lua_rawset(L, -3);
}

void neap_preload(lua_State *L) {
  neap_check_lua(L);
  neap_open_standard(L, require_module);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  for (const luaL_Reg *native = native_modules; native->name; native++) {
    lua_pushstring(L, native->name);
    add_loader(L);
  }
  for (const neap_embedded_file *file = neap_lua_files; file->name; file++) {
    if (!is_module(file)) continue;
    push_module_name(L, file->name);
    add_loader(L);
  }
  lua_pop(L, 1);
}

int luaopen_neap(lua_State *L) {
  neap_preload(L);
  neap_require(L, "neap");
  return 1;
}

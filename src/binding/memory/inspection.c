// The engine's objects as the memory report reads them. Tensors, nodes and storages appear as light
// userdata, which are good only while the collector is stopped.
#include <stdlib.h>

#include "binding/autograd/closures.h"
#include "binding/memory/observers.h"
#include "binding/standard.h"
#include "core/spares.h"
#include "graph/history.h"

static void push_address(lua_State *L, void *address) {
  if (address)
    lua_pushlightuserdata(L, address);
  else
    lua_pushnil(L);
}

static void push_site(lua_State *L, neap_site site) {
  lua_pushstring(L, neap_site_format(&neap_upvalue_state(L)->context.sites, site).text);
}

// tensor_of(value) is nil unless that is a live handle.
static int tensor_of(lua_State *L) {
  const neap_handle *handle = neap_to_handle(L, neap_upvalue_state(L), 1);
  push_address(L, handle ? handle->tensor : NULL);
  return 1;
}

// tensor_parts(tensor) returns its storage, the bytes of it that it shows, its node, its .grad, its base,
// and whether the node is a leaf's.
static int tensor_parts(lua_State *L) {
  const neap_tensor *tensor = lua_touserdata(L, 1);
  int64_t count = neap_numel(&tensor->array), span = neap_array_span(&tensor->array);
  lua_pushlightuserdata(L, neap_backing(tensor->array.storage));
  lua_pushinteger(L, (count < span ? count : span) * (int64_t)neap_dtype_size(tensor->array.dtype));
  push_address(L, tensor->edge.node);
  push_address(L, tensor->grad);
  push_address(L, tensor->base);
  lua_pushboolean(L, tensor->edge.node && neap_is_leaf_node(tensor->edge.node));
  return 6;
}

// storage_parts(storage) returns its bytes, its site, its device, its converted copy and whether that is
// wide.
static int storage_parts(lua_State *L) {
  const neap_storage *storage = lua_touserdata(L, 1);
  lua_pushinteger(L, (lua_Integer)storage->bytes);
  push_site(L, storage->owner->context == &neap_upvalue_state(L)->context ? storage->made_at
                                                                          : NEAP_UNKNOWN_SITE);
  lua_pushstring(L, storage->owner->name);
  push_address(L, storage->converted);
  lua_pushboolean(L, storage->converted_to == NEAP_FLOAT32);
  return 5;
}

static void append(lua_State *L, int list) { lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1); }

static void clear_list(lua_State *L, int list) {
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, list); i > 0; i--) {
    lua_pushnil(L);
    lua_rawseti(L, list, i);
  }
}

// node_parts(node, inputs, storages, closures) refills the three lists, and returns the node's site and name.
// Each closure takes three places: its function, its role and its site.
static int node_parts(lua_State *L) {
  static const char *const roles[] = {"hook", "custom function", "checkpoint"};
  enum { INPUTS = 2, STORAGES, CLOSURES, FUNCTIONS };
  const neap_node *node = lua_touserdata(L, 1);
  for (int list = INPUTS; list <= CLOSURES; list++) clear_list(L, list);
  lua_settop(L, CLOSURES);
  neap_push_closure_table(L, neap_upvalue_state(L));
  for (int i = 0; i < node->argument_count + node->output_count; i++) {
    push_address(L, node->slots[i].edge.node);
    append(L, INPUTS);
    push_address(L, node->slots[i].storage ? neap_backing(node->slots[i].storage) : NULL);
    append(L, STORAGES);
  }
  for (const neap_attachment *item = node->attachments; item; item = item->next) {
    for (int i = 0; i < NEAP_MAX_DEVICES && item->closure->checksums[i]; i++) {
      push_address(L, item->closure->checksums[i]);
      append(L, STORAGES);
    }
    if (lua_rawgeti(L, FUNCTIONS, ((const neap_lua_closure *)item->closure)->key) == LUA_TNIL) {
      lua_pop(L, 1);
      continue;
    }
    append(L, CLOSURES);
    lua_pushstring(L, roles[item->role]);
    append(L, CLOSURES);
    push_site(L, item->closure->site);
    append(L, CLOSURES);
  }
  push_site(L, node->site);
  lua_pushstring(L, neap_node_name(node));
  return 2;
}

// node_outputs(node) returns words for each output, such as "float32 2x3", and a leaf's tensor if it lives.
static int node_outputs(lua_State *L) {
  neap_node *node = lua_touserdata(L, 1);
  lua_createtable(L, node->output_count, 0);
  for (int output = 0; output < node->output_count; output++) {
    const neap_slot *slot = neap_output_slot((neap_edge){node, output});
    lua_pushfstring(L, "%s %s", neap_dtype_name(slot->dtype),
                    neap_format_sizes(slot->ndim, slot->geometry).text);
    lua_rawseti(L, -2, output + 1);
  }
  push_address(L, neap_is_leaf_node(node) ? neap_output_slot((neap_edge){node, 0})->sink : NULL);
  return 2;
}

// lines() maps each site to its live { bytes, storages, nodes }, garbage included. The counting comes before
// anything else is allocated, so the collector may be running.
static int lines(lua_State *L) {
  typedef struct total {
    size_t bytes, storages, nodes;
  } total;
  neap_context *context = &neap_upvalue_state(L)->context;
  uint32_t count = context->sites.count;
  total *totals = lua_newuserdatauv(L, count * sizeof *totals, 0);
  for (uint32_t site = 0; site < count; site++)
    totals[site] = (total){.nodes = context->sites.entries[site].nodes};
  for (int slot = 0; slot < NEAP_MAX_DEVICES; slot++) {
    neap_device *device = context->devices[slot];
    if (!device) continue;
    pthread_mutex_lock(&device->lock);
    for (const neap_storage *storage = device->storages; storage; storage = storage->next) {
      if (storage->proxy) continue;
      total *sum = &totals[storage->made_at < count ? storage->made_at : NEAP_UNKNOWN_SITE];
      sum->bytes += storage->bytes;
      sum->storages++;
    }
    pthread_mutex_unlock(&device->lock);
  }
  lua_newtable(L);
  for (uint32_t site = 0; site < count; site++) {
    if (!totals[site].storages && !totals[site].nodes) continue;
    luaL_getsubtable(L, -1, neap_site_format(&context->sites, site).text);
    neap_add_to_field(L, "bytes", totals[site].bytes);
    neap_add_to_field(L, "storages", totals[site].storages);
    neap_add_to_field(L, "nodes", totals[site].nodes);
    lua_pop(L, 1);
  }
  return 1;
}

static void add_cache(lua_State *L, const char *device, neap_cache_info cache, size_t bytes) {
  lua_newtable(L);
  neap_set_string(L, "name", cache.name);
  neap_set_string(L, "device", device);
  neap_add_to_field(L, cache.max_entries ? "entries" : "bytes", cache.max_entries ? cache.entries : bytes);
  if (cache.max_entries) neap_add_to_field(L, "max_entries", cache.max_entries);
  append(L, lua_absindex(L, -2));
}

static int caches(lua_State *L) {
  const neap_context *context = &neap_upvalue_state(L)->context;
  lua_newtable(L);
  for (int slot = 0; slot < NEAP_MAX_DEVICES; slot++) {
    neap_device *device = context->devices[slot];
    if (!device) continue;
    neap_cache_info own[NEAP_MAX_CACHES];
    add_cache(L, device->name, (neap_cache_info){.name = "free blocks"},
              neap_device_stats(device).cached_bytes);
    for (int i = 0, count = device->backend->describe_caches(device, own); i < count; i++)
      add_cache(L, device->name, own[i], 0);
  }
  if (context->pinned)
    add_cache(L, "cpu", (neap_cache_info){.name = "free pinned blocks"},
              neap_device_stats(context->pinned).cached_bytes);
  add_cache(L, "cpu",
            (neap_cache_info){"spare records", neap_count_spares(context),
                              (size_t)NEAP_SPARE_CLASSES * NEAP_SPARES_PER_CLASS},
            0);
  add_cache(L, "cpu", (neap_cache_info){"script lines", context->sites.count, NEAP_MAX_SITES}, 0);
  return 1;
}

// counters() returns the steps so far, the live tensors plus nodes, and the passes that recorded gradients.
static int counters(lua_State *L) {
  const neap_state *state = neap_upvalue_state(L);
  lua_pushinteger(L, (lua_Integer)state->observers->steps);
  lua_pushinteger(L, (lua_Integer)state->context.live_tensors + (lua_Integer)state->context.live_nodes);
  lua_pushinteger(L, (lua_Integer)state->observers->recordings);
  return 3;
}

// running_site() is the script's line.
static int running_site(lua_State *L) {
  push_site(L, neap_running_site(L, neap_upvalue_state(L)));
  return 1;
}

// hooks_alike(tensor) counts its hooks that the running line has registered.
static int hooks_alike(lua_State *L) {
  const neap_tensor *tensor = lua_touserdata(L, 1);
  const neap_node *node = tensor ? tensor->edge.node : NULL;
  neap_site site = neap_running_site(L, neap_upvalue_state(L));
  lua_Integer count = 0;
  for (const neap_attachment *item = node ? node->attachments : NULL; item; item = item->next)
    count += item->role == NEAP_HOOK && item->closure->site == site;
  lua_pushinteger(L, count);
  return 1;
}

// body_of(coroutine) is the function of one that has not started, which the debug library cannot reach.
static int body_of(lua_State *L) {
  lua_State *thread = lua_tothread(L, 1);
  lua_Debug frame;
  if (lua_getstack(thread, 0, &frame) || lua_gettop(thread) == 0 || !lua_checkstack(thread, 1)) return 0;
  lua_pushvalue(thread, 1);
  lua_xmove(thread, L, 1);
  return 1;
}

// address_of(value) tells apart long strings that are equal.
static int address_of(lua_State *L) {
  push_address(L, (void *)lua_topointer(L, 1));
  return 1;
}

static int closure_table(lua_State *L) {
  neap_push_closure_table(L, neap_upvalue_state(L));
  return 1;
}

void neap_open_inspection(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"tensor_of", tensor_of}, {"tensor_parts", tensor_parts},
                                    {"storage_parts", storage_parts}, {"node_parts", node_parts},
                                    {"node_outputs", node_outputs}, {"lines", lines}, {"caches", caches},
                                    {"counters", counters}, {"running_site", running_site},
                                    {"hooks_alike", hooks_alike}, {"address_of", address_of},
                                    {"body_of", body_of}, {"closure_table", closure_table}));
  neap_push_standard(L);
  lua_getfield(L, -1, "debug");
  lua_setfield(L, NEAP_PRIVATE_TABLE, "debug");
  lua_pop(L, 1);
  lua_pushliteral(L, NEAP_LIBRARY_CHUNK);
  lua_setfield(L, NEAP_PRIVATE_TABLE, "library_chunk");
}

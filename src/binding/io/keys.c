#include "binding/io/keys.h"

#include <math.h>
#include <string.h>

enum { MAX_COLLISIONS = 100000000, FEW_SLOTS = 16 };

static uint64_t hash_of_number(lua_State *L, int index) {
  int is_whole, exponent;
  lua_Integer whole = lua_tointegerx(L, index, &is_whole);
  if (is_whole) return (uint64_t)whole;
  double digits = frexp(lua_tonumber(L, index), &exponent) * 0x1p31;
  uint32_t hash = isfinite(digits) ? (uint32_t)exponent + (uint32_t)(int64_t)digits : 0;
  return hash <= INT32_MAX ? hash : ~hash;
}

static int64_t count_collisions(lua_State *L, int list, int count) {
  size_t slots = 1;
  int64_t collisions = 0;
  while (slots < (size_t)count) slots *= 2;
  if (slots <= FEW_SLOTS) return 0;
  uint32_t *chains = memset(lua_newuserdatauv(L, slots * sizeof *chains, 0), 0, slots * sizeof *chains);
  for (int i = 1; i <= count; i++) {
    if (lua_rawgeti(L, list, i) == LUA_TNUMBER) collisions += chains[hash_of_number(L, -1) % (slots - 1)]++;
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return collisions;
}

void neap_push_table_for_keys(lua_State *L, int list, int64_t *collisions) {
  int count = (int)lua_rawlen(L, list);
  *collisions += count_collisions(L, lua_absindex(L, list), count);
  if (*collisions > MAX_COLLISIONS) {
    lua_pushfstring(L, "its numeric keys are past the limit of %d collisions in Lua's tables",
                    MAX_COLLISIONS);
    lua_error(L);
  }
  lua_createtable(L, 0, count);
}

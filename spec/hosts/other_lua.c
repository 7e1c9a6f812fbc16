// A host of any Lua, so it includes none of Lua's headers: other_lua LIBLUA LIBNEAP.
// It enters neap in each way, and prints what it is told.
#include <dlfcn.h>
#include <stdio.h>

#define CALL(type, name, ...) ((type)dlsym(RTLD_DEFAULT, name))(__VA_ARGS__)

static int preload(void *L) {
  CALL(void (*)(void *), "neap_preload", L);
  return 0;
}

static void call_and_print(void *L) {
  if (dlsym(RTLD_DEFAULT, "lua_pcallk"))
    CALL(int (*)(void *, int, int, int, long, void *), "lua_pcallk", L, 0, 1, 0, 0, NULL);
  else
    CALL(int (*)(void *, int, int, int), "lua_pcall", L, 0, 1, 0);
  const char *text = CALL(const char *(*)(void *, int, size_t *), "lua_tolstring", L, -1, NULL);
  puts(text ? text : "accepted");
}

int main(int count, char **words) {
  if (count != 3 || !dlopen(words[1], RTLD_NOW | RTLD_GLOBAL)) return 77;
  void *L = CALL(void *(*)(void), "luaL_newstate", );
  if (dlsym(RTLD_DEFAULT, "luaL_openlibs"))
    CALL(void (*)(void *), "luaL_openlibs", L);
  else
    CALL(void (*)(void *, int, int), "luaL_openselectedlibs", L, ~0, 0);
  CALL(int (*)(void *, const char *), "luaL_loadstring", L, "require 'neap'");
  call_and_print(L);

  if (!dlopen(words[2], RTLD_NOW | RTLD_GLOBAL)) return puts(dlerror()), 1;
  void *loaders[] = {dlsym(RTLD_DEFAULT, "luaopen_neap"), (void *)preload};
  for (int i = 0; i < 2; i++) {
    CALL(void (*)(void *, void *, int), "lua_pushcclosure", L, loaders[i], 0);
    call_and_print(L);
  }
  puts(CALL(int (*)(void *), "neap_collect", L) ? CALL(const char *(*)(void), "neap_last_error", )
                                                : "accepted");
  CALL(void (*)(void *), "lua_close", L);
  return 0;
}

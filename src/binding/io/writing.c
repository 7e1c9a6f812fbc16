// Saving what the library's Lua has made.
#include <errno.h>
#include <string.h>

#include "binding/call.h"
#include "io/file.h"

typedef struct contents {
  const char *bytes;
  size_t size;
} contents;

static bool write_contents(neap_context *context, FILE *file, const void *data) {
  const contents *self = data;
  return fwrite(self->bytes, 1, self->size, file) == self->size || neap_fail(context, "%s", strerror(errno));
}

// replace_file(caller, path, bytes) writes the file whole or not at all.
static int replace_file(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const char *caller = luaL_checkstring(L, 1), *path = luaL_checkstring(L, 2);
  contents self;
  self.bytes = luaL_checklstring(L, 3, &self.size);
  size_t scope = neap_enter(L, state);
  neap_replace_file(&state->context, path, write_contents, &self);
  return neap_leave(L, state, scope, caller, 0);
}

void neap_open_writing(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL, NEAP_FUNCTIONS({"replace_file", replace_file}));
}

// Whole files as strings, for the library's own Lua.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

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

enum { MAX_FILE = 4 << 20 };

// When neap loaded, and what relative paths meant then.
typedef struct outset {
  struct timespec time;
  struct stat folder;
} outset;

static const char outset_key;

typedef struct reading {
  const outset *outset;
  char *bytes;
  size_t size;
} reading;

// The time of its last change of status also tells of a file that was moved into its place.
static bool read_if_unchanged(neap_context *context, FILE *file, int64_t size, void *data) {
  reading *self = data;
  if (size > MAX_FILE) return neap_fail(context, "it is too long");
  self->bytes = malloc((size_t)size + 1);
  if (!self->bytes) return neap_fail_out_of_memory(context);
  self->size = fread(self->bytes, 1, (size_t)size, file);
  struct stat status;
  struct timespec start = self->outset->time;
  bool is_older = fstat(fileno(file), &status) == 0 &&
                  (status.st_ctim.tv_sec != start.tv_sec ? status.st_ctim.tv_sec < start.tv_sec
                                                         : status.st_ctim.tv_nsec <= start.tv_nsec);
  return is_older || neap_fail(context, "it has changed");
}

static int push_text(lua_State *L) {
  const reading *self = lua_touserdata(L, 1);
  lua_pushlstring(L, self->bytes, self->size);
  return 1;
}

// read_unchanged(path) is the text of a file that is as it was when neap loaded. It raises for any other.
static int read_unchanged(lua_State *L) {
  neap_state *state = neap_upvalue_state(L);
  const char *path = luaL_checkstring(L, 1);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &outset_key);
  reading self = {.outset = lua_touserdata(L, -1)};
  size_t scope = neap_enter(L, state);
  struct stat folder;
  if (path[0] != '/' && (stat(".", &folder) != 0 || folder.st_dev != self.outset->folder.st_dev ||
                         folder.st_ino != self.outset->folder.st_ino))
    neap_fail(&state->context, "the working folder has changed");
  else if (neap_read_file(&state->context, path, read_if_unchanged, &self))
    neap_protected(state, push_text, &self);
  free(self.bytes);
  return neap_leave(L, state, scope, "read_unchanged", 1);
}

void neap_open_whole_files(lua_State *L, neap_state *state) {
  outset *self = lua_newuserdatauv(L, sizeof *self, 0);
  clock_gettime(CLOCK_REALTIME, &self->time);
  if (stat(".", &self->folder) != 0) self->folder = (struct stat){0};
  lua_rawsetp(L, LUA_REGISTRYINDEX, &outset_key);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"replace_file", replace_file}, {"read_unchanged", read_unchanged}));
}

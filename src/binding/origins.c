#include "binding/origins.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KEPT = 1024, MAX_SEARCHED = 100000 }; // bytes

// A piece of what Lua calls the chunk's source: all of a name, or one line of a string of code.
typedef struct origin {
  char *text;
  size_t offset, length;
  bool is_whole, is_doubtful;
} origin;

typedef struct neap_origins {
  origin *by_site;
  size_t capacity;
} neap_origins;

static const char origins_key;

static bool is_break(char character) { return character == '\n' || character == '\r'; }

static bool is_name(const char *source) { return source[0] == '@' || source[0] == '='; }

// Lines are counted as Lua counts them.
static origin find_piece(const lua_Debug *frame) {
  const char *source = frame->source;
  size_t size = frame->srclen < MAX_SEARCHED ? frame->srclen : MAX_SEARCHED, start = 0;
  if (is_name(source)) return (origin){.length = size, .is_whole = true, .is_doubtful = size > MAX_KEPT};
  for (int line = 1; line < frame->currentline && start < size; start++) {
    if (!is_break(source[start])) continue;
    line++;
    if (start + 1 < size && is_break(source[start + 1]) && source[start + 1] != source[start]) start++;
  }
  size_t end = start;
  while (end < frame->srclen && end - start < MAX_KEPT && !is_break(source[end])) end++;
  if (memchr(source, '\n', size) == NULL && memchr(source, '\r', size) == NULL && size <= MAX_KEPT)
    return (origin){.length = size, .is_whole = true};
  return (origin){.offset = start, .length = end - start, .is_doubtful = start >= size};
}

static bool has_text_at(const origin *known, const lua_Debug *frame, size_t offset) {
  size_t end = offset + known->length;
  return end <= frame->srclen && memcmp(frame->source + offset, known->text, known->length) == 0 &&
         (end == frame->srclen || is_break(frame->source[end]) || known->length == MAX_KEPT);
}

void neap_note_origin(neap_state *state, const lua_Debug *frame) {
  neap_origins *self = state->origins;
  neap_sites *sites = &state->context.sites;
  neap_site site = neap_site_intern(sites, frame->short_src, frame->currentline, NEAP_UNKNOWN_SITE);
  if (site == NEAP_UNKNOWN_SITE) return;
  if (site >= self->capacity) {
    origin *grown = realloc(self->by_site, sites->capacity * sizeof *grown);
    if (!grown) return;
    memset(grown + self->capacity, 0, (sites->capacity - self->capacity) * sizeof *grown);
    self->by_site = grown, self->capacity = sites->capacity;
  }
  origin *known = &self->by_site[site];
  if (known->is_doubtful || (known->text && has_text_at(known, frame, known->offset))) return;
  origin piece = find_piece(frame);
  if (known->text) { // another chunk has the same short name
    known->is_doubtful = piece.is_doubtful || !has_text_at(known, frame, piece.offset);
    known->offset = piece.offset;
    return;
  }
  piece.text = piece.is_doubtful ? NULL : malloc(piece.length + 1);
  if (piece.text)
    memcpy(piece.text, frame->source + piece.offset, piece.length), piece.text[piece.length] = 0;
  piece.is_doubtful = !piece.text;
  *known = piece;
}

static neap_origins *origins_of(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &origins_key);
  neap_origins *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return self;
}

// keep_origins()
static int keep_origins(lua_State *L) {
  neap_upvalue_state(L)->origins = origins_of(L);
  return 0;
}

// origin_of(site) returns its chunk's name and its line's number; or nil, the number and the line's text; or
// nothing.
static int origin_of(lua_State *L) {
  const neap_state *state = neap_upvalue_state(L);
  const char *wanted = luaL_checkstring(L, 1);
  const neap_sites *sites = &state->context.sites;
  for (neap_site site = 1; state->origins && site < state->origins->capacity; site++) {
    origin known = state->origins->by_site[site];
    if (!known.text || known.is_doubtful || strcmp(neap_site_format(sites, site).text, wanted) != 0) continue;
    // A source of one line may be a name that `load` was given.
    bool is_code = !known.is_whole || (!is_name(known.text) &&
                                       luaL_loadbufferx(L, known.text, known.length, "=", "t") == LUA_OK);
    lua_pushstring(L, is_code ? NULL : known.text);
    lua_pushinteger(L, sites->entries[site].line);
    lua_pushlstring(L, known.text, is_code ? known.length : 0);
    return 3;
  }
  return 0;
}

static int free_origins(lua_State *L) {
  neap_origins *self = lua_touserdata(L, 1);
  neap_state *state = neap_find_state(L);
  if (state) state->origins = NULL;
  for (size_t site = 0; site < self->capacity; site++) free(self->by_site[site].text);
  free(self->by_site);
  self->by_site = NULL, self->capacity = 0;
  return 0;
}

void neap_open_origins(lua_State *L, neap_state *state) {
  neap_origins *self = neap_new_record(L, sizeof *self, free_origins);
  lua_pushlightuserdata(L, self);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &origins_key);
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"keep_origins", keep_origins}, {"origin_of", origin_of}));
}

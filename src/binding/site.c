#include "binding/site.h"

#include <stdarg.h>
#include <stdio.h>

#include "binding/origins.h"

neap_site neap_script_site(lua_State *L, neap_state *state, int level, int callers) {
  enum { MAX_LEVELS = 200 };
  lua_Debug frame;
  for (; level < MAX_LEVELS && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sl", &frame);
    if (frame.what[0] == 'C' || neap_is_library(&frame)) continue;
    if (state->origins) neap_note_origin(state, &frame);
    return neap_site_intern(&state->context.sites, frame.short_src, frame.currentline,
                            callers > 0 ? neap_script_site(L, state, level + 1, callers - 1)
                                        : NEAP_UNKNOWN_SITE);
  }
  return NEAP_UNKNOWN_SITE;
}

// The bytes of the character that starts the text, or 0 if it would command a terminal or is not UTF-8.
static size_t printable_length(const unsigned char *text) {
  unsigned char first = text[0];
  if (first < 0x80) return (first >= ' ' && first != 0x7f) || first == '\n' || first == '\t';
  unsigned char least = first == 0xc2 || first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  unsigned char most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  if (first < 0xc2 || first > 0xf4 || text[1] < least || text[1] > most) return 0;
  size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  for (size_t i = 2; i < length; i++)
    if ((text[i] & 0xc0) != 0x80) return 0;
  return length;
}

// Messages quote what is in files, and the names of files, which may be any bytes.
static void add_printable(luaL_Buffer *message, const char *text) {
  while (*text) {
    size_t length = printable_length((const unsigned char *)text);
    char escape[sizeof "\\xFF"];
    if (length == 0) snprintf(escape, sizeof escape, "\\x%02X", (unsigned char)*text);
    luaL_addlstring(message, length ? text : escape, length ? length : sizeof escape - 1);
    text += length ? length : 1;
  }
}

int neap_raise_at(lua_State *L, neap_state *state, neap_site site, const char *format, ...) {
  char text[NEAP_ERROR_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  luaL_Buffer message;
  luaL_buffinit(L, &message);
  if (site != NEAP_UNKNOWN_SITE) {
    luaL_addstring(&message, neap_site_format(&state->context.sites, site).text);
    luaL_addstring(&message, ": ");
  }
  add_printable(&message, text);
  luaL_pushresult(&message);
  return lua_error(L);
}

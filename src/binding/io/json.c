// The native half of neap.io.read_json: Jansson parses, and its values become Lua's.
#include "binding/io/json.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "binding/call.h"
#include "io/file.h"

enum { MAX_JSON_MIB = 64 };

// Jansson refuses an integer past 64 bits, which tokenizers' settings and unsigned hashes hold. It is written
// as a real if float64 holds it exactly, and otherwise as a string. `out` may trail `number` in one buffer.
static char *copy_number(char *out, const char *number, size_t length) {
  char exact[DBL_MAX_10_EXP + 3], *end;
  errno = 0;
  bool is_wide =
      strtoll(number, &end, 10) && errno == ERANGE && end == number + length && number[*number == '-'] != '0';
  bool is_real = is_wide && (size_t)snprintf(exact, sizeof exact, "%.0f", strtod(number, NULL)) == length &&
                 memcmp(exact, number, length) == 0;
  if (is_wide && !is_real) *out++ = '"';
  out = (char *)memmove(out, number, length) + length;
  if (is_real) return mempcpy(out, ".0", 2);
  if (is_wide) *out++ = '"';
  return out;
}

// Returns the end of the copy. There is a zero at `end`.
static char *respell_wide_integers(char *out, const char *in, const char *end) {
  for (bool is_quoted = false; in < end;) {
    size_t length =
        !is_quoted && (*in == '-' || (*in >= '0' && *in <= '9')) ? strspn(in, "0123456789+-.eE") : 0;
    if (length) {
      out = copy_number(out, in, length);
      in += length;
      continue;
    }
    if (*in == '"') is_quoted = !is_quoted;
    if (*in == '\\' && in + 1 < end) *out++ = *in++;
    *out++ = *in++;
  }
  return out;
}

typedef struct document {
  bool is_exact; // refuses a repeated key, and keeps nulls
  json_t *root;
} document;

static bool parse_json(neap_context *context, FILE *file, int64_t size, void *data) {
  document *result = data;
  if (size > MAX_JSON_MIB << 20) return neap_fail(context, "it is past the limit of %d MiB", MAX_JSON_MIB);
  size_t growth = (size_t)size / 8 + 2; // 2 bytes for an integer of at least 19
  char *buffer = neap_allocate(context, growth + (size_t)size + 1);
  if (!buffer) return false;
  char *text = buffer + growth, *end = text + fread(text, 1, (size_t)size, file);
  *end = '\0';
  if (ferror(file)) neap_fail(context, "%s", strerror(errno));
  if (strncmp(text, "\xEF\xBB\xBF", 3) == 0) text += 3;
  end = respell_wide_integers(buffer, text, end);
  json_error_t error = {0};
  size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | (result->is_exact ? JSON_REJECT_DUPLICATES : 0);
  json_t *value = context->failed ? NULL : json_loadb(buffer, (size_t)(end - buffer), flags, &error);
  free(buffer);
  result->root = value;
  if (value) return true;
  if (json_error_code(&error) == json_error_duplicate_key)
    return neap_fail(context, "line %d has a %s", error.line, error.text);
  if (json_error_code(&error) == json_error_stack_overflow)
    return neap_fail(context, "it is past the limit of %d levels of nesting", JSON_PARSER_MAX_DEPTH);
  return neap_fail(context, "it is not JSON in UTF-8: line %d, column %d: %s", error.line, error.column,
                   error.text);
}

// Jansson limits the depth.
void neap_push_json(lua_State *L, json_t *value, bool is_exact) {
  luaL_checkstack(L, 3, "the JSON is nested too deeply");
  if (json_is_object(value)) {
    lua_createtable(L, 0, (int)json_object_size(value));
    for (void *item = json_object_iter(value); item; item = json_object_iter_next(value, item)) {
      if (!is_exact && json_is_null(json_object_iter_value(item))) continue;
      neap_push_json(L, json_object_iter_value(item), is_exact);
      lua_setfield(L, -2, json_object_iter_key(item));
    }
  } else if (json_is_array(value)) {
    lua_createtable(L, (int)json_array_size(value), 0);
    for (size_t i = 0; i < json_array_size(value); i++) {
      neap_push_json(L, json_array_get(value, i), is_exact);
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  } else if (json_is_string(value)) {
    lua_pushlstring(L, json_string_value(value), json_string_length(value));
  } else if (json_is_integer(value)) {
    lua_pushinteger(L, json_integer_value(value));
  } else if (json_is_real(value)) {
    double number = json_real_value(value);
    if (!is_exact && fabs(number) < 0x1p53 && number == floor(number))
      lua_pushinteger(L, (lua_Integer)number);
    else
      lua_pushnumber(L, number);
  } else if (is_exact && json_is_null(value)) {
    lua_pushlightuserdata(L, NULL);
  } else {
    lua_pushboolean(L, json_is_true(value));
  }
}

static int push_document(lua_State *L) {
  const document *parsed = lua_touserdata(L, 1);
  neap_push_json(L, parsed->root, parsed->is_exact);
  return 1;
}

static int read_document(lua_State *L, const char *caller, bool is_exact) {
  neap_state *state = neap_upvalue_state(L);
  const char *path = luaL_checkstring(L, 1);
  size_t scope = neap_enter(L, state);
  document parsed = {is_exact, NULL};
  if (neap_read_file(&state->context, path, parse_json, &parsed))
    neap_protected(state, push_document, &parsed);
  json_decref(parsed.root);
  return neap_leave(L, state, scope, caller, 1);
}

static int read_json(lua_State *L) { return read_document(L, "read_json", false); }

// For the index of a sharded checkpoint.
static int read_exact_json(lua_State *L) { return read_document(L, "load", true); }

void neap_open_json(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_INTERNAL_TABLE, NULL, NEAP_FUNCTIONS({"read_json", read_json}));
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL,
                     NEAP_FUNCTIONS({"read_exact_json", read_exact_json}));
}

// .npy: a signature, a version, the header's length, a Python dict of three keys, and then the array's bytes.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"

#define SIGNATURE "\x93NUMPY"
enum { SIGNATURE_BYTES = 6, MAX_HEADER_BYTES = 10000, ALIGNMENT = 64 }; // the limit is NumPy's own

static bool take(const char **cursor, const char *token) {
  *cursor += strspn(*cursor, " \t\r\n");
  if (strncmp(*cursor, token, strlen(token)) != 0) return false;
  *cursor += strlen(token);
  return true;
}

typedef struct word {
  char text[32];
} word;

static bool take_string(const char **cursor, word *string) {
  if (!take(cursor, "'") && !take(cursor, "\"")) return false;
  const char *end = strchr(*cursor, (*cursor)[-1]);
  if (!end) return false;
  snprintf(string->text, sizeof string->text, "%.*s", (int)(end - *cursor), *cursor);
  *cursor = end + 1;
  return true;
}

static const char *describe_kind(char kind) {
  switch (kind) {
  case 'O': return " (pickled Python objects, which can run code)";
  case 'm':
  case 'M': return " (times)";
  default: return "";
  }
}

bool neap_take_npy_text_dtype(const char *name, neap_stored *stored) {
  size_t digits = name[0] == 'S' || name[0] == 'U' ? strspn(name + 1, "0123456789") : 0;
  if (digits == 0 || digits > 10 || name[1 + digits]) return false;
  stored->text.is_utf32 = name[0] == 'U';
  stored->text.width = strtoull(name + 1, NULL, 10) * (stored->text.is_utf32 ? 4 : 1);
  return true;
}

// False also for an array that is set aside, whose header is read no further.
static bool take_dtype(neap_context *context, const char **cursor, neap_stored *stored) {
  word dtype;
  if (take(cursor, "[")) {
    neap_set_aside(context, stored, "it is a structured array; save its fields as arrays of their own");
    return false;
  }
  if (!take_string(cursor, &dtype)) return false;
  const char *name = dtype.text + strspn(dtype.text, "<>|=");
  stored->is_big_endian = dtype.text[0] == '>';
  for (stored->encoding = neap_encodings; stored->encoding->size; stored->encoding++)
    if (stored->encoding->numpy_name && strcmp(stored->encoding->numpy_name, name) == 0) return true;
  stored->encoding = NULL;
  if (neap_take_npy_text_dtype(name, stored)) return true;
  char problem[160];
  snprintf(problem, sizeof problem, "neap has no dtype that holds '%s'%s", dtype.text,
           describe_kind(name[0]));
  neap_set_aside(context, stored, problem);
  return false;
}

static bool take_shape(const char **cursor, neap_array *layout) {
  if (!take(cursor, "(")) return false;
  for (layout->ndim = 0; !take(cursor, ")");) {
    char *end;
    int64_t size = strtoll(*cursor, &end, 10);
    if (end == *cursor) return false;
    if (layout->ndim < NEAP_MAX_DIMS) layout->shape[layout->ndim] = size;
    layout->ndim++;
    *cursor = end + (*end == 'L'); // Python 2's long integers
    if (!take(cursor, ",")) return take(cursor, ")");
  }
  return true;
}

// False with no error for bad syntax.
static bool take_dict(neap_context *context, const char *cursor, neap_stored *stored, bool *is_fortran) {
  bool has_dtype = false, has_shape = false, has_order = false;
  if (!take(&cursor, "{")) return false;
  for (word key; take_string(&cursor, &key); take(&cursor, ",")) {
    bool ok = take(&cursor, ":");
    if (ok && strcmp(key.text, "descr") == 0) {
      ok = has_dtype = take_dtype(context, &cursor, stored);
    } else if (ok && strcmp(key.text, "shape") == 0) {
      ok = has_shape = take_shape(&cursor, &stored->layout);
    } else {
      *is_fortran = take(&cursor, "True");
      ok = has_order =
          ok && strcmp(key.text, "fortran_order") == 0 && (*is_fortran || take(&cursor, "False"));
    }
    if (!ok) return false;
  }
  return has_dtype && has_shape && has_order && take(&cursor, "}");
}

static bool describe(neap_context *context, const char *text, neap_stored *stored) {
  neap_array *layout = &stored->layout;
  bool is_fortran = false;
  if (!take_dict(context, text, stored, &is_fortran))
    return stored->problem ||
           neap_fail(context, "its header is not a dict of descr, fortran_order and shape");
  if (!neap_check_shape(context, layout->ndim, layout->shape)) return false;
  neap_set_stored_order(layout, is_fortran);
  return true;
}

static bool read_next(neap_context *context, const neap_source *source, int64_t size, int64_t *position,
                      void *bytes, size_t count) {
  if ((int64_t)count > size - *position) return neap_fail(context, "it is truncated in its header");
  *position += (int64_t)count;
  return neap_read_bytes(context, source, *position - (int64_t)count, bytes, count);
}

bool neap_read_npy_header(neap_context *context, const neap_source *source, int64_t size,
                          neap_stored *stored) {
  unsigned char start[SIGNATURE_BYTES + 2];
  uint32_t length = 0;
  char text[MAX_HEADER_BYTES + 1];
  stored->start = 0;
  if (!read_next(context, source, size, &stored->start, start, sizeof start)) return false;
  if (memcmp(start, SIGNATURE, SIGNATURE_BYTES) != 0) return neap_fail(context, "it is not a .npy file");
  int version = start[SIGNATURE_BYTES];
  if (version < 1 || version > 3)
    return neap_fail(context, "its .npy version is %d, and neap reads 1 to 3", version);
  if (!read_next(context, source, size, &stored->start, &length, version == 1 ? 2 : 4)) return false;
  if (length > MAX_HEADER_BYTES)
    return neap_fail(context, "a header of %" PRIu32 " bytes is past the limit of %d", length,
                     MAX_HEADER_BYTES);
  if (!read_next(context, source, size, &stored->start, text, length)) return false;
  text[length] = '\0';
  if (!describe(context, text, stored)) return false;
  if (stored->problem) return true;
  int64_t needed, present = size - stored->start;
  size_t item_size = stored->encoding ? stored->encoding->size : stored->text.width;
  if (__builtin_mul_overflow(neap_numel(&stored->layout), item_size, &needed)) needed = INT64_MAX;
  return needed == present ||
         neap_fail(context, "it %s: shape %s needs %" PRId64 " bytes, and it has %" PRId64,
                   needed > present ? "is truncated" : "goes on after its array",
                   neap_format_shape(&stored->layout).text, needed, present);
}

bool neap_read_npy_data(neap_context *context, const neap_source *source, neap_contents *contents,
                        neap_stored *stored) {
  if (stored->problem) return true;
  stored->is_optional = true;
  return stored->encoding ? neap_read_stored(contents->device, source, stored)
                          : neap_read_npy_text(context, source, contents, stored);
}

bool neap_read_npy(neap_context *context, FILE *file, int64_t size, void *data) {
  neap_contents *contents = data;
  neap_source source = {.descriptor = fileno(file)};
  neap_stored *stored = neap_add_stored(context, contents, "", 0);
  return stored && neap_read_npy_header(context, &source, size, stored) &&
         neap_approve_contents(context, contents) && neap_read_npy_data(context, &source, contents, stored) &&
         (!stored->problem || neap_fail(context, "%s", stored->problem));
}

bool neap_make_npy_header(neap_context *context, const neap_stored *stored, neap_npy_header *header) {
  const neap_array *array = &stored->layout;
  if (!stored->encoding->numpy_name) {
    neap_fail(context, "NumPy has no %s; save x:float(), or use .safetensors", neap_dtype_name(array->dtype));
    return neap_blame_stored(context, stored);
  }
  enum { PREFIX = SIGNATURE_BYTES + 4 };
  char *text = header->bytes;
  size_t room = sizeof header->bytes, used = PREFIX;
  used += (size_t)snprintf(text + used, room - used, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                           stored->encoding->size == 1 ? '|' : '<', stored->encoding->numpy_name);
  for (int axis = 0; axis < array->ndim; axis++)
    used += (size_t)snprintf(text + used, room - used, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
  used += (size_t)snprintf(text + used, room - used, "%s), }", array->ndim == 1 ? "," : "");
  header->size = (used / ALIGNMENT + 1) * ALIGNMENT;
  memset(text + used, ' ', header->size - used);
  text[header->size - 1] = '\n';
  uint16_t length = (uint16_t)(header->size - PREFIX);
  memcpy(text, SIGNATURE "\1", PREFIX - sizeof length); // version 1.0
  memcpy(text + PREFIX - sizeof length, &length, sizeof length);
  return true;
}

bool neap_write_npy(neap_context *context, FILE *file, const void *data) {
  const neap_stored *stored = ((const neap_contents *)data)->items;
  neap_npy_header header = {0};
  return neap_make_npy_header(context, stored, &header) &&
         neap_write_bytes(context, file, header.bytes, header.size) &&
         neap_write_stored(context, file, stored);
}

// safetensors: the header's length in 8 bytes, a JSON header, and then the tensors' bytes with no gaps.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_MB = 32, MAX_HEADER_BYTES = MAX_HEADER_MB << 20 };
enum { MAX_ENTRY_VALUES = 100000, MAX_TREE_VALUES = 5000000 };
#define METADATA "__metadata__"
#define CHECKPOINT_VERSION "1"

static bool check_header_size(neap_context *context, uint64_t bytes) {
  return bytes <= MAX_HEADER_BYTES || neap_fail(context, "a header of %s is past the limit of %d MB",
                                                neap_format_bytes((double)bytes).text, MAX_HEADER_MB);
}

// The length of the JSON up to its first comma outside all brackets. A parsed value can take a hundred times
// the bytes of its text, so this also counts the values.
static size_t measure_item(const char *text, size_t length, size_t *values) {
  bool is_in_string = false;
  int depth = 0;
  *values = 0;
  for (size_t i = 0; i < length; i++) {
    char byte = text[i];
    if (byte == '\\') i++;
    if (byte == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (byte == ',' && depth == 0) return i;
    depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    *values += byte == ',' || byte == '[' || byte == '{';
  }
  return length;
}

static json_t *parse(neap_context *context, const char *what, const char *text, size_t length) {
  json_error_t error;
  json_t *value = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
  return value ? value : neap_fail(context, "its %s is not valid JSON: %s", what, error.text);
}

// The text, with a zero byte after it.
static char *read_header(neap_context *context, const neap_source *source, int64_t size, size_t *length) {
  struct {
    uint64_t length;
    char first;
  } start;
  if (size <= LENGTH_BYTES) return neap_fail(context, "it is truncated in its header");
  if (!neap_read_bytes(context, source, 0, &start, LENGTH_BYTES + 1)) return NULL;
  if (!strchr("{ \t\r\n", start.first) || start.length == 0 || start.length >> 40)
    return neap_fail(context, "it is not a safetensors file");
  if (!check_header_size(context, start.length)) return NULL;
  *length = start.length;
  if (LENGTH_BYTES + (int64_t)*length > size) return neap_fail(context, "it is truncated in its header");
  char *text = neap_allocate(context, *length + 1);
  if (!text || !neap_read_bytes(context, source, LENGTH_BYTES, text, *length)) {
    free(text);
    return NULL;
  }
  text[*length] = '\0';
  return text;
}

static bool read_metadata(neap_context *context, const json_t *metadata, neap_contents *contents) {
  const char *version = json_string_value(json_object_get(metadata, "neap.version"));
  const json_t *tree = json_object_get(metadata, "neap.tree");
  if (!version && !tree) return true;
  if (version && strcmp(version, CHECKPOINT_VERSION) != 0)
    return neap_fail(context,
                     "its checkpoint format is version %.20s, and this neap reads version " CHECKPOINT_VERSION
                     "; load it with a newer neap",
                     version);
  if (!version || !json_is_string(tree))
    return neap_fail(context, "its metadata has only one of neap.version and neap.tree");
  size_t values;
  measure_item(json_string_value(tree), json_string_length(tree), &values);
  if (values > MAX_TREE_VALUES)
    return neap_fail(context, "its neap.tree is past the limit of %d values", MAX_TREE_VALUES);
  contents->tree = parse(context, "neap.tree", json_string_value(tree), json_string_length(tree));
  return contents->tree != NULL;
}

static bool read_shape(neap_context *context, const json_t *shape, neap_array *layout) {
  if (!json_is_array(shape)) return neap_fail(context, "its shape is not a list of integers");
  layout->ndim = (int)json_array_size(shape);
  for (int axis = 0; axis < layout->ndim && axis < NEAP_MAX_DIMS; axis++) {
    const json_t *size = json_array_get(shape, (size_t)axis);
    if (!json_is_integer(size)) return neap_fail(context, "its shape is not a list of integers");
    layout->shape[axis] = json_integer_value(size);
  }
  if (!neap_check_shape(context, layout->ndim, layout->shape)) return false;
  neap_set_contiguous(layout);
  return true;
}

static bool read_entry(neap_context *context, json_t *entry, neap_stored *stored) {
  const char *dtype;
  json_t *shape;
  json_int_t start, end;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                     "data_offsets", &start, &end) != 0)
    return neap_fail(context, "it needs a dtype, a shape and two data_offsets: %s", error.text);
  const neap_encoding *encoding = neap_encodings;
  while (encoding->size && (!encoding->safetensors_name || strcmp(encoding->safetensors_name, dtype) != 0))
    encoding++;
  if (!encoding->size) return neap_fail(context, "neap has no dtype that holds %.40s", dtype);
  stored->encoding = encoding;
  stored->start = start;
  if (!read_shape(context, shape, &stored->layout)) return false;
  if (start >= 0 && end >= start && end - start == neap_stored_bytes(stored)) return true;
  return neap_fail(context, "%s of shape %s takes %" PRId64 " bytes, but its data_offsets are %lld and %lld",
                   dtype, neap_format_shape(&stored->layout).text, neap_stored_bytes(stored), start, end);
}

static int by_position(const void *first, const void *second) {
  const neap_stored *a = first, *b = second;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  return (neap_stored_bytes(a) > 0) - (neap_stored_bytes(b) > 0);
}

// The tensors must tile the data exactly, so a file cannot ask for more memory than its size accounts for.
static bool place_entries(neap_context *context, neap_contents *contents, int64_t data_start, int64_t size) {
  if (contents->count) qsort(contents->items, contents->count, sizeof(neap_stored), by_position);
  int64_t position = 0;
  for (size_t i = 0; i < contents->count; i++) {
    neap_stored *stored = &contents->items[i];
    if (stored->start != position)
      return neap_fail(context, "the bytes of '%.200s' %s", stored->name,
                       stored->start < position ? "overlap another tensor's" : "come after a gap");
    position += neap_stored_bytes(stored);
    stored->start += data_start;
    if (data_start + position > size)
      return neap_fail(context,
                       "it is truncated: '%.200s' ends at byte %" PRId64 ", and the file has %" PRId64,
                       stored->name, data_start + position, size);
  }
  return data_start + position == size ||
         neap_fail(context, "it has %" PRId64 " bytes after its last tensor", size - data_start - position);
}

// `piece` is an object of one entry, and `names` has those that came before.
static bool read_piece(neap_context *context, json_t *piece, json_t *names, neap_contents *contents) {
  const char *name = json_object_iter_key(json_object_iter(piece));
  if (!name) return neap_fail(context, "its header is not valid JSON: it has a stray comma");
  if (json_object_get(names, name)) return neap_fail(context, "its header has a duplicate of '%.200s'", name);
  if (json_object_set_new(names, name, json_null()) != 0) return neap_fail_out_of_memory(context);
  json_t *entry = json_object_get(piece, name);
  if (strcmp(name, METADATA) == 0) return read_metadata(context, entry, contents);
  neap_stored *stored = neap_add_stored(context, contents, name, strlen(name));
  return stored && (read_entry(context, entry, stored) || neap_blame_stored(context, stored));
}

// Each entry is parsed alone, with braces in place of the commas around it, so that a bad header is refused
// at its first bad entry and a good one is never held whole as JSON values.
static bool read_entries(neap_context *context, char *text, size_t length, neap_contents *contents) {
  char *first = text + strspn(text, " \t\r\n"), *end = text + length;
  if (*first != '{') return neap_fail(context, "its header is not a JSON object");
  json_t *names = json_object();
  for (char *start = first, *stop; start < end && !context->failed; start = stop) {
    size_t values;
    stop = start + 1 + measure_item(start + 1, (size_t)(end - start - 1), &values);
    *start = '{';
    if (stop < end) *stop = '}';
    json_t *piece =
        values > MAX_ENTRY_VALUES
            ? neap_fail(context, "an entry of its header is past the limit of %d values", MAX_ENTRY_VALUES)
            : parse(context, "header", start, (size_t)(stop - start) + (stop < end));
    bool is_empty_header = start == first && stop == end && json_object_size(piece) == 0;
    if (piece && !is_empty_header) read_piece(context, piece, names, contents);
    json_decref(piece);
  }
  json_decref(names);
  return !context->failed;
}

bool neap_read_safetensors(neap_context *context, FILE *file, int64_t size, void *data) {
  neap_contents *contents = data;
  neap_source source = {.descriptor = fileno(file)};
  size_t length = 0;
  char *header = read_header(context, &source, size, &length);
  bool ok = header && read_entries(context, header, length, contents);
  free(header);
  ok = ok && place_entries(context, contents, LENGTH_BYTES + (int64_t)length, size) &&
       neap_approve_contents(context, contents);
  for (size_t i = 0; ok && i < contents->count; i++)
    ok = neap_read_stored(contents->device, &source, &contents->items[i]);
  return ok;
}

// Hugging Face's libraries refuse a file whose metadata does not name PyTorch's conventions.
static json_t *make_metadata(const json_t *tree) {
  if (!tree) return json_pack("{s:s}", "format", "pt");
  char *text = json_dumps(tree, JSON_COMPACT | JSON_ENCODE_ANY);
  json_t *metadata =
      json_pack("{s:s, s:s, s:s}", "format", "pt", "neap.version", CHECKPOINT_VERSION, "neap.tree", text);
  free(text);
  return metadata;
}

static json_t *make_entry(const neap_stored *stored, json_int_t start) {
  json_t *shape = json_array();
  for (int axis = 0; axis < stored->layout.ndim; axis++) {
    if (json_array_append_new(shape, json_integer(stored->layout.shape[axis])) == 0) continue;
    json_decref(shape);
    return NULL;
  }
  return json_pack("{s:s, s:o, s:[II]}", "dtype", stored->encoding->safetensors_name, "shape", shape,
                   "data_offsets", start, start + neap_stored_bytes(stored));
}

// The widest elements come first, which aligns every tensor for readers that map the file.
#define EACH_WIDEST_FIRST(contents, i)                                                                       \
  for (size_t width = neap_dtype_size(NEAP_DTYPE_COUNT - 1); width > 0; width /= 2)                          \
    for (size_t i = 0; (i) < (contents)->count; (i)++)                                                       \
      if ((contents)->items[i].encoding->size == width)

static char *make_header(const neap_contents *contents) {
  json_t *header = json_object();
  bool ok = json_object_set_new(header, METADATA, make_metadata(contents->tree)) == 0;
  json_int_t start = 0;
  EACH_WIDEST_FIRST(contents, i) {
    const neap_stored *stored = &contents->items[i];
    ok = ok && json_object_set_new(header, stored->name, make_entry(stored, start)) == 0;
    start += neap_stored_bytes(stored);
  }
  char *text = ok ? json_dumps(header, JSON_COMPACT) : NULL;
  json_decref(header);
  return text;
}

bool neap_write_safetensors(neap_context *context, FILE *file, const void *data) {
  const neap_contents *contents = data;
  char *header = make_header(contents);
  if (!header) return neap_fail_out_of_memory(context);
  uint64_t length = strlen(header), padded = (length + 7) / 8 * 8;
  bool ok = check_header_size(context, padded) && neap_write_bytes(context, file, &padded, LENGTH_BYTES) &&
            neap_write_bytes(context, file, header, length) &&
            neap_write_bytes(context, file, "       ", padded - length);
  free(header);
  EACH_WIDEST_FIRST(contents, i) { ok = ok && neap_write_stored(context, file, &contents->items[i]); }
  return ok;
}

#include <inttypes.h>
#include <stdlib.h>

#include "io/formats.h"
#include "io/torch_parts.h"

static void *malformed(neap_torch_file *file) {
  neap_fail_at_pickled(file, NEAP_PICKLED_IS_MALFORMED);
  return NULL;
}

const neap_encoding *neap_torch_encoding(const char *dtype) {
  const neap_encoding *encoding = neap_encodings;
  while (encoding->size && strcmp(encoding->torch_name, dtype) != 0) encoding++;
  return encoding->size ? encoding : NULL;
}

static const neap_encoding *encoding_of_class(const neap_pickled *class) {
  static const char *const classes[NEAP_DTYPE_COUNT] = {[NEAP_BOOL] = ".BoolStorage",
                                                        [NEAP_UINT8] = ".ByteStorage",
                                                        [NEAP_INT8] = ".CharStorage",
                                                        [NEAP_INT16] = ".ShortStorage",
                                                        [NEAP_INT32] = ".IntStorage",
                                                        [NEAP_INT64] = ".LongStorage",
                                                        [NEAP_FLOAT16] = ".HalfStorage",
                                                        [NEAP_BFLOAT16] = ".BFloat16Storage",
                                                        [NEAP_FLOAT32] = ".FloatStorage",
                                                        [NEAP_FLOAT64] = ".DoubleStorage",
                                                        [NEAP_COMPLEX64] = ".ComplexFloatStorage",
                                                        [NEAP_COMPLEX128] = ".ComplexDoubleStorage"};
  const char *name = strrchr(neap_pickled_text(class, NEAP_PICKLED_NAME), '.');
  for (int dtype = 0; name && dtype < NEAP_DTYPE_COUNT; dtype++)
    if (strcmp(name, classes[dtype]) == 0) return &neap_encodings[dtype];
  return name && strcmp(name, ".UntypedStorage") == 0 ? &neap_encodings[NEAP_UINT8] : NULL;
}

// A size, a stride or an offset; otherwise -1.
static int64_t natural(const neap_pickled *value) {
  bool fits = neap_pickled_is(value, NEAP_PICKLED_INTEGER) && (uint64_t)value->integer <= NEAP_MAX_ELEMENTS;
  return fits ? value->integer : -1;
}

// The key is a number or an address, in digits.
static const char *key_text(const neap_pickled *key) {
  return neap_pickled_is(key, NEAP_PICKLED_STRING) && key->count <= 100 ? key->bytes : "";
}

neap_torch_storage *neap_torch_storage_named(const neap_torch_file *file, const neap_pickled *key) {
  intptr_t address = (intptr_t)json_integer_value(json_object_get(file->storages, key_text(key)));
  return (neap_torch_storage *)address; // NOLINT(performance-no-int-to-ptr)
}

// The id of a storage is ("storage", class, key, device, elements). In the older form it ends with None, or
// with (key, offset, elements) for a part.
enum { ID_CLASS = 1, ID_KEY, ID_LENGTH = 4, ID_PART };

bool neap_add_torch_storage(neap_torch_file *file, const neap_pickled *id) {
  if (strcmp(neap_pickled_text(neap_pickled_item(id, 0), NEAP_PICKLED_STRING), "storage") != 0) return true;
  const neap_encoding *encoding = encoding_of_class(neap_pickled_item(id, ID_CLASS));
  const char *key = key_text(neap_pickled_item(id, ID_KEY));
  int64_t length = natural(neap_pickled_item(id, ID_LENGTH));
  if (!key[0] || length < 0)
    return neap_fail(file->context, "its pickle is damaged: a storage has no key or size");
  int64_t bytes = encoding ? length * (int64_t)encoding->size : 0;
  neap_torch_storage *storage = neap_torch_storage_named(file, id->items[ID_KEY]);
  if (storage)
    return storage->bytes == bytes ||
           neap_fail(file->context, "its pickle is damaged: a storage has two sizes");
  if (!(storage = neap_pickle_allocate(file->pickle, sizeof *storage))) return false;
  *storage = (neap_torch_storage){.key = key, .encoding = encoding, .bytes = bytes, .member = -1};
  return json_object_set_new_nocheck(file->storages, key, json_integer((intptr_t)storage)) == 0 ||
         neap_fail_out_of_memory(file->context);
}

// A flat item of the contents, unless the storage has one that is read in the same way.
static const neap_torch_reading *reading_for(neap_torch_file *file, neap_torch_reading wanted,
                                             int64_t length) {
  neap_torch_storage *storage = wanted.storage;
  for (const neap_torch_reading *old = storage ? storage->readings : NULL; old; old = old->sibling)
    if (old->encoding == wanted.encoding && old->is_conjugated == wanted.is_conjugated &&
        old->is_negated == wanted.is_negated)
      return old;
  neap_torch_reading *reading = neap_pickle_allocate(file->pickle, sizeof *reading);
  neap_stored *stored = reading ? neap_add_stored(file->context, file->contents, "", 0) : NULL;
  if (!stored) return NULL;
  stored->encoding = wanted.encoding;
  stored->layout = (neap_array){.ndim = 1, .shape = {length}, .strides = {1}};
  *reading = wanted;
  reading->item = file->contents->count - 1;
  if (storage) reading->sibling = storage->readings, storage->readings = reading;
  *(file->last_reading ? &file->last_reading->next : &file->first_reading) = reading;
  return file->last_reading = reading;
}

static bool make_view(neap_torch_file *file, neap_torch_reading wanted, int64_t bytes, neap_array layout,
                      neap_pickled *plain) {
  int64_t length = bytes / (int64_t)wanted.encoding->size;
  double last = (double)layout.offset; // exact up to far beyond any length
  for (int axis = 0; axis < layout.ndim; axis++)
    last += (double)(layout.shape[axis] - 1) * (double)layout.strides[axis];
  if (neap_numel(&layout) == 0) {
    layout.offset = 0;
    neap_set_contiguous(&layout);
  } else if (last >= (double)length) {
    return neap_fail_at_pickled(file, "is damaged: it reaches past the end of its storage");
  }
  const neap_torch_reading *reading = reading_for(file, wanted, length);
  neap_pickled_tensor *tensor = reading ? neap_pickle_allocate(file->pickle, sizeof *tensor) : NULL;
  if (!tensor) return false;
  *tensor = (neap_pickled_tensor){reading->item, layout};
  *plain = (neap_pickled){.kind = NEAP_PICKLED_TENSOR, .tensor = tensor};
  return true;
}

static bool take_naturals(neap_torch_file *file, const neap_pickled *tuple, int count, int64_t *numbers) {
  if (!neap_pickled_is(tuple, NEAP_PICKLED_TUPLE) || (int)tuple->count != count) return malformed(file);
  for (int i = 0; i < count; i++)
    if ((numbers[i] = natural(tuple->items[i])) < 0) return malformed(file);
  return true;
}

static bool take_shape(neap_torch_file *file, const neap_pickled *shape, neap_array *layout) {
  layout->ndim = shape ? (int)shape->count : 0;
  return (layout->ndim > NEAP_MAX_DIMS || take_naturals(file, shape, layout->ndim, layout->shape)) &&
         neap_check_shape(file->context, layout->ndim, layout->shape);
}

// Starts the reading of a storage as its class says, and gives the flat layout of what the id stands for.
static bool take_storage(neap_torch_file *file, const neap_pickled *id, neap_torch_reading *reading,
                         neap_array *flat) {
  if (!neap_pickled_is(id, NEAP_PICKLED_OUTSIDE)) return malformed(file);
  const neap_pickled *class = neap_pickled_item(id, ID_CLASS), *part = neap_pickled_item(id, ID_PART);
  reading->storage = neap_torch_storage_named(file, neap_pickled_item(id, ID_KEY));
  reading->encoding = encoding_of_class(class);
  if (!reading->storage || !reading->encoding) {
    neap_refuse_object(file, id);
    return false;
  }
  *flat = (neap_array){.ndim = 1, .shape = {natural(neap_pickled_item(id, ID_LENGTH))}, .strides = {1}};
  if (neap_pickled_has_items(part)) {
    flat->offset = natural(neap_pickled_item(part, 1));
    flat->shape[0] = natural(neap_pickled_item(part, 2));
  }
  return (flat->offset >= 0 && flat->shape[0] >= 0) || malformed(file);
}

bool neap_plain_storage(neap_torch_file *file, const neap_pickled *id, neap_pickled *plain) {
  neap_torch_reading reading = {0};
  neap_array flat;
  return take_storage(file, id, &reading, &flat) &&
         make_view(file, reading, reading.storage->bytes, flat, plain);
}

static bool is_true(const neap_pickled *value) {
  return (neap_pickled_is(value, NEAP_PICKLED_BOOL) || neap_pickled_is(value, NEAP_PICKLED_INTEGER)) &&
         value->integer;
}

// The arguments are a storage, an offset, a shape, strides, requires_grad and hooks. A dtype may follow, and
// then the flags of a view that is still to be conjugated or negated.
static bool tensor(neap_torch_file *file, const neap_pickled_object *object, const neap_encoding *encoding,
                   neap_pickled *plain) {
  neap_torch_reading reading = {0};
  neap_array layout;
  if (!take_storage(file, neap_pickled_argument(object, 0), &reading, &layout) ||
      !take_shape(file, neap_pickled_argument(object, 2), &layout) ||
      !take_naturals(file, neap_pickled_argument(object, 3), layout.ndim, layout.strides))
    return false;
  int64_t offset = natural(neap_pickled_argument(object, 1));
  const neap_pickled *flags = neap_pickled_argument(object, encoding ? 7 : 6);
  if (offset < 0 || (flags && flags->count > 4)) return malformed(file);
  layout.offset += offset;
  if (encoding) reading.encoding = encoding;
  reading.is_conjugated = is_true(neap_pickled_field(flags, "conj"));
  reading.is_negated = is_true(neap_pickled_field(flags, "neg"));
  return make_view(file, reading, reading.storage->bytes, layout, plain);
}

bool neap_plain_tensor(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  return tensor(file, object, NULL, plain);
}

static const neap_encoding *take_dtype(neap_torch_file *file, neap_pickled *dtype) {
  if (!neap_plain_part(file, dtype, NEAP_PICKLED_STRING)) return NULL;
  const neap_encoding *encoding = neap_torch_encoding(dtype->bytes);
  return encoding ? encoding : malformed(file);
}

bool neap_plain_tensor_with_dtype(neap_torch_file *file, const neap_pickled_object *object,
                                  neap_pickled *plain) {
  const neap_encoding *encoding = take_dtype(file, neap_pickled_argument(object, 6));
  return encoding && tensor(file, object, encoding, plain);
}

bool neap_plain_complex(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  double *parts = neap_pickle_allocate(file->pickle, 2 * sizeof *parts);
  if (!parts) return false;
  for (size_t i = 0; i < 2; i++) {
    const neap_pickled *part = neap_plain_part(file, neap_pickled_argument(object, i), NEAP_PICKLED_REAL);
    if (!part) return false;
    parts[i] = part->real;
  }
  neap_torch_reading reading = {.bytes = (const char *)parts, .encoding = &neap_encodings[NEAP_COMPLEX128]};
  return make_view(file, reading, 2 * sizeof *parts, (neap_array){0}, plain);
}

bool neap_plain_numpy_dtype(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  const char *code = neap_pickled_text(neap_pickled_argument(object, 0), NEAP_PICKLED_STRING);
  const char *name = neap_take_npy_text_dtype(code, &(neap_stored){0}) ? code : NULL;
  for (const neap_encoding *encoding = neap_encodings; encoding->size; encoding++)
    if (encoding->numpy_name && strcmp(encoding->numpy_name, code) == 0) name = encoding->torch_name;
  if (name) {
    *plain = neap_pickled_string(name);
    plain->is_big_endian =
        neap_pickled_text(neap_pickled_item(object->state, 1), NEAP_PICKLED_STRING)[0] == '>';
    return true;
  }
  char what[64];
  snprintf(what, sizeof what, "NumPy's dtype %.20s", code);
  bool is_of_array = file->depth > 0 && !file->path[file->depth - 1].container;
  file->depth -= is_of_array; // the remedy is for the array
  neap_refuse_pickled(file, what, is_of_array ? "X.tolist()" : "str(X)");
  file->depth += is_of_array;
  return false;
}

static bool take_numpy_data(neap_torch_file *file, neap_pickled *data, int64_t count, size_t item_size) {
  return neap_plain_part(file, data, NEAP_PICKLED_STRING) && neap_may_copy_pickled(file, data) &&
         ((double)data->count == (double)count * (double)item_size || malformed(file));
}

// A string, or nested lists of them.
static bool nest_text(neap_torch_file *file, const neap_stored *stored, int axis, int64_t offset,
                      neap_pickled *plain) {
  size_t length = stored->text.width;
  if ((length == 0 || neap_numel(&stored->layout) == 0) && !neap_count_repeats(file, 1)) return false;
  if (axis == stored->layout.ndim) {
    const char *item = stored->text.bytes + (size_t)offset * length;
    while (length > 0 && item[length - 1] == '\0') length--;
    char *copy = neap_pickle_allocate(file->pickle, length + 1);
    if (copy)
      *plain = (neap_pickled){
          .kind = NEAP_PICKLED_STRING, .count = (uint32_t)length, .bytes = memcpy(copy, item, length)};
    return copy;
  }
  plain->kind = NEAP_PICKLED_LIST;
  for (int64_t i = 0; i < stored->layout.shape[axis]; i++) {
    neap_pickled *item = neap_pickle_allocate(file->pickle, sizeof *item);
    if (!item || !nest_text(file, stored, axis + 1, offset + i * stored->layout.strides[axis], item) ||
        !neap_pickle_append(file->pickle, plain, &item, 1))
      return false;
  }
  return true;
}

static bool numpy_text(neap_torch_file *file, neap_stored *stored, neap_pickled *data, neap_pickled *plain) {
  if (!take_numpy_data(file, data, neap_numel(&stored->layout), stored->text.width)) return false;
  const char *cursor = data->bytes;
  neap_source memory = neap_memory_source(&cursor);
  bool ok =
      neap_read_npy_text(file->context, &memory, file->contents, stored) &&
      (stored->problem ? neap_fail(file->context, "it has a NumPy array, and %s", stored->problem) != NULL
                       : nest_text(file, stored, 0, 0, plain));
  free(stored->text.bytes);
  free(stored->problem);
  return ok;
}

static bool numpy_array(neap_torch_file *file, neap_pickled *dtype, neap_pickled *data, neap_array layout,
                        neap_pickled *plain) {
  if (!neap_plain_part(file, dtype, NEAP_PICKLED_STRING)) return false;
  neap_stored text = {.name = (char[]){""}, .layout = layout, .is_big_endian = dtype->is_big_endian};
  if (neap_take_npy_text_dtype(dtype->bytes, &text)) return numpy_text(file, &text, data, plain);
  const neap_encoding *encoding = take_dtype(file, dtype);
  if (!encoding || !take_numpy_data(file, data, neap_numel(&layout), encoding->size) ||
      !make_view(file, (neap_torch_reading){.bytes = data->bytes, .encoding = encoding}, data->count, layout,
                 plain))
    return false;
  file->contents->items[plain->tensor->item].is_big_endian = dtype->is_big_endian;
  return true;
}

bool neap_plain_numpy_scalar(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  enum { DIGITS = 24 };
  neap_pickled *dtype = neap_pickled_argument(object, 0), *data = neap_pickled_argument(object, 1);
  if (!neap_plain_part(file, dtype, NEAP_PICKLED_STRING)) return false;
  const neap_encoding *encoding = neap_torch_encoding(dtype->bytes);
  if (!encoding || neap_is_complex(encoding->dtype))
    return numpy_array(file, dtype, data, (neap_array){0}, plain);
  if (!take_numpy_data(file, data, 1, encoding->size)) return false;
  uint64_t bits = 0;
  memcpy(&bits, data->bytes, data->count);
  if (dtype->is_big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * data->count);
  if (encoding->decode && !encoding->decode(&bits, 1)) {
    char *digits = neap_pickle_allocate(file->pickle, DIGITS);
    if (!digits) return false;
    snprintf(digits, DIGITS, "%" PRIu64, bits);
    *plain = neap_pickled_string(digits);
    return true;
  }
  plain->kind = encoding->dtype == NEAP_BOOL        ? NEAP_PICKLED_BOOL
                : neap_is_floating(encoding->dtype) ? NEAP_PICKLED_REAL
                                                    : NEAP_PICKLED_INTEGER;
  plain->integer = neap_scalar_load(&bits, encoding->dtype).integer; // or the bits of a real
  return true;
}

static bool take_dense_layout(neap_torch_file *file, const neap_pickled *shape, bool is_fortran,
                              neap_array *layout) {
  if (!take_shape(file, shape, layout)) return false;
  neap_set_stored_order(layout, is_fortran);
  return true;
}

// Its state is a version, a shape, a dtype, whether it is in Fortran's order, and the data.
bool neap_plain_numpy_array(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  const char *class = neap_pickled_text(neap_pickled_argument(object, 0), NEAP_PICKLED_NAME);
  if (!class[0]) return malformed(file);
  if (strcmp(class, "numpy.ndarray") != 0) return neap_refuse_pickled(file, class, "X.tolist()");
  const neap_pickled *state = object->state;
  neap_array layout = {0};
  return take_dense_layout(file, neap_pickled_item(state, 1), is_true(neap_pickled_item(state, 3)),
                           &layout) &&
         numpy_array(file, neap_pickled_item(state, 2), neap_pickled_item(state, 4), layout, plain);
}

// Protocol 5: the data, a dtype, a shape, and "C", "F", or "K" with a permutation of the axes.
bool neap_plain_numpy_buffer(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  char order = neap_pickled_text(neap_pickled_argument(object, 3), NEAP_PICKLED_STRING)[0];
  neap_array dense = {0};
  int64_t axes[NEAP_MAX_DIMS];
  if (!take_dense_layout(file, neap_pickled_argument(object, 2), order == 'F', &dense) ||
      (order == 'K' && !take_naturals(file, neap_pickled_argument(object, 4), dense.ndim, axes)))
    return false;
  neap_array layout = dense;
  for (int axis = 0; order == 'K' && axis < dense.ndim; axis++) {
    if (axes[axis] >= dense.ndim || dense.shape[axes[axis]] < 0) return malformed(file);
    layout.shape[axis] = dense.shape[axes[axis]];
    layout.strides[axis] = dense.strides[axes[axis]];
    dense.shape[axes[axis]] = -1; // taken
  }
  return numpy_array(file, neap_pickled_argument(object, 1), neap_pickled_argument(object, 0), layout, plain);
}

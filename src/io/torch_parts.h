// What the files that read torch.save's format share:
//   torch_file.c      finds the pickle and the storages' bytes, in both forms
//   torch_objects.c   turns the objects that are data into plain values
//   torch_arrays.c    does so for tensors and NumPy's values
//   torch_refusals.c  words the error for any other
#pragma once

#include <string.h>

#include "io/pickle.h"

enum { NEAP_MAX_PICKLE_LEVELS = 100, NEAP_MAX_PICKLE_STEPS = NEAP_MAX_PICKLE_LEVELS + 8 };

typedef struct neap_torch_storage {
  const char *key;
  const neap_encoding *encoding; // NULL if neap has none for its class
  int64_t bytes;
  int64_t start, member; // where its bytes are in the file, or else the archive's compressed member
  uint32_t checksum;     // of an uncompressed member; PyTorch can be told to write 0 instead
  bool is_found;
  struct neap_torch_reading *readings;
} neap_torch_storage;

// How one item of the contents is read. A storage has several only if its tensors differ in these ways.
typedef struct neap_torch_reading {
  size_t item;
  neap_torch_storage *storage; // NULL if the bytes are in the pickle
  const char *bytes;
  const neap_encoding *encoding;
  bool is_conjugated, is_negated;
  struct neap_torch_reading *sibling, *next;
} neap_torch_reading;

// An item of a container, or with no container an argument of an object.
typedef struct neap_torch_step {
  const neap_pickled *container;
  size_t index;
} neap_torch_step;

typedef struct neap_torch_file {
  neap_context *context;
  neap_contents *contents;
  neap_pickle *pickle;
  json_t *storages; // their addresses, by key
  neap_torch_reading *first_reading, *last_reading;
  size_t repeats;
  int depth;
  neap_torch_step path[NEAP_MAX_PICKLE_STEPS]; // to the value in hand
} neap_torch_file;

// Leaves only kinds up to NEAP_PICKLED_TENSOR in a value, with no cycles, and within the limits.
bool neap_make_plain(neap_torch_file *file, neap_pickled *value);
// Likewise for a part of the object in hand, which must then be of that kind. Otherwise NULL and an error.
neap_pickled *neap_plain_part(neap_torch_file *file, neap_pickled *part, neap_pickled_kind kind);
// For values that cost the file nothing. False past the limit.
bool neap_count_repeats(neap_torch_file *file, size_t count);
// Call this before copying a value's bytes or items, which count as repeats from the second time.
bool neap_may_copy_pickled(neap_torch_file *file, neap_pickled *value);

// Each puts what an object stands for in `plain`.
typedef bool neap_torch_rule(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain);
neap_torch_rule neap_plain_tensor, neap_plain_tensor_with_dtype, neap_plain_complex, neap_plain_numpy_dtype,
    neap_plain_numpy_scalar, neap_plain_numpy_array, neap_plain_numpy_buffer;
bool neap_plain_storage(neap_torch_file *file, const neap_pickled *id, neap_pickled *plain);

// By PyTorch's name for the dtype, or NULL.
const neap_encoding *neap_torch_encoding(const char *dtype);
// Records the storage that a persistent id names.
bool neap_add_torch_storage(neap_torch_file *file, const neap_pickled *id);
neap_torch_storage *neap_torch_storage_named(const neap_torch_file *file, const neap_pickled *key);

// These return NULL, with an error that says where the value in hand is. `remedy` is the Python that makes
// data of it, with an X in its place.
void *neap_refuse_pickled(neap_torch_file *file, const char *what, const char *remedy);
void *neap_refuse_object(neap_torch_file *file, const neap_pickled *value);
void *neap_fail_at_pickled(neap_torch_file *file, const char *problem);

static inline neap_pickled neap_pickled_string(const char *text) {
  return (neap_pickled){.kind = NEAP_PICKLED_STRING, .count = (uint32_t)strlen(text), .bytes = text};
}

static inline neap_pickled *neap_pickled_argument(const neap_pickled_object *object, size_t index) {
  return neap_pickled_item(object->arguments, index);
}

#define NEAP_PICKLED_IS_MALFORMED "is damaged: its parts are not those that Python writes"

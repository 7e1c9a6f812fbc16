// Python's pickles, protocols 2 to 5, as a graph of values. Nothing is imported or called: where Python would
// make an object, the graph has a record of the call.
#pragma once

#include "io/stored.h"

typedef enum neap_pickled_kind {
  NEAP_PICKLED_NONE,
  NEAP_PICKLED_BOOL,
  NEAP_PICKLED_INTEGER,
  NEAP_PICKLED_REAL,
  NEAP_PICKLED_STRING, // text in UTF-8, bytes, or the digits of an integer past 64 bits
  NEAP_PICKLED_TUPLE,
  NEAP_PICKLED_LIST,
  NEAP_PICKLED_SET,
  NEAP_PICKLED_DICT,   // keys and values in turn
  NEAP_PICKLED_TENSOR, // only once torch_objects.c has replaced the three below
  NEAP_PICKLED_NAME,   // "module.name", of a class, a function or a constant
  NEAP_PICKLED_OBJECT,
  NEAP_PICKLED_OUTSIDE, // what a persistent id stands for; it has that tuple's items
} neap_pickled_kind;

typedef struct neap_pickled neap_pickled;

typedef struct neap_pickled_object {
  neap_pickled *maker, *arguments;       // the second is a tuple
  neap_pickled *state, *items, *entries; // what it was given afterwards, or NULL
} neap_pickled_object;

typedef struct neap_pickled_tensor {
  size_t item;       // of the file's contents, which has its storage
  neap_array layout; // a shape, strides and an offset
} neap_pickled_tensor;

struct neap_pickled {
  uint8_t kind;
  uint8_t height; // this and the next six fields are for torch_objects.c
  bool is_open : 1, is_plain : 1, is_repeated : 1, is_copied : 1, is_big_endian : 1;
  uint32_t weight;
  uint32_t count, capacity; // of items or bytes
  union {
    int64_t integer;
    double real;
    const char *bytes; // with a zero after them
    neap_pickled **items;
    neap_pickled_object *object;
    neap_pickled_tensor *tensor;
  };
};

// It owns all the values of one file.
typedef struct neap_pickle {
  neap_context *context;
  struct neap_pickle_chunk *chunks;
  size_t bytes, instructions;
  neap_pickled outside; // a list of the values of that kind
  neap_pickled *root;
} neap_pickle;

// Reads the pickle that starts at `position`, and moves that past it. A stream may have been read further.
neap_pickled *neap_read_pickle(neap_pickle *pickle, const neap_source *source, int64_t *position,
                               int64_t size);
// Zeroed memory that lasts as long as the values.
void *neap_pickle_allocate(neap_pickle *pickle, size_t bytes);
bool neap_pickle_append(neap_pickle *pickle, neap_pickled *container, neap_pickled *const *items,
                        size_t count);
// Frees the record too. It accepts NULL.
void neap_free_pickle(neap_pickle *pickle);

static inline bool neap_pickled_is(const neap_pickled *value, neap_pickled_kind kind) {
  return value && value->kind == kind;
}

static inline bool neap_pickled_has_items(const neap_pickled *value) {
  return value && value->kind >= NEAP_PICKLED_TUPLE && value->kind <= NEAP_PICKLED_DICT;
}

// NULL if there is no such item.
static inline neap_pickled *neap_pickled_item(const neap_pickled *value, size_t index) {
  bool has_items = neap_pickled_has_items(value) || neap_pickled_is(value, NEAP_PICKLED_OUTSIDE);
  return has_items && index < value->count ? value->items[index] : NULL;
}

// The bytes of a value of that kind, and otherwise "".
static inline const char *neap_pickled_text(const neap_pickled *value, neap_pickled_kind kind) {
  return neap_pickled_is(value, kind) ? value->bytes : "";
}

// A dict's value for a string, or NULL.
neap_pickled *neap_pickled_field(const neap_pickled *dict, const char *key);

// Arrays as files store them, and the moves between those bytes and tensors. The host is little-endian.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "graph/tensor.h"

typedef struct neap_encoding {
  const char *torch_name, *safetensors_name, *numpy_name; // the last two are NULL where there is no such type
  size_t size;
  neap_dtype dtype; // holds its values exactly
  // Turns `count` stored values at the start of `values` into the dtype. False if one does not fit. NULL
  // where the bytes are the same.
  bool (*decode)(void *values, size_t count);
} neap_encoding;

// neap's own come first, indexed by dtype. The last has a size of 0.
extern const neap_encoding neap_encodings[];

typedef struct neap_stored {
  char *name;
  const neap_encoding *encoding;
  bool is_big_endian;
  neap_array layout;   // to save, an array that the scope holds; to load, a shape and dense strides
  int64_t start;       // of its bytes in the file
  neap_tensor *tensor; // once loaded; the scope holds it
  uint32_t checksum;   // the CRC-32 that its bytes must have, or 0 for any
  bool is_optional;    // so values that do not fit set it aside, and are no error
  // Two kinds of NumPy's arrays have no encoding, and give no tensor: text, and those that cannot be read.
  struct {
    size_t width; // of an item, in bytes
    bool is_utf32;
    char *bytes; // once loaded, items that are padded with zeros, with UTF-8 in place of UTF-32
  } text;
  char *problem;
} neap_stored;

static inline int64_t neap_stored_bytes(const neap_stored *stored) {
  return neap_numel(&stored->layout) * (int64_t)stored->encoding->size;
}

// Sets dense strides, with the last axis innermost or, in Fortran's order, the first.
void neap_set_stored_order(neap_array *layout, bool is_fortran);

// What one file holds. It owns the items, their strings, the tree and the pickle.
typedef struct neap_contents {
  neap_stored *items;
  size_t count, capacity;
  json_t *tree; // a checkpoint's structure (see docs/internals/formats.md), or NULL in a plain file
  struct neap_pickle *pickle; // likewise for a file of torch.save's, whose items are flat and have no names
  neap_device *device;        // where to load
  double text_entries;        // read so far
  size_t text_bytes;
  // If given, this may refuse a file once its headers are read, before any tensor is allocated.
  bool (*approve)(neap_context *context, struct neap_contents *contents);
} neap_contents;

// A blank item, good until the next is added.
neap_stored *neap_add_stored(neap_context *context, neap_contents *contents, const char *name, size_t length);
void neap_free_contents(neap_contents *contents);
// Puts the item's name, if it has one, in front of the pending error, and returns false.
bool neap_blame_stored(neap_context *context, const neap_stored *stored);
// Notes why the item cannot be read. False if memory runs out.
bool neap_set_aside(neap_context *context, neap_stored *stored, const char *problem);
// For a reader to call between the headers and the data. It refuses more than the device can hold.
bool neap_approve_contents(neap_context *context, neap_contents *contents);

// Where bytes come from: a file, which several threads read at once, or else a stream.
typedef struct neap_source {
  int descriptor;
  void *stream;
  const char *(*read_stream)(void *stream, void *bytes, size_t count); // NULL, or what went wrong
} neap_source;

// A stream of the bytes in memory that `cursor` points to, and moves along.
neap_source neap_memory_source(const char **cursor);
// A stream ignores the position, and goes on where it was.
bool neap_read_bytes(neap_context *context, const neap_source *source, int64_t position, void *bytes,
                     size_t count);
// Sets stored->tensor. The bytes go straight into it, or to a GPU in small pieces.
bool neap_read_stored(neap_device *device, const neap_source *source, neap_stored *stored);

bool neap_write_bytes(neap_context *context, FILE *file, const void *bytes, size_t count);
// The item's values, contiguous on the CPU, which copies only if it must. Release `packed` even on failure.
const char *neap_pack_stored(neap_context *context, const neap_stored *stored, neap_array *packed);
bool neap_write_stored(neap_context *context, FILE *file, const neap_stored *stored);

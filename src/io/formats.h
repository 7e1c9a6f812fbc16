// The formats of neap.save and neap.load. Each reader and writer takes a neap_contents as its data.
#pragma once

#include "io/file.h"
#include "io/stored.h"

// "safetensors", "npy", "npz" or "pt", by the path's extension in any letter case. Otherwise NULL.
const char *neap_format_of(const char *path);
// Only safetensors can hold a tree, and a .npy file holds one item with an empty name. Free the contents even
// after a failure.
bool neap_load_contents(neap_context *context, const char *path, neap_contents *contents);
bool neap_save_contents(neap_context *context, const char *path, const neap_contents *contents);

neap_file_reader neap_read_safetensors, neap_read_npy, neap_read_npz, neap_read_torch;
neap_file_writer neap_write_safetensors, neap_write_npy, neap_write_npz;

// What .npz shares with .npy.
typedef struct neap_npy_header {
  char bytes[384];
  size_t size;
} neap_npy_header;

bool neap_make_npy_header(neap_context *context, const neap_stored *stored, neap_npy_header *header);
// Describes the array in `stored`, and checks that it fills the source's `size` bytes; or sets it aside.
bool neap_read_npy_header(neap_context *context, const neap_source *source, int64_t size,
                          neap_stored *stored);
// What follows the header: a tensor or text, unless the array is set aside, before or by this call.
bool neap_read_npy_data(neap_context *context, const neap_source *source, neap_contents *contents,
                        neap_stored *stored);
// Describes items of text by a dtype such as "U5". False for any other.
bool neap_take_npy_text_dtype(const char *name, neap_stored *stored);
bool neap_read_npy_text(neap_context *context, const neap_source *source, neap_contents *contents,
                        neap_stored *stored);

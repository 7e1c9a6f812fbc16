// Zip archives, through libzip. It loads on first use, because it brings libcrypto, which would slow every
// start.
#pragma once

#include <zip.h>

#include "core/library.h"
#include "io/stored.h"

// clang-format off
#define NEAP_ZIP_FUNCTIONS(X)                                                                                \
  X(zip_open_from_source) X(zip_close) X(zip_discard) X(zip_strerror) X(zip_get_num_entries)                 \
  X(zip_stat_index) X(zip_name_locate) X(zip_fopen_index) X(zip_fread) X(zip_fclose) X(zip_file_strerror)    \
  X(zip_file_add) X(zip_set_file_compression) X(zip_source_function_create) X(zip_source_free)               \
  X(zip_error_strerror) X(zip_error_fini)
// clang-format on

extern struct neap_zip_functions { NEAP_ZIP_FUNCTIONS(NEAP_FUNCTION_POINTER) } neap_zip;

bool neap_load_zip(neap_context *context);
// A callback's answer to ZIP_SOURCE_ERROR.
zip_int64_t neap_report_zip_error(void *data, int code);

typedef struct neap_archive {
  neap_context *context;
  FILE *file;
  int64_t size;
  zip_t *zip;
  uint64_t room;     // what is left of the file for members to take
  int64_t last_read; // where in the file
} neap_archive;

// The record must stay where it is until its `zip` is discarded.
bool neap_open_archive(neap_context *context, FILE *file, int64_t size, neap_archive *archive);
bool neap_stat_member(const neap_archive *archive, int64_t index, zip_stat_t *entry);
// Folders, and the attributes that macOS adds to an archive.
bool neap_is_zip_clutter(const char *name);
// Call this once for each member that will be read. It refuses sizes that the file cannot hold, and so
// members that overlap. `writer` is the program that makes such archives.
bool neap_claim_member(neap_archive *archive, const zip_stat_t *entry, const char *writer);

// The source's stream is NULL after a failure, and otherwise needs closing.
neap_source neap_open_member(const neap_archive *archive, int64_t index);
// If all of it was read, this also compares its checksum. False if any error is pending.
bool neap_close_member(const neap_archive *archive, const neap_source *member, const char *name,
                       bool is_all_read);
// Where the bytes of an uncompressed member start in the file, so that they can be read directly; or -1 and
// an error.
int64_t neap_find_member_bytes(neap_archive *archive, const zip_stat_t *entry);

// .npz: a zip archive of .npy files.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "io/archive.h"
#include "io/formats.h"

#define SUFFIX ".npy"
enum { SUFFIX_BYTES = sizeof SUFFIX - 1, MAX_NAME_BYTES = 1000 };

// Reads the header, and the data too if there are contents to load it into.
static bool read_array(const neap_archive *archive, const zip_stat_t *entry, neap_stored *stored,
                       neap_contents *loading) {
  neap_context *context = archive->context;
  if (stored->problem) return true;
  neap_source member = neap_open_member(archive, (int64_t)entry->index);
  if (!member.stream || !neap_read_npy_header(context, &member, (int64_t)entry->size, stored))
    neap_blame_stored(context, stored);
  else if (loading)
    neap_read_npy_data(context, &member, loading, stored);
  return neap_close_member(archive, &member, stored->name, loading && !stored->problem);
}

static bool is_array(const char *name) {
  size_t length = strlen(name);
  return length >= SUFFIX_BYTES && strcmp(name + length - SUFFIX_BYTES, SUFFIX) == 0;
}

static neap_stored *add_other(const neap_archive *archive, const char *name, neap_contents *contents) {
  char twin[UINT16_MAX + sizeof SUFFIX];
  snprintf(twin, sizeof twin, "%s" SUFFIX, name);
  if (neap_zip.zip_name_locate(archive->zip, twin, 0) >= 0)
    return neap_fail(archive->context, "it holds both '%.200s' and '%.200s'", name, twin);
  neap_stored *stored = neap_add_stored(archive->context, contents, name, strlen(name));
  return stored && neap_set_aside(archive->context, stored, "it is not a .npy file") ? stored : NULL;
}

static neap_stored *add_member(neap_archive *archive, const zip_stat_t *entry, neap_contents *contents) {
  neap_context *context = archive->context;
  if (!is_array(entry->name)) return add_other(archive, entry->name, contents);
  if (neap_zip.zip_name_locate(archive->zip, entry->name, 0) != (zip_int64_t)entry->index)
    return neap_fail(context, "it holds '%.200s' twice", entry->name);
  if (!neap_claim_member(archive, entry, "NumPy")) return NULL;
  return neap_add_stored(context, contents, entry->name, strlen(entry->name) - SUFFIX_BYTES);
}

// Once to list and check the members, and then to load them.
static bool read_members(neap_archive *archive, neap_contents *contents, bool loads) {
  zip_int64_t count = neap_zip.zip_get_num_entries(archive->zip, 0);
  size_t item = 0;
  bool has_array = false;
  for (zip_int64_t index = 0; index < count; index++) {
    zip_stat_t entry;
    if (!neap_stat_member(archive, index, &entry)) return false;
    if (neap_is_zip_clutter(entry.name)) continue;
    neap_stored *stored = loads ? &contents->items[item++] : add_member(archive, &entry, contents);
    if (!stored || !read_array(archive, &entry, stored, loads ? contents : NULL)) return false;
    has_array |= is_array(entry.name);
  }
  return has_array || contents->count == 0 ||
         neap_fail(archive->context, "it holds '%.200s', and no .npy file", contents->items[0].name);
}

bool neap_read_npz(neap_context *context, FILE *file, int64_t size, void *data) {
  neap_contents *contents = data;
  neap_archive archive;
  if (!neap_open_archive(context, file, size, &archive)) return false;
  bool ok = read_members(&archive, contents, false) && neap_approve_contents(context, contents) &&
            read_members(&archive, contents, true);
  neap_zip.zip_discard(archive.zip);
  return ok;
}

// libzip writes through callbacks, which leave their errors in the context.
typedef struct output {
  neap_context *context;
  FILE *file;
} output;

// An archive that does not exist yet, and is written to an open file.
static zip_int64_t serve_archive(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  const output *to = state;
  const zip_source_args_seek_t *seek = data;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_ERROR: return neap_report_zip_error(data, ZIP_ER_WRITE);
  case ZIP_SOURCE_STAT: *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE}; return sizeof(zip_stat_t);
  case ZIP_SOURCE_WRITE:
    return neap_write_bytes(to->context, to->file, data, length) ? (zip_int64_t)length : -1;
  case ZIP_SOURCE_TELL_WRITE: return ftello(to->file);
  case ZIP_SOURCE_SEEK_WRITE:
    if (fseeko(to->file, seek->offset, seek->whence) == 0) return 0;
    neap_fail(to->context, "%s", strerror(errno));
    return -1;
  default: return 0;
  }
}

typedef struct input {
  neap_context *context;
  const neap_stored *stored;
  neap_npy_header header;
  neap_array packed;  // only while it is being written
  const char *values; // its bytes
  size_t position, size;
} input;

static zip_int64_t copy_next(input *from, void *data, size_t length) {
  bool is_header = from->position < from->header.size;
  size_t left = (is_header ? from->header.size : from->size) - from->position;
  if (length > left) length = left;
  if (length > 0)
    memcpy(data,
           is_header ? from->header.bytes + from->position
                     : from->values + (from->position - from->header.size),
           length);
  from->position += length;
  return (zip_int64_t)length;
}

static zip_int64_t serve_member(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  enum { FIXED_TIME = 946728000 }; // the first noon of 2000, so that equal tensors make equal files
  input *from = state;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
  case ZIP_SOURCE_ERROR: return neap_report_zip_error(data, ZIP_ER_READ);
  case ZIP_SOURCE_STAT:
    *(zip_stat_t *)data =
        (zip_stat_t){.valid = ZIP_STAT_SIZE | ZIP_STAT_MTIME, .size = from->size, .mtime = FIXED_TIME};
    return sizeof(zip_stat_t);
  case ZIP_SOURCE_OPEN:
    from->position = 0;
    from->values = neap_pack_stored(from->context, from->stored, &from->packed);
    return from->values ? 0 : -1;
  case ZIP_SOURCE_READ: return copy_next(from, data, length);
  default: neap_array_release(&from->packed); return 0;
  }
}

static bool add_array(zip_t *archive, input *from) {
  char name[MAX_NAME_BYTES + sizeof SUFFIX];
  if (snprintf(name, sizeof name, "%s" SUFFIX, from->stored->name) >= (int)sizeof name)
    return neap_fail(from->context, "the name '%.40s...' is past the limit of %d bytes", name,
                     MAX_NAME_BYTES);
  if (neap_is_zip_clutter(name))
    return neap_fail(from->context, "the name '%.200s' is reserved in archives", name);
  if (!neap_make_npy_header(from->context, from->stored, &from->header)) return false;
  from->size = from->header.size + (size_t)neap_stored_bytes(from->stored);
  zip_source_t *source = neap_zip.zip_source_function_create(serve_member, from, NULL);
  if (!source) return neap_fail_out_of_memory(from->context);
  zip_int64_t index = neap_zip.zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8);
  if (index < 0) neap_zip.zip_source_free(source);
  return index >= 0 && neap_zip.zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

static void write_archive(output *to, const neap_contents *contents, input *inputs) {
  zip_source_t *target = neap_zip.zip_source_function_create(serve_archive, to, NULL);
  zip_t *archive = target ? neap_zip.zip_open_from_source(target, ZIP_CREATE | ZIP_TRUNCATE, NULL) : NULL;
  if (!archive) {
    neap_zip.zip_source_free(target);
    neap_fail_out_of_memory(to->context);
    return;
  }
  bool ok = true;
  for (size_t i = 0; ok && i < contents->count; i++) {
    inputs[i] = (input){.context = to->context, .stored = &contents->items[i]};
    ok = add_array(archive, &inputs[i]);
  }
  if (ok && neap_zip.zip_close(archive) == 0) return;
  neap_fail(to->context, "%s", neap_zip.zip_strerror(archive));
  neap_zip.zip_discard(archive);
}

bool neap_write_npz(neap_context *context, FILE *file, const void *data) {
  static const char empty_archive[22] = "PK\5\6"; // which libzip declines to write
  const neap_contents *contents = data;
  if (contents->count == 0) return neap_write_bytes(context, file, empty_archive, sizeof empty_archive);
  input *inputs = neap_allocate(context, contents->count * sizeof *inputs);
  if (inputs && neap_load_zip(context)) write_archive(&(output){context, file}, contents, inputs);
  free(inputs);
  return !context->failed;
}

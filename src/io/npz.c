// .npz: a zip archive of .npy files.
// libzip loads on first use, because it brings libcrypto, which would slow every start.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "core/library.h"
#include "io/formats.h"

// clang-format off
#define FUNCTIONS(X)                                                                                         \
  X(zip_fdopen) X(zip_open_from_source) X(zip_close) X(zip_discard) X(zip_strerror) X(zip_get_num_entries)   \
  X(zip_stat_index) X(zip_name_locate) X(zip_fopen_index) X(zip_fread) X(zip_fclose) X(zip_file_strerror)    \
  X(zip_file_add) X(zip_set_file_compression) X(zip_source_function_create) X(zip_source_free)               \
  X(zip_error_init_with_code) X(zip_error_strerror) X(zip_error_fini)
// clang-format on

static struct { FUNCTIONS(NEAP_FUNCTION_POINTER) } zip;
static neap_library library = {"libzip", NEAP_ZIP_LIBRARY, NEAP_SYMBOLS(FUNCTIONS), .addresses = &zip};

#define SUFFIX ".npy"
enum { SUFFIX_BYTES = sizeof SUFFIX - 1, MAX_NAME_BYTES = 1000 };

static const char *read_member(void *member, void *bytes, size_t count) {
  zip_int64_t got = zip.zip_fread(member, bytes, count);
  if (got == (zip_int64_t)count) return NULL;
  return zip.zip_fread(member, bytes, 1) < 0 ? zip.zip_file_strerror(member) : "it is truncated";
}

// Reads the header, and the data too if there are contents to load it into.
static bool read_array(neap_context *context, zip_t *archive, const zip_stat_t *entry, neap_stored *stored,
                       neap_contents *loading) {
  zip_file_t *member = zip.zip_fopen_index(archive, entry->index, 0);
  neap_source source = {.stream = member, .read_stream = read_member};
  char extra;
  if (!member) neap_fail(context, "%s", zip.zip_strerror(archive));
  if (!member || !neap_read_npy_header(context, &source, (int64_t)entry->size, stored)) {
    neap_blame_stored(context, stored);
  } else if (loading && neap_read_npy_data(context, &source, loading, stored) && !stored->problem) {
    zip_int64_t got = zip.zip_fread(member, &extra, 1); // reaching the end compares the checksum
    if (got != 0)
      neap_fail(context, "'%.200s' is damaged: %s", stored->name,
                got < 0 ? zip.zip_file_strerror(member) : "it is longer than the archive says");
  }
  if (member) zip.zip_fclose(member);
  return !context->failed;
}

// Folders, and the attributes that macOS adds to an archive.
static bool is_clutter(const char *name) {
  return (name[0] && name[strlen(name) - 1] == '/') || strncmp(name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

// `room` is what is left of the file for members to take.
static neap_stored *add_member(neap_context *context, zip_t *archive, const zip_stat_t *entry, uint64_t *room,
                               neap_contents *contents) {
  size_t length = strlen(entry->name);
  if (length < SUFFIX_BYTES || strcmp(entry->name + length - SUFFIX_BYTES, SUFFIX) != 0)
    return neap_fail(context, "it holds '%.200s', which is not a .npy file", entry->name);
  if (zip.zip_name_locate(archive, entry->name, 0) != (zip_int64_t)entry->index)
    return neap_fail(context, "it holds '%.200s' twice", entry->name);
  if (entry->comp_method != ZIP_CM_STORE && entry->comp_method != ZIP_CM_DEFLATE)
    return neap_fail(context, "'%.200s' is compressed by a method that NumPy does not write", entry->name);
  uint64_t ratio = entry->comp_method == ZIP_CM_STORE ? 1 : NEAP_MAX_INFLATION;
  if (entry->comp_size > *room || entry->size / ratio > entry->comp_size)
    return neap_fail(context, "'%.200s' claims more bytes than the archive can hold", entry->name);
  *room -= entry->comp_size;
  return neap_add_stored(context, contents, entry->name, length - SUFFIX_BYTES);
}

// Once with no device, to list and check the members, and then to load them.
static bool read_members(neap_context *context, zip_t *archive, uint64_t room, neap_contents *contents,
                         neap_device *device) {
  zip_int64_t count = zip.zip_get_num_entries(archive, 0);
  size_t item = 0;
  for (zip_int64_t index = 0; index < count; index++) {
    zip_stat_t entry;
    if (zip.zip_stat_index(archive, (zip_uint64_t)index, 0, &entry) != 0)
      return neap_fail(context, "%s", zip.zip_strerror(archive));
    if (is_clutter(entry.name)) continue;
    neap_stored *stored =
        device ? &contents->items[item++] : add_member(context, archive, &entry, &room, contents);
    if (!stored || !read_array(context, archive, &entry, stored, device ? contents : NULL)) return false;
  }
  return true;
}

bool neap_read_npz(neap_context *context, FILE *file, int64_t size, void *data) {
  neap_contents *contents = data;
  if (!neap_load_library(context, &library)) return false;
  int code, descriptor = fcntl(fileno(file), F_DUPFD_CLOEXEC, 0); // libzip closes the one that it takes
  if (descriptor < 0) return neap_fail(context, "%s", strerror(errno));
  zip_t *archive = zip.zip_fdopen(descriptor, 0, &code);
  if (!archive) {
    zip_error_t error;
    zip.zip_error_init_with_code(&error, code);
    // libzip's versions differ in what they call an archive whose last record is cut.
    if (code == ZIP_ER_NOZIP)
      neap_fail(context, "it is truncated, or not a zip archive");
    else if (error.zip_err == ZIP_ER_INCONS)
      neap_fail(context, "it is truncated or damaged (%s)", zip.zip_error_strerror(&error));
    else
      neap_fail(context, "%s", zip.zip_error_strerror(&error));
    zip.zip_error_fini(&error);
    close(descriptor);
    return false;
  }
  bool ok = read_members(context, archive, (uint64_t)size, contents, NULL) &&
            neap_approve_contents(context, contents) &&
            read_members(context, archive, (uint64_t)size, contents, contents->device);
  zip.zip_discard(archive);
  return ok;
}

// libzip reads and writes through callbacks, which leave their errors in the context.
static zip_int64_t report_error(void *data, int code) {
  memcpy(data, (int[]){code, 0}, 2 * sizeof(int));
  return 2 * sizeof(int);
}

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
  case ZIP_SOURCE_ERROR: return report_error(data, ZIP_ER_WRITE);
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
  case ZIP_SOURCE_ERROR: return report_error(data, ZIP_ER_READ);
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
  if (is_clutter(name)) return neap_fail(from->context, "the name '%.200s' is reserved in archives", name);
  if (!neap_make_npy_header(from->context, from->stored, &from->header)) return false;
  from->size = from->header.size + (size_t)neap_stored_bytes(from->stored);
  zip_source_t *source = zip.zip_source_function_create(serve_member, from, NULL);
  if (!source) return neap_fail_out_of_memory(from->context);
  zip_int64_t index = zip.zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip.zip_source_free(source);
  return index >= 0 && zip.zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

static void write_archive(output *to, const neap_contents *contents, input *inputs) {
  zip_source_t *target = zip.zip_source_function_create(serve_archive, to, NULL);
  zip_t *archive = target ? zip.zip_open_from_source(target, ZIP_CREATE | ZIP_TRUNCATE, NULL) : NULL;
  if (!archive) {
    zip.zip_source_free(target);
    neap_fail_out_of_memory(to->context);
    return;
  }
  bool ok = true;
  for (size_t i = 0; ok && i < contents->count; i++) {
    inputs[i] = (input){.context = to->context, .stored = &contents->items[i]};
    ok = add_array(archive, &inputs[i]);
  }
  if (ok && zip.zip_close(archive) == 0) return;
  neap_fail(to->context, "%s", zip.zip_strerror(archive));
  zip.zip_discard(archive);
}

bool neap_write_npz(neap_context *context, FILE *file, const void *data) {
  static const char empty_archive[22] = "PK\5\6"; // which libzip declines to write
  const neap_contents *contents = data;
  if (contents->count == 0) return neap_write_bytes(context, file, empty_archive, sizeof empty_archive);
  input *inputs = neap_allocate(context, contents->count * sizeof *inputs);
  if (inputs && neap_load_library(context, &library))
    write_archive(&(output){context, file}, contents, inputs);
  free(inputs);
  return !context->failed;
}

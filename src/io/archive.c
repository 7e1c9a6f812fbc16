#include "io/archive.h"

#include <string.h>

#include "io/file.h"

struct neap_zip_functions neap_zip;
static neap_library library = {"libzip", NEAP_ZIP_LIBRARY, NEAP_SYMBOLS(NEAP_ZIP_FUNCTIONS),
                               .addresses = &neap_zip};

bool neap_load_zip(neap_context *context) { return neap_load_library(context, &library); }

zip_int64_t neap_report_zip_error(void *data, int code) {
  memcpy(data, (int[]){code, 0}, 2 * sizeof(int));
  return 2 * sizeof(int);
}

static zip_int64_t serve_file(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  neap_archive *archive = state;
  const zip_source_args_seek_t *seek = data;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
  case ZIP_SOURCE_ERROR:
    return neap_report_zip_error(data, ferror(archive->file) ? ZIP_ER_READ : ZIP_ER_INCONS);
  case ZIP_SOURCE_STAT:
    *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = (zip_uint64_t)archive->size};
    return sizeof(zip_stat_t);
  case ZIP_SOURCE_TELL: return ftello(archive->file);
  case ZIP_SOURCE_SEEK: return fseeko(archive->file, seek->offset, seek->whence);
  case ZIP_SOURCE_READ:
    archive->last_read = ftello(archive->file);
    length = fread(data, 1, length, archive->file);
    return ferror(archive->file) ? -1 : (zip_int64_t)length;
  default: return 0;
  }
}

bool neap_open_archive(neap_context *context, FILE *file, int64_t size, neap_archive *archive) {
  *archive = (neap_archive){.context = context, .file = file, .size = size, .room = (uint64_t)size};
  if (!neap_load_zip(context)) return false;
  zip_error_t error = {0};
  zip_source_t *source = neap_zip.zip_source_function_create(serve_file, archive, &error);
  if (source && (archive->zip = neap_zip.zip_open_from_source(source, ZIP_RDONLY, &error))) return true;
  // libzip's versions differ in what they call an archive whose last record is cut.
  if (error.zip_err == ZIP_ER_NOZIP)
    neap_fail(context, "it is truncated, or not a zip archive");
  else if (error.zip_err == ZIP_ER_INCONS)
    neap_fail(context, "it is truncated or damaged (%s)", neap_zip.zip_error_strerror(&error));
  else
    neap_fail(context, "%s", neap_zip.zip_error_strerror(&error));
  neap_zip.zip_error_fini(&error);
  neap_zip.zip_source_free(source);
  return false;
}

bool neap_stat_member(const neap_archive *archive, int64_t index, zip_stat_t *entry) {
  return neap_zip.zip_stat_index(archive->zip, (zip_uint64_t)index, 0, entry) == 0 ||
         neap_fail(archive->context, "%s", neap_zip.zip_strerror(archive->zip));
}

bool neap_is_zip_clutter(const char *name) {
  return (name[0] && name[strlen(name) - 1] == '/') || strncmp(name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

bool neap_claim_member(neap_archive *archive, const zip_stat_t *entry, const char *writer) {
  if (entry->comp_method != ZIP_CM_STORE && entry->comp_method != ZIP_CM_DEFLATE)
    return neap_fail(archive->context, "'%.200s' is compressed by a method that %s does not write",
                     entry->name, writer);
  uint64_t ratio = entry->comp_method == ZIP_CM_STORE ? 1 : NEAP_MAX_INFLATION;
  if (entry->comp_size > archive->room || entry->size / ratio > entry->comp_size)
    return neap_fail(archive->context, "'%.200s' claims more bytes than the archive can hold", entry->name);
  archive->room -= entry->comp_size;
  return true;
}

static const char *read_member(void *member, void *bytes, size_t count) {
  zip_int64_t got = neap_zip.zip_fread(member, bytes, count);
  if (got == (zip_int64_t)count) return NULL;
  return neap_zip.zip_fread(member, bytes, 1) < 0 ? neap_zip.zip_file_strerror(member) : "it is truncated";
}

neap_source neap_open_member(const neap_archive *archive, int64_t index) {
  zip_file_t *member = neap_zip.zip_fopen_index(archive->zip, (zip_uint64_t)index, 0);
  if (!member) neap_fail(archive->context, "%s", neap_zip.zip_strerror(archive->zip));
  return (neap_source){.stream = member, .read_stream = read_member};
}

bool neap_close_member(const neap_archive *archive, const neap_source *member, const char *name,
                       bool is_all_read) {
  char extra;
  if (!member->stream) return false;
  // Reaching the end compares the checksum.
  zip_int64_t got =
      is_all_read && !archive->context->failed ? neap_zip.zip_fread(member->stream, &extra, 1) : 0;
  if (got != 0)
    neap_fail(archive->context, "'%.200s' is damaged: %s", name,
              got < 0 ? neap_zip.zip_file_strerror(member->stream) : "it is longer than the archive says");
  neap_zip.zip_fclose(member->stream);
  return !archive->context->failed;
}

// libzip has no call for this, but shows it by where it reads the first byte.
int64_t neap_find_member_bytes(neap_archive *archive, const zip_stat_t *entry) {
  char first;
  if (entry->size == 0) return 0;
  neap_source member = neap_open_member(archive, (int64_t)entry->index);
  if (member.stream) neap_read_bytes(archive->context, &member, 0, &first, 1);
  int64_t start = archive->last_read;
  if (start + (int64_t)entry->size > archive->size)
    neap_fail(archive->context, "it is truncated in '%.200s'", entry->name);
  return neap_close_member(archive, &member, entry->name, false) ? start : -1;
}

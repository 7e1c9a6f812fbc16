// What torch.save writes: a zip archive of a pickle and its storages, or in the older form five pickles and
// then the storages.
#include <inttypes.h>
#include <stdlib.h>

#include "io/archive.h"
#include "io/formats.h"
#include "io/torch_parts.h"
#include "ops/support.h"

#define PICKLE_NAME "data.pkl"
#define OLDER_SIGNATURE "119547037146038801333356"
enum { OLDER_VERSION = 1001, MAX_FOLDER_BYTES = 1000 };

static bool interpret(neap_torch_file *file, neap_pickled *root) {
  if (!root) return false;
  const neap_pickled *ids = &file->pickle->outside;
  for (size_t i = 0; i < ids->count; i++)
    if (!neap_add_torch_storage(file, ids->items[i])) return false;
  file->pickle->root = root;
  return neap_make_plain(file, root);
}

static bool read_item(neap_torch_file *file, const neap_torch_reading *reading, const neap_source *whole,
                      const neap_archive *archive) {
  neap_device *device = file->contents->device;
  neap_stored *stored = &file->contents->items[reading->item];
  const neap_torch_storage *storage = reading->storage;
  const char *cursor = reading->bytes;
  neap_source memory = neap_memory_source(&cursor);
  if (!storage) return neap_read_stored(device, &memory, stored);
  stored->start = storage->start;
  bool is_all_read = neap_stored_bytes(stored) == storage->bytes;
  if (is_all_read) stored->checksum = storage->checksum;
  if (!archive || storage->member < 0) return neap_read_stored(device, whole, stored);
  neap_source member = neap_open_member(archive, storage->member);
  if (member.stream) neap_read_stored(device, &member, stored);
  return neap_close_member(archive, &member, storage->key, is_all_read);
}

static bool read_items(neap_torch_file *file, const neap_source *whole, const neap_archive *archive) {
  neap_context *context = file->context;
  if (!neap_approve_contents(context, file->contents)) return false;
  for (const neap_torch_reading *reading = file->first_reading; reading; reading = reading->next) {
    if (!neap_may_continue(context) || !read_item(file, reading, whole, archive)) return false;
    neap_tensor **tensor = &file->contents->items[reading->item].tensor;
    if (reading->is_conjugated) *tensor = OP(conj, *tensor);
    if (reading->is_negated) *tensor = OP(neg, *tensor);
    if (!*tensor) return false;
  }
  return true;
}

typedef struct folder {
  neap_archive archive;
  char path[MAX_FOLDER_BYTES + 1]; // of the pickle, with its last slash
  const char *slash;               // some of Windows' archivers write backslashes
} folder;

// Whoever unpacks and packs a file again may add a folder, or drop one.
static bool find_folder(folder *in) {
  neap_context *context = in->archive.context;
  const char *found = NULL, *example = NULL;
  for (int64_t i = 0, count = neap_zip.zip_get_num_entries(in->archive.zip, 0); i < count; i++) {
    zip_stat_t entry;
    if (!neap_stat_member(&in->archive, i, &entry)) return false;
    if (neap_is_zip_clutter(entry.name)) continue;
    const char *name = entry.name + strlen(entry.name);
    while (name > entry.name && !strchr("/\\", name[-1])) name--;
    if (!example) example = entry.name;
    if (strcmp(name, PICKLE_NAME) != 0 || name - entry.name > MAX_FOLDER_BYTES) continue;
    if (found) return neap_fail(context, "it holds both '%.200s' and '%.200s'", found, entry.name);
    found = entry.name;
    snprintf(in->path, sizeof in->path, "%.*s", (int)(name - entry.name), entry.name);
  }
  in->slash = found && strchr(found, '\\') && !strchr(found, '/') ? "\\" : "/";
  if (found || !example) return found || neap_fail(context, "it is an empty zip archive");
  return neap_fail(context,
                   "it is a zip archive with '%.200s' and no " PICKLE_NAME
                   ", so torch.save did not write it. "
                   "If it holds the weights' file, unpack it",
                   example);
}

// A member's index, or -1. With a key it is that storage.
static int64_t locate(const folder *in, const char *name, const char *key) {
  char path[2 * MAX_FOLDER_BYTES];
  snprintf(path, sizeof path, "%s%s%s%s", in->path, name, key ? in->slash : "", key ? key : "");
  return neap_zip.zip_name_locate(in->archive.zip, path, 0);
}

static bool claim(folder *in, int64_t index, zip_stat_t *entry) {
  return neap_stat_member(&in->archive, index, entry) && neap_claim_member(&in->archive, entry, "PyTorch");
}

static bool read_byte_order(folder *in, bool *is_big_endian) {
  int64_t index = locate(in, "byteorder", NULL);
  zip_stat_t entry;
  char text[sizeof "little"] = "";
  if (index < 0) return true;
  if (!claim(in, index, &entry)) return false;
  neap_source member = neap_open_member(&in->archive, index);
  if (member.stream && entry.size < sizeof text)
    neap_read_bytes(in->archive.context, &member, 0, text, entry.size);
  *is_big_endian = strcmp(text, "big") == 0;
  return neap_close_member(&in->archive, &member, entry.name, false) &&
         (*is_big_endian || strcmp(text, "little") == 0 ||
          neap_fail(in->archive.context, "its byteorder is neither little nor big"));
}

static neap_pickled *read_zipped_pickle(neap_torch_file *file, folder *in) {
  zip_stat_t entry;
  int64_t index = locate(in, PICKLE_NAME, NULL), position = 0;
  if (!claim(in, index, &entry)) return NULL;
  neap_source member = neap_open_member(&in->archive, index);
  neap_pickled *root =
      member.stream ? neap_read_pickle(file->pickle, &member, &position, (int64_t)entry.size) : NULL;
  if (root && position < (int64_t)entry.size)
    neap_fail(file->context, "'%.200s' is damaged: it goes on after its pickle", entry.name);
  return neap_close_member(&in->archive, &member, entry.name, entry.crc != 0) ? root : NULL;
}

static bool find_storage(folder *in, neap_torch_storage *storage) {
  zip_stat_t entry;
  int64_t index = locate(in, "data", storage->key);
  if (index < 0) return neap_fail(in->archive.context, "it lacks the storage data/%s", storage->key);
  if (!claim(in, index, &entry)) return false;
  if (entry.size != (uint64_t)storage->bytes)
    return neap_fail(in->archive.context, "'%.200s' has %" PRIu64 " bytes, and its storage needs %" PRId64,
                     entry.name, entry.size, storage->bytes);
  storage->is_found = true;
  if (entry.comp_method == ZIP_CM_STORE)
    storage->start = neap_find_member_bytes(&in->archive, &entry), storage->checksum = entry.crc;
  else
    storage->member = index;
  return storage->start >= 0;
}

static bool read_folder(neap_torch_file *file, folder *in, const neap_source *whole) {
  bool is_big_endian = false;
  if (!find_folder(in)) return false;
  if (locate(in, "constants.pkl", NULL) >= 0)
    return neap_fail(file->context,
                     "it is a TorchScript archive, which holds code. If you trust the file, take its weights "
                     "in Python: torch.save(torch.jit.load(path, 'cpu').state_dict(), 'plain.pt')");
  if (!read_byte_order(in, &is_big_endian) || !interpret(file, read_zipped_pickle(file, in))) return false;
  for (const neap_torch_reading *reading = file->first_reading; reading; reading = reading->next) {
    if (!reading->storage) continue;
    if (!reading->storage->is_found && !find_storage(in, reading->storage)) return false;
    file->contents->items[reading->item].is_big_endian = is_big_endian;
  }
  return read_items(file, whole, &in->archive);
}

// Each is its count of elements and then those, always little-endian.
static bool place_storages(neap_torch_file *file, const neap_source *whole, int64_t position, int64_t size) {
  neap_context *context = file->context;
  const neap_pickled *keys = neap_read_pickle(file->pickle, whole, &position, size);
  if (!neap_pickled_is(keys, NEAP_PICKLED_LIST))
    return neap_fail(context, "it is damaged: it does not list its storages");
  for (size_t i = 0; i < keys->count; i++) {
    neap_torch_storage *storage = neap_torch_storage_named(file, keys->items[i]);
    int64_t length = 0;
    if (!storage || !storage->encoding || storage->is_found)
      return neap_fail(context, "it is damaged: it lists a storage twice, or one of no known dtype");
    storage->is_found = true;
    storage->start = position + (int64_t)sizeof length;
    if (storage->start + storage->bytes > size)
      return neap_fail(context,
                       "it is truncated: a storage ends at byte %" PRId64 ", and the file has %" PRId64,
                       storage->start + storage->bytes, size);
    if (!neap_read_bytes(context, whole, position, &length, sizeof length)) return false;
    if (length != storage->bytes / (int64_t)storage->encoding->size)
      return neap_fail(context, "it is damaged: a storage has two sizes");
    position = storage->start + storage->bytes;
  }
  for (const neap_torch_reading *reading = file->first_reading; reading; reading = reading->next)
    if (reading->storage && !reading->storage->is_found)
      return neap_fail(context, "it lacks the storage %s", reading->storage->key);
  return position == size ||
         neap_fail(context, "it has %" PRId64 " bytes after its last storage", size - position);
}

static bool read_older_form(neap_torch_file *file, const neap_source *whole, int64_t size) {
  int64_t position = 0;
  const neap_pickled *signature = neap_read_pickle(file->pickle, whole, &position, size);
  if (strcmp(neap_pickled_text(signature, NEAP_PICKLED_STRING), OLDER_SIGNATURE) != 0)
    return neap_fail(file->context,
                     "it is a pickle that torch.save did not write. If you trust the file, convert it in "
                     "Python: torch.save(pickle.load(open(path, 'rb')), 'plain.pt')");
  const neap_pickled *version = neap_read_pickle(file->pickle, whole, &position, size);
  if (!neap_pickled_is(version, NEAP_PICKLED_INTEGER) || version->integer != OLDER_VERSION)
    return neap_fail(file->context, "it is damaged: its version is not %d", OLDER_VERSION);
  return neap_read_pickle(file->pickle, whole, &position, size) && // about the machine that wrote it
         interpret(file, neap_read_pickle(file->pickle, whole, &position, size)) &&
         place_storages(file, whole, position, size) && read_items(file, whole, NULL);
}

static bool read_either_form(neap_torch_file *file, FILE *stream, int64_t size) {
  neap_source whole = {.descriptor = fileno(stream)};
  char first = 0;
  folder in = {0};
  if (!neap_read_bytes(file->context, &whole, 0, &first, 1)) return false;
  if (first == '\x80') return read_older_form(file, &whole, size);
  if (first != 'P')
    return neap_fail(
        file->context,
        "it is not a file of torch.save's: it is neither a zip archive nor a pickle of protocol 2 to 5");
  if (!neap_open_archive(file->context, stream, size, &in.archive)) return false;
  bool ok = read_folder(file, &in, &whole);
  neap_zip.zip_discard(in.archive.zip);
  return ok;
}

bool neap_read_torch(neap_context *context, FILE *stream, int64_t size, void *data) {
  neap_contents *contents = data;
  if (!(contents->pickle = neap_allocate(context, sizeof *contents->pickle))) return false;
  *contents->pickle = (neap_pickle){.context = context};
  neap_torch_file file = {
      .context = context, .contents = contents, .pickle = contents->pickle, .storages = json_object()};
  if (!file.storages) return neap_fail_out_of_memory(context);
  bool ok = read_either_form(&file, stream, size);
  json_decref(file.storages);
  return ok;
}

#include "io/formats.h"

#include <string.h>

typedef struct format {
  const char *extension;
  neap_file_reader *read;
  neap_file_writer *write;
} format;

static const format safetensors = {"safetensors", neap_read_safetensors, neap_write_safetensors},
                    npy = {"npy", neap_read_npy, neap_write_npy},
                    npz = {"npz", neap_read_npz, neap_write_npz}, torch = {"pt", neap_read_torch, NULL};

static const format *format_named(const char *path) {
  static const struct {
    const char *ending;
    const format *named;
  } endings[] = {{".safetensors", &safetensors},
                 {".npy", &npy},
                 {".npz", &npz},
                 {".pt", &torch},
                 {".pth", &torch},
                 {".bin", &torch},
                 {".ckpt", &torch},
                 {".pt.tar", &torch},
                 {".pth.tar", &torch}};
  for (size_t i = 0, length = strlen(path); i < sizeof endings / sizeof *endings; i++) {
    size_t tail = strlen(endings[i].ending);
    if (length >= tail && strcasecmp(path + length - tail, endings[i].ending) == 0) return endings[i].named;
  }
  return NULL;
}

const char *neap_format_of(const char *path) {
  const format *named = format_named(path);
  return named ? named->extension : NULL;
}

static bool starts_with(const char *bytes, const char *text) {
  return strncmp(bytes, text, strlen(text)) == 0;
}

static bool holds(const char *bytes, size_t count, const char *text) {
  return memmem(bytes, count, text, strlen(text)) != NULL;
}

enum { TAR_SIGNATURE_AT = 257 };

// What the first bytes suggest: a format, NULL for no idea, or an error for what people mistake for weights.
static const format *recognise(neap_context *context, const char *start, size_t count) {
  if (starts_with(start, "\x93NUMPY")) return &npy;
  if (start[7] == 0 && start[8] == '{') return &safetensors;
  // PyTorch's files are a bare pickle, or an archive that starts with one or, from TorchScript, with a
  // storage.
  bool is_zip = starts_with(start, "PK\3\4");
  if (is_zip && holds(start, count, "/data.pkl") && !holds(start, count, "/data.pkl.npy")) return &torch;
  if (is_zip && holds(start, count, ".npy")) return &npz;
  if (is_zip ? holds(start, count, "/data/0") : start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return &torch;
  if (starts_with(start, "\x1F\x8B\x08")) return neap_fail(context, "it is compressed with gzip; unpack it");
  if (starts_with(start + TAR_SIGNATURE_AT, "ustar"))
    return neap_fail(context, "it is a tar archive. Unpack it; or if it is in PyTorch's first format and you "
                              "trust it, convert it in "
                              "Python: torch.save(torch.load(path, 'cpu', weights_only=False), 'plain.pt')");
  if (starts_with(start, "version https://git-lfs"))
    return neap_fail(context,
                     "it is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository");
  if (strncasecmp(start, "<!doctype html", strlen("<!doctype html")) == 0 || starts_with(start, "<html"))
    return neap_fail(context, "it is a web page, not the file that the page offers. Download the raw file");
  return NULL;
}

typedef struct request {
  const format *named;
  neap_contents *contents;
} request;

static bool read_contents(neap_context *context, FILE *file, int64_t size, void *data) {
  const request *wanted = data;
  char start[320] = "";
  size_t count = size < (int64_t)sizeof start ? (size_t)size : sizeof start;
  if (size == 0) return neap_fail(context, "it is empty");
  if (!neap_read_bytes(context, &(neap_source){.descriptor = fileno(file)}, 0, start, count)) return false;
  const format *found = recognise(context, start, count);
  if (context->failed) return false;
  // torch.save takes any name, and people give it many.
  const format *named = !wanted->named && found == &torch ? found : wanted->named;
  if (found && found != named)
    return neap_fail(context, "it looks like a .%s file; give it that extension", found->extension);
  if (!named) return neap_fail(context, "the name must end in .safetensors, .npy, .npz or .pt");
  return named->read(context, file, size, wanted->contents);
}

bool neap_load_contents(neap_context *context, const char *path, neap_contents *contents) {
  return neap_read_file(context, path, read_contents, &(request){format_named(path), contents});
}

bool neap_save_contents(neap_context *context, const char *path, const neap_contents *contents) {
  const format *named = format_named(path);
  if (!named)
    return neap_fail(context, "cannot write %.1000s: the name must end in .safetensors, .npy or .npz", path);
  if (!named->write)
    return neap_fail(
        context,
        "cannot write %.1000s: neap only reads PyTorch's format. Use .safetensors, whose tensors "
        "Python reads with safetensors.torch.load_file",
        path);
  return neap_replace_file(context, path, named->write, contents);
}

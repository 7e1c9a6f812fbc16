// NumPy's arrays of text: items of one width, padded with zeros, in bytes (S) or in UTF-32 (U).
#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"

enum { MAX_ENTRIES = 1 << 24, MAX_BYTES = 1 << 30 }; // in one file

// The strings and the lists that hold them, neither of which need take any room in the file.
static double count_entries(const neap_array *layout) {
  double total = 1, level = 1;
  for (int axis = 0; axis < layout->ndim; axis++) {
    level *= (double)layout->shape[axis];
    total += level;
  }
  return total;
}

// No item grows, so each keeps its place.
static void convert_to_utf8(neap_context *context, neap_stored *stored, size_t size) {
  iconv_t converter = iconv_open("UTF-8", stored->is_big_endian ? "UCS-4BE" : "UCS-4LE");
  if ((intptr_t)converter == -1) {
    neap_fail(context, "%s", strerror(errno));
    return;
  }
  size_t width = stored->text.width;
  char *converted = neap_allocate(context, width), *bytes = stored->text.bytes;
  for (char *item = bytes; converted && item < bytes + size; item += width) {
    char *in = item, *out = converted;
    size_t unread = width, room = width;
    if (iconv(converter, &in, &unread, &out, &room) == (size_t)-1) {
      neap_set_aside(context, stored, "its text is not Unicode");
      break;
    }
    memset(mempcpy(item, converted, width - room), 0, room);
  }
  free(converted);
  iconv_close(converter);
}

bool neap_read_npy_text(neap_context *context, const neap_source *source, neap_contents *contents,
                        neap_stored *stored) {
  double entries = contents->text_entries + count_entries(&stored->layout);
  size_t size = (size_t)neap_numel(&stored->layout) * stored->text.width;
  if (entries > MAX_ENTRIES || size > MAX_BYTES - contents->text_bytes)
    return neap_set_aside(context, stored,
                          "it takes the file's text past the limit of 2^24 strings and 1 GB");
  contents->text_entries = entries;
  contents->text_bytes += size;
  stored->text.bytes = neap_allocate(context, size + 1);
  if (stored->text.bytes && size &&
      neap_read_bytes(context, source, stored->start, stored->text.bytes, size) && stored->text.is_utf32)
    convert_to_utf8(context, stored, size);
  return !context->failed || neap_blame_stored(context, stored);
}

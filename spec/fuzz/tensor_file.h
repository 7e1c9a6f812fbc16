// What the fuzzers of neap.load share.
#pragma once

#include <string.h>

#include "harness.h"

// A file loads, or is refused by name for a cause that neap worded. Either way nothing stays alive.
static inline int fuzz_tensor_file(const char *extension, const uint8_t *data, size_t size) {
  static const char script[] =
      "local path = ...\n"
      "io.stderr = { write = function() end } -- for the warnings of unreadable arrays\n"
      "local is_loaded, result = pcall(neap.load, path)\n"
      "if not is_loaded then\n"
      "  local named, cause = result:match 'cannot read (%S+): (.*)'\n"
      "  assert(named == path and not cause:find '^%[neap%] ', result) -- so begins a fault in its Lua\n"
      "end\n"
      "result = nil\n"
      "if neap.memory.stats().storages > 100 then\n"
      "  neap.memory.collect()\n"
      "  assert(neap.memory.stats().storages == 0, 'a tensor leaked')\n"
      "end\n";
  return fuzz_file(extension, script, data, size);
}

// Mutation seldom keeps a length right. So an input that starts with a brace is a header, a zero byte and the
// data, and gets `prefix` and the header's length in front.
static inline int fuzz_with_header(const char *extension, const char *prefix, size_t prefix_size,
                                   size_t length_size, const uint8_t *data, size_t size) {
  const uint8_t *end = size && data[0] == '{' ? memchr(data, 0, size) : NULL;
  if (!end) return fuzz_tensor_file(extension, data, size);
  uint64_t length = (uint64_t)(end - data);
  size_t start = prefix_size + length_size;
  uint8_t *file = malloc(start + size);
  memcpy(file, prefix, prefix_size);
  memcpy(file + prefix_size, &length, length_size);
  memcpy(file + start, data, length);
  memcpy(file + start + length, end + 1, size - length - 1);
  fuzz_tensor_file(extension, file, start + size - 1);
  free(file);
  return 0;
}

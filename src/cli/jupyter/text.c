#include "text.h"

#include <stdlib.h>
#include <string.h>

static const char replacement[] = "\xEF\xBF\xBD";

static size_t promised_length(unsigned char first) {
  return first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : first >= 0xC0 ? 2 : 1;
}

// 0 if the bytes start with none, as Jansson judges.
static size_t character_length(const char *bytes, size_t left) {
  if ((unsigned char)*bytes < 0x80) return 1;
  size_t length = promised_length((unsigned char)*bytes);
  json_t *character = length <= left ? json_stringn(bytes, length) : NULL;
  if (!character) return 0;
  json_decref(character);
  return length;
}

json_t *valid_text(const char *bytes, size_t length) {
  json_t *text = json_stringn(bytes, length);
  char *mended = text ? NULL : malloc(length * strlen(replacement) + 1), *end = mended;
  if (!mended) return text;
  for (size_t place = 0; place < length;) {
    size_t step = character_length(bytes + place, length - place);
    end = step ? mempcpy(end, bytes + place, step) : stpcpy(end, replacement);
    place += step ? step : 1;
  }
  text = json_stringn(mended, (size_t)(end - mended));
  free(mended);
  return text;
}

size_t length_of_whole_characters(const char *bytes, size_t length) {
  for (size_t count = 1; count <= 3 && count <= length; count++) {
    unsigned char byte = (unsigned char)bytes[length - count];
    if ((byte & 0xC0) != 0x80) return promised_length(byte) > count ? length - count : length;
  }
  return length;
}

// A script's bytes as the UTF-8 that JSON needs.
#pragma once

#include <jansson.h>

// Each byte that is not part of a character becomes U+FFFD.
json_t *valid_text(const char *bytes, size_t length);
// The length without a last character that more bytes may complete.
size_t length_of_whole_characters(const char *bytes, size_t length);

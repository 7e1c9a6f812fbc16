// What all front ends are told. Standard output and error are pipes here, so whatever writes to them is
// heard. Nothing is dropped to keep the pace: a pipe fills, and its writer waits.
#pragma once

#include <stdbool.h>

#include "message.h"

enum { STREAMS = 2 };

bool capture_streams(void);
void release_streams(void);

// For the service thread. Sends what is due, and sets the descriptors to watch, or -1. `has_bytes` is whether
// one of them woke it. Returns the seconds until it must be called again.
double tend_streams(bool has_bytes, int descriptors[STREAMS]);

// Output belongs to this request until the next. That of a silent one is dropped, until a call with none.
void direct_output(const message *request, bool is_silent);
// Sends what has been written so far.
void flush_streams(void);
// Sends an output after what has been written so far. It takes the content, and may wait to keep the pace.
void publish_output(const char *type, json_t *content);

// It takes the content.
void publish(const message *request, const char *type, json_t *content);
// They surround each request. One on the control channel may come in the middle of another.
void publish_busy(const message *request);
void publish_idle(const message *request);

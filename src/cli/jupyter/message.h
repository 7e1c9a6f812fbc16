// Jupyter's messages as signed frames. Any thread may use these, on a socket of its own.
#pragma once

#include <jansson.h>

#include "libraries.h"

#define PROTOCOL_VERSION "5.3"

enum { MAX_FRAMES = 16 }; // those after them can only be binary buffers, which no request here uses

typedef struct message {
  zmq_msg_t frames[MAX_FRAMES];
  int frame_count, route_length; // the first frames say where a reply goes
  json_t *header, *content;      // the content is NULL if it is no JSON object
  const char *type;
  struct message *next; // for whoever queues it
} message;

void open_messages(void);
void close_messages(void);

// It does not wait. NULL if none has come, or if it was malformed, wrongly signed or a replay.
message *receive_message(void *socket);
void free_message(message *request);

// These take the content, and return the bytes of it that they sent, or 0.
size_t send_answer(void *socket, const message *request, const char *type, json_t *content);
size_t send_to_all(void *socket, const json_t *parent, const char *type, json_t *content);
// Answers NAME_request with NAME_reply.
void send_reply(void *socket, const message *request, json_t *content);

// The content of a failed request's reply.
json_t *failure_content(const char *text);

#include "message.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "connection.h"
#include "text.h"

enum { HEADER, PARENT, METADATA, CONTENT, PARTS };
enum { SIGNATURE_DIGITS = 2 * crypto_auth_hmacsha256_BYTES, SESSION_BYTES = 16 };

static const char delimiter[] = "<IDS|MSG>";

typedef struct part {
  const void *bytes;
  size_t length;
} part;

static char session[2 * SESSION_BYTES + 1];
static atomic_ullong sent_count;

// Every signature that was accepted, as a tree whose keys are their first bytes, and point nowhere.
static void *accepted;
static pthread_mutex_t accepted_lock = PTHREAD_MUTEX_INITIALIZER;

void open_messages(void) {
  unsigned char bytes[SESSION_BYTES];
  loaded.randombytes_buf(bytes, sizeof bytes);
  loaded.sodium_bin2hex(session, sizeof session, bytes, sizeof bytes);
}

static void keep_key(void *key) { (void)key; }

void close_messages(void) {
  tdestroy(accepted, keep_key);
  accepted = NULL;
}

static int compare_keys(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static bool is_first_use(const void *key) {
  pthread_mutex_lock(&accepted_lock);
  bool is_first = !tfind(key, &accepted, compare_keys) && tsearch(key, &accepted, compare_keys);
  pthread_mutex_unlock(&accepted_lock);
  return is_first;
}

// Returns its key among the accepted.
static const void *sign(const part parts[PARTS], char digits[SIGNATURE_DIGITS + 1]) {
  crypto_auth_hmacsha256_state state = connection.keyed;
  for (int i = 0; i < PARTS; i++)
    loaded.crypto_auth_hmacsha256_update(&state, parts[i].bytes, parts[i].length);
  unsigned char signature[crypto_auth_hmacsha256_BYTES];
  loaded.crypto_auth_hmacsha256_final(&state, signature);
  loaded.sodium_bin2hex(digits, SIGNATURE_DIGITS + 1, signature, sizeof signature);
  const void *key;
  memcpy((void *)&key, signature, sizeof key);
  return key;
}

static part part_at(const message *request, int place) {
  zmq_msg_t *frame = (zmq_msg_t *)&request->frames[place];
  return (part){loaded.zmq_msg_data(frame), loaded.zmq_msg_size(frame)};
}

static bool is_delimiter(part frame) {
  return frame.length == strlen(delimiter) && memcmp(frame.bytes, delimiter, frame.length) == 0;
}

static json_t *object_in(part frame) {
  json_t *value = json_loadb(frame.bytes, frame.length, JSON_ALLOW_NUL, NULL);
  if (json_is_object(value)) return value;
  json_decref(value);
  return NULL;
}

// Nothing is parsed before its signature is known to be right.
static bool read_frames(message *request) {
  int place = 1; // the first frame is the identity that the socket added
  while (place < request->frame_count && !is_delimiter(part_at(request, place))) place++;
  if (place + 2 + PARTS > request->frame_count) return false;
  request->route_length = place;
  part given = part_at(request, place + 1), parts[PARTS];
  for (int i = 0; i < PARTS; i++) parts[i] = part_at(request, place + 2 + i);
  char digits[SIGNATURE_DIGITS + 1];
  const void *key = sign(parts, digits);
  if (given.length != SIGNATURE_DIGITS || loaded.sodium_memcmp(given.bytes, digits, SIGNATURE_DIGITS) != 0 ||
      !is_first_use(key))
    return false;
  request->header = object_in(parts[HEADER]);
  request->content = object_in(parts[CONTENT]);
  request->type = json_string_value(json_object_get(request->header, "msg_type"));
  return request->type;
}

message *receive_message(void *socket) {
  message *request = calloc(1, sizeof *request);
  for (bool has_more = true; has_more;) {
    zmq_msg_t spare;
    zmq_msg_t *frame =
        request && request->frame_count < MAX_FRAMES ? &request->frames[request->frame_count++] : &spare;
    loaded.zmq_msg_init(frame);
    int length;
    do length = loaded.zmq_msg_recv(frame, socket, ZMQ_DONTWAIT);
    while (length < 0 && errno == EINTR);
    has_more = length >= 0 && loaded.zmq_msg_more(frame);
    if (frame == &spare) loaded.zmq_msg_close(frame);
  }
  if (request && read_frames(request)) return request;
  free_message(request);
  return NULL;
}

void free_message(message *request) {
  if (!request) return;
  for (int i = 0; i < request->frame_count; i++) loaded.zmq_msg_close(&request->frames[i]);
  json_decref(request->header);
  json_decref(request->content);
  free(request);
}

static json_t *new_header(const char *type) {
  struct timespec now;
  struct tm calendar;
  char date[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
  return json_pack("{so so ss ss ss ss}", "msg_id", json_sprintf("%s_%llu", session, sent_count++), "date",
                   json_sprintf("%s.%06ldZ", date, now.tv_nsec / 1000), "session", session, "username",
                   "neap", "msg_type", type, "version", PROTOCOL_VERSION);
}

static bool send_frame(void *socket, part frame, bool has_more) {
  while (loaded.zmq_send(socket, frame.bytes, frame.length, ZMQ_DONTWAIT | (has_more ? ZMQ_SNDMORE : 0)) < 0)
    if (errno != EINTR) return false;
  return true;
}

static size_t send_along(void *socket, const part *route, int route_length, const json_t *parent,
                         const char *type, json_t *content) {
  json_t *header = new_header(type), *empty = json_object();
  const json_t *values[PARTS] = {header, parent ? parent : empty, empty, content};
  char *texts[PARTS], digits[SIGNATURE_DIGITS + 1];
  part parts[PARTS];
  bool ok = true;
  for (int i = 0; i < PARTS; i++) {
    texts[i] = json_dumps(values[i], JSON_COMPACT);
    parts[i] = (part){texts[i], texts[i] ? strlen(texts[i]) : 0};
    ok = ok && texts[i];
  }
  if (ok) sign(parts, digits);
  for (int i = 0; i < route_length; i++) ok = ok && send_frame(socket, route[i], true);
  ok = ok && send_frame(socket, (part){delimiter, strlen(delimiter)}, true) &&
       send_frame(socket, (part){digits, SIGNATURE_DIGITS}, true);
  for (int i = 0; i < PARTS; i++) {
    ok = ok && send_frame(socket, parts[i], i + 1 < PARTS);
    free(texts[i]);
  }
  json_decref(header);
  json_decref(empty);
  json_decref(content);
  return ok ? parts[CONTENT].length : 0;
}

size_t send_answer(void *socket, const message *request, const char *type, json_t *content) {
  part route[MAX_FRAMES];
  for (int i = 0; i < request->route_length; i++) route[i] = part_at(request, i);
  return send_along(socket, route, request->route_length, request->header, type, content);
}

size_t send_to_all(void *socket, const json_t *parent, const char *type, json_t *content) {
  return send_along(socket, &(part){type, strlen(type)}, 1, parent, type, content);
}

void send_reply(void *socket, const message *request, json_t *content) {
  const char *last_word = strrchr(request->type, '_');
  json_t *type = last_word && strcmp(last_word, "_request") == 0
                     ? json_sprintf("%.*s_reply", (int)(last_word - request->type), request->type)
                     : NULL;
  if (type)
    send_answer(socket, request, json_string_value(type), content);
  else
    json_decref(content);
  json_decref(type);
}

json_t *failure_content(const char *text) {
  json_t *line = valid_text(text, strlen(text));
  return json_pack("{ss ss sO s[o]}", "status", "error", "ename", "Error", "evalue", line, "traceback", line);
}

#include "output.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "connection.h"
#include "text.h"

// Jupyter's server drops output past 1,000 messages or 1 MB a second, taken over three seconds.
static const double BATCH_SECONDS = 0.05, MESSAGE_SECONDS = 0.002, BYTES_PER_SECOND = 512e3,
                    BURST_SECONDS = 1;
enum { BATCH_BYTES = 1 << 16, MAX_OPEN_REQUESTS = 2 };

static struct stream {
  const char *name;
  int descriptor, original, pipe;
  char unfinished[3]; // the start of a character
  size_t unfinished_length;
} streams[STREAMS] = {{.name = "stdout", .descriptor = STDOUT_FILENO, .original = -1, .pipe = -1},
                      {.name = "stderr", .descriptor = STDERR_FILENO, .original = -1, .pipe = -1}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *parent;
static bool is_muted;
static double paid_until, batch_due = INFINITY;
static const message *open_requests[MAX_OPEN_REQUESTS]; // one for each thread

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

bool capture_streams(void) {
  fflush(NULL);
  for (struct stream *stream = streams; stream < streams + STREAMS; stream++) {
    int ends[2];
    stream->original = fcntl(stream->descriptor, F_DUPFD_CLOEXEC, 0);
    if (stream->original < 0 || pipe2(ends, O_CLOEXEC) != 0) return false;
    stream->pipe = ends[0];
    dup2(ends[1], stream->descriptor);
    close(ends[1]);
  }
  return setvbuf(stdout, NULL, _IONBF, 0) == 0;
}

void release_streams(void) {
  for (struct stream *stream = streams; stream < streams + STREAMS; stream++) {
    if (stream->pipe >= 0) {
      dup2(stream->original, stream->descriptor);
      close(stream->pipe);
    }
    if (stream->original >= 0) close(stream->original);
  }
  json_decref(parent);
  parent = NULL;
}

static void send_output(const char *type, json_t *content) {
  if (is_muted) {
    json_decref(content);
    return;
  }
  size_t bytes = send_to_all(connection.broadcast, parent, type, content);
  paid_until = fmax(paid_until, now() - BURST_SECONDS) + MESSAGE_SECONDS +
               (strcmp(type, "stream") == 0 ? (double)bytes / BYTES_PER_SECOND : 0);
}

// Only what is there now, since a writer may never pause.
static void drain(struct stream *stream, bool is_last) {
  static char bytes[sizeof stream->unfinished + BATCH_BYTES];
  int waiting = 0;
  ioctl(stream->pipe, FIONREAD, &waiting);
  do {
    size_t length = stream->unfinished_length;
    memcpy(bytes, stream->unfinished, length);
    ssize_t count =
        waiting ? read(stream->pipe, bytes + length, waiting < BATCH_BYTES ? (size_t)waiting : BATCH_BYTES)
                : 0;
    length += count > 0 ? (size_t)count : 0;
    waiting = count > 0 ? waiting - (int)count : 0;
    size_t whole = is_last && !waiting ? length : length_of_whole_characters(bytes, length);
    stream->unfinished_length = length - whole;
    memcpy(stream->unfinished, bytes + whole, length - whole);
    if (whole)
      send_output("stream", json_pack("{ss so}", "name", stream->name, "text", valid_text(bytes, whole)));
  } while (waiting);
}

static void drain_all(bool is_last) {
  for (int i = 0; i < STREAMS; i++) drain(&streams[i], is_last);
}

double tend_streams(bool has_bytes, int descriptors[STREAMS]) {
  pthread_mutex_lock(&lock);
  double time = now();
  if (has_bytes) batch_due = fmax(time + BATCH_SECONDS, paid_until);
  if (time >= batch_due) {
    drain_all(false);
    batch_due = INFINITY;
  }
  pthread_mutex_unlock(&lock);
  for (int i = 0; i < STREAMS; i++) descriptors[i] = isinf(batch_due) ? streams[i].pipe : -1;
  return batch_due - time;
}

void flush_streams(void) {
  // A script may have asked for buffers. Not under the lock, without which a full pipe is never read.
  fflush(stdout);
  fflush(stderr);
  pthread_mutex_lock(&lock);
  drain_all(true);
  pthread_mutex_unlock(&lock);
}

void direct_output(const message *request, bool is_silent) {
  flush_streams();
  pthread_mutex_lock(&lock);
  is_muted = is_silent;
  if (request && !is_silent) {
    json_decref(parent);
    parent = json_deep_copy(request->header);
  }
  pthread_mutex_unlock(&lock);
}

void publish_output(const char *type, json_t *content) {
  pthread_mutex_lock(&lock);
  drain_all(false);
  send_output(type, content);
  double debt = paid_until - now();
  pthread_mutex_unlock(&lock);
  if (debt > 0) poll(NULL, 0, (int)ceil(debt * 1000));
}

void publish(const message *request, const char *type, json_t *content) {
  pthread_mutex_lock(&lock);
  send_to_all(connection.broadcast, request->header, type, content);
  pthread_mutex_unlock(&lock);
}

static void send_status(const message *request, const char *state) {
  send_to_all(connection.broadcast, request->header, "status", json_pack("{ss}", "execution_state", state));
}

void publish_busy(const message *request) {
  pthread_mutex_lock(&lock);
  open_requests[open_requests[0] ? 1 : 0] = request;
  send_status(request, "busy");
  pthread_mutex_unlock(&lock);
}

void publish_idle(const message *request) {
  pthread_mutex_lock(&lock);
  if (open_requests[0] == request) open_requests[0] = open_requests[1];
  open_requests[1] = NULL;
  send_status(request, "idle");
  // A front end shows the last status that it heard.
  if (open_requests[0]) send_status(open_requests[0], "busy");
  pthread_mutex_unlock(&lock);
}

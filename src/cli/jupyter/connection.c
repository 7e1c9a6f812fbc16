#include "connection.h"

#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

enum { LINGER_MILLISECONDS = 500, MAX_PORT = 65535 };

struct kernel_connection connection;

static const struct channel {
  const char *port;
  int type;
  void **socket;
} channels[] = {{"shell_port", ZMQ_ROUTER, &connection.shell},
                {"stdin_port", ZMQ_ROUTER, &connection.input},
                {"control_port", ZMQ_ROUTER, &connection.control},
                {"hb_port", ZMQ_ROUTER, &connection.heartbeat},
                {"iopub_port", ZMQ_PUB, &connection.broadcast}};
enum { CHANNELS = sizeof channels / sizeof *channels };

__attribute__((format(printf, 2, 3))) static bool fail(const char *path, const char *format, ...) {
  va_list values;
  va_start(values, format);
  fprintf(stderr, "neap: cannot start the kernel from %s: ", path);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  va_end(values);
  return false;
}

static bool set_option(void *socket, int option, int value) {
  return loaded.zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

static bool listen_on(const struct channel *channel, const char *address, bool is_ipv6) {
  int64_t max_bytes = (int64_t)MAX_PART_MIB << 20;
  void *socket = *channel->socket = loaded.zmq_socket(connection.context, channel->type);
  // A front end that connects again keeps its identity. A request for input must not be lost in silence.
  return socket && loaded.zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes) == 0 &&
         set_option(socket, ZMQ_LINGER, LINGER_MILLISECONDS) && set_option(socket, ZMQ_IPV6, is_ipv6) &&
         (channel->type != ZMQ_ROUTER || set_option(socket, ZMQ_ROUTER_HANDOVER, 1)) &&
         (socket != connection.input || set_option(socket, ZMQ_ROUTER_MANDATORY, 1)) &&
         loaded.zmq_bind(socket, address) == 0;
}

static bool connect_as(json_t *settings, const char *path) {
  const char *transport = "tcp", *scheme = "hmac-sha256", *ip, *key;
  size_t key_length;
  json_error_t error;
  if (json_unpack_ex(settings, &error, 0, "{s?s s?s ss ss%}", "transport", &transport, "signature_scheme",
                     &scheme, "ip", &ip, "key", &key, &key_length) != 0)
    return fail(path, "%s", error.text);
  bool is_tcp = strcmp(transport, "tcp") == 0;
  if (!is_tcp && strcmp(transport, "ipc") != 0)
    return fail(path, "its transport is '%s', and must be tcp or ipc", transport);
  if (strcmp(scheme, "hmac-sha256") != 0)
    return fail(path, "its signature_scheme is '%s', and must be hmac-sha256", scheme);
  if (!key_length) return fail(path, "its key is empty, so anybody could run code");
  if (!*ip) return fail(path, "its ip is empty");
  loaded.crypto_auth_hmacsha256_init(&connection.keyed, (const unsigned char *)key, key_length);

  json_int_t ports[CHANNELS];
  for (int i = 0; i < CHANNELS; i++) {
    ports[i] = json_integer_value(json_object_get(settings, channels[i].port));
    if (ports[i] < 1 || ports[i] > MAX_PORT)
      return fail(path, "its %s must be an integer from 1 to %d", channels[i].port, MAX_PORT);
  }
  connection.context = loaded.zmq_ctx_new();
  for (int i = 0; i < CHANNELS; i++) {
    char address[PATH_MAX];
    if (snprintf(address, sizeof address, "%s://%s%c%d", transport, ip, is_tcp ? ':' : '-', (int)ports[i]) >=
        (int)sizeof address)
      return fail(path, "its ip is too long");
    if (!listen_on(&channels[i], address, is_tcp && strchr(ip, ':')))
      return fail(path, "cannot listen on %s: %s", address, loaded.zmq_strerror(errno));
  }
  return true;
}

bool open_connection(const char *path) {
  FILE *file = fopen(path, "re");
  if (!file) return fail(path, "%s", strerror(errno));
  for (const char *mark = "\xEF\xBB\xBF"; *mark; mark++) {
    int byte = getc(file);
    if (byte == (unsigned char)*mark) continue;
    ungetc(byte, file);
    break;
  }
  json_error_t error;
  json_t *settings = json_loadf(file, 0, &error);
  fclose(file);
  // Jansson's own words would quote the text, which may be the key.
  if (!settings) return fail(path, "it is not JSON, at line %d", error.line);
  bool is_open = connect_as(settings, path);
  json_decref(settings);
  return is_open;
}

void close_connection(void) {
  for (int i = 0; i < CHANNELS; i++)
    if (*channels[i].socket) loaded.zmq_close(*channels[i].socket);
  while (connection.context && loaded.zmq_ctx_term(connection.context) != 0 && errno == EINTR) continue;
  connection = (struct kernel_connection){0};
}

#include "service.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "connection.h"
#include "output.h"

static const double PARENT_CHECK_SECONDS = 0.25;
enum { GRACE_SECONDS = 5 }; // for a cell that is in a long call when the kernel must end

static struct {
  pthread_t thread;
  pid_t parent;
  int ending_event, stop_event;
  neap_interrupter *interrupter;
  bool is_cell_running; // under the lock
  atomic_bool is_interrupted, is_ending;
} service;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool request_interrupt(void) {
  if (!service.is_cell_running) return false;
  service.is_interrupted = true;
  neap_request_interrupt(service.interrupter);
  return true;
}

void stop_cell(void) {
  pthread_mutex_lock(&lock);
  if (request_interrupt()) raise(SIGINT);
  pthread_mutex_unlock(&lock);
}

// SIGINT cuts a read short. Where Jupyter gave the kernel a session of its own, it stops subprocesses too.
static void interrupt_cell(void) {
  pthread_mutex_lock(&lock);
  if (request_interrupt()) kill(getsid(0) == getpid() ? 0 : getpid(), SIGINT);
  pthread_mutex_unlock(&lock);
}

void set_cell_running(bool is_running) {
  pthread_mutex_lock(&lock);
  service.is_cell_running = is_running;
  service.is_interrupted = false;
  neap_clear_interrupt(service.interrupter);
  pthread_mutex_unlock(&lock);
  if (service.is_ending) interrupt_cell();
}

bool is_cell_interrupted(void) { return service.is_interrupted; }
bool is_kernel_ending(void) { return service.is_ending; }

static void end_kernel(void) {
  if (atomic_exchange(&service.is_ending, true)) return;
  alarm(GRACE_SECONDS);
  eventfd_write(service.ending_event, 1);
  interrupt_cell();
}

bool await_message(void *socket, long milliseconds) {
  zmq_pollitem_t items[] = {{.socket = socket, .events = ZMQ_POLLIN},
                            {.fd = service.ending_event, .events = ZMQ_POLLIN}};
  int count = loaded.zmq_poll(items, 2, milliseconds);
  if (count >= 0) errno = 0;
  return count > 0 && !items[1].revents;
}

static json_t *kernel_info(void) {
  return json_pack("{ss ss ss ss ss s[] sb s{ss ss ss ss ss ss}}", "status", "ok", "protocol_version",
                   PROTOCOL_VERSION, "implementation", "neap", "implementation_version", NEAP_VERSION,
                   "banner", "neap " NEAP_VERSION ". Type ?NAME for help, and :help for commands.",
                   "help_links", "debugger", false, "language_info", "name", "lua", "version",
                   LUA_VERSION_MAJOR "." LUA_VERSION_MINOR, "mimetype", "text/x-lua", "file_extension",
                   ".lua", "pygments_lexer", "lua", "codemirror_mode", "lua");
}

void answer_plainly(void *socket, const message *request) {
  const char *type = request->type;
  if (strcmp(type, "kernel_info_request") == 0) {
    send_reply(socket, request, kernel_info());
  } else if (strcmp(type, "interrupt_request") == 0) {
    interrupt_cell();
    send_reply(socket, request, json_pack("{ss}", "status", "ok"));
  } else if (strcmp(type, "shutdown_request") == 0) {
    json_t *content = json_pack("{ss sb}", "status", "ok", "restart",
                                json_is_true(json_object_get(request->content, "restart")));
    publish(request, "shutdown_reply", json_incref(content));
    send_reply(socket, request, content);
    end_kernel();
  } else if (strcmp(type, "comm_info_request") == 0) {
    send_reply(socket, request, json_pack("{ss s{}}", "status", "ok", "comms"));
  } else if (strcmp(type, "comm_open") == 0) { // there are no targets
    publish(request, "comm_close",
            json_pack("{sO s{}}", "comm_id", json_object_get(request->content, "comm_id"), "data"));
  } else {
    send_reply(socket, request, failure_content("the kernel has no such request on this channel"));
  }
}

static void echo_heartbeat(void) {
  for (bool has_more = true; has_more;) {
    zmq_msg_t frame;
    loaded.zmq_msg_init(&frame);
    bool has_come = loaded.zmq_msg_recv(&frame, connection.heartbeat, ZMQ_DONTWAIT) >= 0;
    has_more = has_come && loaded.zmq_msg_more(&frame);
    if (has_come) loaded.zmq_msg_send(&frame, connection.heartbeat, has_more ? ZMQ_SNDMORE : 0);
    loaded.zmq_msg_close(&frame);
  }
}

static void answer_control(void) {
  message *request = receive_message(connection.control);
  if (!request) return;
  publish_busy(request);
  answer_plainly(connection.control, request);
  publish_idle(request);
  free_message(request);
}

static void *serve(void *unused) {
  enum { CONTROL = STREAMS, HEARTBEAT, STOP, ITEMS };
  zmq_pollitem_t items[ITEMS] = {[CONTROL] = {.socket = connection.control},
                                 [HEARTBEAT] = {.socket = connection.heartbeat},
                                 [STOP] = {.fd = service.stop_event}};
  while (!items[STOP].revents) {
    int pipes[STREAMS];
    double seconds = fmin(tend_streams(items[0].revents || items[1].revents, pipes), PARENT_CHECK_SECONDS);
    for (int i = 0; i < STREAMS; i++) items[i].fd = pipes[i];
    for (int i = 0; i < ITEMS; i++) items[i].events = ZMQ_POLLIN, items[i].revents = 0;
    loaded.zmq_poll(items, ITEMS, (long)ceil(seconds * 1000));
    if (items[HEARTBEAT].revents) echo_heartbeat();
    if (items[CONTROL].revents) answer_control();
    if (getppid() != service.parent) end_kernel();
  }
  return unused;
}

// Unlike SIG_IGN, a handler is not inherited by subprocesses.
static void ignore_signal(int number) { (void)number; }

bool start_service(lua_State *L, neap_interrupter *interrupter) {
  lua_sethook(L, NULL, 0, 0); // each cell sets it for itself
  service.interrupter = interrupter;
  service.parent = getppid();
  service.ending_event = eventfd(0, EFD_CLOEXEC);
  service.stop_event = eventfd(0, EFD_CLOEXEC);
  if (service.ending_event < 0 || service.stop_event < 0) return false;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART}, NULL);
  sigset_t all, old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  int failure = pthread_create(&service.thread, NULL, serve, NULL);
  pthread_sigmask(SIG_SETMASK, &old, NULL);
  errno = failure;
  return !failure;
}

void stop_service(void) {
  eventfd_write(service.stop_event, 1);
  pthread_join(service.thread, NULL);
  close(service.stop_event);
  close(service.ending_event);
}

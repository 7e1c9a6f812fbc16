#include "core/threads.h"

#include <ctype.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SPARE_BYTES = 4 << 20, MAX_WAITS = 10000 }; // the spare bytes are for OpenMP's own records

// OpenMP keeps a team for each thread that starts one.
static _Thread_local struct {
  int size;
  bool is_doubted;
  int ceiling;        // 0, unless there was too little room
  time_t measured_at; // a ceiling holds for that second
  bool was_started;   // by neap, at any time
  bool is_in_the_way; // of the fork that has begun
  bool is_lost;       // to a fork, so that any use of it would wait for ever
} team;

// What OpenMP gives its threads: the environment's size, in KB unless it has a unit, or else the default.
static size_t stack_bytes(void) {
  static const char units[] = "bkmg";
  const char *text = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
  char *end = NULL;
  size_t bytes = text ? strtoull(text, &end, 10) : 0;
  if (bytes) {
    end += strspn(end, " \t");
    const char *unit = *end ? strchr(units, tolower((unsigned char)*end)) : NULL;
    bytes <<= 10 * (unit ? unit - units : 1);
  }
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (bytes) pthread_attr_setstacksize(&attributes, bytes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

bool neap_has_room(size_t bytes) {
  void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

typedef struct probe {
  pthread_mutex_t *gate;
  pthread_t thread;
  pid_t id;
} probe;

static void *wait_at_gate(void *data) {
  probe *self = data;
  self->id = gettid();
  pthread_mutex_lock(self->gate);
  pthread_mutex_unlock(self->gate);
  return NULL;
}

int neap_count_startable_threads(int wanted) {
  probe probes[NEAP_MAX_THREADS];
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes());
  pthread_mutex_lock(&gate);
  int started = 0;
  for (; started < wanted && started < NEAP_MAX_THREADS; started++) {
    probes[started].gate = &gate;
    if (pthread_create(&probes[started].thread, &attributes, wait_at_gate, &probes[started]) != 0) break;
  }
  bool has_spare = neap_has_room(SPARE_BYTES);
  pthread_mutex_unlock(&gate);
  for (int i = 0; i < started; i++) {
    pthread_join(probes[i].thread, NULL);
    // Linux counts a thread against the limits for a moment after it has been joined.
    for (int wait = 0; wait < MAX_WAITS && tgkill(getpid(), probes[i].id, 0) == 0; wait++) sched_yield();
  }
  pthread_attr_destroy(&attributes);
  pthread_mutex_destroy(&gate);
  return has_spare || started == 0 ? started : started - 1;
}

static int start_team(int size) {
  team.ceiling = 0;
  team.was_started = true;
  if (neap_count_startable_threads(size - 1) < size - 1) {
    omp_pause_resource(omp_pause_soft, omp_get_initial_device()); // the old team may be what is in the way
    int room = neap_count_startable_threads(size - 1);
    // Half is left, since OpenMP may start a team's new threads before its old ones have gone.
    if (room < size - 1) team.ceiling = size = 1 + room / 2;
    team.measured_at = time(NULL);
  }
  // The threads start now, before a tensor can take their room.
#pragma omp parallel num_threads(size) if (size > 1)
  sched_yield();
  return size;
}

int neap_ready_threads(int wanted) {
  if (team.ceiling && wanted > team.ceiling && time(NULL) == team.measured_at) wanted = team.ceiling;
  if (wanted == 1 || team.is_lost) return 1;
  if (team.is_doubted && !neap_has_room((size_t)(wanted - 1) * stack_bytes() + SPARE_BYTES)) team.size = 0;
  team.is_doubted = false;
  return team.size = wanted > team.size ? start_team(wanted) : wanted;
}

// The team always has its full size, since OpenMP would end the threads that a smaller one left idle.
void neap_run_on_threads(neap_context *context, int parts, int64_t count, neap_task *task, const void *job) {
  int threads = neap_ready_threads(context->threads);
  if (threads == 1) { // even a team of one allocates, and OpenMP ends the process if that fails
    for (int part = 0; part < parts; part++)
      task(job, count * part / parts, count * (part + 1) / parts, part);
    return;
  }
  context->has_used_threads = true;
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int part = 0; part < parts; part++) task(job, count * part / parts, count * (part + 1) / parts, part);
}

static bool end_team(void) {
  neap_forget_threads();
  return !team.is_lost && omp_pause_resource(omp_pause_soft, omp_get_initial_device()) == 0;
}

void neap_end_threads(void) { end_team(); }

static bool is_only_thread(void) {
  struct stat threads; // a folder has two links, and one for each folder inside
  return stat("/proc/self/task", &threads) == 0 && threads.st_nlink == 3;
}

// A team that neap has never used may be the host's, whose threadprivate data would go with it.
void neap_threads_before_fork(void) {
  team.is_in_the_way = team.was_started ? !end_team() : !is_only_thread();
}

void neap_threads_in_child(void) { team.is_lost |= team.is_in_the_way; }

void neap_doubt_threads(void) { team.is_doubted = true; }

void neap_forget_threads(void) { team.size = team.ceiling = 0; }

#include "core/fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "core/threads.h"

enum { POLL_NANOSECONDS = 1000000, MAX_POLLS = 1000 };

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int waiting_forks;
static _Thread_local int holds;
static _Thread_local bool has_closed_gate;
static bool is_child;

// A waiting fork goes first, but not for ever: it may be waiting for a thread that waits for this one.
void neap_hold_forks(void) {
  if (holds++) return;
  for (int poll = 0; waiting_forks && poll < MAX_POLLS; poll++)
    nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
  pthread_rwlock_rdlock(&gate);
}

void neap_allow_forks(void) {
  if (--holds == 0) pthread_rwlock_unlock(&gate);
}

// A thread that holds forks may itself fork, in a library or a finalizer, and cannot wait for itself.
static void close_gate(void) {
  if (holds || has_closed_gate) return;
  waiting_forks++;
  pthread_rwlock_wrlock(&gate);
  waiting_forks--;
  has_closed_gate = true;
}

static void prepare(void) {
  close_gate();
  neap_threads_before_fork();
  neap_lock_devices();
}

static void resume_parent(void) {
  neap_unlock_devices();
  if (has_closed_gate) pthread_rwlock_unlock(&gate);
  has_closed_gate = false;
}

static void resume_child(void) {
  is_child = true;
  has_closed_gate = false;
  waiting_forks = 0;
  gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER; // it knows its writer by an id that has changed
  if (holds) pthread_rwlock_rdlock(&gate);
  neap_inherit_devices();
  neap_threads_in_child();
}

static void register_handlers(void) { pthread_atfork(prepare, resume_parent, resume_child); }

void neap_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_handlers);
}

void neap_wait_first_in_forks(void) {
  neap_watch_forks();
  pthread_atfork(close_gate, NULL, NULL);
}

bool neap_is_fork_child(void) { return is_child; }

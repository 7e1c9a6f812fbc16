#include "core/budget.h"

#include <stdlib.h>
#include <time.h>

#include "core/storage.h"

enum { POLL_NANOSECONDS = 1000000, MAX_POLLS = 10000 }; // the leader may be blocked outside the engine

pthread_mutex_t neap_device_lists_lock = PTHREAD_MUTEX_INITIALIZER;

static void add_member(neap_budget *budget, neap_device *device) {
  pthread_mutex_lock(&neap_device_lists_lock);
  pthread_mutex_lock(&device->lock);
  device->next_member = budget->members;
  budget->members = device;
  device->budget = budget;
  budget->bytes += device->charge;
  pthread_mutex_unlock(&device->lock);
  pthread_mutex_unlock(&neap_device_lists_lock);
}

neap_budget *neap_budget_of(neap_device *device) {
  if (device->budget) return device->budget;
  neap_budget *budget = neap_allocate(device->context, sizeof *budget);
  if (!budget) return NULL;
  *budget = (neap_budget){.limit = device->limit};
  device->leads_budget = true;
  add_member(budget, device);
  return budget;
}

void neap_budget_join(neap_budget *budget, neap_device *device, const atomic_bool *is_stopping) {
  if (device->budget) return;
  device->is_stopping = is_stopping;
  add_member(budget, device);
}

void neap_budget_leave(neap_device *device) {
  neap_budget *budget = device->budget;
  if (!budget) return;
  pthread_mutex_lock(&neap_device_lists_lock);
  neap_device **link = &budget->members;
  while (*link != device) link = &(*link)->next_member;
  *link = device->next_member;
  budget->bytes -= device->charge;
  device->budget = NULL;
  bool was_last = !budget->members;
  pthread_mutex_unlock(&neap_device_lists_lock);
  if (was_last) free(budget);
}

void neap_budget_empty_caches(neap_budget *budget) {
  pthread_mutex_lock(&neap_device_lists_lock);
  for (neap_device *member = budget->members; member; member = member->next_member) {
    pthread_mutex_lock(&member->lock);
    neap_heap_empty(member, false);
    neap_settle(member);
    pthread_mutex_unlock(&member->lock);
  }
  pthread_mutex_unlock(&neap_device_lists_lock);
}

static void pause_briefly(neap_device *device) {
  device->is_asked_to_collect = false; // it has just done so
  nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
}

void neap_budget_ask_for_room(neap_device *worker) {
  neap_budget *budget = worker->budget;
  budget->wants_room = true;
  for (int poll = 0; poll < MAX_POLLS && budget->wants_room && !*worker->is_stopping; poll++)
    pause_briefly(worker);
}

static bool is_any_worker_asked(neap_device *asker, bool asks) {
  bool is_asked = false;
  pthread_mutex_lock(&neap_device_lists_lock);
  for (neap_device *member = asker->budget->members; member; member = member->next_member) {
    pthread_mutex_lock(&member->lock);
    bool can_answer = member != asker && !member->leads_budget && member->context;
    pthread_mutex_unlock(&member->lock);
    if (can_answer && asks) member->is_asked_to_collect = true;
    is_asked |= can_answer && member->is_asked_to_collect;
  }
  pthread_mutex_unlock(&neap_device_lists_lock);
  return is_asked;
}

void neap_budget_ask_workers(neap_device *asker) {
  enum { POLLS = 1000 }; // a worker that neither allocates nor waits for a job cannot answer
  for (int poll = 0; poll < POLLS && is_any_worker_asked(asker, poll == 0); poll++) pause_briefly(asker);
}

size_t neap_effective_limit(const neap_device *device) {
  const neap_budget *budget = device->budget;
  size_t own = device->limit < device->capacity ? device->limit : device->capacity;
  size_t shared = budget ? budget->limit : own;
  return shared < own ? shared : own;
}

size_t neap_charged_bytes(const neap_device *device) {
  const neap_budget *budget = device->budget;
  return budget ? budget->bytes : device->charge;
}

bool neap_claim(neap_device *device, size_t bytes) {
  if (bytes == 0) return true;
  neap_budget *budget = device->budget;
  size_t limit = neap_effective_limit(device), charged = neap_charged_bytes(device);
  do {
    if (charged > limit || bytes > limit - charged) return false;
  } while (budget && !atomic_compare_exchange_weak(&budget->bytes, &charged, charged + bytes));
  device->charge += bytes;
  return true;
}

void neap_settle(neap_device *device) {
  neap_budget *budget = device->budget;
  size_t charge = neap_live_bytes(device) - device->uncharged_bytes + neap_heap_cached_bytes(&device->heap) +
                  device->record_bytes;
  if (budget && charge != device->charge) budget->bytes += charge - device->charge;
  device->charge = charge;
}

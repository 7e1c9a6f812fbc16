#include "core/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/budget.h"
#include "core/fork.h"
#include "core/storage.h"

// The process's devices are listed, so that a fork can wait for their locks.
typedef struct listed_device {
  neap_device device; // first, so that a device leads back to its entry
  struct listed_device *next;
  bool is_inherited; // through a fork
} listed_device;

static listed_device *all_devices;

void neap_lock_devices(void) {
  pthread_mutex_lock(&neap_device_lists_lock);
  for (listed_device *each = all_devices; each; each = each->next) pthread_mutex_lock(&each->device.lock);
}

void neap_unlock_devices(void) {
  for (listed_device *each = all_devices; each; each = each->next) pthread_mutex_unlock(&each->device.lock);
  pthread_mutex_unlock(&neap_device_lists_lock);
}

// A loader's workers have stayed behind, so they neither answer for their memory nor count towards the limit.
void neap_inherit_devices(void) {
  neap_unlock_devices();
  for (listed_device *each = all_devices; each; each = each->next) {
    each->is_inherited = true;
    if (!each->device.leads_budget) neap_budget_leave(&each->device);
  }
}

static bool is_own(const neap_device *device) {
  return device && !((const listed_device *)device)->is_inherited;
}

static void enlist(listed_device *entry) {
  neap_watch_forks();
  pthread_mutex_lock(&neap_device_lists_lock);
  entry->next = all_devices;
  entry->is_inherited = false;
  all_devices = entry;
  pthread_mutex_unlock(&neap_device_lists_lock);
}

static void delist(const listed_device *entry) {
  pthread_mutex_lock(&neap_device_lists_lock);
  listed_device **link = &all_devices;
  while (*link != entry) link = &(*link)->next;
  *link = entry->next;
  pthread_mutex_unlock(&neap_device_lists_lock);
}

static bool pool_is_bypassed(void) {
#ifdef __SANITIZE_ADDRESS__
  return true;
#else
  const char *setting = getenv("NEAP_NO_CACHE");
  return setting && strcmp(setting, "1") == 0;
#endif
}

neap_device *neap_device_open(neap_context *context, const neap_backend *backend, int index) {
  neap_device *device = neap_allocate(context, sizeof(listed_device));
  if (!device) return NULL;
  *device =
      (neap_device){.backend = backend,
                    .context = context,
                    .index = index,
                    .capacity = SIZE_MAX,
                    .bypasses_pool = pool_is_bypassed(),
                    .limit = context->default_limit < context->default_ceiling ? context->default_limit
                                                                               : context->default_ceiling,
                    .ceiling = context->default_ceiling};
  if (backend->is_host)
    snprintf(device->name, sizeof device->name, "%s", backend->name);
  else
    snprintf(device->name, sizeof device->name, "%s:%d", backend->name, index);
  if (!backend->open(device)) {
    free(device);
    return NULL;
  }
  pthread_mutex_init(&device->lock, NULL);
  enlist((listed_device *)device);
  return device;
}

void neap_device_destroy(neap_device *device) {
  neap_budget_leave(device);
  delist((listed_device *)device);
  neap_heap_empty(device, true);
  device->backend->close(device);
  pthread_mutex_destroy(&device->lock);
  free(device);
}

void neap_device_close(neap_device *device) {
  if (device->backend->leave) device->backend->leave(device);
  neap_empty_cache(device);
  pthread_mutex_lock(&device->lock);
  device->context = NULL;
  device->record_bytes = 0;
  neap_heap_empty(device, false); // what another thread has freed meanwhile
  neap_settle(device);
  bool unused = device->storage_count == 0;
  pthread_mutex_unlock(&device->lock);
  if (unused) neap_device_destroy(device);
}

static int count_gpus(neap_context *context) {
  if (context->gpu_backend) {
    int count = context->gpu_backend->count_devices(context);
    return count < NEAP_MAX_DEVICES ? count : NEAP_MAX_DEVICES - 1;
  }
  neap_fail(context, "CUDA is not available: this build is for the CPU alone (the CUDA toolkit's and cuDNN's "
                     "headers were missing or switched off when it was configured)");
  return 0;
}

int neap_gpu_count(neap_context *context) {
  int count = count_gpus(context);
  neap_clear_error(context);
  return count;
}

// The N of "cuda:N", 0 for "cuda", and -1 for any other name.
static long gpu_index(const char *name) {
  if (strcmp(name, "cuda") == 0) return 0;
  if (strncmp(name, "cuda:", 5) != 0 || name[5] < '0' || name[5] > '9') return -1;
  char *end;
  long index = strtol(name + 5, &end, 10);
  return *end ? -1 : index;
}

neap_device *neap_device_named(neap_context *context, const char *name) {
  if (strcmp(name, "cpu") == 0) return neap_cpu(context);
  long index = gpu_index(name);
  if (index < 0) return neap_fail(context, "unknown device '%.40s' (use 'cpu', 'cuda' or 'cuda:N')", name);
  if (index < NEAP_MAX_DEVICES - 1 && is_own(context->devices[index + 1])) return context->devices[index + 1];
  int count = count_gpus(context);
  if (index >= count)
    return neap_fail(context, "there is no device '%.40s': this machine has %d GPU%s, numbered from 0", name,
                     count, count == 1 ? "" : "s");
  context->devices[index + 1] = neap_device_open(context, context->gpu_backend, (int)index);
  return context->devices[index + 1];
}

neap_device *neap_pinned_device(neap_context *context) {
  if (is_own(context->pinned)) return context->pinned;
  if (count_gpus(context) == 0) return NULL;
  int index = 0; // a GPU that is in use already, since opening another takes much of its memory
  for (int slot = NEAP_MAX_DEVICES; slot-- > 1;)
    if (context->devices[slot]) index = slot - 1;
  context->pinned = neap_device_open(context, context->gpu_backend->pinned, index);
  if (context->pinned) context->pinned->capacity = neap_cpu(context)->capacity;
  return context->pinned;
}

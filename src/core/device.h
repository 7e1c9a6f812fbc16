// The backend interface, and devices: one backend opened for one context, with its memory accounts.
// The interface does not grow with the number of ops: kernels are found by id (see kernel.h).
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/context.h"
#include "core/heap.h"

struct neap_array;
struct neap_storage;

// Runs a kernel on the arrays and options that kernel.h lists for it. On failure it records an error in
// device->context. A GPU kernel may return before the work is done.
typedef bool neap_kernel(neap_device *device, const struct neap_array *const *arrays, const void *options);

// One of a backend's own caches, for the memory report.
typedef struct neap_cache_info {
  const char *name;
  size_t entries, max_entries;
} neap_cache_info;

enum { NEAP_MAX_CACHES = 8 };

// Calls that return false have recorded an error in the context.
struct neap_backend {
  const char *name;
  bool is_host; // its addresses are ordinary pointers
  // A GPU's page-locked host memory, as a backend that only opens, closes, allocates and releases. CPU
  // storages borrow its bytes.
  const neap_backend *pinned;
  bool is_pinned;

  // How many devices there are; when none, 0 and an error that says what is missing.
  int (*count_devices)(neap_context *context);
  // Sets device->state and device->capacity. The CPU backend also sets the context's default thread count.
  bool (*open)(neap_device *device);
  // Runs on the context's thread as that closes. It may be NULL.
  void (*leave)(neap_device *device);
  // Runs when the context has closed and the last storage is gone: on any thread, with no context.
  void (*close)(neap_device *device);

  // A segment aligned to at least 256 bytes, or NULL with no error recorded. It may set allocation_fault.
  void *(*allocate)(neap_device *device, size_t bytes);
  // Queued work may still be using the segment. Like close, this may run on any thread with no context.
  void (*release)(neap_device *device, void *address, size_t bytes);

  // Where open has set device->page_bytes: addresses aligned to a page, and memory behind whole pages of
  // them. They fail as allocate does, and may run wherever release may. A range is bare when it is
  // unreserved.
  void *(*reserve)(neap_device *device, size_t bytes);
  void (*unreserve)(neap_device *device, void *address, size_t bytes);
  bool (*commit)(neap_device *device, void *address, size_t bytes);
  void (*decommit)(neap_device *device, void *address, size_t bytes);
  // NULL, or a flag that is set while giving memory back could wait without end.
  const atomic_bool *is_held_up;

  // Copies in order with queued work. The host's buffer is free to use when they return.
  bool (*upload)(neap_device *device, void *to, const void *from_host, size_t bytes);
  bool (*download)(neap_device *device, void *to_host, const void *from, size_t bytes);
  // Queues a copy straight from pinned bytes. Until it is done, the backend holds a count on their storage
  // and one in its queued_uploads.
  bool (*upload_pinned)(neap_device *device, void *to, const void *from_host, size_t bytes,
                        struct neap_storage *storage);
  // Waits for queued work. This and download report what that work found wrong, such as a bad index.
  bool (*synchronize)(neap_device *device);
  // Only waits, and may run on any thread with no context. NULL if work is never queued.
  void (*wait)(neap_device *device);
  // Likewise, and also for what the host program and its libraries have queued on the device.
  void (*wait_for_host)(neap_device *device);

  const struct neap_chainer *chainer; // NULL if it fuses no launches; see capture/chain.h
  const struct neap_grapher *grapher; // NULL if it has no graphs; see capture/graph.h
  neap_kernel *const *kernels;        // by neap_kernel_id; NULL for one that the backend lacks
  // NULL, or it compiles the source of a NEAP_KERNEL_FOREIGN and checks the launch, whose arrays need no
  // bytes.
  neap_kernel *check_source;
  // Fills at most NEAP_MAX_CACHES entries and returns how many.
  int (*describe_caches)(neap_device *device, neap_cache_info *caches);
};

struct neap_device {
  const neap_backend *backend;
  void *state;           // the backend's own
  neap_context *context; // NULL once the context has closed
  int index;
  char name[16];   // "cpu" or "cuda:0"
  size_t capacity; // the memory that exists; it acts as the limit when none is set
  // Set by NEAP_NO_CACHE=1 and under AddressSanitizer: every storage is a backend allocation of its exact
  // size, so that checkers see overruns.
  bool bypasses_pool;
  size_t page_bytes; // a power of two, or 0 if a segment can only go back whole

  atomic_size_t proxy_count; // while there are none, launches need not look for them
  // These two are the context's thread's alone.
  size_t lost_count;     // storages that a failed plan left without values
  size_t deferred_bytes; // of the storages that have none yet

  // See core/budget.h.
  struct neap_budget *_Atomic budget;
  neap_device *next_member;
  bool leads_budget;
  atomic_bool is_asked_to_collect; // by another member of the budget
  const atomic_bool *is_stopping;  // a worker's

  pthread_mutex_t lock; // guards the rest, since any thread may free a storage
  neap_heap heap;
  struct neap_storage *storages;
  size_t storage_count, peak_bytes;
  atomic_size_t live_bytes;     // written under the lock, and read without it by the pacer
  size_t limit;                 // on the charge; SIZE_MAX for none
  size_t ceiling;               // the host's limit, past which scripts cannot raise theirs
  const char *allocation_fault; // static: why the backend's last allocation failed, if not for lack of memory
  size_t charge;                // live, cached and record bytes, without the uncharged
  size_t uncharged_bytes;       // the part of live_bytes that is the host's, or is borrowed within the budget
  size_t adopted_bytes;         // the part of that which another member holds
  size_t record_bytes;          // on the CPU: the context's, as last charged
};

neap_device *neap_device_open(neap_context *context, const neap_backend *backend, int index);
// Ends the context's use of the device, which goes with its last storage.
void neap_device_close(neap_device *device);
// Frees a closed device that has no storage left.
void neap_device_destroy(neap_device *device);

static inline void neap_device_wait(neap_device *device) {
  if (device->backend->wait) device->backend->wait(device);
}

static inline void neap_device_wait_for_host(neap_device *device) {
  if (device->backend->wait_for_host) device->backend->wait_for_host(device);
}

static inline neap_device *neap_cpu(neap_context *context) { return context->devices[0]; }
// Finds "cpu", "cuda" or "cuda:N", opening it if need be. The context owns the result.
neap_device *neap_device_named(neap_context *context, const char *name);
// The pool of page-locked memory, opened if need be. The context owns the result.
neap_device *neap_pinned_device(neap_context *context);
// Records no error when the answer is 0.
int neap_gpu_count(neap_context *context);

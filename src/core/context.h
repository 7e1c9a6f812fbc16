// The context holds all the mutable state of one interpreter: modes, the pending error, the random stream,
// devices and counters. It belongs to one thread at a time.
//
// Errors: a function that fails records a message with neap_fail and returns NULL or false. Messages give
// the cause only; the binding puts the script's line and the op's name in front.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/site.h"

typedef struct neap_context neap_context;
typedef struct neap_device neap_device;
typedef struct neap_backend neap_backend;
struct neap_tensor;

enum { NEAP_MAX_DEVICES = 17, NEAP_ERROR_SIZE = 4096, NEAP_MAX_THREADS = 1024 };

typedef struct neap_modes {
  uint64_t tangents; // the levels of forward mode whose tangents ops carry, as bits
  bool grad;
  bool anomaly;
  uint8_t autocast; // the 16-bit neap_dtype that products run in, or 0
} neap_modes;

// Switches that scripts reach as neap.backends.*, with PyTorch's defaults.
typedef struct neap_settings {
  bool cudnn_enabled;
  bool cudnn_allow_tf32;
  bool cudnn_deterministic;
  bool cudnn_benchmark;
  bool matmul_allow_tf32;
} neap_settings;

// What the running code is part of. The names are static, and are those that the script wrote.
typedef struct neap_origin {
  const char *called; // the op that is in the gate; NULL inside a gradient rule
  // Inside a gradient rule: the forward op that it is a derivative of, however indirectly.
  const char *op_name;
  neap_site site;
  int order;
  bool is_in_place; // of whichever op is named
} neap_origin;

typedef struct neap_random_state {
  uint64_t seed;
  uint64_t offset; // how many random ops have run since seeding
} neap_random_state;

// How the allocator asks its owner to free what is unreachable. Each call may run finalizers, which may
// run any op; all leave the context's modes, site, error and temporaries as they found them.
typedef struct neap_collector {
  void (*before_allocation)(neap_context *context, neap_device *device, size_t bytes);
  void (*collect_everything)(neap_context *context);
  // Storages that are found dead now will never need bytes.
  void (*before_plan)(neap_context *context, neap_device *device);
} neap_collector;

// What becomes of a launch; see core/deferral.h.
typedef enum neap_launching { NEAP_AT_ONCE, NEAP_DEFERS, NEAP_RUNS_PLAN } neap_launching;

// Free records of one size; see core/spares.h.
enum { NEAP_SPARE_STEP = 64, NEAP_SPARE_CLASSES = 24, NEAP_SPARES_PER_CLASS = 64 };

typedef struct neap_spare {
  struct neap_spare *next;
} neap_spare;

typedef struct neap_spares {
  neap_spare *first;
  size_t count;
} neap_spares;

struct neap_context {
  neap_modes modes;
  neap_site site; // the script line now running
  neap_origin origin;
  bool failed;
  bool out_of_memory;           // the pending error is a device's lack of memory
  bool withholds_files;         // the host lets scripts open none; see io/file.h
  const atomic_bool *interrupt; // NULL, or a flag that any thread may set to stop the script
  int threads, max_threads;     // the script's choice, and the most that the host allows
  bool has_used_threads;
  neap_settings settings;
  neap_random_state random;
  int64_t late_errors; // how many bad indices and unmet requirements the GPUs have reported

  // The running transforms, innermost first; see core/batch.h and autograd/forward.h.
  struct neap_level *vmaps;
  struct neap_forward_level *jvps;
  const struct neap_forward_mode *forward_mode;
  uint64_t visible_tangents; // what modes.tangents is for a script's call with gradients on
  uint64_t pass_start;       // storages_made when the outermost backward pass began, plus one; or 0
  bool has_batched;          // a vmap has run

  const struct neap_tracer *tracer; // NULL unless an export is watching; see core/tracer.h

  neap_launching launching;
  const struct neap_deferral *deferral; // NULL until a compiled function is called
  struct neap_queue *queue;
  // Where the launch that failed was queued, if the name is not NULL.
  const char *late_name;
  neap_site late_site;

  // Tensors that the running ops own until their scope ends; see graph/tensor.h.
  struct neap_tensor **temporaries;
  size_t temporary_count, temporary_capacity;

  neap_spares spares[NEAP_SPARE_CLASSES];
  bool keeps_spares; // not under a memory checker

  size_t live_tensors, live_nodes;
  size_t record_bytes, charged_record_bytes; // of those, and as the CPU's limit last saw them
  uint64_t nodes_made, storages_made, backward_passes, launches;
  uint64_t work; // estimated host nanoseconds spent in kernels: a repeatable clock for pacing the collector
  uint64_t allocations_until_failure; // for tests: when not 0, that allocation from now fails

  const char *last_reader; // for neap_check_unlaunched: a kernel that has read floating values

  int64_t bytes_made;
  struct neap_profile *profiles; // NULL unless something is being profiled; see core/profile.h
  struct neap_span *span;        // the innermost that is open

  size_t default_limit, default_ceiling; // for devices that are opened later
  neap_collector collector;
  const struct neap_follower *follower;   // NULL until a module is replicated; see autograd/follower.h
  bool collecting;                        // the collector is running in the middle of an op
  const neap_backend *gpu_backend;        // NULL in a build for the CPU alone
  neap_device *devices[NEAP_MAX_DEVICES]; // the CPU, then the GPUs, each opened on first use
  neap_device *pinned;                    // NULL until first use
  neap_sites sites;
  char error[NEAP_ERROR_SIZE];
};

// Sets up a context in the caller's memory. Call neap_context_close afterwards, even if this fails.
bool neap_context_open(neap_context *context, const neap_backend *cpu, const neap_backend *gpu);
// Every tensor and node must be gone. Storages may live on, and keep their device open.
void neap_context_close(neap_context *context);

// Records an error, unless one is pending, and returns NULL, which also serves as false.
void *neap_fail(neap_context *context, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
#ifdef __clang_analyzer__ // which cannot see into another file to learn that
#define neap_fail(...) (neap_fail(__VA_ARGS__), (void *)NULL)
#endif
// Puts text in front of the pending error's message.
void neap_fail_within(neap_context *context, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Put text, or a site's traceback if it has callers, after it.
void neap_fail_add(neap_context *context, const char *format, ...) __attribute__((format(printf, 2, 3)));
void neap_fail_add_traceback(neap_context *context, neap_site site);
void *neap_fail_out_of_memory(neap_context *context);

static inline void neap_clear_error(neap_context *context) {
  context->failed = context->out_of_memory = false;
  context->late_name = NULL;
}

// False, with an error, while the host asks the script to stop. Whatever waits or loops for long must ask.
static inline bool neap_may_continue(neap_context *context) {
  return !context->interrupt || !atomic_load_explicit(context->interrupt, memory_order_relaxed) ||
         neap_fail(context, "interrupted");
}

// True when a test has asked for this allocation to fail.
static inline bool neap_failure_is_due(neap_context *context) {
  return context->allocations_until_failure && --context->allocations_until_failure == 0;
}

// Host memory for small objects; free it with free(). These record an error on failure and never collect.
void *neap_allocate(neap_context *context, size_t bytes);
void *neap_reallocate(neap_context *context, void *memory, size_t bytes);
// Makes room for one more item in a growing list, whose pointer is at `items`.
bool neap_reserve(neap_context *context, void *items, size_t count, size_t *capacity, size_t item_size);

// Likewise for `wanted` items in all.
static inline bool neap_reserve_more(neap_context *context, void *items, size_t wanted, size_t *capacity,
                                     size_t item_size) {
  while (*capacity < wanted)
    if (!neap_reserve(context, items, *capacity, capacity, item_size)) return false;
  return true;
}

typedef struct neap_bytes_text {
  char text[24];
} neap_bytes_text;

// "512 B", "1.5 MB": powers of 1024.
neap_bytes_text neap_format_bytes(double bytes);

double neap_wall_seconds(void);

// The CPU as a device: its instruction set, its capacity and its table of kernels.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/backends.h"
#include "backend/cpu/fourier_tables.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/onednn.h"
#include "core/threads.h"

typedef struct instruction_set {
  const char *name;
  const neap_routines *float32, *float64, *int64, *int32, *int16, *uint8;
  const neap_fourier_routines *fourier_float32, *fourier_float64;
} instruction_set;

// Their names, in that order, each after a prefix.
#define ROUTINES(prefix, set)                                                                                \
  prefix neap_routines_##set##_float32, prefix neap_routines_##set##_float64,                                \
      prefix neap_routines_##set##_int64, prefix neap_routines_##set##_int32,                                \
      prefix neap_routines_##set##_int16, prefix neap_routines_##set##_uint8
#define FOURIER_ROUTINES(prefix, set) prefix neap_fourier_##set##_float32, prefix neap_fourier_##set##_float64
extern const neap_routines ROUTINES(, baseline), ROUTINES(, avx2), ROUTINES(, avx512);
extern const neap_fourier_routines FOURIER_ROUTINES(, baseline), FOURIER_ROUTINES(, avx2),
    FOURIER_ROUTINES(, avx512);

// Each needs all that the one before it does. Every processor with AVX2 also converts float16.
static const instruction_set instruction_sets[] = {
    {"baseline", ROUTINES(&, baseline), FOURIER_ROUTINES(&, baseline)},
#ifdef NEAP_WITH_AVX
    {"avx2", ROUTINES(&, avx2), FOURIER_ROUTINES(&, avx2)},
    {"avx512", ROUTINES(&, avx512), FOURIER_ROUTINES(&, avx512)},
#endif
};

static int best_instruction_set(void) {
#ifdef NEAP_WITH_AVX
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? 2 : 1;
#else
  return 0;
#endif
}

// NEAP_CPU_ISA names the widest set that may be used.
static const instruction_set *choose_instruction_set(neap_context *context) {
  int best = best_instruction_set();
  const char *widest = getenv("NEAP_CPU_ISA");
  if (!widest || !*widest) return &instruction_sets[best];
  for (int i = 0; i < best; i++)
    if (strcmp(widest, instruction_sets[i].name) == 0) return &instruction_sets[i];
  if (strcmp(widest, "baseline") == 0 || strcmp(widest, "avx2") == 0 || strcmp(widest, "avx512") == 0)
    return &instruction_sets[best];
  return neap_fail(context, "NEAP_CPU_ISA is '%.40s', but must be 'baseline', 'avx2' or 'avx512'", widest);
}

static size_t lower_to_limit(size_t bytes, const char *root, const char *group, const char *name) {
  char path[1024], text[32];
  snprintf(path, sizeof path, "%s%s/%s", root, group, name);
  FILE *file = fopen(path, "re");
  if (!file) return bytes;
  size_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0; // "max" reads as 0
  fclose(file);
  return limit > 0 && limit < bytes ? limit : bytes;
}

// Physical memory, or the lowest limit on this process's control group and those above it.
static size_t memory_capacity(void) {
  size_t bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return bytes;
  char line[512];
  while (fgets(line, sizeof line, groups)) {
    bool is_unified = strncmp(line, "0::", 3) == 0;
    char *group = strchr(line, '/');
    if (!group || (!is_unified && !strstr(line, ":memory:"))) continue;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = '\0';
      bytes = is_unified ? lower_to_limit(bytes, "/sys/fs/cgroup", group, "memory.max")
                         : lower_to_limit(bytes, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
  }
  fclose(groups);
  return bytes;
}

static int count_devices(neap_context *context) {
  (void)context;
  return 1;
}

static bool open_device(neap_device *device) {
  const instruction_set *set = choose_instruction_set(device->context);
  neap_cpu_state *state = set ? neap_allocate(device->context, sizeof *state) : NULL;
  if (!state) return false;
  *state = (neap_cpu_state){.int32 = set->int32,
                            .int16 = set->int16,
                            .uint8 = set->uint8,
                            .fourier = {set->fourier_float32, set->fourier_float64}};
  for (neap_dtype dtype = 0; dtype < NEAP_KERNEL_DTYPES; dtype++)
    state->routines[dtype] = dtype == NEAP_FLOAT64     ? set->float64
                             : neap_is_floating(dtype) ? set->float32
                                                       : set->int64;
  device->state = state;
  device->capacity = memory_capacity();
  device->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  device->context->threads = (int)neap_smaller(omp_get_max_threads(), NEAP_MAX_THREADS);
  return true;
}

// OpenMP keeps its threads idle for as long as the thread that started them lives.
static void end_threads(neap_device *device) {
  if (device->context->has_used_threads) neap_end_threads();
  neap_forget_threads();
}

static void close_device(neap_device *device) {
  neap_onednn_close(((neap_cpu_state *)device->state)->onednn);
  neap_fourier_cache_close(((neap_cpu_state *)device->state)->fourier_cache);
  free(device->state);
}

static bool copy_bytes(neap_device *device, void *to, const void *from, size_t bytes) {
  (void)device;
  if (bytes) memcpy(to, from, bytes);
  return true;
}

static bool synchronize(neap_device *device) {
  (void)device;
  return true;
}

#define ROW(id, name) [NEAP_KERNEL_##id] = neap_cpu_##name,
static neap_kernel *const kernels[NEAP_KERNEL_COUNT] = {NEAP_CPU_KERNELS(ROW)};

static int describe_caches(neap_device *device, neap_cache_info *caches) {
  caches[0] = neap_onednn_describe(((neap_cpu_state *)device->state)->onednn);
  caches[1] = neap_fourier_cache_describe(((neap_cpu_state *)device->state)->fourier_cache);
  return 2;
}

const neap_backend neap_cpu_backend = {
    .name = "cpu",
    .is_host = true,
    .count_devices = count_devices,
    .open = open_device,
    .leave = end_threads,
    .close = close_device,
    .allocate = neap_cpu_allocate,
    .release = neap_cpu_release,
    .reserve = neap_cpu_reserve,
    .unreserve = neap_cpu_unreserve,
    .commit = neap_cpu_commit,
    .decommit = neap_cpu_decommit,
    .upload = copy_bytes,
    .download = copy_bytes,
    .synchronize = synchronize,
    .chainer = &neap_cpu_chainer,
    .kernels = kernels,
    .describe_caches = describe_caches,
};

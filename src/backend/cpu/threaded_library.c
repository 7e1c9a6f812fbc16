#include "backend/cpu/threaded_library.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/fork.h"
#include "core/threads.h"

enum { MAX_BLAS_THREADS = 128, BLAS_CODE_BYTES = 64 << 20 };

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;

// dlsym also searches what a library stands on, so this finds the OpenBLAS under LAPACKE.
void neap_find_blas_pool(neap_library *base, void *handle) {
  enum { ON_PTHREADS = 1 };
  static neap_blas_pool *pools;
  neap_threaded_library *library = (neap_threaded_library *)base;
  neap_blas_pool *own = &library->own_pool;
  int (*get_kind)(void);
  void *addresses[] = {dlsym(handle, "openblas_get_parallel"), dlsym(handle, "openblas_get_num_threads"),
                       dlsym(handle, "openblas_set_num_threads")};
  memcpy(&get_kind, &addresses[0], sizeof get_kind);
  memcpy(&own->get_threads, &addresses[1], sizeof own->get_threads);
  memcpy(&own->set_threads, &addresses[2], sizeof own->set_threads);
  if (!get_kind || !own->get_threads || !own->set_threads || get_kind() != ON_PTHREADS) return;
  for (library->pool = pools; library->pool; library->pool = library->pool->next)
    if (library->pool->set_threads == own->set_threads) return;
  own->next = pools;
  library->pool = pools = own;
}

// OpenBLAS maps a buffer for each thread and one for the caller, and tries for ever if that fails.
static const size_t blas_buffer_bytes = (size_t)129 << 20;
static atomic_int blas_threads; // the most that it has had buffers for

// As it loads, it prepares a thread for each core, unless the environment asks for fewer.
static bool make_way_for_blas(neap_context *context) {
  if (blas_threads) return true;
  const char *text = getenv("OMP_NUM_THREADS");
  long asked = text ? strtol(text, NULL, 10) : 0;
  int threads = asked > 0 && asked < omp_get_num_procs() ? (int)asked : omp_get_num_procs();
  if (threads > MAX_BLAS_THREADS) threads = MAX_BLAS_THREADS;
  size_t bytes = (size_t)(threads + 1) * blas_buffer_bytes + BLAS_CODE_BYTES;
  if (!neap_has_room(bytes))
    return neap_fail(
        context,
        "this needs OpenBLAS, which takes %zu MB of address space with OMP_NUM_THREADS=%d, and the "
        "process's limit (ulimit -v) leaves less",
        bytes >> 20, threads);
  if (context->threads > 1 && neap_count_startable_threads(threads - 1) < threads - 1)
    return neap_fail(context,
                     "this needs OpenBLAS, and the process's limits do not let its %d threads start: set "
                     "OMP_NUM_THREADS lower",
                     threads);
  blas_threads = threads;
  return true;
}

static int fit_blas(const neap_threaded_library *library, int threads) {
  int known = blas_threads;
  if (threads <= known) return threads;
  if (library->pool) threads = known + neap_count_startable_threads(threads - known);
  while (threads > known && !neap_has_room((size_t)(threads - known + 1) * blas_buffer_bytes)) threads--;
  blas_threads = threads;
  return threads;
}

void *neap_open_threaded_library(neap_context *context, const neap_library *base) {
  if (((const neap_threaded_library *)base)->uses_blas && !make_way_for_blas(context)) return NULL;
  return neap_open_library_file(context, base);
}

// States whose calls overlap share a pool's setting, so the lowest stands until the last of them leaves.
int neap_enter_library(neap_context *context, const neap_threaded_library *library, int threads) {
  neap_hold_forks();
  context->has_used_threads |= context->threads > 1;
  neap_blas_pool *pool = library->pool;
  if (!pool) threads = neap_ready_threads(threads);
  if (library->uses_blas) threads = fit_blas(library, threads);
  if (pool) {
    pthread_mutex_lock(&pool_lock);
    int present = pool->get_threads();
    if (pool->users == 0) pool->threads_of_host = present;
    if (pool->users == 0 ? threads != present : threads < present) pool->set_threads(threads);
    pool->users++;
    pthread_mutex_unlock(&pool_lock);
  }
  int before = omp_get_max_threads(); // OpenMP's setting is the calling thread's own
  omp_set_num_threads(threads);
  return before;
}

void neap_leave_library(const neap_threaded_library *library, int before) {
  omp_set_num_threads(before);
  neap_doubt_threads();
  neap_blas_pool *pool = library->pool;
  if (pool) {
    pthread_mutex_lock(&pool_lock);
    if (--pool->users == 0 && pool->get_threads() != pool->threads_of_host)
      pool->set_threads(pool->threads_of_host);
    pthread_mutex_unlock(&pool_lock);
  }
  neap_allow_forks();
}

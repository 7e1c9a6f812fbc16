// A child of fork, after its parent has used threads, libraries, plans, workers and a GPU.
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "host_support.h"

// work() reaches neap's own threads, oneDNN, OpenBLAS and a compiled plan, and always gives the same number.
static const char setup[] =
    "neap.set_num_threads(2)\n"
    "local step = neap.compile(function(x) return (x:exp() * 2):sum() end)\n"
    "function work()\n"
    "  neap.manual_seed(1)\n"
    "  local conv, a = neap.nn.Conv2d(16, 16, 4, { stride = 2 }), neap.randn(160, 160, { dtype = 'float64' "
    "})\n"
    "  local sum = conv(neap.randn(32, 16, 8, 8)):sum():item() + neap.linalg.qr(a):abs():sum():item()\n"
    "  for _ = 1, 3 do sum = sum + step(neap.zeros(1 << 18)):item() end\n"
    "  return sum\n"
    "end\n"
    "local samples = { size = function() return 64 end }\n"
    "function samples:get(i) return neap.linalg.inv(neap.eye(48)):sum() * i / 48 end\n"
    "loader = neap.data.DataLoader(samples, { batch_size = 2, num_workers = 2,\n"
    "  persistent_workers = true })\n"
    "function epoch()\n"
    "  local sum = 0\n"
    "  for batch in loader:iter() do sum = sum + batch:sum():item() end\n"
    "  assert(math.abs(sum - 64 * 65 / 2) < 0.01)\n"
    "end";

static double expected;

static bool works(lua_State *L) {
  if (!runs(L, "return work()")) return false;
  double sum = lua_tonumber(L, -1);
  lua_pop(L, 1);
  if (expected == 0) expected = sum;
  return sum > expected - 0.01 && sum < expected + 0.01;
}

static lua_State *open_worker_state(void) {
  lua_State *L = open_state();
  CHECK(runs(L, setup));
  return L;
}

static int count_threads(void) {
  struct stat threads;
  return stat("/proc/self/task", &threads) == 0 ? (int)threads.st_nlink - 2 : 0;
}

// The child also closes the state. It skips the leak check, since the parent's other threads had memory.
static bool passes_in_child(lua_State *L, bool (*test)(lua_State *L)) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    alarm(120);
    bool has_passed = test(L);
    lua_close(L);
    fflush(stdout);
    _exit(has_passed ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static bool works_on_threads(lua_State *L) { return works(L) && count_threads() > 1; }
static bool works_alone(lua_State *L) { return works(L) && count_threads() == 1; }
static bool works_twice_removed(lua_State *L) { return works(L) && passes_in_child(L, works); }
static bool runs_epoch(lua_State *L) { return runs(L, "epoch()"); }
static bool only_closes(lua_State *L) { return L != NULL; }

static bool works_in_new_state(lua_State *old) {
  (void)old;
  lua_State *L = open_worker_state();
  bool has_passed = works_on_threads(L) && runs_epoch(L);
  lua_close(L);
  return has_passed;
}

static int kept;
#pragma omp threadprivate(kept)

// On a thread of its own, where only the host has used OpenMP.
static void *test_team_of_host(void *L) {
  int sum = 0;
#pragma omp parallel num_threads(2)
  kept = 21;
  CHECK(passes_in_child(L, works_alone));
#pragma omp parallel num_threads(2) reduction(+ : sum)
  sum += kept;
  CHECK(sum == 42);
  return NULL;
}

static void test_threads(void) {
  lua_State *L = open_worker_state();
  CHECK(passes_in_child(L, works_on_threads));
  omp_set_num_threads(3);
  CHECK(works(L) && passes_in_child(L, works_on_threads) && passes_in_child(L, works_twice_removed));
  CHECK(works(L) && passes_in_child(L, works_in_new_state) && passes_in_child(L, only_closes));
  CHECK(works(L) && omp_get_max_threads() == 3);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, test_team_of_host, L) == 0 && pthread_join(thread, NULL) == 0);
  lua_close(L);
}

static atomic_int rounds;
static atomic_bool is_stopping;

static void *factor_until_stopped(void *unused) {
  (void)unused;
  lua_State *L = open_state();
  bool is_right = runs(L, "neap.set_num_threads(2); a = neap.randn(300, 300, { dtype = 'float64' })\n"
                          "first = neap.linalg.inv(a)");
  for (; !is_stopping; rounds++) is_right &= runs(L, "assert(neap.linalg.inv(a):allclose(first))");
  CHECK(is_right);
  lua_close(L);
  return NULL;
}

// OpenBLAS takes its threads and buffers apart before each fork.
static void test_library_in_use(void) {
  pthread_t thread;
  if (!CHECK(pthread_create(&thread, NULL, factor_until_stopped, NULL) == 0)) return;
  alarm(120);
  while (rounds < 10) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
    usleep(2000);
  }
  is_stopping = true;
  pthread_join(thread, NULL);
  alarm(0);
}

static bool refuses_old_loop(lua_State *L) {
  return raises(L, "for _ = 1, 32 do batches() end", "began before a fork") && runs_epoch(L);
}

static void test_workers(void) {
  lua_State *L = open_worker_state();
  CHECK(runs_epoch(L) && passes_in_child(L, runs_epoch) && runs_epoch(L));
  CHECK(runs(L, "batches = loader:iter(); batches()") && passes_in_child(L, refuses_old_loop));
  for (int batch = 2; batch <= 12; batch++) // while the workers are busy
    CHECK(runs(L, "batches()") && passes_in_child(L, batch % 4 ? only_closes : works));
  CHECK(runs(L, "assert(math.abs(batches()[1]:item() - 25) < 0.01)"));
  lua_close(L);
}

static bool uses_gpu(lua_State *L) { return runs(L, "assert(neap.tensor(2):to 'cuda':item() == 2)"); }

static bool refuses_gpu(lua_State *L) {
  lua_State *fresh = open_state();
  bool has_passed = raises(L, "return x:cpu()", "child of fork") &&
                    raises(L, "return x + 1", "child of fork") &&
                    raises(L, "neap.empty(2, { device = 'cuda' })", "child of fork") &&
                    raises(L, "neap.ones(2):pin_memory()", "child of fork") &&
                    raises(fresh, "neap.ones(2):to 'cuda'", "child of fork") &&
                    runs(L, "assert(not neap.cuda.is_available() and neap.ones(3):sum():item() == 3)");
  lua_close(fresh);
  return has_passed;
}

static void test_gpu(void) {
  lua_State *L = open_state();
  CHECK(passes_in_child(L, uses_gpu));
  CHECK(runs(L, "x, pinned = neap.tensor(2):to 'cuda', neap.ones(2):pin_memory()"));
  CHECK(passes_in_child(L, refuses_gpu) && runs(L, "assert(x:item() == 2)"));
  lua_close(L);
}

int main(void) {
  test_threads();
  test_library_in_use();
#ifdef __SANITIZE_ADDRESS__
  (void)test_workers; // a worker could hold one of the sanitizer's own locks, which forks do not wait for
#else
  test_workers();
#endif
  if (use_simulator()) test_gpu();
  return check_summary();
}

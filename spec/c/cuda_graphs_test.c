// CUDA graphs: that the simulator keeps the driver's rules, and that the backend's graphs never go stale.
#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../simulator/simulator.h"
#include "backend/cuda/graph.h"
#include "cuda_support.h"

static neap_context context;
static neap_device *gpu;
static neap_gpu *state;
static const neap_driver *driver;
static const simulator_counts *counts;
static simulator_conditions *conditions;

static neap_array filled(double value) {
  neap_array array = lay_out(gpu, NEAP_FLOAT32, CONTIGUOUS, SHAPE(1, 1, 1));
  require(&context, neap_array_fill(&array, value));
  return array;
}

static float value_of(const neap_array *array) {
  float value = 0;
  require(&context, neap_cuda_download(gpu, &value, neap_array_data(array), sizeof value));
  return value;
}

static CUresult wait_for_stream(void) { return driver->cuStreamSynchronize(state->stream); }
static CUresult wait_for_context(void) { return driver->cuCtxSynchronize(); }
static CUresult allocate(void) {
  CUdeviceptr address;
  CUresult result = driver->cuMemAlloc(&address, 64);
  return result ? result : driver->cuMemFree(address);
}

typedef struct errand {
  CUresult (*call)(void);
  CUresult result;
} errand;

static void *run_errand(void *given) {
  errand *self = given;
  driver->cuCtxPushCurrent(state->primary);
  self->result = self->call();
  driver->cuCtxPopCurrent(&(CUcontext){NULL});
  return NULL;
}

static CUresult on_another_thread(CUresult (*call)(void)) {
  errand job = {call, CUDA_SUCCESS};
  pthread_t thread;
  require(&context, !pthread_create(&thread, NULL, run_errand, &job) && !pthread_join(thread, NULL));
  return job.result;
}

// A call that is refused also invalidates the capture.
static bool is_allowed(CUresult (*call)(void), CUstreamCaptureMode mode, bool is_elsewhere) {
  CUgraph graph;
  CHECK(!driver->cuStreamBeginCapture(state->stream, mode));
  CUresult result = is_elsewhere ? on_another_thread(call) : call();
  CHECK(driver->cuStreamEndCapture(state->stream, &graph) ==
        (result ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS));
  if (graph) driver->cuGraphDestroy(graph);
  return !result;
}

static CUresult end_capture(void) { return driver->cuStreamEndCapture(state->stream, &(CUgraph){NULL}); }

static void test_rules_of_capture(void) {
  const CUstreamCaptureMode local = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                            relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  CHECK(!is_allowed(allocate, local, false) && is_allowed(allocate, relaxed, false));
  CHECK(is_allowed(allocate, local, true) && !is_allowed(allocate, CU_STREAM_CAPTURE_MODE_GLOBAL, true));
  CHECK(!is_allowed(wait_for_stream, relaxed, true) && !is_allowed(wait_for_context, relaxed, true));
  CHECK(driver->cuStreamBeginCapture(NULL, local) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUgraph graph;
  CHECK(end_capture() == CUDA_ERROR_ILLEGAL_STATE && !driver->cuStreamBeginCapture(state->stream, local));
  CHECK(driver->cuStreamBeginCapture(state->stream, local) == CUDA_ERROR_ILLEGAL_STATE);
  CHECK(on_another_thread(end_capture) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  CHECK(!driver->cuStreamEndCapture(state->stream, &graph) && !driver->cuGraphDestroy(graph));
}

static CUgraph capture_fills(const neap_array *array, double value, int count) {
  CUgraph graph;
  CHECK(!driver->cuStreamBeginCapture(state->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  for (int i = 0; i < count; i++) CHECK(neap_array_fill(array, value));
  CHECK(!driver->cuStreamEndCapture(state->stream, &graph));
  return graph;
}

static bool launch_aborts(CUgraphExec executable, const neap_array *freed) {
  fflush(stdout);
  pid_t child = fork_with_driver(&context);
  if (child == 0) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!freopen("/dev/null", "w", stderr)) _exit(2);
    if (freed)
      neap_storage_release(freed->storage), neap_empty_cache(gpu);
    else
      neap_cache_clear(&state->kernels);
    _exit((int)driver->cuGraphLaunch(executable, state->stream));
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

static void test_rules_of_graphs(void) {
  neap_array x = filled(1);
  CUgraph graphs[] = {capture_fills(&x, 2, 1), capture_fills(&x, 3, 1), capture_fills(&x, 4, 2), NULL};
  CUgraphNode node = NULL;
  CUgraphExec executable = NULL;
  CHECK(value_of(&x) == 1 && !driver->cuGraphCreate(&graphs[3], 0) &&
        !driver->cuGraphAddChildGraphNode(&node, graphs[3], NULL, 0, graphs[0]) &&
        !driver->cuGraphInstantiate(&executable, graphs[3], 0) &&
        !driver->cuGraphLaunch(executable, state->stream));
  CHECK(driver->cuGraphExecChildGraphNodeSetParams(executable, node, graphs[2]) == CUDA_ERROR_INVALID_VALUE);
  CHECK(!driver->cuGraphExecChildGraphNodeSetParams(executable, node, graphs[1]) && value_of(&x) == 2);
  CHECK(!driver->cuGraphLaunch(executable, state->stream) && value_of(&x) == 3);
  CHECK(launch_aborts(executable, &x) && launch_aborts(executable, NULL));
  driver->cuGraphExecDestroy(executable);
  for (int i = 0; i < COUNT(graphs); i++) driver->cuGraphDestroy(graphs[i]);
  neap_array_release(&x);
}

// Squares a number through a temporary that is freed before the graph is launched. `meanwhile` comes after
// that.
static bool square(struct neap_graph *graph, double number, void (*meanwhile)(void)) {
  neap_array out = filled(0), copy = filled(0);
  neap_graph_result result = {0};
  neap_cuda_grapher.begin(graph);
  neap_array x = filled(number);
  CHECK(neap_launch(NEAP_KERNEL_MATMUL, NEAP_ARRAYS(&out, &x, &x, NULL), &(neap_matmul_options){0}));
  neap_array_release(&x);
  if (meanwhile) meanwhile();
  CHECK(neap_array_copy(&copy, &out) && neap_cuda_grapher.end(graph, &result) &&
        value_of(&copy) == number * number);
  neap_array_release(&out), neap_array_release(&copy);
  return result.was_launched;
}

static void add_a_launch(void) {
  neap_array extra = filled(5);
  neap_array_release(&extra);
}

static void give_pages_back(void) {
  neap_storage_release(neap_storage_new(gpu, 8 << 20));
  neap_empty_cache(gpu);
}

static void unload_kernels(void) { neap_cache_clear(&state->kernels); }
static void synchronize(void) { CHECK(neap_cuda_synchronize(gpu)); }

static void let_the_host_work(void) {
  CHECK(!on_another_thread(wait_for_stream) && !on_another_thread(wait_for_context) &&
        !on_another_thread(allocate));
}

static void test_graph_follows_its_runs(void) {
  struct neap_graph *graph = neap_cuda_grapher.make(gpu);
  CHECK(square(graph, 2, NULL) && square(graph, 3, NULL) && square(graph, 4, let_the_host_work));
  CHECK(square(graph, 5, add_a_launch) && square(graph, 6, NULL));
  CHECK(square(graph, 7, give_pages_back) == gpu->bypasses_pool && square(graph, 8, NULL));
  CHECK(!square(graph, 9, unload_kernels) && square(graph, 10, NULL));
  CHECK(!square(graph, 11, synchronize) && square(graph, 12, NULL));
  unload_kernels();
  CHECK(square(graph, 13, NULL));
  neap_cuda_grapher.free(graph);
  CHECK(counts->live_graphs == 0);
}

static int queue_beside_the_host(const neap_gpu *owner, CUstream stream, const void *address) {
  CHECK(stream != owner->stream && !on_another_thread(wait_for_stream) && !on_another_thread(allocate));
  return (int)driver->cuMemsetD8Async(*(const CUdeviceptr *)address, 0, sizeof(float), stream);
}

static void test_capture_leaves_threads_alone(void) {
  static const neap_cuda_routine routine = {"a test", NULL, queue_beside_the_host};
  struct neap_graph *graph = neap_cuda_grapher.make(gpu);
  neap_array x = filled(1);
  neap_graph_result result = {0};
  neap_cuda_grapher.begin(graph);
  CHECK(!neap_cuda_queue_routine(state, &routine, &(CUdeviceptr){(uintptr_t)neap_array_data(&x)},
                                 sizeof(CUdeviceptr)));
  CHECK(neap_cuda_grapher.end(graph, &result) && result.was_launched && value_of(&x) == 0);
  neap_array_release(&x);
  neap_cuda_grapher.free(graph);
}

static bool convolve(struct neap_graph *graph, const neap_array *out, const neap_array *x) {
  static const neap_window_options plane = {2, {1, 1}, {1, 1}, {0, 0}, {1, 1}, .groups = 1};
  neap_graph_result result = {0};
  CHECK(neap_array_fill(out, 0));
  neap_cuda_grapher.begin(graph);
  CHECK(neap_launch(NEAP_KERNEL_CONV_WEIGHT_GRAD, NEAP_ARRAYS(out, x, x), &plane));
  CHECK(neap_cuda_grapher.end(graph, &result) && value_of(out) == 16);
  return result.was_launched;
}

static void test_cudnn_plans_may_go(void) {
  struct neap_graph *graph = neap_cuda_grapher.make(gpu);
  neap_array x = lay_out(gpu, NEAP_FLOAT32, CONTIGUOUS, SHAPE(1, 1, 1, 1)),
             out = lay_out(gpu, NEAP_FLOAT32, CONTIGUOUS, SHAPE(1, 1, 1, 1));
  CHECK(neap_array_fill(&x, 4) && !convolve(graph, &out, &x) && convolve(graph, &out, &x));
  neap_cache_clear(&state->plans);
  CHECK(!convolve(graph, &out, &x) && convolve(graph, &out, &x));
  neap_array_release(&x), neap_array_release(&out);
  neap_cuda_grapher.free(graph);
}

// The fault comes once the work is noted, so neither the graph nor the plain launches can run.
static void test_broken_gpu(void) {
  struct neap_graph *graph = neap_cuda_grapher.make(gpu);
  neap_array x = filled(3), out = filled(0);
  neap_graph_result result = {0};
  neap_cuda_grapher.begin(graph);
  CHECK(neap_launch(NEAP_KERNEL_MATMUL, NEAP_ARRAYS(&out, &x, &x, NULL), &(neap_matmul_options){0}) &&
        neap_array_fill(&x, 4));
  conditions->lasting_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  CHECK(!neap_cuda_grapher.end(graph, &result) && error_mentions(&context, "an illegal memory access"));
  conditions->lasting_error = CUDA_SUCCESS;
  CHECK(value_of(&x) == 3 && square(graph, 2, NULL));
  neap_array_release(&x), neap_array_release(&out);
  neap_cuda_grapher.free(graph);
}

int main(void) {
  char path[PATH_MAX + 64];
  setenv("NEAP_CUDA_PATH", simulator_folder(), 1);
  snprintf(path, sizeof path, "%s/libcuda.so.1", simulator_folder());
  void *simulator = dlopen(path, RTLD_NOW);
  counts = dlsym(simulator, "neap_simulator_counts"),
  conditions = dlsym(simulator, "neap_simulator_conditions");
  require(&context, neap_context_open(&context, &neap_cpu_backend, &neap_cuda_backend));
  require(&context, (gpu = neap_device_named(&context, "cuda")) && neap_cuda_enter(gpu));
  state = neap_gpu_of(gpu), driver = state->driver;
  test_rules_of_capture();
  test_rules_of_graphs();
  test_graph_follows_its_runs();
  test_capture_leaves_threads_alone();
  test_cudnn_plans_may_go();
  test_broken_gpu();
  struct neap_graph *survivor = neap_cuda_grapher.make(gpu);
  CHECK(square(survivor, 2, NULL));
  neap_cuda_leave(gpu);
  neap_context_close(&context);
  CHECK(counts->live_graphs == 0 && counts->allocations == 0 && counts->descriptors == 0);
  neap_cuda_grapher.free(survivor);
  return check_summary();
}

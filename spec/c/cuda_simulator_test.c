// What the CUDA backend promises beyond values, and that the simulated device's guards go off.
#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../simulator/simulator.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/launch.h"
#include "cuda_support.h"

static neap_context context;
static neap_device *gpu;
static const simulator_counts *counts;
static CUresult (*get_current_context)(CUcontext *);

static neap_array filled(neap_device *device, neap_dtype dtype, shape extent, double value) {
  neap_array array = lay_out(device, dtype, CONTIGUOUS, extent);
  require(&context, neap_array_fill(&array, value));
  return array;
}

static double element(const neap_array *array, int64_t place) {
  double bits = 0;
  size_t size = neap_dtype_size(array->dtype);
  require(&context,
          array->device->backend->download(array->device, &bits, array->storage->data + place * size, size));
  return neap_scalar_real(neap_scalar_load(&bits, array->dtype), array->dtype);
}

static void test_bad_indices(void) {
  const struct {
    neap_kernel_id kernel;
    int64_t index, length;
    bool are_labels;
    const char *message;
  } cases[] = {
      {NEAP_KERNEL_GATHER, 6, 3, false, "index 6 is out of range for size 5"},
      {NEAP_KERNEL_GATHER, -1, 3, true, "label -1 is out of range for size 5"},
      {NEAP_KERNEL_SCATTER, 0, 3, false, "index 0 is out of range for size 5 (indices count from 1)"},
      {NEAP_KERNEL_SCATTER, -6, 300, false, "index -6 is out of range for size 5"},
      {NEAP_KERNEL_SCATTER, INT64_MIN, 300, false, "index -9223372036854775808 is out of range"}};
  for (int i = 0; i < COUNT(cases); i++) {
    neap_array table = filled(gpu, NEAP_FLOAT32, SHAPE(5), 1),
               picked = filled(gpu, NEAP_FLOAT32, SHAPE(cases[i].length), 2);
    neap_array index = filled(gpu, NEAP_INT64, SHAPE(cases[i].length), (double)cases[i].index);
    bool gathers = cases[i].kernel == NEAP_KERNEL_GATHER;
    context.site = neap_site_intern(&context.sites, "train.lua", 14, NEAP_UNKNOWN_SITE);
    CHECK(neap_launch(cases[i].kernel,
                      NEAP_ARRAYS(gathers ? &picked : &table, gathers ? &table : &picked, &index),
                      &(neap_index_options){.are_labels = cases[i].are_labels}));
    context.site = neap_site_intern(&context.sites, "train.lua", 20, NEAP_UNKNOWN_SITE);
    CHECK(!neap_cuda_synchronize(gpu) && strstr(context.error, "train.lua:14") &&
          error_mentions(&context, cases[i].message));
    CHECK(element(&table, 4) == 1 && element(&picked, 0) == 2);
    neap_array_release(&table);
    neap_array_release(&picked);
    neap_array_release(&index);
  }
}

static void test_uploads(void) {
  size_t bytes = (11 << 20) + 3;
  neap_storage *storage = neap_storage_new(gpu, bytes);
  unsigned char *buffer = malloc(bytes);
  for (size_t i = 0; i < bytes; i++) buffer[i] = (unsigned char)(i % 251);
  uint64_t waits = counts->synchronisations;
  for (size_t at = 0; at < 1000; at += 100)
    CHECK(neap_cuda_upload(gpu, storage->data + at, buffer + at, 100));
  CHECK(counts->synchronisations == waits);
  CHECK(neap_cuda_upload(gpu, storage->data + 1000, buffer + 1000, bytes - 1000));
  memset(buffer, 0, bytes);
  CHECK(neap_cuda_download(gpu, buffer, storage->data, bytes));
  size_t matching = 0;
  while (matching < bytes && buffer[matching] == matching % 251) matching++;
  CHECK(matching == bytes);
  free(buffer);
  neap_storage_release(storage);
}

// A weight gradient, which needs a workspace. Its one element is the sum of `width` copies of `value`.
static double convolve(int64_t width, double value) {
  static const neap_window_options window = {2, {1, 1}, {1, 1}, {0, 0}, {1, 1}, .groups = 1};
  neap_array x = filled(gpu, NEAP_FLOAT32, SHAPE(1, 1, 1, width), value),
             dy = filled(gpu, NEAP_FLOAT32, SHAPE(1, 1, 1, width), 1);
  neap_array dw = filled(gpu, NEAP_FLOAT32, SHAPE(1, 1, 1, 1), 0);
  require(&context, neap_launch(NEAP_KERNEL_CONV_WEIGHT_GRAD, NEAP_ARRAYS(&dw, &dy, &x), &window));
  double result = element(&dw, 0);
  neap_array_release(&x);
  neap_array_release(&dy);
  neap_array_release(&dw);
  return result;
}

static void flood_plan_cache(void) {
  neap_cache_info caches[NEAP_MAX_CACHES];
  CHECK(neap_cuda_backend.describe_caches(gpu, caches) == 3);
  bool all_right = true;
  for (int64_t width = 1; width < (int64_t)caches[1].max_entries + 50; width++)
    all_right &= convolve(width, 1) == (double)width;
  neap_cuda_backend.describe_caches(gpu, caches);
  CHECK(all_right && caches[1].entries == caches[1].max_entries &&
        counts->descriptors <= 8 * caches[1].max_entries);
}

// As a finalizer might, while a convolution waits for its workspace.
static void flood_during_workspace(neap_context *owner, neap_device *device, size_t bytes) {
  if (device != gpu || bytes != 1000) return;
  owner->collector.before_allocation = NULL;
  flood_plan_cache();
}

static void refuse_workspace(neap_context *owner, neap_device *device, size_t bytes) {
  if (device != gpu || bytes != 1000) return;
  owner->collector.before_allocation = NULL;
  owner->allocations_until_failure = 1;
}

static void test_plans(void) {
  flood_plan_cache();
  context.collector.before_allocation = flood_during_workspace;
  CHECK(convolve(2000, 1) == 2000 && !context.collector.before_allocation);
  context.collector.before_allocation = refuse_workspace;
  CHECK(convolve(2000, 1) == 2000 && !context.collector.before_allocation && !context.failed);
}

static double square_by_product(double value) {
  neap_array a = filled(gpu, NEAP_FLOAT32, SHAPE(1, 1, 1), value),
             out = filled(gpu, NEAP_FLOAT32, SHAPE(1, 1, 1), 0);
  require(&context,
          neap_launch(NEAP_KERNEL_MATMUL, NEAP_ARRAYS(&out, &a, &a, NULL), &(neap_matmul_options){0}));
  double result = element(&out, 0);
  neap_array_release(&a);
  neap_array_release(&out);
  return result;
}

static void test_tf32(void) {
  const double fine = 1 + 0x1p-20;
  CHECK(convolve(1, fine) == 1 && square_by_product(fine) > 1);
  context.settings.cudnn_allow_tf32 = false;
  context.settings.matmul_allow_tf32 = true;
  CHECK(convolve(1, fine) == fine && square_by_product(fine) == 1);
}

// As a finalizer might, while the engines for the same problem are being timed.
static void convolve_during_timing(neap_context *owner, neap_device *device, size_t bytes) {
  if (device != gpu || bytes != 1000) return;
  owner->collector.before_allocation = NULL;
  CHECK(convolve(4, 1) == 4);
}

// The simulated engine that ranks first rounds to TF32, and is not the fastest.
static void test_timed_engines(void) {
  const double fine = 1 + 0x1p-20;
  context.settings.cudnn_allow_tf32 = context.settings.cudnn_benchmark = true;
  CHECK(convolve(1, fine) == fine);
  uint64_t launches = counts->launches, waits = counts->synchronisations;
  context.settings.cudnn_deterministic = true;
  CHECK(convolve(1, fine) == 1);
  uint64_t untimed_launches = counts->launches - launches, untimed_waits = counts->synchronisations - waits;
  context.settings.cudnn_deterministic = false;
  CHECK(convolve(1, fine) == fine && counts->launches == launches + 2 * untimed_launches &&
        counts->synchronisations <= waits + 2 * untimed_waits);
  context.collector.before_allocation = refuse_workspace;
  CHECK(convolve(2, fine) == 2 * fine && !context.collector.before_allocation && !context.failed);
  context.collector.before_allocation = convolve_during_timing;
  CHECK(convolve(4, fine) == 4 * fine && !context.collector.before_allocation);
  context.settings.cudnn_benchmark = false;
}

// Returns how many launches it took.
static uint64_t multiply_with_bias(bool refuses_workspace) {
  neap_array a = filled(gpu, NEAP_FLOAT32, SHAPE(1, 2, 40), 1),
             b = filled(gpu, NEAP_FLOAT32, SHAPE(1, 40, 3), 2);
  neap_array bias = filled(gpu, NEAP_FLOAT32, SHAPE(3), 5),
             out = filled(gpu, NEAP_FLOAT32, SHAPE(1, 2, 3), 0);
  uint64_t launches = counts->launches;
  context.allocations_until_failure = refuses_workspace;
  CHECK(neap_launch(NEAP_KERNEL_MATMUL, NEAP_ARRAYS(&out, &a, &b, &bias), &(neap_matmul_options){0}) &&
        element(&out, 5) == 85);
  neap_array *all[] = {&a, &b, &bias, &out};
  for (int i = 0; i < COUNT(all); i++) neap_array_release(all[i]);
  return counts->launches - launches;
}

static void test_kernel_eviction(void) {
  neap_cache *kernels = &neap_gpu_of(gpu)->kernels;
  size_t entries = kernels->max_entries = kernels->entries;
  neap_array from = filled(gpu, NEAP_INT32, SHAPE(9), 7);
  for (neap_dtype dtype = NEAP_UINT8; dtype < NEAP_KERNEL_DTYPES; dtype++) {
    neap_array to = lay_out(gpu, dtype, CONTIGUOUS, SHAPE(9));
    CHECK(neap_array_copy(&to, &from) && element(&to, 8) == 7);
    neap_array_release(&to);
  }
  CHECK(kernels->entries == entries && counts->modules == entries);
  neap_array_release(&from);
}

static void test_division(void) {
  const int64_t divisors[] = {
      1, 2, 3, 7, 641, INT32_MAX, (1LL << 32) + 1, NEAP_MAX_ELEMENTS - 1, NEAP_MAX_ELEMENTS};
  for (int i = 0; i < COUNT(divisors); i++) {
    neap_cuda_divisor divisor = neap_cuda_divide_by(divisors[i]);
    bool is_exact = true;
    for (int bits = 0; bits < 63; bits++) {
      uint64_t multiple = (INT64_MAX >> bits) / divisors[i] * divisors[i];
      for (uint64_t n = multiple ? multiple - 1 : 0; n <= multiple; n++)
        is_exact &=
            ((uint64_t)((__uint128_t)n * divisor.multiplier >> 64) + n) >> divisor.shift == n / divisors[i];
    }
    CHECK(is_exact);
  }
}

static void test_running_out(void) {
  CHECK(!neap_storage_new(gpu, gpu->capacity + 1) && context.out_of_memory &&
        error_mentions(&context, "out of memory on cuda:0"));
  CHECK(!neap_cuda_allocate(gpu, gpu->capacity + 1) && !context.failed);
  neap_array keys = filled(gpu, NEAP_INT64, SHAPE(3000), 1), table = filled(gpu, NEAP_INT64, SHAPE(3), 0);
  size_t storages = neap_device_stats(gpu).storages;
  for (uint64_t due = 1;; due++) {
    context.allocations_until_failure = due;
    if (neap_launch(NEAP_KERNEL_SCATTER, NEAP_ARRAYS(&table, &keys, &keys),
                    &(neap_index_options){.accumulates = true}))
      break;
    CHECK(error_mentions(&context, "out of memory") && neap_device_stats(gpu).storages == storages);
  }
  context.allocations_until_failure = 0;
  CHECK(element(&table, 0) == 3000);
  neap_array_release(&keys);
  neap_array_release(&table);
}

static void test_second_device(void) {
  neap_device *second = neap_device_named(&context, "cuda:1");
  neap_array here = filled(gpu, NEAP_FLOAT32, SHAPE(5), 3),
             there = filled(second, NEAP_FLOAT64, SHAPE(2, 5), 0);
  // A context of the host's own stays current.
  CUcontext current = NULL;
  CHECK(neap_cuda_enter(second) && neap_array_copy(&there, &here) && element(&there, 9) == 3);
  CHECK(!get_current_context(&current) && current == neap_gpu_of(second)->primary);
  neap_cuda_leave(second);
  CHECK(!get_current_context(&current) && !current);
  CHECK(!neap_device_named(&context, "cuda:2") && error_mentions(&context, "this machine has 2 GPUs"));
  neap_array_release(&here);
  neap_array_release(&there);
}

// Runs a faulty kernel body over `out`, 64 ints. Exits with 0 if it leaves out[0] as 63.
static void run_faulty_kernel(const char *body, bool passes_host_pointer) {
  char source[1024];
  snprintf(source, sizeof source,
           "#define KERNEL_NAME faulty\nextern \"C\" void faulty(int *out) { unsigned t = threadIdx.x; %s }",
           body);
  const neap_nvrtc *nvrtc = neap_load_nvrtc(&context);
  const neap_gpu *state = neap_gpu_of(gpu);
  static char image[1 << 16];
  nvrtcProgram program;
  CUmodule module;
  CUfunction function;
  int result[64];
  void *out = passes_host_pointer ? result : neap_cuda_allocate(gpu, sizeof result - sizeof(int));
  if (nvrtc->nvrtcCreateProgram(&program, source, "faulty", 0, NULL, NULL) ||
      nvrtc->nvrtcCompileProgram(program, 1, (const char *[]){"--gpu-architecture=sm_90"}) ||
      nvrtc->nvrtcGetCUBIN(program, image) || nvrtc->nvrtcDestroyProgram(&program) || !neap_cuda_enter(gpu) ||
      state->driver->cuModuleLoadData(&module, image) ||
      state->driver->cuModuleGetFunction(&function, module, "faulty") ||
      state->driver->cuLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, state->stream, (void *[]){&out}, NULL) ||
      !neap_cuda_download(gpu, result, out, sizeof(int)))
    _exit(2);
  neap_cuda_release(gpu, out, 0);
  _exit(result[0] != 63);
}

// The child's exit status, or its signal negated. A NULL body reads device memory from the host.
static int outcome_of(const char *body, bool passes_host_pointer) {
  fflush(stdout);
  pid_t child = fork_with_driver(&context);
  if (child == 0) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    if (!freopen("/dev/null", "w", stderr)) _exit(2);
    if (!body) _exit(*(volatile char *)neap_cuda_allocate(gpu, 1));
    run_faulty_kernel(body, passes_host_pointer);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void test_guards(void) {
  CHECK(outcome_of("__shared__ int s[64]; s[t] = t; __syncthreads(); if (!t) *out = s[63];", false) == 0);
  CHECK(outcome_of("__shared__ int s[64]; s[t] = t; if (!t) *out = s[63];", false) == 1);
  CHECK(outcome_of("if (t % 2) __shfl_xor_sync(~0U, t, 1);", false) == -SIGABRT);
  CHECK(outcome_of("if (t < 32) __syncthreads();", false) == -SIGABRT);
  CHECK(outcome_of("out[t] = 63;", false) == -SIGABRT);
  CHECK(outcome_of("*out = out[t + 1];", false) == -SIGSEGV);
  CHECK(outcome_of("*(long *)(out + 1) = 0;", false) == -SIGILL);
  CHECK(outcome_of("*out = 63;", true) == -SIGABRT);
  CHECK(outcome_of(NULL, false) == -SIGSEGV);
  setenv("NEAP_SIMULATOR_REVERSE", "1", 1);
  CHECK(outcome_of("*out = out[(int)t - 1];", false) == -SIGSEGV);
  CHECK(outcome_of("__shared__ int s[64]; s[t] = 63; if (t == 63) *out = s[0];", false) == 1);
  unsetenv("NEAP_SIMULATOR_REVERSE");
}

static void *release_storage(void *storage) {
  neap_storage_release(storage);
  return NULL;
}

// The last storage closes the device, with work still queued, on a thread that has never used CUDA.
static void test_closing(void) {
  neap_array survivor = filled(gpu, NEAP_FLOAT32, SHAPE(100), 1);
  neap_context_close(&context);
  CHECK(counts->modules > 0);
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, release_storage, survivor.storage) && !pthread_join(thread, NULL));
  CHECK(counts->allocations == 0 && counts->modules == 0 && counts->descriptors == 0);
}

int main(void) {
  setenv("NEAP_CUDA_PATH", simulator_folder(), 1);
  require(&context, neap_context_open(&context, &neap_cpu_backend, &neap_cuda_backend));
  setenv("NEAP_SIMULATOR_DEVICES", "0", 1);
  CHECK(!neap_device_named(&context, "cuda") && error_mentions(&context, "the driver finds no GPU"));
  setenv("NEAP_SIMULATOR_DEVICES", "2", 1);
  gpu = neap_device_named(&context, "cuda");
  require(&context, gpu);
  char path[PATH_MAX + 64];
  snprintf(path, sizeof path, "%s/libcuda.so.1", simulator_folder());
  void *simulator = dlopen(path, RTLD_NOW);
  counts = dlsym(simulator, "neap_simulator_counts");
  get_current_context = (CUresult(*)(CUcontext *))dlsym(simulator, "cuCtxGetCurrent");
  test_guards();
  test_bad_indices();
  test_uploads();
  test_plans();
  test_tf32();
  test_timed_engines();
  CHECK(multiply_with_bias(false) == 1 && multiply_with_bias(true) == 2);
  test_kernel_eviction();
  test_division();
  test_running_out();
  test_second_device();
  test_closing();
  return check_summary();
}

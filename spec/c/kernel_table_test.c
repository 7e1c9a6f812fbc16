// Holds the table of kernels to the truth. A script reaches every kernel, and a spy in the backend watches
// each launch. With the simulator, the same goes for the GPU's kernels.
#include <lauxlib.h>
#include <lualib.h>

#include "api/ref.h"
#include "backend/kernel_list.h"
#include "core/hash.h"
#include "core/kernel_table.h"
#include "cuda_support.h"
#include "neap/neap.h"
#include "neap/op.h"

static const char script[] =
    "local device = ...\n"
    "local neap = require 'neap'\n"
    "local nn, F, linalg = neap.nn, neap.nn.functional, neap.linalg\n"
    "local function leaf(...) return neap.randn({ ... }, { device = device }):requires_grad_() end\n"
    "local function train(y) (y * y):sum():backward() end\n"
    "for _, dtype in ipairs { 'float32', 'float64' } do\n"
    "  neap.backends.cudnn.enabled = dtype == 'float32'\n"
    "  local model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.AvgPool2d(2),\n"
    "    nn.Flatten(), nn.Linear(12, 4), nn.LayerNorm(4), nn.Softmax(2)):to(device, dtype)\n"
    "  local images = leaf(2, 2, 10, 10):to(dtype)\n"
    "  train(model(images))\n"
    "  nn.utils.clip_grad_norm_(model:parameters(), 1e-3)\n"
    "  neap.optim.Adam(model:parameters(), { amsgrad = true }):step()\n"
    "  model:eval()(images:detach())\n"
    "end\n"
    "local narrow = leaf(5):detach():bfloat16():requires_grad_()\n"
    "train(narrow)\n"
    "neap.optim.SGD({ narrow }, { momentum = 0.9 }):step()\n"
    "for _, layer in ipairs { nn.LSTM(3, 4), nn.LSTM(3, 4, { proj_size = 2 }), nn.GRU(3, 4) } do\n"
    "  train((layer:to(device)(leaf(3, 2, 3))))\n"
    "end\n"
    "train(F.scaled_dot_product_attention(leaf(1, 2, 70, 8), leaf(1, 2, 70, 8), leaf(1, 2, 70, 8)))\n"
    "train(F.grid_sample(leaf(2, 2, 3, 4), leaf(2, 3, 2, 2)))\n"
    "local labels = neap.tensor { { 2, 3 }, { 3, 3 } }\n"
    "train(F.ctc_loss(leaf(4, 2, 3), labels, { 4, 3 }, { 2, 1 }))\n"
    "train(F.embedding_bag(labels, leaf(3, 2)) + F.embedding_bag(labels, leaf(3, 2), { mode = 'max' }))\n"
    "train(F.interpolate(leaf(1, 2, 3), { size = 5, mode = 'linear' }))\n"
    "local a, order = leaf(3, 3), neap.arange(1, 4, { device = device })\n"
    "train(neap.autograd.checkpoint(function(x) return x:matmul(x):matmul(x):cumsum(1):tanh() end, a))\n"
    "train(a:cumprod(2))\n"
    "train(a:index_select(1, a[1]:argsort()))\n"
    "train(neap.fft.irfft(neap.fft.rfft(a), 3))\n"
    "a = a:detach()\n"
    "local source = '__global__ void add(const T *x, T *y) { *y += *x; }'\n"
    "local add = neap.cuda.kernel { name = 'add', source = source, block = 1, init_value = 0 }\n"
    "local foreign = device == 'cpu' and neap.ops.copy or add\n"
    "foreign(a[1][1]:float())\n"
    "a:topk(2); a:cummax(1); a:flip(1); a:nonzero(); neap.bucketize(a, order); a[1]:dot(a[2])\n"
    "a:scatter_reduce(1, order:expand(3, 3), a, 'amax')\n"
    "assert(not pcall(a.scatter_reduce, a, 1, order:expand(3, 3) + 9, a, 'amax'))\n"
    "local square = a:matmul(a:t()) + neap.eye(3, { device = device })\n"
    "linalg.svd(a); linalg.qr(a); linalg.eigh(square); linalg.solve(square, a)\n"
    "linalg.lu(square); linalg.eig(square)\n"
    "linalg.solve_triangular(linalg.cholesky(square), a, { upper = false })\n"
    "assert(not pcall(a.index_select, a, 1, order + 9))\n"
    "assert(not pcall(a.scatter, a, 1, order:expand(3, 3) + 9, a))\n"
    "assert(not pcall(F.binary_cross_entropy, a:abs() + 2, a:sigmoid()))\n";

static neap_status describe_as_given(const neap_stream_value *arguments, neap_result_type *results,
                                     void *data) {
  (void)arguments, (void)results, (void)data;
  return NEAP_OK;
}

// For one float32, on the CPU.
static neap_status copy_element(void *stream, const neap_stream_value *arguments, const neap_layout *results,
                                void *data) {
  (void)stream, (void)data;
  memcpy(results->data, arguments->tensor.data, sizeof(float));
  return NEAP_OK;
}

enum { MOST_ARRAYS = 512 };

static const neap_backend *real;
static bool is_watching, was_launched[NEAP_KERNEL_COUNT], has_failed[NEAP_KERNEL_COUNT];

static uint64_t hash_of(const neap_array *array) {
  neap_context *context = array->device->context;
  neap_array host;
  require(context, neap_array_new(&host, neap_cpu(context), array->dtype, array->ndim, array->shape) &&
                       neap_array_copy(&host, array));
  uint64_t hash = neap_hash_bytes(0, neap_array_data(&host), host.storage->bytes);
  neap_array_release(&host);
  return hash;
}

typedef struct launch {
  neap_kernel_id kernel;
  neap_device *device;
  const neap_array *arrays[MOST_ARRAYS];
  unsigned access[MOST_ARRAYS]; // 0 for what the spy leaves alone
  int count;
  void *options;
} launch;

// The kernel gets only the arrays and the bytes of options that the table knows of.
static void copy_launch(launch *self, const neap_array *const *arrays, const void *options) {
  size_t size = neap_options_size(self->kernel, options);
  self->options = size ? memcpy(calloc(1, size), options, size) : NULL;
  for (unsigned access; (access = neap_access_of(self->kernel, options, self->count)); self->count++) {
    const neap_array *array = self->arrays[self->count] = arrays[self->count];
    if (!array || !array->storage) continue;
    self->access[self->count] = access & ~NEAP_IS_OPTIONAL;
    for (int i = 0; i < self->count; i++)
      if (access & NEAP_IS_READ && self->access[i] & NEAP_IS_WRITTEN && neap_may_overlap(arrays[i], array))
        self->access[self->count] = 0, self->access[i] |= NEAP_IS_READ; // in place
  }
}

static void expect(bool holds, const launch *self, int place, const char *claim) {
  if (!CHECK(holds))
    printf("  array %d of %s on %s %s\n", place, neap_kernels[self->kernel].name, real->name, claim);
}

// Runs it over outputs that hold `junk`, and hashes all the arrays afterwards.
static bool run_over(const launch *self, double junk, uint64_t *hashes) {
  neap_device *device = self->device;
  for (int i = 0; i < self->count; i++)
    if (self->access[i] == NEAP_IS_WRITTEN) require(device->context, neap_array_fill(self->arrays[i], junk));
  if (!real->kernels[self->kernel](device, self->arrays, self->options) || !real->synchronize(device))
    return false;
  for (int i = 0; i < self->count; i++) hashes[i] = self->access[i] ? hash_of(self->arrays[i]) : 0;
  return true;
}

static bool watch(const launch *self) {
  static uint64_t before[MOST_ARRAYS], first[MOST_ARRAYS], second[MOST_ARRAYS];
  static neap_array kept[MOST_ARRAYS];
  neap_device *device = self->device;
  for (int i = 0; i < self->count; i++) {
    const neap_array *array = self->arrays[i];
    if (self->access[i] == NEAP_IS_READ) before[i] = hash_of(array);
    if (self->access[i] == (NEAP_IS_READ | NEAP_IS_WRITTEN))
      require(device->context, neap_array_new(&kept[i], device, array->dtype, array->ndim, array->shape) &&
                                   neap_array_copy(&kept[i], array));
  }
  bool ok = run_over(self, 0, first);
  for (int i = 0; i < self->count; i++) {
    if (ok && kept[i].storage) require(device->context, neap_array_copy(self->arrays[i], &kept[i]));
    neap_array_release(&kept[i]);
  }
  if (!ok || !run_over(self, 77, second)) return false;
  for (int i = 0; i < self->count; i++) {
    if (self->access[i] == NEAP_IS_READ) expect(first[i] == before[i], self, i, "is only read");
    if (self->access[i] & NEAP_IS_WRITTEN) expect(first[i] == second[i], self, i, "owes nothing to junk");
  }
  return true;
}

static bool spy(neap_kernel_id kernel, neap_device *device, const neap_array *const *arrays,
                const void *options) {
  launch self = {.kernel = kernel, .device = device};
  was_launched[kernel] = true;
  CHECK(neap_check_launch(kernel, arrays, options));
  if (is_watching) return real->kernels[kernel](device, arrays, options);
  is_watching = true;
  copy_launch(&self, arrays, options);
  const char *reader = device->context->last_reader; // the spy's copies are not the op's
  bool ok = watch(&self);
  device->context->last_reader = reader;
  free(self.options);
  has_failed[self.kernel] |= !ok;
  is_watching = false;
  return ok;
}

#define SPY(id, name)                                                                                        \
  static bool spy_on_##name(neap_device *device, const neap_array *const *arrays, const void *options) {     \
    return spy(NEAP_KERNEL_##id, device, arrays, options);                                                   \
  }
#define ALL_KERNELS(X) NEAP_GPU_KERNELS(X) NEAP_HOST_KERNELS(X)
ALL_KERNELS(SPY)

static void test_device(const char *name) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  neap_preload(L);
  CHECK(luaL_dostring(L, "collectgarbage 'stop'; return require('neap').zeros(1)") == LUA_OK);
  CHECK(!neap_register_stream_op(
      L, &(neap_stream_op){"copy", 1, 1, .describe = describe_as_given, copy_element}));
  neap_ref *ref;
  if (!CHECK(neap_take(L, -1, &ref) == NEAP_OK)) return;
  neap_context *context = ref->array.device->context;
  neap_ref_release(ref);
  neap_device *device = neap_device_named(context, name);
  require(context, device);
  neap_backend watched = *(real = device->backend);
  neap_kernel *spies[NEAP_KERNEL_COUNT];
#define PLANT(id, name) spies[NEAP_KERNEL_##id] = real->kernels[NEAP_KERNEL_##id] ? spy_on_##name : NULL;
  ALL_KERNELS(PLANT)
  watched.kernels = spies;
  device->backend = &watched;
  memset(was_launched, 0, sizeof was_launched);
  memset(has_failed, 0, sizeof has_failed);
  int status = luaL_loadstring(L, script);
  lua_pushstring(L, name);
  if (!CHECK(status == LUA_OK && lua_pcall(L, 1, 0, 0) == LUA_OK)) puts(lua_tostring(L, status ? -2 : -1));
  for (int kernel = 0; kernel < NEAP_KERNEL_COUNT; kernel++)
    if (real->kernels[kernel] &&
        !CHECK(was_launched[kernel] && has_failed[kernel] == neap_kernels[kernel].can_fail))
      printf("  %s on %s\n", neap_kernels[kernel].name, name);
  device->backend = real;
  lua_close(L);
}

static void test_rows(void) {
  for (const neap_kernel_info *info = neap_kernels; info < neap_kernels + NEAP_KERNEL_COUNT; info++)
    CHECK(info->name && !info->repeats == !strchr(info->arrays, '('));
}

static void test_refusals(void) {
  static neap_context context;
  require(&context, neap_context_open(&context, &neap_cpu_backend, NULL));
  neap_array x = lay_out(neap_cpu(&context), NEAP_FLOAT32, CONTIGUOUS, SHAPE(2)), stretched = x, number = x,
             far = x;
  stretched.strides[0] = 0, number.storage = NULL, far.device = NULL;
  CHECK(neap_check_launch(NEAP_KERNEL_COPY, NEAP_ARRAYS(&x, &number), NULL));
  const struct {
    const neap_array *arrays[2];
    const char *message;
  } cases[] = {{{&x, NULL}, "array 1 of the copy kernel is missing"},
               {{&x, &far}, "is on another device"},
               {{&number, &x}, "cannot be written"},
               {{&stretched, &x}, "overlaps itself"}};
  for (int i = 0; i < COUNT(cases); i++)
    CHECK(!neap_check_launch(NEAP_KERNEL_COPY, cases[i].arrays, NULL) &&
          error_mentions(&context, cases[i].message));
  CHECK(!neap_check_launch(NEAP_KERNEL_SCAN, NEAP_ARRAYS(&x, &x), NULL) &&
        error_mentions(&context, "no options"));
  neap_array_release(&x);
  neap_context_close(&context);
}

int main(void) {
  test_rows();
  test_refusals();
  test_device("cpu");
  setenv("NEAP_CUDA_PATH", simulator_folder(), 1);
  if (access(simulator_folder(), F_OK) == 0) test_device("cuda");
  return check_summary();
}

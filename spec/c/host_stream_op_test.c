// The host's ops that work on neap's stream, on the CPU and on the simulated GPU.
#include <dlfcn.h>
#include <stdlib.h>

#include "host_support.h"
#include "neap/op.h"

// y = scale * a * b. The simulator runs a kernel that takes one struct.
#define PRODUCT                                                                                              \
  struct product {                                                                                           \
    const float *a, *b;                                                                                      \
    float *y;                                                                                                \
    double scale;                                                                                            \
    long count;                                                                                              \
  }
#define QUOTED(...) #__VA_ARGS__
#define TEXT_OF(...) QUOTED(__VA_ARGS__)
PRODUCT;

static const char source[] = "#define KERNEL_NAME multiply\n" TEXT_OF(
    PRODUCT) ";\n"
             "extern \"C\" __global__ void multiply(product p) {\n"
             "  for (long i = threadIdx.x; i < p.count; i += 32) p.y[i] = p.scale * p.a[i] * p.b[i];\n"
             "}";

static void *simulator, *module, *function;
static int calls;
static bool is_failing;

// Without CUDA's headers, which a build need not have. All these functions return a status.
typedef void any_function(void);
static any_function *find(const char *name) {
  void *address = dlsym(simulator, name);
  any_function *found;
  memcpy(&found, &address, sizeof found);
  return found;
}
#define CALL(name, types, ...) ((int(*) types)find(name))(__VA_ARGS__)

// The fourth of the simulator's counts.
static uint64_t synchronisations(void) {
  return ((const uint64_t *)dlsym(simulator, "neap_simulator_counts"))[3];
}

// It relies on the context that neap has made current.
static bool load_kernel(void) {
  void *program = NULL;
  size_t size = 0;
  const char *target = "--gpu-architecture=sm_90";
  if (CALL("nvrtcCreateProgram", (void **, const char *, const char *, int, void *, void *), &program, source,
           "host", 0, NULL, NULL) ||
      CALL("nvrtcCompileProgram", (void *, int, const char **), program, 1, &target) ||
      CALL("nvrtcGetCUBINSize", (void *, size_t *), program, &size) || !size)
    return false;
  char *image = malloc(size);
  bool ok = !CALL("nvrtcGetCUBIN", (void *, char *), program, image) &&
            !CALL("cuModuleLoadData", (void **, char *), &module, image) &&
            !CALL("cuModuleGetFunction", (void **, void *, const char *), &function, module, "multiply");
  free(image);
  return !CALL("nvrtcDestroyProgram", (void **), &program) && ok;
}

static neap_status multiply(void *stream, const neap_layout *y, const neap_stream_value *a,
                            const neap_stream_value *b, double scale) {
  calls++;
  if (is_failing) return neap_set_error("the host is unwell");
  struct product p = {a->tensor.data, b->tensor.data, y->data, scale, 1};
  for (int axis = 0; axis < y->ndim; axis++) p.count *= y->shape[axis];
  if (!p.a || !p.b || !stream != !strcmp(y->device, "cpu")) return neap_set_error("something is missing");
  for (long i = 0; !stream && i < p.count; i++) p.y[i] = (float)(scale * p.a[i] * p.b[i]);
  if (!stream) return NEAP_OK;
  if (!function && !load_kernel()) return neap_set_error("the kernel did not load");
  typedef unsigned u;
  return CALL("cuLaunchKernel", (void *, u, u, u, u, u, u, u, void *, void **, void *), function, 1, 1, 1, 32,
              1, 1, 0, stream, (void *[]){&p}, NULL)
             ? neap_set_error("the launch failed")
             : NEAP_OK;
}

static neap_status describe(const neap_stream_value *arguments, neap_result_type *results, void *data) {
  (void)data;
  if (!arguments[1].tensor.dtype || !arguments[2].is_number || strcmp(results->dtype, "float32") != 0)
    return neap_set_error("needs two float32 tensors and a number");
  if (arguments[2].integer == -1) results->dtype = "float33";
  if (arguments[2].integer == -2) results->shape[0] = -1;
  return NEAP_OK;
}

static neap_status forward(void *stream, const neap_stream_value *arguments, const neap_layout *results,
                           void *data) {
  (void)data;
  return multiply(stream, results, &arguments[0], &arguments[1], arguments[2].number);
}

static neap_status gradient(void *stream, const neap_stream_value *values, int argument,
                            const neap_layout *result, void *data) {
  (void)data;
  if (values[3].tensor.dtype) return neap_set_error("the result was kept");
  return multiply(stream, result, &values[2 - argument], &values[4], values[2].number);
}

// The older kind of op, for one float32 on the CPU.
static neap_status halve(lua_State *L, void *data) {
  (void)data;
  neap_layout x, y;
  if (neap_peek(L, 1, &x) != NEAP_OK) return NEAP_FAILED;
  y = x;
  if (neap_push_zeros(L, &y) != NEAP_OK) return NEAP_FAILED;
  *(float *)y.data = *(const float *)x.data / 2;
  return NEAP_OK;
}

static lua_State *open_with_ops(const char *device) {
  lua_State *L = open_state();
  neap_stream_op op = {"plain", 3, 1, NEAP_READS_ARGUMENTS, describe, forward, gradient, NULL};
  CHECK(succeeds(neap_register_stream_op(L, &op)));
  CHECK(fails(neap_register_stream_op(L, &op), "there already is an op 'plain'"));
  op.name = "captured", op.flags |= NEAP_MAY_BE_CAPTURED;
  CHECK(succeeds(neap_register_stream_op(L, &op)));
  op.name = "bare", op.gradient = NULL;
  CHECK(succeeds(neap_register_stream_op(L, &op)));
  op.flags = NEAP_GRADIENT_USES_OPS;
  CHECK(fails(neap_register_stream_op(L, &op), "unknown flags"));
  op.results = 9;
  CHECK(fails(neap_register_stream_op(L, &op), "1 to 8 results"));
  op.describe = NULL;
  CHECK(fails(neap_register_stream_op(L, &op), "describe and forward") && lua_gettop(L) == 0);
  lua_pushstring(L, device);
  lua_setglobal(L, "device");
  CHECK(runs(L,
             "ops, func = neap.ops, neap.func\n"
             "require('neap.core').internal.queue_always(true)\n"
             "function random(...) return neap.randn(...):to(device) end\n"
             "function same(a, b) assert(a.shape == b.shape and a:cpu():allclose(b:cpu(), 1e-4, 1e-5)) end\n"
             "x, w = random(4, 3), random(3, 4):requires_grad_()\n"
             "function train(op, x) w.grad = nil; op(w:sin(), x:t(), 2):sum():backward() end\n"
             "function compile(op)\n"
             "  local step, launches = neap.compile(function(x) train(op, x) end)\n"
             "  for _ = 1, 8 do\n"
             "    local x = random(4, 3)\n"
             "    launches = step:stats().launches\n"
             "    step(x)\n"
             "    same(w.grad, 2 * x:t() * w:cos())\n"
             "  end\n"
             "  assert(step:stats().replays >= 3, step:report())\n"
             "  return step, step:stats().launches - launches\n"
             "end"));
  return L;
}

static void test_on_any_device(lua_State *L) {
  CHECK(runs(L, "same(ops.plain(x:t(), w, 3), 3 * x:t() * w)\n"
                "train(ops.plain, x); same(w.grad, 2 * x:t() * w:cos())\n"
                "assert(#ops.plain(random(0), random(0), 1) == 0)\n"
                "local function total(v) return ops.plain(v, v, 1):sum() end\n"
                "same(func.vmap(func.grad(total))(x), 2 * x)\n"
                "assert(tostring(neap.profile({ print = false }, ops.captured, x, x, 1)):find 'captured')"));
  CHECK(runs(L, "local step = neap.compile(function(v, scale) return ops.captured(v, v, scale) end)\n"
                "for i = 4, 23 do\n"
                "  local v, scale = random(i < 16 and 3 or 5), i < 20 and i // 4 or i + 0.5\n"
                "  same(step(v, scale), scale * v * v)\n"
                "end"));
  CHECK(raises(L, "ops.plain(x, 1)", "script:1: plain: needs two float32 tensors"));
  CHECK(raises(L, "ops.plain(x, x, {})", "argument 3 is a table"));
  CHECK(raises(L, "ops.plain(x, x, -1)", "unknown dtype") && raises(L, "ops.plain(x, x, -2)", "-1"));
  CHECK(raises(L, "train(ops.bare, x)", "it has no derivative"));
  CHECK(raises(L, "func.jacrev(func.jacrev(function(v) return ops.plain(v, v, 1) end))(x[1])",
               "only a first derivative"));
  CHECK(raises(L, "func.jvp(function(v) return ops.plain(v, v, 1) end, { x }, { x })", "forward mode"));
  CHECK(raises(L, "local _ <close> = neap.autograd.detect_anomaly(); ops.plain(x * 0, x, 1 / 0)",
               "plain: anomaly"));
  CHECK(runs(L, "plain, launches = compile(ops.plain); assert(launches > 1)"));
  calls = 0;
  CHECK(runs(L, "plain(x)") && calls == 2); // a replay calls forward and gradient
  is_failing = true;
  CHECK(raises(L, "ops.plain(x, x, 1)", "plain: the host is unwell") &&
        raises(L, "plain(x)", "the host is unwell"));
  is_failing = false;
  CHECK(runs(L, "plain(x); same(w.grad, 2 * x:t() * w:cos())"));
}

static void test_cpu(void) {
  lua_State *L = open_with_ops("cpu");
  test_on_any_device(L);
  CHECK(succeeds(neap_register_op(L, &(neap_host_op){"halve", 1, 1, .forward = halve})));
  CHECK(runs(L, "local step = neap.compile(function(v) return ops.plain(ops.halve(v * 6), v, 1) + 1 end)\n"
                "for i = 1, 5 do assert(step(neap.full({}, i + 0.0)):item() == 3 * i * i + 1) end\n"
                "assert(step:stats().replays == 0)"));
  lua_close(L);
}

static void test_gpu(void) {
  lua_State *L = open_with_ops("cuda");
  test_on_any_device(L);
  CHECK(raises(L, "ops.plain(x, x:cpu(), 1)", "different devices"));
  CHECK(runs(
      L, "assert(plain:report():find 'calls plain, which the host program does not let a graph capture')\n"
         "captured, launches = compile(ops.captured); assert(launches == 1, captured:report())\n"
         "function all() train(ops.plain, x); plain(x); captured(x) end\n"
         "all(); return neap.memory.stats(device).cached_bytes > 0"));
  bool has_pool = lua_toboolean(L, -1); // without one, as under AddressSanitizer, freeing a tensor waits
  uint64_t before = synchronisations();
  CHECK(runs(L, "for _ = 1, 10 do all() end") && (!has_pool || synchronisations() == before));
  CHECK(runs(L, "same(w.grad, 2 * x:t() * w:cos())") && synchronisations() > before);
  is_failing = true; // a new address makes the graph capture again
  CHECK(raises(L, "captured(x:clone())", "the host is unwell"));
  is_failing = false;

  CHECK(succeeds(neap_withhold_files(L)) && runs(L, "train(ops.plain, x)"));
  CHECK(raises(L, "neap.cuda.kernel { name = 'f', source = '__global__ void f(const T *, T *) {}' } (x)",
               "does not let scripts run kernels of their own"));
  lua_close(L);
}

int main(void) {
  bool has_simulator = use_simulator();
  test_cpu();
  if (has_simulator) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/libcuda.so.1", getenv("NEAP_CUDA_PATH"));
    if (CHECK((simulator = dlopen(path, RTLD_NOW)))) test_gpu();
  }
  return check_summary();
}

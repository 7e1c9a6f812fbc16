// The real NVRTC compiles every formula, and every variant of every template, for an H100. It needs no GPU.
#include "backend/cuda/chain.h"
#include "cuda_support.h"
#include "kernels/cuda/arguments.h"
#include "kernels/formula_ids.h"

#ifdef __SANITIZE_ADDRESS__
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

static neap_context context;
static char compiled_templates[4096];

static void compile_defined(const char *name, int variant, const uint8_t types[NEAP_CUDA_TYPES],
                            const char *definitions) {
  neap_cuda_program program = {.variant = (uint16_t)variant};
  snprintf(program.name, sizeof program.name, "%s", name);
  memcpy(program.types, types, sizeof program.types);
  char *cubin = neap_cuda_compile_defined(&context, &program, definitions, 90);
  enum { MACHINE_OFFSET = 18, ELF_MACHINE_CUDA = 190 };
  if (!CHECK(cubin && memcmp(cubin, "\177ELF", 4) == 0 && (uint8_t)cubin[MACHINE_OFFSET] == ELF_MACHINE_CUDA))
    printf("%s\n", context.error);
  neap_clear_error(&context);
  free(cubin);
  char file[64];
  size_t used = strlen(compiled_templates);
  snprintf(file, sizeof file, "kernels/cuda/%s.cu", name);
  if (!strstr(compiled_templates, file))
    snprintf(compiled_templates + used, sizeof compiled_templates - used, "%s ", file);
}

static void compile(const char *name, int variant, const uint8_t types[NEAP_CUDA_TYPES]) {
  compile_defined(name, variant, types, "");
}

#define COMPILE(name, variant, ...) compile(name, variant, (const uint8_t[NEAP_CUDA_TYPES]){__VA_ARGS__})

// Each float takes its turn, so that the test stays short.
static uint8_t next_float(void) {
  static int turn;
  return (uint8_t)(NEAP_FLOAT16 + turn++ % 4);
}

static void compile_formula(int formula, uint8_t dtype) {
  COMPILE("map", formula, neap_compute_dtype(dtype), dtype, dtype, dtype, dtype, dtype);
}

static void compile_maps(void) {
#define REAL_FORMULA(name, ...)                                                                              \
  compile_formula(NEAP_FORMULA_##name, NEAP_FLOAT32);                                                        \
  compile_formula(NEAP_FORMULA_##name, NEAP_FLOAT64);
#define INTEGER_FORMULA(name, ...) compile_formula(NEAP_FORMULA_##name, NEAP_INT64);
#define FORMULA(name, ...) REAL_FORMULA(name) INTEGER_FORMULA(name)
#include "kernels/formulas.h"
  for (neap_dtype dtype = 0; dtype < NEAP_KERNEL_DTYPES; dtype++) {
    COMPILE("map", NEAP_FORMULA_COUNT, NEAP_FLOAT64, dtype, NEAP_FLOAT64);
    COMPILE("map", NEAP_FORMULA_COUNT, neap_compute_dtype(dtype), NEAP_INT32, dtype);
  }
  COMPILE("map", NEAP_FORMULA_COUNT, NEAP_INT64, NEAP_INT16, NEAP_INT16);
}

static void compile_other_templates(void) {
  for (int variant = NEAP_CUDA_SUM; variant <= NEAP_CUDA_ARGMIN; variant++) {
    uint8_t dtype = next_float();
    COMPILE("reduce", variant, variant >= NEAP_CUDA_ARGMAX ? NEAP_INT64 : dtype, dtype);
    if (variant != NEAP_CUDA_NORM)
      COMPILE("reduce", variant, NEAP_INT64, variant % 2 ? NEAP_INT32 : NEAP_BOOL);
  }
  for (int flag = 0; flag < 2; flag++) {
    COMPILE("scan", flag, next_float());
    COMPILE("scan", flag, NEAP_INT64);
    COMPILE("sort", NEAP_CUDA_SORT_TILES, flag ? NEAP_INT32 : NEAP_FLOAT32);
    COMPILE("index", NEAP_CUDA_SCATTER_ADD, flag ? NEAP_BOOL : NEAP_FLOAT32);
  }
  for (int rule = 0; rule < NEAP_STEP_RULES; rule++) {
    uint8_t type = next_float();
    COMPILE("optimizer", rule, type, type);
  }
  COMPILE("optimizer", NEAP_ADAM, NEAP_FLOAT16, NEAP_FLOAT32);
  COMPILE("tally", 0, NEAP_INT64);
  for (int variant = 0; variant < NEAP_CUDA_NORM_JOBS * NEAP_CUDA_NORM_PACKINGS; variant++) {
    const uint8_t types[][NEAP_CUDA_TYPES] = {{NEAP_FLOAT32, NEAP_FLOAT32, NEAP_FLOAT32},
                                              {NEAP_BFLOAT16, NEAP_BFLOAT16, NEAP_FLOAT32},
                                              {NEAP_FLOAT16, NEAP_FLOAT16, NEAP_FLOAT16},
                                              {NEAP_BFLOAT16, NEAP_FLOAT32, NEAP_FLOAT32}};
    compile("norm", variant, types[(variant + variant / NEAP_CUDA_NORM_JOBS) % COUNT(types)]);
  }
  for (int variant = 0; variant < 2 * NEAP_CUDA_CELL_GRAD; variant++)
    COMPILE("cell", variant, NEAP_FLOAT16 + (variant + variant / NEAP_CUDA_CELL_GRAD * 2) % 4);
  for (int variant = 0; variant <= NEAP_CUDA_MANY_RESCALE; variant++) COMPILE("many", variant, 0);
  for (int variant = 0; variant <= NEAP_CUDA_ATTEND_KEY_GRAD; variant++)
    COMPILE("attention", variant, variant == NEAP_CUDA_ATTEND_QUERY_GRAD ? NEAP_FLOAT64 : NEAP_FLOAT32);
  COMPILE("attention", NEAP_CUDA_ATTEND, NEAP_BFLOAT16);
  COMPILE("attention", NEAP_CUDA_ATTEND_KEY_GRAD, NEAP_FLOAT16);
  COMPILE("attention_masks", NEAP_CUDA_SETTLE_MASK, NEAP_FLOAT32);
  COMPILE("attention_masks", NEAP_CUDA_MARK_KEPT, NEAP_BFLOAT16);
  for (int variant = 0; variant <= NEAP_CUDA_SMALL_TRIANGULAR_SOLVE; variant++)
    COMPILE("small_matrices", variant, variant % 2 ? NEAP_FLOAT64 : NEAP_FLOAT32);
  COMPILE("pivot", 0, NEAP_INT64);
  COMPILE("index", NEAP_CUDA_REQUIRE, NEAP_BOOL);
  COMPILE("checksum", 0, NEAP_INT64);
  for (int variant = 0; variant < 4; variant++) {
    COMPILE("generate", variant, NEAP_FLOAT64);
    COMPILE("generate", variant, variant < NEAP_CUDA_INTEGERS ? NEAP_FLOAT16 : NEAP_INT32);
    COMPILE("softmax", variant, NEAP_FLOAT32);
    COMPILE("softmax", variant, next_float());
    COMPILE("index", variant, NEAP_INT64);
  }
  for (int variant = 0; variant < 2 * NEAP_CUDA_VOLUME; variant++) COMPILE("window", variant, next_float());
  COMPILE("grid", NEAP_CUDA_GRID_TAP + NEAP_CUDA_GRID_VOLUME, NEAP_FLOAT64);
  COMPILE("grid", 2 * NEAP_CUDA_GRID_TAP + NEAP_CUDA_GRID_LISTS, NEAP_FLOAT32);
  COMPILE("grid", 4 * NEAP_CUDA_GRID_TAP, NEAP_FLOAT32);
  for (int variant = 0; variant <= NEAP_CUDA_SPARSE_MAX; variant++) COMPILE("sparse", variant, next_float());
  for (int variant = 0; variant <= NEAP_CUDA_LATTICE_FLOW_BACK; variant++)
    COMPILE("lattice", variant, variant % 2 ? NEAP_FLOAT64 : NEAP_FLOAT32);
  COMPILE("sort", NEAP_CUDA_SORT_MERGE, 0);
  COMPILE("matmul", 0, 0);
  COMPILE("transpose", 0, NEAP_INT32);
}

// A chain with every kind of operand and of link.
static void compile_chain(neap_dtype dtype) {
  neap_device *cpu = neap_cpu(&context);
  const neap_array dense = {.device = cpu, .dtype = dtype, 2, {4, 8}, {8, 1}},
                   row = {.device = cpu, .dtype = dtype, 1, {8}, {1}}, one = {.device = cpu, .dtype = dtype},
                   gapped = {.device = cpu, .dtype = NEAP_BOOL, 2, {4, 8}, {16, 1}};
  const struct {
    int formula;
    const neap_array *arrays[3];
    int32_t slots[3];
  } links[] = {{NEAP_FORMULA_mul, {&dense, &dense, &row}, {0, 1, 2}},
               {NEAP_FORMULA_add, {&dense, &dense, &one}, {3, 0, 4}},
               {NEAP_FORMULA_sub, {&dense, &dense, &one}, {3, 3, NEAP_NUMBER_SLOT}},
               {NEAP_FORMULA_COUNT, {&gapped, &dense}, {5, 3}}};
  neap_trace trace = {0};
  neap_chain chain = {32, COUNT(links), .register_count = 1};
  for (int i = 0; i < COUNT(links); i++) {
    bool copies = links[i].formula == NEAP_FORMULA_COUNT;
    neap_map_options map = {.formula = links[i].formula, .compute = neap_compute_dtype(dtype)};
    neap_traced launch = {copies ? NEAP_KERNEL_COPY : NEAP_KERNEL_MAP, .count = copies ? 2 : 3,
                          .options_size = sizeof map, .device = cpu};
    require(&context, neap_trace_launch(&trace, launch, &map));
    chain.links[i] = (neap_link){(uint32_t)i, NEAP_LINK, {0}};
    for (uint32_t k = 0; k < launch.count; k++) {
      neap_trace_operand(&trace, links[i].arrays[k], links[i].slots[k], k ? NEAP_IS_READ : NEAP_IS_WRITTEN);
      chain.links[i].registers[k] = links[i].slots[k] == 0 ? 0 : NEAP_IN_MEMORY;
    }
  }
  void *prepared = neap_cuda_chainer.prepare(&trace, &chain, &(size_t){0});
  require(&context, prepared);
  compile_defined("chain", 0, (const uint8_t[NEAP_CUDA_TYPES]){0},
                  neap_cuda_chain_definitions(prepared)->text);
  free(prepared);
  neap_trace_free(&trace);
}

static void compile_everything(void) {
  for (neap_dtype dtype = 0; dtype < NEAP_KERNEL_DTYPES; dtype++) compile_chain(dtype);
  compile_other_templates();
  compile_maps();
  for (const neap_embedded_file *file = neap_cuda_sources; file->name; file++)
    if (strstr(file->name, ".cu") && !strstr(file->name, NEAP_CUDA_SCRIPT) &&
        !CHECK(strstr(compiled_templates, file->name)))
      printf("%s is never compiled\n", file->name);
}

#define SCRIPT(name, source)                                                                                 \
  "typedef bfloat16 T;\n#define NEAP_SCRIPT_KERNEL " name "\n#line 1 \"own\"\n" source "\n"

// As machine code and as PTX, a script's kernel says what its parameters are.
static void test_scripts(void) {
  static const char *const sources[] = {
      SCRIPT("load",
             "extern \"C\" __global__ void __launch_bounds__(64)\n"
             "load(const T *__restrict__ x, unsigned short n, const __grid_constant__ T a, float4 *y) {\n"
             "  extern __shared__ float16 parts[];\n"
             "  parts[n] += exp(x[n]) * a, y->x = parts[0];\n"
             "}"),
      SCRIPT("f<T, 2>",
             "template <class U, int k> static __global__ void f(const U *x, uint16_t n, U, void *y) {\n"
             "  atomicAdd((float *)y, k * x[n]);\n"
             "}")};
  const uint16_t codes[] = {NEAP_CUDA_PARAMETER(NEAP_CUDA_TO_READ, NEAP_CUDA_BFLOAT, 2),
                            NEAP_CUDA_PARAMETER(NEAP_CUDA_BY_VALUE, NEAP_CUDA_UNSIGNED, 2),
                            NEAP_CUDA_PARAMETER(NEAP_CUDA_BY_VALUE, NEAP_CUDA_BFLOAT, 2),
                            NEAP_CUDA_PARAMETER(NEAP_CUDA_TO_WRITE, NEAP_CUDA_OTHER, 0)};
  const neap_cuda_program program = {NEAP_CUDA_SCRIPT, .variant = 1024};
  for (int i = 0; i < 4; i++) {
    neap_cuda_script_image *script =
        neap_cuda_compile_defined(&context, &program, sources[i % 2], i < 2 ? 90 : -90);
    require(&context, script);
    CHECK(script->signature.count == COUNT(codes) &&
          memcmp(script->signature.codes, codes, sizeof codes) == 0);
    CHECK(i < 2 ? memcmp(script->image, "\177ELF", 4) == 0
                : strstr(script->image, ".entry neap_script_1024") != NULL);
    free(script);
  }
  CHECK(!neap_cuda_compile_defined(&context, &program, SCRIPT("f", "__global__ void f() {\n  unknown();\n}"),
                                   90) &&
        error_mentions(&context, "own(2): error"));
}

// A GPU that is newer than NVRTC gets PTX, and one that it has dropped gets advice.
static void test_targets(void) {
  CHECK(neap_cuda_choose_target(&context, 90) == 90);
  CHECK(!neap_cuda_choose_target(&context, 30) &&
        error_mentions(&context, "compute capability 3.0, which NVRTC"));
  int target = neap_cuda_choose_target(&context, 990);
  char *ptx = neap_cuda_compile(&context, &(neap_cuda_program){.name = "matmul"}, target);
  CHECK(target <= -90 && ptx && strstr(ptx, ".entry neap_matmul_0"));
  free(ptx);
}

int main(void) {
  require(&context, neap_context_open(&context, &neap_cpu_backend, &neap_cuda_backend));
  if (IS_SANITIZED) { // the sanitizers see only the code that calls NVRTC, and slow down its allocations
    compile_formula(NEAP_FORMULA_add, NEAP_FLOAT32);
    COMPILE("transpose", 0, NEAP_INT32);
  } else
    compile_everything();
  CHECK(!neap_cuda_compile(&context, &(neap_cuda_program){.name = "matmul"}, 11) &&
        error_mentions(&context, "NVRTC could not compile neap_matmul_0 with --gpu-architecture=sm_11"));
  test_targets();
  test_scripts();
  neap_context_close(&context);
  return check_summary();
}

#include "backend/cuda/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/disk_cache.h"
#include "backend/cuda/libraries.h"
#include "core/cache.h"

enum { MAX_SOURCES = 128, MAX_ARCHITECTURES = 128, OPTION_COUNT = 3 };

typedef struct job {
  const neap_nvrtc *nvrtc;
  neap_cuda_kernel_name name;
  bool makes_ptx, is_script;
  char source[1024], target_option[48];
  const char *options[OPTION_COUNT];
  const char *definitions;
} job;

neap_cuda_kernel_name neap_cuda_name_kernel(const neap_cuda_program *program) {
  neap_cuda_kernel_name name;
  snprintf(name.text, sizeof name.text, "neap_%s_%d", program->name, program->variant);
  return name;
}

static void write_source(job *work, const neap_cuda_program *program) {
  char *source = work->source;
  size_t room = sizeof work->source;
  if (work->is_script) {
    snprintf(source, room,
             "#define KERNEL_NAME %s\n#define NEAP_THREADS %d\n#include \"kernels/cuda/script_prelude.h\"\n"
             "#include \"definitions.h\"\n#include \"kernels/cuda/script.cu\"\n",
             work->name.text, program->variant);
    return;
  }
  int length = snprintf(source, room,
                        "#include \"kernels/cuda/prelude.h\"\n#define KERNEL_NAME %s\n#define VARIANT %d\n",
                        work->name.text, program->variant);
  for (int i = 0; i < NEAP_CUDA_TYPES; i++) {
    const char *type = neap_dtype_name(program->types[i]);
    length += snprintf(source + length, room - (size_t)length, "typedef element_%s type%d;\n", type, i);
  }
  snprintf(source + length, room - (size_t)length,
           "#include \"definitions.h\"\n#include \"kernels/cuda/%s.cu\"\n", program->name);
}

// Covers everything that can change the image.
static uint64_t fingerprint(const job *work) {
  int version[2] = {0, 0};
  work->nvrtc->nvrtcVersion(&version[0], &version[1]);
  uint64_t hash = neap_hash_bytes(0, version, sizeof version);
  hash = neap_hash_bytes(hash, work->source, strlen(work->source));
  hash = neap_hash_bytes(hash, work->definitions, strlen(work->definitions));
  for (int i = 0; i < OPTION_COUNT; i++)
    hash = neap_hash_bytes(hash, work->options[i], strlen(work->options[i]));
  for (const neap_embedded_file *file = neap_cuda_sources; file->name; file++)
    hash = neap_hash_bytes(hash, file->text, file->length);
  return hash;
}

static nvrtcResult create_program(const job *work, nvrtcProgram *program) {
  const char *names[MAX_SOURCES + 1], *texts[MAX_SOURCES + 1];
  int count = 0;
  for (; neap_cuda_sources[count].name && count < MAX_SOURCES; count++) {
    names[count] = neap_cuda_sources[count].name;
    texts[count] = neap_cuda_sources[count].text;
  }
  names[count] = "definitions.h", texts[count] = work->definitions;
  return work->nvrtc->nvrtcCreateProgram(program, work->source, work->name.text, count + 1, texts, names);
}

static void fail_with_log(neap_context *context, const job *work, nvrtcProgram program, nvrtcResult result) {
  size_t size = 0;
  if (program) work->nvrtc->nvrtcGetProgramLogSize(program, &size);
  char *log = calloc(size + 1, 1);
  if (log && size > 0) work->nvrtc->nvrtcGetProgramLog(program, log);
  neap_fail(context, "NVRTC could not compile %s with %s (%s):\n%s",
            work->is_script ? "the source" : work->name.text, work->target_option,
            work->nvrtc->nvrtcGetErrorString(result), log ? log : "");
  free(log);
}

// Without a context, it fails silently.
static void *run_nvrtc(neap_context *context, const job *work, size_t *size) {
  nvrtcProgram program = NULL;
  nvrtcResult result = create_program(work, &program);
  if (result == NVRTC_SUCCESS)
    result = work->nvrtc->nvrtcCompileProgram(program, OPTION_COUNT, work->options);
  if (result == NVRTC_SUCCESS)
    result = (work->makes_ptx ? work->nvrtc->nvrtcGetPTXSize : work->nvrtc->nvrtcGetCUBINSize)(program, size);
  char *image = NULL;
  if (result == NVRTC_SUCCESS) image = context ? neap_allocate(context, *size) : malloc(*size);
  if (image)
    result = (work->makes_ptx ? work->nvrtc->nvrtcGetPTX : work->nvrtc->nvrtcGetCUBIN)(program, image);
  if (result != NVRTC_SUCCESS) {
    if (context) fail_with_log(context, work, program, result);
    free(image);
    image = NULL;
  }
  if (program) work->nvrtc->nvrtcDestroyProgram(&program);
  return image;
}

// Frees the image. Its codes are template arguments, which the mangled name spells as in Li82E.
static void *add_signature(neap_context *context, char *image, size_t *size) {
  static const char marker[] = "10neap_codesIJ";
  const char *found = memmem(image, *size, marker, strlen(marker));
  if (!found) neap_fail(context, "NVRTC's image does not say what the kernel's parameters are");
  neap_cuda_script_image *script = found ? neap_allocate(context, sizeof *script + *size + 1) : NULL;
  if (script) {
    memset(script, 0, sizeof *script);
    memcpy(script->image, image, *size);
    script->image[*size] = '\0';
    char *next = script->image + (found - image) + strlen(marker);
    for (neap_cuda_signature *signature = &script->signature; strncmp(next, "Li", 2) == 0;
         signature->count++) {
      long code = strtol(next + 2, &next, 10);
      if (signature->count < NEAP_CUDA_SCRIPT_PARAMETERS) signature->codes[signature->count] = (uint16_t)code;
      next += *next == 'E';
    }
    *size += sizeof *script;
  }
  free(image);
  return script;
}

// Returns the job's key in the disk cache.
static uint64_t prepare(job *work, const neap_nvrtc *nvrtc, const neap_cuda_program *program,
                        const char *definitions, int target) {
  *work = (job){.nvrtc = nvrtc,
                .definitions = definitions,
                .name = neap_cuda_name_kernel(program),
                .makes_ptx = target < 0,
                .is_script = neap_cuda_is_script(program),
                .options = {work->target_option, "--std=c++17", "--device-as-default-execution-space"}};
  snprintf(work->target_option, sizeof work->target_option, "--gpu-architecture=%s_%d",
           work->makes_ptx ? "compute" : "sm", abs(target));
  write_source(work, program);
  return fingerprint(work);
}

int neap_cuda_choose_target(neap_context *context, int architecture) {
  const neap_nvrtc *nvrtc = neap_load_nvrtc(context);
  if (!nvrtc) return 0;
  int known[MAX_ARCHITECTURES], count = 0, nearest = 0, major = 0, minor = 0;
  if (nvrtc->nvrtcGetNumSupportedArchs(&count) || count > MAX_ARCHITECTURES ||
      nvrtc->nvrtcGetSupportedArchs(known))
    count = 0;
  for (int i = 0; i < count; i++)
    if (known[i] <= architecture && known[i] > nearest) nearest = known[i];
  if (nearest) return nearest == architecture ? nearest : -nearest;
  nvrtc->nvrtcVersion(&major, &minor);
  neap_fail(
      context,
      "this GPU has compute capability %d.%d, which NVRTC %d no longer compiles for; name the folder of "
      "CUDA 12's libraries in NEAP_CUDA_PATH",
      architecture / 10, architecture % 10, major);
  return 0;
}

void *neap_cuda_compile(neap_context *context, const neap_cuda_program *program, int target) {
  return neap_cuda_compile_defined(context, program, "", target);
}

void *neap_cuda_compile_defined(neap_context *context, const neap_cuda_program *program,
                                const char *definitions, int target) {
  const neap_nvrtc *nvrtc = neap_load_nvrtc(context);
  if (!nvrtc) return NULL;
  job work;
  uint64_t key = prepare(&work, nvrtc, program, definitions, target);
  void *image = context->withholds_files ? NULL : neap_disk_cache_read(key);
  if (image) return image;
  size_t size = 0;
  image = run_nvrtc(context, &work, &size);
  if (image && work.is_script) image = add_signature(context, image, &size);
  if (image && !context->withholds_files) neap_disk_cache_write(key, image, size);
  return image;
}

bool neap_cuda_is_cached(const neap_nvrtc *nvrtc, const neap_cuda_program *program, int target) {
  job work;
  void *image = neap_disk_cache_read(prepare(&work, nvrtc, program, "", target));
  bool is_cached = image != NULL;
  free(image);
  return is_cached;
}

void neap_cuda_compile_ahead(const neap_nvrtc *nvrtc, const neap_cuda_program *program, int target) {
  job work;
  uint64_t key = prepare(&work, nvrtc, program, "", target);
  size_t size = 0;
  void *image = run_nvrtc(NULL, &work, &size);
  if (image) neap_disk_cache_write(key, image, size);
  free(image);
}

// NVRTC, as the host's C++ compiler. A "cubin" is its size, then a shared library.
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/embedded.h"
#include "simulator.h"

// Misaligned packs and overrun arrays trap.
#define FLAGS                                                                                                \
  "-std=c++17", "-O1", "-pipe", "-w", "-fPIC", "-shared", "-nostdlib", "-nostdinc", "-fno-exceptions",       \
      "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off", "-fno-gnu-unique",          \
      "-fno-semantic-interposition", "-fno-asynchronous-unwind-tables", "-fno-stack-protector",              \
      "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"

extern const neap_embedded_file simulator_headers[];

typedef struct path {
  char text[4096];
} path;

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): nvrtc.h chose the name
  path folder;
  char *log, *image;
  size_t image_size;
  bool is_virtual; // then there is PTX, and no cubin
};

static uint32_t hash_text(uint32_t hash, const char *text) {
  for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 16777619U;
  return hash;
}

// The minor version follows what goes into an image, so that no cache confuses it with another, or a real
// one.
nvrtcResult nvrtcVersion(int *major, int *minor) {
  static const char *const flags[] = {HOST_COMPILER, FLAGS};
  uint32_t hash = 0;
  for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) hash = hash_text(hash, flags[i]);
  for (const neap_embedded_file *file = simulator_headers; file->name; file++)
    hash = hash_text(hash, file->text);
  *major = 13;
  *minor = 1000 + (int)(hash >> 4);
  return NVRTC_SUCCESS;
}

// Those of NVRTC 13.0.
static const int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
enum { ARCHITECTURES = sizeof architectures / sizeof *architectures };

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  *numArchs = ARCHITECTURES;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  memcpy(supportedArchs, architectures, sizeof architectures);
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INVALID_OPTION";
}

static path inside(nvrtcProgram program, const char *name) {
  path result;
  if (snprintf(result.text, sizeof result.text, "%s/%s", program->folder.text, name) >=
      (int)sizeof result.text)
    simulator_fault("TMPDIR is too long");
  return result;
}

// Writes the text up to its last `extern __shared__ TYPE NAME[]`, which C++ has no form for. Returns the
// rest.
static const char *write_dynamic_shared(FILE *stream, const char *text) {
  static const char marker[] = "extern __shared__";
  for (const char *start, *end; (start = strstr(text, marker)) && (end = strstr(start, "[]"));
       text = end + 2) {
    const char *type = start + strlen(marker), *name = end;
    while (name > type && !strchr(" *", name[-1])) name--;
    fprintf(stream, "%.*s%.*s*%.*s = simulated_dynamic_shared()", (int)(start - text), text,
            (int)(name - type), type, (int)(end - name), name);
  }
  return text;
}

static void write_file(nvrtcProgram program, const char *name, const char *text, const char *ending) {
  path file = inside(program, name);
  for (char *slash = file.text + strlen(program->folder.text); (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    mkdir(file.text, 0700);
    *slash = '/';
  }
  FILE *stream = fopen(file.text, "we");
  if (!stream || fprintf(stream, "%s%s", write_dynamic_shared(stream, text), ending) < 0 ||
      fclose(stream) != 0)
    simulator_fault("cannot write %s", file.text);
}

// The contents after `margin` spare bytes, with a NUL at the end.
static char *read_file(nvrtcProgram program, const char *name, size_t margin, size_t *size) {
  struct stat status;
  int file = open(inside(program, name).text, O_RDONLY | O_CLOEXEC);
  if (file < 0 || fstat(file, &status) != 0) simulator_fault("cannot read %s", name);
  *size = (size_t)status.st_size;
  char *bytes = simulator_allocate(margin + *size + 1);
  if (read(file, bytes + margin, *size) != status.st_size) simulator_fault("cannot read %s", name);
  close(file);
  return bytes;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
  (void)name;
  nvrtcProgram program = *prog = simulator_allocate(sizeof *program);
  snprintf(program->folder.text, sizeof program->folder.text, "%s/neap-program-XXXXXX",
           simulator_scratch_folder());
  if (!mkdtemp(program->folder.text)) simulator_fault("cannot make %s", program->folder.text);
  for (const neap_embedded_file *file = simulator_headers; file->name; file++)
    write_file(program, file->name, file->text, "");
  for (int i = 0; i < numHeaders; i++) {
    bool is_ptx = strcmp(includeNames[i], "kernels/cuda/ptx.h") == 0;
    write_file(program, includeNames[i], is_ptx ? "#include <ptx.h>\n" : headers[i], "");
  }
  // Only a script's kernel has a launch bound of its own.
  write_file(
      program, "program.cpp", src,
      "\n#ifndef NEAP_THREADS\n#define NEAP_THREADS 256\n#endif\nEXPORT_KERNEL(KERNEL_NAME, NEAP_THREADS)\n");
  return NVRTC_SUCCESS;
}

static bool run_compiler(nvrtcProgram program) {
  char *const command[] = {HOST_COMPILER, FLAGS, "-I.",        "-include", "builtins.h",
                           "program.cpp", "-o",  "program.so", NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, program->folder.text);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
  pid_t child;
  int status = 0;
  if (posix_spawn(&child, HOST_COMPILER, &actions, NULL, command, environ) != 0)
    simulator_fault("cannot run %s, which stands in for NVRTC", HOST_COMPILER);
  posix_spawn_file_actions_destroy(&actions);
  return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  bool has_target = false;
  for (int i = 0; i < numOptions; i++) {
    if (strncmp(options[i], "--gpu-architecture=", strlen("--gpu-architecture=")) != 0) continue;
    prog->is_virtual = strstr(options[i], "=compute_");
    for (int known = 0; known < ARCHITECTURES; known++)
      has_target |= strtol(strchr(options[i], '_') + 1, NULL, 10) == architectures[known];
  }
  if (!has_target) return NVRTC_ERROR_INVALID_OPTION;
  __atomic_fetch_add(&neap_simulator_counts.compilations, 1, __ATOMIC_RELAXED);
  bool compiled = run_compiler(prog);
  size_t size;
  prog->log = read_file(prog, "log", 0, &size);
  if (!compiled) return NVRTC_ERROR_COMPILATION;
  prog->image = read_file(prog, "program.so", sizeof size, &size);
  memcpy(prog->image, &size, sizeof size);
  prog->image_size = sizeof size + size;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
  *logSizeRet = prog->log ? strlen(prog->log) + 1 : 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
  memcpy(log, prog->log, strlen(prog->log) + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
  *cubinSizeRet = prog->is_virtual ? 0 : prog->image_size;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
  return prog->is_virtual ? NVRTC_SUCCESS : nvrtcGetPTX(prog, cubin);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
  *ptxSizeRet = prog->image_size;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
  memcpy(ptx, prog->image, prog->image_size);
  return NVRTC_SUCCESS;
}

static int remove_entry(const char *name, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(name);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  nftw((*prog)->folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  free((*prog)->log);
  free((*prog)->image);
  free(*prog);
  *prog = NULL;
  return NVRTC_SUCCESS;
}

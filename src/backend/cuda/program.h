// Programs: one kernel template of kernels/cuda, specialised and compiled by NVRTC. This needs no GPU.
#pragma once

#include <string.h>

#include "core/context.h"
#include "core/dtype.h"
#include "core/embedded.h"
#include "kernels/cuda/arguments.h"

enum { NEAP_CUDA_TYPES = 6 };

typedef struct neap_cuda_program {
  char name[16]; // of the template, kernels/cuda/NAME.cu
  uint16_t variant;
  uint8_t types[NEAP_CUDA_TYPES];
} neap_cuda_program;

// Generated macros, which come before a template that asks for them.
typedef struct neap_cuda_definitions {
  const char *text;
  uint64_t hash;
} neap_cuda_definitions;

typedef struct neap_cuda_kernel_name {
  char text[32];
} neap_cuda_kernel_name;

// The template whose definitions are a script's source. Its variant is the most threads that a block has.
#define NEAP_CUDA_SCRIPT "script"

static inline bool neap_cuda_is_script(const neap_cuda_program *program) {
  return strcmp(program->name, NEAP_CUDA_SCRIPT) == 0;
}

typedef struct neap_cuda_signature {
  int count;                                   // it may be more than there are codes
  uint16_t codes[NEAP_CUDA_SCRIPT_PARAMETERS]; // see NEAP_CUDA_PARAMETER
} neap_cuda_signature;

// What that template compiles to.
typedef struct neap_cuda_script_image {
  neap_cuda_signature signature;
  _Alignas(16) char image[];
} neap_cuda_script_image;

extern const neap_embedded_file neap_cuda_sources[];

// An integer type of the dtype's size. Kernels that only move elements share programs this way.
static inline uint8_t neap_cuda_bits_type(neap_dtype dtype) {
  size_t size = neap_dtype_size(dtype);
  return size == 1 ? NEAP_UINT8 : size == 2 ? NEAP_INT16 : size == 4 ? NEAP_INT32 : NEAP_INT64;
}

neap_cuda_kernel_name neap_cuda_name_kernel(const neap_cuda_program *program);
// What to compile for, on a GPU whose architecture is such as 90: that number, for machine code; or, if NVRTC
// is older than the GPU, the negative of one whose PTX the driver can translate. 0, with an error, if none.
int neap_cuda_choose_target(neap_context *context, int architecture);
// The image for a target, from the disk cache or else from NVRTC. The caller frees it.
void *neap_cuda_compile(neap_context *context, const neap_cuda_program *program, int target);
void *neap_cuda_compile_defined(neap_context *context, const neap_cuda_program *program,
                                const char *definitions, int target);

struct neap_nvrtc;
bool neap_cuda_is_cached(const struct neap_nvrtc *nvrtc, const neap_cuda_program *program, int target);
// Compiles into the disk cache, on any thread. An error waits until the program is asked for.
void neap_cuda_compile_ahead(const struct neap_nvrtc *nvrtc, const neap_cuda_program *program, int target);

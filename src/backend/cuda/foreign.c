#include "backend/cuda/foreign.h"

#include <stdio.h>

#include "backend/cuda/graph.h"
#include "backend/cuda/launch.h"

_Static_assert((int)NEAP_CUDA_SCRIPT_PARAMETERS > (int)NEAP_MAX_FOREIGN_VALUES,
               "the count needs a place too");

static _Thread_local const char *hosts_cause;

static int run_host_code(const neap_gpu *gpu, CUstream stream, const void *arguments) {
  (void)gpu;
  const neap_foreign_call *call = arguments;
  hosts_cause = call->code->run(call, stream);
  return hosts_cause != NULL;
}

static bool launch_host_code(neap_device *device, const neap_array *const *arrays,
                             const neap_foreign_options *options) {
  static const neap_cuda_routine routine = {"a host's op", NULL, run_host_code};
  neap_gpu *gpu = neap_gpu_of(device);
  neap_foreign_call call;
  size_t size = neap_gather_foreign_call(&call, arrays, options);
  if (gpu->recording && !call.code->may_be_captured) {
    char cause[sizeof(neap_graph_result){0}.cause];
    snprintf(cause, sizeof cause, "calls %.64s, which the host program does not let a graph capture",
             call.code->name);
    neap_cuda_stop_recording(gpu, cause);
  }
  return !neap_cuda_queue_routine(gpu, &routine, &call, size) ||
         neap_fail(device->context, "%s", hosts_cause);
}

typedef struct parameter {
  int passing, family, size;
} parameter;

static parameter parameter_at(const neap_cuda_signature *signature, int place) {
  int code = signature->codes[place];
  return (parameter){code >> 8, code >> 4 & 15, code & 15};
}

typedef struct type_text {
  char text[40];
} type_text;

static type_text show_type(parameter self) {
  static const char *const families[] = {
      "a type that is no number", "bool", "int", "uint", "float", "bfloat"};
  type_text shown;
  snprintf(shown.text, sizeof shown.text, "%s%s%.0d",
           self.passing == NEAP_CUDA_BY_VALUE ? "" : "a pointer to ", families[self.family],
           self.family > NEAP_CUDA_BOOL ? 8 * self.size : 0);
  return shown;
}

static bool is_integer(parameter self) {
  return self.family == NEAP_CUDA_SIGNED || self.family == NEAP_CUDA_UNSIGNED;
}

// Tensors have few unsigned dtypes, so the sign is left to the kernel. So are void and structs, like float4.
static bool points_to(parameter self, neap_dtype dtype) {
  if (self.family == NEAP_CUDA_OTHER) return true;
  if ((size_t)self.size != neap_dtype_size(dtype)) return false;
  if (dtype == NEAP_BOOL) return self.family == NEAP_CUDA_BOOL;
  if (!neap_is_floating(dtype)) return is_integer(self);
  return self.family == (dtype == NEAP_BFLOAT16 ? NEAP_CUDA_BFLOAT : NEAP_CUDA_FLOAT);
}

static bool check_tensor(neap_context *context, parameter self, int place, const neap_array *array,
                         bool is_output) {
  if (self.passing == NEAP_CUDA_BY_VALUE || !points_to(self, array->dtype))
    return neap_fail(context, "parameter %d is %s, but gets %s tensor of %s", place + 1, show_type(self).text,
                     is_output ? "an output" : "a", neap_dtype_name(array->dtype));
  if (is_output == (self.passing == NEAP_CUDA_TO_WRITE)) return true;
  return is_output ? neap_fail(context, "parameter %d points to const, but gets an output", place + 1)
                   : neap_fail(context, "parameter %d gets an input, so it must point to const", place + 1);
}

static bool fits(parameter self, int64_t value) {
  if (self.family == NEAP_CUDA_BOOL) return value == 0 || value == 1;
  if (self.family == NEAP_CUDA_UNSIGNED) return value >= 0 && (self.size == 8 || value >> 8 * self.size == 0);
  int64_t high = value >> (8 * self.size - 1);
  return high == 0 || high == -1;
}

static bool pack_number(neap_context *context, parameter self, int place, const neap_array *number,
                        neap_cuda_script_value *packed) {
  if (self.passing != NEAP_CUDA_BY_VALUE || self.family == NEAP_CUDA_OTHER)
    return neap_fail(context, "parameter %d is %s, but gets a number", place + 1, show_type(self).text);
  bool is_real = neap_is_floating(number->dtype);
  double real = is_real ? number->number.real : (double)number->number.integer;
  if (self.family >= NEAP_CUDA_FLOAT) return packed->real = real, true;
  bool is_whole = !is_real || (real >= -0x1p63 && real < 0x1p63 && real == (double)(int64_t)real);
  packed->integer = !is_real ? number->number.integer : is_whole ? (int64_t)real : 0;
  return (is_whole && fits(self, packed->integer)) ||
         neap_fail(context, "parameter %d is %s, which cannot hold %.15g", place + 1, show_type(self).text,
                   real);
}

// Checks the launch against the kernel, and packs all but the tensors' addresses.
static bool pack(neap_context *context, const neap_cuda_kernel *kernel, const neap_array *const *arrays,
                 const neap_foreign_options *options, neap_cuda_script_arguments *packed) {
  const neap_cuda_signature *signature = &kernel->signature;
  int count = options->inputs + options->outputs;
  bool takes_count = signature->count == count + 1 && is_integer(parameter_at(signature, count)) &&
                     parameter_at(signature, count).passing == NEAP_CUDA_BY_VALUE;
  if (signature->count != count && !takes_count)
    return neap_fail(context, "the kernel has %d parameters, but there are %d arguments and then %d outputs",
                     signature->count, options->inputs, options->outputs);
  if (options->shared_bytes > (unsigned)kernel->shared_room)
    return neap_fail(context, "shared_memory is %u bytes, and this GPU leaves the kernel %d",
                     options->shared_bytes, kernel->shared_room);
  for (int i = 0; i < count; i++) {
    const neap_array *array = arrays[neap_foreign_place(options, i)];
    parameter self = parameter_at(signature, i);
    if (!array) return neap_fail(context, "parameter %d is %s, but gets nil", i + 1, show_type(self).text);
    if (array->storage ? !check_tensor(context, self, i, array, i >= options->inputs)
                       : !pack_number(context, self, i, array, &packed->values[i]))
      return false;
  }
  neap_array elements = {.number.integer = neap_numel(arrays[options->leader]), .dtype = NEAP_INT64};
  return !takes_count ||
         pack_number(context, parameter_at(signature, count), count, &elements, &packed->values[count]);
}

// Its launch bound keeps the compiler from taking more registers than a block of this size can have.
static const neap_cuda_kernel *find_kernel(neap_device *device, const neap_foreign_options *options) {
  int threads = (int)(options->block[0] * options->block[1] * options->block[2]);
  int bound = threads < NEAP_CUDA_BLOCK ? NEAP_CUDA_BLOCK : neap_cuda_power_of_two(threads, 2 * threads);
  return neap_cuda_find_kernel(device, &(neap_cuda_program){NEAP_CUDA_SCRIPT, .variant = (uint16_t)bound},
                               &(neap_cuda_definitions){options->source, options->hash});
}

static bool try_source(neap_device *device, const neap_array *const *arrays,
                       const neap_foreign_options *options, bool launches) {
  neap_cuda_script_arguments packed = {0};
  const neap_cuda_kernel *kernel = find_kernel(device, options);
  if (!kernel || !pack(device->context, kernel, arrays, options, &packed)) return false;
  const unsigned *grid = options->grid, *block = options->block;
  if (!launches || !grid[0] || !grid[1] || !grid[2]) return true;
  for (int i = 0; i < options->inputs + options->outputs; i++) {
    const neap_array *array = arrays[neap_foreign_place(options, i)];
    if (array->storage && neap_numel(array)) packed.values[i].address = neap_array_data(array);
  }
  neap_cuda_kernel_call call = {
      kernel->function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, options->shared_bytes};
  return neap_cuda_check(device, neap_cuda_queue_kernel(neap_gpu_of(device), call, &packed, sizeof packed),
                         "launching a kernel");
}

static bool use_source(neap_device *device, const neap_array *const *arrays,
                       const neap_foreign_options *options, bool launches) {
  // NVRTC reads any file that a source includes, and a kernel can reach all of the GPU's memory.
  if (device->context->withholds_files)
    return neap_fail(device->context, "the host program does not let scripts run kernels of their own");
  if (!neap_cuda_enter(device)) return false;
  bool ok = try_source(device, arrays, options, launches) ||
            (neap_cuda_has_made_room(device) && try_source(device, arrays, options, launches));
  neap_cuda_leave(device);
  return ok;
}

bool neap_cuda_check_source(neap_device *device, const neap_array *const *arrays, const void *options) {
  return use_source(device, arrays, options, false);
}

bool neap_cuda_foreign(neap_device *device, const neap_array *const *arrays, const void *options) {
  if (!((const neap_foreign_options *)options)->code) return use_source(device, arrays, options, true);
  if (!neap_cuda_enter(device)) return false;
  bool ok = launch_host_code(device, arrays, options);
  neap_cuda_leave(device);
  return ok;
}

#include "core/kernel_table.h"

#include <string.h>

#include "core/foreign.h"
#include "kernels/cells.h"
#include "kernels/formula_ids.h"
#include "kernels/optimizers.h"

const uint8_t neap_formula_arities[NEAP_FORMULA_COUNT] = {
#define FORMULA(name, arity, ...) arity,
#define REAL_FORMULA FORMULA
#define INTEGER_FORMULA FORMULA
#include "kernels/formulas.h"
};

enum { FOR_REALS = 1, FOR_INTEGERS = 2 };

static const uint8_t formula_types[NEAP_FORMULA_COUNT] = {
#define FORMULA(...) FOR_REALS | FOR_INTEGERS,
#define REAL_FORMULA(...) FOR_REALS,
#define INTEGER_FORMULA(...) FOR_INTEGERS,
#include "kernels/formulas.h"
};

bool neap_can_launch(const neap_device *device, neap_kernel_id kernel, const void *options) {
  if (kernel != NEAP_KERNEL_MAP) return neap_has_kernel(device, kernel);
  const neap_map_options *map = options;
  return formula_types[map->formula] & (neap_is_floating(map->compute) ? FOR_REALS : FOR_INTEGERS);
}

neap_random_state *neap_random_state_in(neap_kernel_id kernel, void *options) {
  if (kernel == NEAP_KERNEL_RANDOM) return &((neap_random_options *)options)->state;
  bool attends = kernel == NEAP_KERNEL_ATTENTION || kernel == NEAP_KERNEL_ATTENTION_GRAD;
  return attends ? &((neap_attention_options *)options)->state : NULL;
}

static int count_operands(const void *map) {
  return neap_formula_arities[((const neap_map_options *)map)->formula];
}
static int count_normed(const void *norm) { return ((const neap_joint_norm_options *)norm)->count; }
static int count_rescaled(const void *rescale) { return ((const neap_rescale_options *)rescale)->count; }
static int count_stepped(const void *step) { return ((const neap_step_options *)step)->parameters; }

static int count_foreign(const void *options) {
  const neap_foreign_options *foreign = options;
  return foreign->outputs + foreign->inputs;
}
static char foreign_letter(const void *options, int place) {
  const neap_foreign_options *foreign = options;
  return "WUr"[place < foreign->outputs ? foreign->is_filled : 2];
}
static size_t source_size(const void *foreign) { return ((const neap_foreign_options *)foreign)->length + 1; }

#define OPTIONS(type) .options_size = sizeof(type)
#define WHEN(type, member, letters) .flag = offsetof(type, member), .flagged_arrays = letters
#define WINDOWS OPTIONS(neap_window_options)
#define JOINS(letters) .batching = NEAP_JOINED_AXES, .joined_axes = letters
#define FACTORING .cost = neap_factoring_cost

// clang-format off
const neap_kernel_info neap_kernels[NEAP_KERNEL_COUNT] = {
  [NEAP_KERNEL_COPY] = {"copy", "WR", .options_size = 0, .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_MAP] = {"map", "W(R)", count_operands, OPTIONS(neap_map_options), .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_REDUCE] = {"reduce", "WR", OPTIONS(neap_reduce_options), .cost = neap_reduce_cost,
                          .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_SCAN] = {"scan", "WR", OPTIONS(neap_scan_options), .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_FOURIER] = {"fourier", "WR", OPTIONS(neap_fourier_options), .cost = neap_fourier_cost,
                           .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_ARGSORT] = {"argsort", "WR", OPTIONS(neap_sort_options), .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_GATHER] = {"gather", "WRR", OPTIONS(neap_index_options), .can_fail = true,
                          .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SCATTER] = {"scatter", "URR", OPTIONS(neap_index_options), .can_fail = true,
                           .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SELECT] = {"select", "WR", OPTIONS(neap_select_options), .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SEARCH] = {"search", "WRR", OPTIONS(bool), .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_SCAN_EXTREME] = {"scan_extreme", "WwR", OPTIONS(neap_sort_options),
                                .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SCAN_PRODUCT_GRAD] = {"scan_product_grad", "WRR", OPTIONS(neap_scan_options),
                                     .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SCATTER_REDUCE] = {"scatter_reduce", "URR", OPTIONS(neap_scatter_options), .can_fail = true,
                                   .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_FLIP] = {"flip", "WR", OPTIONS(unsigned), .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_NONZERO] = {"nonzero", "WR", .options_size = 0},
  [NEAP_KERNEL_DOT] = {"dot", "WRR", .options_size = 0, .cost = neap_reduce_cost, .batching = NEAP_NEW_AXES},
  [NEAP_KERNEL_REQUIRE] = {"require", "R", OPTIONS(neap_requirement), .can_fail = true},
  [NEAP_KERNEL_CHECKSUM] = {"checksum", "UR", OPTIONS(uint64_t)},
  [NEAP_KERNEL_SEQUENCE] = {"sequence", "W", OPTIONS(neap_sequence_options)},
  [NEAP_KERNEL_RANDOM] = {"random", "W", OPTIONS(neap_random_options)},
  [NEAP_KERNEL_MATMUL] = {"matmul", "WRRr", WHEN(neap_matmul_options, accumulates, "URRr"),
                          OPTIONS(neap_matmul_options), .cost = neap_matmul_cost, .batching = NEAP_PRODUCT_AXES},
  [NEAP_KERNEL_CONV] = {"conv", "WRRr", WINDOWS, .cost = neap_conv_cost, .batching = NEAP_IMAGES_OR_GROUPS},
  [NEAP_KERNEL_CONV_INPUT_GRAD] = {"conv_input_grad", "WRR", WINDOWS, .cost = neap_conv_input_grad_cost,
                                   .batching = NEAP_IMAGES_OR_GROUPS},
  [NEAP_KERNEL_CONV_WEIGHT_GRAD] = {"conv_weight_grad", "WRR", WINDOWS, .cost = neap_conv_weight_grad_cost,
                                    .batching = NEAP_IMAGES_OR_GROUPS},
  [NEAP_KERNEL_UNFOLD] = {"unfold", "WR", WINDOWS, JOINS("00")},
  [NEAP_KERNEL_FOLD] = {"fold", "WR", WINDOWS, JOINS("00")},
  [NEAP_KERNEL_MAX_POOL] = {"max_pool", "WwR", WINDOWS, JOINS("000")},
  [NEAP_KERNEL_MAX_POOL_GRAD] = {"max_pool_grad", "WRR", WINDOWS, JOINS("000")},
  [NEAP_KERNEL_AVG_POOL] = {"avg_pool", "WR", WINDOWS, JOINS("00")},
  [NEAP_KERNEL_AVG_POOL_GRAD] = {"avg_pool_grad", "WR", WINDOWS, JOINS("00")},
  [NEAP_KERNEL_BLEND] = {"blend", "WRRR", OPTIONS(bool), JOINS("0a--")},
  [NEAP_KERNEL_GRID_READ] = {"grid_read", "WRR", OPTIONS(neap_grid_options), JOINS("0aa")},
  [NEAP_KERNEL_GRID_SPREAD] = {"grid_spread", "WRR", OPTIONS(neap_grid_options), JOINS("0aa")},
  [NEAP_KERNEL_SPARSE_PRODUCT] = {"sparse_product", "WRRRR", JOINS("0aaaa")},
  [NEAP_KERNEL_SPARSE_MAX] = {"sparse_max", "WWRRR", JOINS("00aaa")},
  [NEAP_KERNEL_LATTICE_PATHS] = {"lattice_paths", "WWRR", JOINS("0000")},
  [NEAP_KERNEL_LATTICE_FLOW] = {"lattice_flow", "WRR", OPTIONS(bool), JOINS("000")},
  [NEAP_KERNEL_SOFTMAX] = {"softmax", "WR", OPTIONS(neap_softmax_options), .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_SOFTMAX_GRAD] = {"softmax_grad", "WRR", OPTIONS(neap_softmax_options),
                                .batching = NEAP_NEW_AXES_BEFORE_ITS_OWN},
  [NEAP_KERNEL_STANDARDIZE] = {"standardize", "WWWwwRrruu", WHEN(neap_standardize_options, is_fixed, "WWWwwRrrRR"),
                               OPTIONS(neap_standardize_options)},
  [NEAP_KERNEL_STANDARDIZE_GRAD] = {"standardize_grad", "WwwRRRrrr", OPTIONS(neap_standardize_options)},
  [NEAP_KERNEL_ATTENTION] = {"attention", "WWRRRr", OPTIONS(neap_attention_options),
                             .cost = neap_attention_cost, JOINS("00aaaa")},
  [NEAP_KERNEL_ATTENTION_GRAD] = {"attention_grad", "WwwRRRRRRr", OPTIONS(neap_attention_options),
                                  .cost = neap_attention_grad_cost, JOINS("000a00aaaa")},
  [NEAP_KERNEL_RECURRENT] = {"recurrent", "WWwwRrrrrr", OPTIONS(neap_cell_kind), .cost = neap_recurrent_cost,
                             JOINS("1110baaa--")},
  [NEAP_KERNEL_RECURRENT_GRAD] = {"recurrent_grad", "WwwwwrrRrrrr", OPTIONS(neap_cell_kind),
                                  .cost = neap_recurrent_grad_cost, JOINS("11011ba110--")},
  [NEAP_KERNEL_JOINT_NORM] = {"joint_norm", "W(R)", count_normed, OPTIONS(neap_joint_norm_options)},
  [NEAP_KERNEL_RESCALE] = {"rescale", "(U)r", count_rescaled, OPTIONS(neap_rescale_options)},
  [NEAP_KERNEL_STEP] = {"step", "(UuuuuRu)", count_stepped, OPTIONS(neap_step_options)},
  [NEAP_KERNEL_TALLY] = {"tally", "U", .options_size = 0},
  [NEAP_KERNEL_SVD] = {"svd", "WUWww", FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_QR] = {"qr", "WUw", FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_EIGH] = {"eigh", "WUW", OPTIONS(bool), FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_EIG] = {"eig", "WUWw", FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_CHOLESKY] = {"cholesky", "WU", FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_LU] = {"lu", "WUW", FACTORING, .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_PIVOT] = {"pivot", "UR", OPTIONS(bool), .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_LU_SOLVE] = {"lu_solve", "UURR", OPTIONS(neap_solve_options), FACTORING,
                            .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_TRIANGULAR_SOLVE] = {"triangular_solve", "UUR", OPTIONS(neap_solve_options), FACTORING,
                                    .batching = NEAP_MORE_MATRICES},
  [NEAP_KERNEL_FOREIGN] = {"foreign", "(r)", count_foreign, .letter = foreign_letter, OPTIONS(neap_foreign_options),
                           .text_size = source_size},
};
// clang-format on

static char letter_of(const neap_kernel_info *info, const void *options, int place) {
  bool is_flagged = info->flagged_arrays && *(const bool *)((const char *)options + info->flag);
  const char *letters = is_flagged ? info->flagged_arrays : info->arrays;
  int before = (int)strcspn(letters, "(");
  if (place < before) return letters[place];
  if (!info->repeats) return 0;
  const char *group = letters + before + 1;
  int length = (int)strcspn(group, ")"), after = place - before - length * info->repeats(options);
  if (after < 0 && info->letter) return info->letter(options, place);
  if (after < 0) return group[(place - before) % length];
  return after < (int)strlen(group + length + 1) ? group[length + 1 + after] : '\0';
}

int neap_array_count(neap_kernel_id kernel, const void *options) {
  const neap_kernel_info *info = &neap_kernels[kernel];
  int letters = (int)strlen(info->arrays);
  if (!info->repeats) return letters;
  int group = (int)strcspn(strchr(info->arrays, '(') + 1, ")");
  return letters - 2 + group * (info->repeats(options) - 1);
}

size_t neap_options_size(neap_kernel_id kernel, const void *options) {
  const neap_kernel_info *info = &neap_kernels[kernel];
  return info->options_size + (info->text_size ? info->text_size(options) : 0);
}

unsigned neap_access_of(neap_kernel_id kernel, const void *options, int place) {
  char letter = letter_of(&neap_kernels[kernel], options, place);
  if (!letter) return 0;
  return (letter != 'W' && letter != 'w' ? NEAP_IS_READ : 0) |
         (letter != 'R' && letter != 'r' ? NEAP_IS_WRITTEN : 0) | (letter >= 'a' ? NEAP_IS_OPTIONAL : 0);
}

static const char *find_fault(const neap_array *array, unsigned access, const neap_device *device) {
  if (!array) return access & NEAP_IS_OPTIONAL ? NULL : "is missing";
  if (neap_is_complex(array->dtype)) return "is complex";
  if (array->storage && array->device != device) return "is on another device";
  if (!(access & NEAP_IS_WRITTEN)) return NULL;
  if (!array->storage || neap_storage_is_read_only(array->storage)) return "cannot be written";
  return neap_overlaps_itself(array) ? "overlaps itself" : NULL;
}

bool neap_check_launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  const neap_device *device = arrays[0]->device;
  const char *name = neap_kernels[kernel].name;
  if (neap_kernels[kernel].options_size && !options)
    return neap_fail(device->context, "internal error: the %s kernel has no options", name);
  unsigned access;
  for (int place = 0; (access = neap_access_of(kernel, options, place)); place++) {
    const char *fault = find_fault(arrays[place], access, device);
    if (fault)
      return neap_fail(device->context, "internal error: array %d of the %s kernel %s", place, name, fault);
    if (access & NEAP_IS_READ && arrays[place] && arrays[place]->storage &&
        neap_is_floating(arrays[place]->dtype))
      device->context->last_reader = name;
  }
  return true;
}

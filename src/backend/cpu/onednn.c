#include "backend/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/threaded_library.h"
#include "core/cache.h"
#include "core/fork.h"
#include "core/threads.h"

// clang-format off
#if DNNL_VERSION_MAJOR >= 3
#define VERSION_FUNCTIONS(F) \
  F(dnnl_memory_desc_create_with_strides) F(dnnl_memory_desc_create_with_tag) F(dnnl_memory_desc_destroy) \
  F(dnnl_convolution_forward_primitive_desc_create) F(dnnl_convolution_backward_data_primitive_desc_create) \
  F(dnnl_convolution_backward_weights_primitive_desc_create)
#else
#define VERSION_FUNCTIONS(F) \
  F(dnnl_memory_desc_init_by_strides) F(dnnl_memory_desc_init_by_tag) F(dnnl_primitive_desc_create) \
  F(dnnl_dilated_convolution_forward_desc_init) F(dnnl_dilated_convolution_backward_data_desc_init) \
  F(dnnl_dilated_convolution_backward_weights_desc_init)
#endif
#define FUNCTIONS(F) VERSION_FUNCTIONS(F) \
  F(dnnl_engine_create) F(dnnl_engine_destroy) F(dnnl_stream_create) F(dnnl_stream_wait) F(dnnl_stream_destroy) \
  F(dnnl_primitive_attr_create) F(dnnl_primitive_attr_set_scratchpad_mode) F(dnnl_primitive_attr_destroy) \
  F(dnnl_primitive_desc_query_md) F(dnnl_primitive_desc_destroy) F(dnnl_reorder_primitive_desc_create) \
  F(dnnl_primitive_create) F(dnnl_primitive_execute) F(dnnl_primitive_destroy) \
  F(dnnl_memory_desc_equal) F(dnnl_memory_desc_get_size) F(dnnl_memory_create) F(dnnl_memory_set_data_handle) \
  F(dnnl_memory_destroy) F(dnnl_primitive_desc_query) F(dnnl_sgemm) \
  F(dnnl_get_primitive_cache_capacity) F(dnnl_set_primitive_cache_capacity)
// clang-format on

static struct { FUNCTIONS(NEAP_FUNCTION_POINTER) } api;
static neap_threaded_library library = {
    .base = NEAP_THREADED_LIBRARY("oneDNN", NEAP_DNNL_LIBRARY, FUNCTIONS, &api)};

enum { Y = NEAP_CONV_Y, X = NEAP_CONV_X, W = NEAP_CONV_W, BIAS, SCRATCHPAD, SLOTS };
enum { MAX_PLANS = 192, MAX_DROPPED_PLANS = 32, BUFFER_ALIGNMENT = 256 };

// All that a plan depends on.
typedef struct plan_key {
  int64_t output, threads;
  int64_t ranks[SCRATCHPAD];
  dnnl_dims_t shapes[SCRATCHPAD], strides[SCRATCHPAD];
  dnnl_dims_t steps, gaps, padding;
} plan_key;

// `given` is the caller's array. If the primitive wants another layout, `wanted` is a buffer for `reorder`.
typedef struct plan_slot {
  dnnl_memory_t given, wanted;
  dnnl_primitive_t reorder;
  size_t buffer_offset;
} plan_slot;

typedef struct plan {
  int output;
  dnnl_primitive_t primitive; // NULL if oneDNN has no good one
  plan_slot slots[SLOTS];
  size_t buffer_bytes;
} plan;

struct neap_onednn {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  dnnl_primitive_attr_t attributes;
  neap_cache plans;
};

// Versions differ in two things: who owns a layout, and how a convolution is described. A layout of rank 0
// is absent, and one with no strides is for the primitive to choose.
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout_view;
static layout_view view(const dnnl_memory_desc_t *layout) { return *layout; }
static void release_layout(dnnl_memory_desc_t *layout) {
  if (*layout) api.dnnl_memory_desc_destroy(*layout);
}

static bool make_layout(dnnl_memory_desc_t *layout, int rank, const int64_t *shape, const int64_t *strides) {
  return (strides ? api.dnnl_memory_desc_create_with_strides(layout, rank, shape, dnnl_f32, strides)
                  : api.dnnl_memory_desc_create_with_tag(layout, rank, shape, dnnl_f32,
                                                         dnnl_format_tag_any)) == dnnl_success;
}

static dnnl_primitive_desc_t describe(const neap_onednn *onednn, const plan_key *key, int64_t output,
                                      const layout_view *any, dnnl_primitive_desc_t forward) {
  dnnl_primitive_desc_t made = NULL;
  if (output == Y)
    api.dnnl_convolution_forward_primitive_desc_create(
        &made, onednn->engine, dnnl_forward_training, dnnl_convolution_direct, any[X], any[W], any[BIAS],
        any[Y], key->steps, key->gaps, key->padding, key->padding, onednn->attributes);
  else if (output == X)
    api.dnnl_convolution_backward_data_primitive_desc_create(
        &made, onednn->engine, dnnl_convolution_direct, any[X], any[W], any[Y], key->steps, key->gaps,
        key->padding, key->padding, forward, onednn->attributes);
  else
    api.dnnl_convolution_backward_weights_primitive_desc_create(
        &made, onednn->engine, dnnl_convolution_direct, any[X], any[W], NULL, any[Y], key->steps, key->gaps,
        key->padding, key->padding, forward, onednn->attributes);
  return made;
}
#else
typedef const dnnl_memory_desc_t *layout_view;
static layout_view view(const dnnl_memory_desc_t *layout) { return layout->ndims ? layout : NULL; }
static void release_layout(dnnl_memory_desc_t *layout) { (void)layout; }

static bool make_layout(dnnl_memory_desc_t *layout, int rank, const int64_t *shape, const int64_t *strides) {
  return (strides ? api.dnnl_memory_desc_init_by_strides(layout, rank, shape, dnnl_f32, strides)
                  : api.dnnl_memory_desc_init_by_tag(layout, rank, shape, dnnl_f32, dnnl_format_tag_any)) ==
         dnnl_success;
}

static dnnl_primitive_desc_t describe(const neap_onednn *onednn, const plan_key *key, int64_t output,
                                      const layout_view *any, dnnl_primitive_desc_t forward) {
  dnnl_convolution_desc_t operation;
  dnnl_status_t status;
  if (output == Y)
    status = api.dnnl_dilated_convolution_forward_desc_init(
        &operation, dnnl_forward_training, dnnl_convolution_direct, any[X], any[W], any[BIAS], any[Y],
        key->steps, key->gaps, key->padding, key->padding);
  else if (output == X)
    status = api.dnnl_dilated_convolution_backward_data_desc_init(&operation, dnnl_convolution_direct, any[X],
                                                                  any[W], any[Y], key->steps, key->gaps,
                                                                  key->padding, key->padding);
  else
    status = api.dnnl_dilated_convolution_backward_weights_desc_init(&operation, dnnl_convolution_direct,
                                                                     any[X], any[W], NULL, any[Y], key->steps,
                                                                     key->gaps, key->padding, key->padding);
  dnnl_primitive_desc_t made = NULL;
  if (status == dnnl_success)
    api.dnnl_primitive_desc_create(&made, &operation, onednn->attributes, onednn->engine, forward);
  return made;
}
#endif

// What oneDNN calls each slot, in each direction.
static const int arguments[NEAP_CONV_ROLES][SLOTS] = {
    {DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD},
    {DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_SCRATCHPAD},
    {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, 0, DNNL_ARG_SCRATCHPAD}};

// oneDNN's own cache would keep a thousand dropped primitives, unseen by the memory report. Its capacity is
// the host's, and it cannot evict just one, so it is emptied now and then. Primitives in use are not
// affected.
static void count_dropped_plan(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static int dropped;
  int capacity;
  neap_hold_forks();
  pthread_mutex_lock(&lock);
  dropped = (dropped + 1) % MAX_DROPPED_PLANS;
  if (dropped == 0 && api.dnnl_get_primitive_cache_capacity(&capacity) == dnnl_success) {
    api.dnnl_set_primitive_cache_capacity(0);
    api.dnnl_set_primitive_cache_capacity(capacity);
  }
  pthread_mutex_unlock(&lock);
  neap_allow_forks();
}

static void release_plan(void *owner, void *value) {
  (void)owner;
  plan *old = value;
  if (old->primitive) api.dnnl_primitive_destroy(old->primitive);
  for (plan_slot *slot = old->slots; slot < old->slots + SLOTS; slot++) {
    if (slot->reorder) api.dnnl_primitive_destroy(slot->reorder);
    if (slot->given) api.dnnl_memory_destroy(slot->given);
    if (slot->wanted) api.dnnl_memory_destroy(slot->wanted);
  }
  count_dropped_plan();
}

static bool plan_slot_layouts(const neap_onednn *onednn, plan *made, int index, layout_view given,
                              layout_view wanted) {
  plan_slot *slot = &made->slots[index];
  if (given && api.dnnl_memory_create(&slot->given, given, onednn->engine, DNNL_MEMORY_NONE)) return false;
  size_t bytes = wanted ? api.dnnl_memory_desc_get_size(wanted) : 0;
  if (bytes == 0 || (given && api.dnnl_memory_desc_equal(given, wanted))) return true;
  slot->buffer_offset = made->buffer_bytes;
  made->buffer_bytes += (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
  if (api.dnnl_memory_create(&slot->wanted, wanted, onednn->engine, DNNL_MEMORY_NONE)) return false;
  if (!given) return true;
  bool is_output = index == made->output;
  dnnl_primitive_desc_t reorder;
  if (api.dnnl_reorder_primitive_desc_create(&reorder, is_output ? wanted : given, onednn->engine,
                                             is_output ? given : wanted, onednn->engine, NULL))
    return false;
  bool ok = api.dnnl_primitive_create(&slot->reorder, reorder) == dnnl_success;
  api.dnnl_primitive_desc_destroy(reorder);
  return ok;
}

// Where oneDNN has no direct kernel, as for many 3-D gradients under AVX2, neap's own products are faster.
static bool is_worth_running(const plan_key *key, const_dnnl_primitive_desc_t chosen) {
  if (key->output == Y || key->ranks[W] != key->ranks[X]) return true; // a forward pass, or groups
  const char *method = "";
  api.dnnl_primitive_desc_query(chosen, dnnl_query_impl_info_str, 0, (void *)&method);
  return strstr(method, "brgemm") || !(strstr(method, "gemm") || strstr(method, "ref"));
}

static void build_plan(const neap_onednn *onednn, const plan_key *key, plan *made) {
  dnnl_memory_desc_t given[SLOTS] = {0}, any[SLOTS] = {0};
  layout_view any_views[SLOTS] = {0};
  bool ok = true;
  for (int i = 0; i < SCRATCHPAD && key->ranks[i] && ok; i++) {
    ok = make_layout(&given[i], (int)key->ranks[i], key->shapes[i], key->strides[i]) &&
         make_layout(&any[i], (int)key->ranks[i], key->shapes[i], NULL);
    any_views[i] = view(&any[i]);
  }
  dnnl_primitive_desc_t forward = ok ? describe(onednn, key, Y, any_views, NULL) : NULL;
  dnnl_primitive_desc_t chosen =
      forward && key->output != Y ? describe(onednn, key, key->output, any_views, forward) : forward;
  ok = chosen && is_worth_running(key, chosen);
  for (int i = 0; i < SLOTS && ok; i++) {
    if (i == BIAS && !key->ranks[i]) continue;
    layout_view wanted =
        api.dnnl_primitive_desc_query_md(chosen, dnnl_query_exec_arg_md, arguments[key->output][i]);
    ok = plan_slot_layouts(onednn, made, i, view(&given[i]), wanted);
  }
  if (ok && api.dnnl_primitive_create(&made->primitive, chosen) != dnnl_success) made->primitive = NULL;
  if (chosen && chosen != forward) api.dnnl_primitive_desc_destroy(chosen);
  if (forward) api.dnnl_primitive_desc_destroy(forward);
  for (int i = 0; i < SLOTS; i++) release_layout(&given[i]), release_layout(&any[i]);
}

static plan_key make_key(const neap_convolution *conv, const neap_array *const *arrays) {
  const neap_window_options *options = &conv->windows.options;
  plan_key key = {.output = conv->output, .threads = neap_ready_threads(conv->device->context->threads)};
  for (int i = 0; i < SCRATCHPAD && arrays[i]; i++) {
    int extra = i == W && options->groups > 1; // groups have an axis of their own
    key.ranks[i] = arrays[i]->ndim + extra;
    memcpy(key.shapes[i] + extra, arrays[i]->shape, (size_t)arrays[i]->ndim * sizeof(int64_t));
    memcpy(key.strides[i] + extra, arrays[i]->strides, (size_t)arrays[i]->ndim * sizeof(int64_t));
    if (!extra) continue;
    key.shapes[W][0] = options->groups;
    key.shapes[W][1] /= options->groups;
    key.strides[W][0] = key.shapes[W][1] * key.strides[W][1];
  }
  for (int axis = 0, own = 3 - options->rank; own < 3; axis++, own++) {
    key.steps[axis] = options->stride[own];
    key.gaps[axis] = options->dilation[own] - 1;
    key.padding[axis] = options->padding[own];
  }
  return key;
}

static const plan *find_plan(neap_context *context, neap_onednn *onednn, const plan_key *key) {
  const plan *found = neap_cache_find(&onednn->plans, key);
  if (found) return found;
  plan made = {.output = (int)key->output};
  int threads = neap_enter_library(context, &library, (int)key->threads);
  build_plan(onednn, key, &made);
  neap_leave_library(&library, threads);
  return neap_cache_insert(&onednn->plans, context, key, &made);
}

static bool reorder(const neap_onednn *onednn, dnnl_primitive_t primitive, dnnl_memory_t to,
                    dnnl_memory_t from) {
  const dnnl_exec_arg_t list[] = {{DNNL_ARG_TO, to}, {DNNL_ARG_FROM, from}};
  return !primitive || api.dnnl_primitive_execute(primitive, onednn->stream, 2, list) == dnnl_success;
}

static bool execute(const neap_onednn *onednn, const plan *used, const neap_array *const *arrays,
                    char *buffers) {
  dnnl_exec_arg_t list[SLOTS];
  int count = 0;
  for (int i = 0; i < SLOTS; i++) {
    const plan_slot *slot = &used->slots[i];
    if (slot->given && api.dnnl_memory_set_data_handle(slot->given, neap_array_data(arrays[i]))) return false;
    if (slot->wanted && api.dnnl_memory_set_data_handle(slot->wanted, buffers + slot->buffer_offset))
      return false;
    if (i != used->output && !reorder(onednn, slot->reorder, slot->wanted, slot->given)) return false;
    if (slot->given || slot->wanted)
      list[count++] =
          (dnnl_exec_arg_t){arguments[used->output][i], slot->wanted ? slot->wanted : slot->given};
  }
  const plan_slot *output = &used->slots[used->output];
  return api.dnnl_primitive_execute(used->primitive, onednn->stream, count, list) == dnnl_success &&
         reorder(onednn, output->reorder, output->given, output->wanted) &&
         api.dnnl_stream_wait(onednn->stream) == dnnl_success;
}

static neap_onednn *open_onednn(neap_device *device) {
  neap_cpu_state *state = device->state;
  if (state->onednn) return state->onednn;
  neap_onednn *onednn = neap_load_library(device->context, &library.base)
                            ? neap_allocate(device->context, sizeof *onednn)
                            : NULL;
  if (!onednn) return NULL;
  *onednn = (neap_onednn){.plans = {sizeof(plan_key), sizeof(plan), MAX_PLANS, .release = release_plan}};
  if (api.dnnl_engine_create(&onednn->engine, dnnl_cpu, 0) ||
      api.dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags) ||
      api.dnnl_primitive_attr_create(&onednn->attributes) ||
      api.dnnl_primitive_attr_set_scratchpad_mode(onednn->attributes, dnnl_scratchpad_mode_user)) {
    neap_onednn_close(onednn);
    return neap_fail(device->context, "oneDNN could not start its CPU engine");
  }
  return state->onednn = onednn;
}

// oneDNN's kernels count in 32 bits, and it takes no input that extends a whole stride past the last window.
static bool is_within_limits(const neap_convolution *conv) {
  const neap_window_options *options = &conv->windows.options;
  for (int axis = 0; axis < 3; axis++) {
    int64_t extent = (options->size[axis] - 1) * options->dilation[axis] + 1;
    int64_t room = conv->windows.in[axis] + 2 * options->padding[axis] - extent;
    if (room < 0 || room / options->stride[axis] + 1 != conv->windows.out[axis] ||
        options->padding[axis] >= extent ||
        neap_larger(options->stride[axis], options->dilation[axis]) > conv->windows.in[axis])
      return false;
  }
  return neap_larger(neap_larger(neap_numel(conv->x), neap_numel(conv->y)), neap_numel(conv->w)) < INT32_MAX;
}

bool neap_onednn_conv(const neap_convolution *conv, bool *has_plan) {
  *has_plan = false;
  if (!is_within_limits(conv)) return true;
  const neap_array *arrays[SLOTS] = {[Y] = conv->y, [X] = conv->x, [W] = conv->w, [BIAS] = conv->bias};
  plan_key key = make_key(conv, arrays);
  conv->device->context->has_used_threads |= key.threads > 1;
  neap_onednn *onednn = open_onednn(conv->device);
  neap_context *context = conv->device->context;
  const plan *used = onednn ? find_plan(context, onednn, &key) : NULL;
  if (!used || !used->primitive) return used != NULL;
  neap_storage *buffers = neap_storage_new(conv->device, used->buffer_bytes);
  used = buffers ? find_plan(context, onednn, &key) : NULL; // an op that a finalizer ran may have evicted it
  bool ok = used != NULL;
  *has_plan = ok && used->primitive;
  if (*has_plan && neap_ready_threads((int)key.threads) < key.threads) { // a plan has its count built in
    ok = neap_fail(context, "the process's limits leave no room for this convolution's threads");
  } else if (*has_plan) {
    int threads = neap_enter_library(context, &library, (int)key.threads);
    ok = execute(onednn, used, arrays, buffers->data) ||
         neap_fail(context, "oneDNN could not run this convolution");
    neap_leave_library(&library, threads);
  }
  neap_storage_release(buffers);
  return ok;
}

bool neap_onednn_multiply(neap_device *device, const neap_product *product) {
  if (!neap_load_library(device->context, &library.base)) return false;
  const neap_matrix *a = &product->a, *b = &product->b;
  int threads = neap_enter_library(device->context, &library, device->context->threads);
  dnnl_status_t status = api.dnnl_sgemm(a->column_stride == 1 ? 'N' : 'T', b->column_stride == 1 ? 'N' : 'T',
                                        product->m, product->n, product->k, 1, a->data,
                                        neap_leading_stride(a), b->data, neap_leading_stride(b),
                                        product->accumulates, product->out.data, product->out.row_stride);
  neap_leave_library(&library, threads);
  if (status == dnnl_out_of_memory) return neap_fail_out_of_memory(device->context);
  return status == dnnl_success ||
         neap_fail(device->context, "oneDNN could not run this product (status %d)", status);
}

neap_cache_info neap_onednn_describe(const neap_onednn *onednn) {
  return (neap_cache_info){"oneDNN plans", onednn ? onednn->plans.entries : 0, MAX_PLANS};
}

void neap_onednn_close(neap_onednn *onednn) {
  if (!onednn) return;
  neap_cache_clear(&onednn->plans);
  if (onednn->attributes) api.dnnl_primitive_attr_destroy(onednn->attributes);
  if (onednn->stream) api.dnnl_stream_destroy(onednn->stream);
  if (onednn->engine) api.dnnl_engine_destroy(onednn->engine);
  free(onednn);
}

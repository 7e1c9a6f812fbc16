// Cutting tensors along a dimension, and joining them again. Each is the other's gradient.
#include <stdlib.h>

#include "ops/support.h"

enum { MAX_PIECES = 1 << 24 };

static neap_array sliced(neap_array array, int axis, int64_t start, int64_t length, int64_t step) {
  if (length > 0 && neap_numel(&array) > 0) array.offset += start * array.strides[axis];
  if (length > 1) array.strides[axis] *= step;
  array.shape[axis] = length;
  return array;
}

// slice(x, axis, start, length, step), with the axis and start counted from 0 and already checked.
NEAP_RUN(slice) {
  enum { AXIS = 1, START, LENGTH, STEP };
  neap_array view = sliced(ARGUMENT(INPUT).tensor->array, (int)ARGUMENT(AXIS).integer,
                           ARGUMENT(START).integer, ARGUMENT(LENGTH).integer, ARGUMENT(STEP).integer);
  return neap_alias(context, &view);
}

NEAP_GRADIENT(slice_gradient) {
  enum { AXIS = 1, START, LENGTH, STEP };
  int64_t size = LAYOUT(argument).shape[SAVED(AXIS).integer];
  if (size == SAVED(LENGTH).integer) return grad;
  if (!backward->total) return OP(unslice, grad, SAVED(AXIS), SAVED(START), size, SAVED(STEP));
  // A loop over the rows of a tensor would otherwise make a whole gradient for each row.
  neap_tensor *part = OP(slice, backward->total, SAVED(AXIS), SAVED(START), SAVED(LENGTH), SAVED(STEP));
  return OP_IN_PLACE(add, part, grad) ? NEAP_ZERO : NULL;
}

NEAP_OP(slice, .kind = NEAP_VIEW, .run = slice, .gradient = slice_gradient);

// unslice(x, axis, start, size, step) places x among zeros.
NEAP_RUN(unslice) {
  enum { AXIS = 1, START, SIZE, STEP };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis = (int)ARGUMENT(AXIS).integer;
  neap_array layout = *x;
  layout.shape[axis] = ARGUMENT(SIZE).integer;
  neap_set_strides_like(&layout, x);
  neap_tensor *result = neap_filled(neap_tensor_with_layout(context, &layout), 0);
  if (!result) return NULL;
  neap_array part =
      sliced(result->array, axis, ARGUMENT(START).integer, x->shape[axis], ARGUMENT(STEP).integer);
  return neap_array_copy(&part, x) ? result : NULL;
}

NEAP_GRADIENT(unslice_gradient) {
  enum { AXIS = 1, START, STEP = 4 };
  return OP(slice, grad, SAVED(AXIS), SAVED(START), LAYOUT(argument).shape[SAVED(AXIS).integer], SAVED(STEP));
}

NEAP_OP(unslice, .kind = NEAP_PRIMITIVE, .run = unslice, .gradient = unslice_gradient, .forward = NEAP_LINEAR,
        .takes_complex = true);

static bool cut_axis(neap_context *context, const neap_array *x, neap_value dim, int *axis) {
  *axis = 0;
  return x->ndim > 0 ? neap_axis(context, dim, x->ndim, axis)
                     : neap_fail(context, "a 0-d tensor has no dimensions") != NULL;
}

NEAP_RUN(narrow) {
  enum { DIM = 1, START, LENGTH };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis;
  if (!cut_axis(context, x, ARGUMENT(DIM), &axis)) return NULL;
  int64_t size = x->shape[axis], start = size, length = ARGUMENT(LENGTH).integer;
  if (ARGUMENT(START).integer != size + 1 &&
      !neap_position(context, "start", ARGUMENT(START).integer, size, &start))
    return NULL;
  if (length < 0 || length > size - start)
    return neap_fail(context, "%" PRId64 " elements from position %" PRId64 " do not fit in size %" PRId64,
                     length, start + 1, size);
  return OP(slice, ARGUMENT(INPUT), axis, start, length, 1);
}

NEAP_OP(narrow, .signature = "tensor input, int dim, int start, int length",
        .help = "A view of `length` positions along a dimension.", .flags = NEAP_IN_NEAP, .run = narrow,
        .takes_complex = true);

NEAP_RUN(select_position) {
  enum { DIM = 1, INDEX };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis;
  int64_t index;
  if (!cut_axis(context, x, ARGUMENT(DIM), &axis) ||
      !neap_position(context, "index", ARGUMENT(INDEX).integer, x->shape[axis], &index))
    return NULL;
  return OP(squeeze, OP(slice, ARGUMENT(INPUT), axis, index, 1, 1), axis + 1);
}

NEAP_OP(select, .signature = "tensor input, int dim, int index",
        .help = "A view of one position along a dimension, without that dimension.", .flags = NEAP_IN_NEAP,
        .run = select_position, .takes_complex = true);

// split_along(x, axis, sizes): one size cuts equal pieces and a remainder. One node serves all of them, so
// their gradients are joined once and not each padded with zeros.
NEAP_RUN(split_along) {
  enum { AXIS = 1, SIZES };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis = (int)ARGUMENT(AXIS).integer;
  neap_value sizes = ARGUMENT(SIZES);
  int64_t size = x->shape[axis], start = 0;
  int64_t count = sizes.kind == NEAP_VALUE_INTEGERS ? sizes.count : size ? (size - 1) / sizes.integer + 1 : 1;
  if (count > MAX_PIECES)
    return neap_fail(context, "%" PRId64 " pieces are too many (the limit is 2^24)", count);
  for (int i = 0; i < count && !context->failed; i++) {
    int64_t length = neap_items(&sizes)[sizes.kind == NEAP_VALUE_INTEGERS ? i : 0];
    neap_array piece = sliced(*x, axis, start, length < size - start ? length : size - start, 1);
    neap_emit(call, neap_alias(context, &piece));
    start += piece.shape[axis];
  }
  return neap_emitted(call);
}

// In the layout of the tensor that was cut, so that undoing the views before the cut takes no second copy.
static neap_tensor *join_in_layout(const neap_backward *backward) {
  enum { AXIS = 1 };
  neap_array whole = LAYOUT(INPUT);
  neap_tensor *joined = neap_empty_like(&whole, whole.device, whole.dtype);
  int axis = (int)SAVED(AXIS).integer;
  for (int64_t i = 0, start = 0; joined && i < backward->node->output_count; i++) {
    neap_array place = sliced(joined->array, axis, start, OUTPUT_LAYOUT(i).shape[axis], 1);
    const neap_tensor *part = backward->grads[i];
    if (!(part && part != NEAP_ZERO ? neap_array_copy(&place, &part->array) : neap_array_fill(&place, 0)))
      return NULL;
    start += place.shape[axis];
  }
  return joined;
}

NEAP_GRADIENT(split_along_gradient) {
  enum { AXIS = 1 };
  if (!context->modes.grad && !context->tracer) return join_in_layout(backward);
  int count = backward->node->output_count;
  neap_tensor **grads = neap_allocate(context, (size_t)count * sizeof(neap_tensor *));
  if (!grads) return NULL;
  for (int i = 0; i < count; i++) {
    neap_array layout = OUTPUT_LAYOUT(i);
    grads[i] =
        backward->grads[i] && backward->grads[i] != NEAP_ZERO ? backward->grads[i] : neap_zeros_for(&layout);
  }
  neap_tensor *joined = OP(cat, neap_tensors(count, grads), SAVED(AXIS).integer + 1);
  free(grads);
  return joined;
}

NEAP_OP(split_along, .kind = NEAP_VIEW, .run = split_along, .gradient = split_along_gradient);

static neap_tensor *emit_pieces(neap_call *call, int axis, neap_value sizes, bool squeezes) {
  neap_context *context = call->context;
  int count = neap_apply_all(context, &neap_op_split_along, NEAP_VALUES(ARGUMENT(INPUT), axis, sizes));
  // The pieces lie at the bottom of the scope, and emitting the i-th result displaces only the i-th of them.
  for (int i = 0; i < count; i++) {
    neap_tensor *piece = context->temporaries[call->scope + (size_t)i];
    neap_emit(call, squeezes ? OP(squeeze, piece, axis + 1) : piece);
  }
  return neap_emitted(call);
}

NEAP_RUN(split) {
  enum { SPLIT_SIZE_OR_SECTIONS = 1, DIM };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  neap_value sizes = ARGUMENT(SPLIT_SIZE_OR_SECTIONS);
  int axis;
  if (!cut_axis(context, x, ARGUMENT(DIM), &axis)) return NULL;
  int64_t left = x->shape[axis];
  if (sizes.kind == NEAP_VALUE_INTEGER && sizes.integer < (left > 0))
    return neap_fail(context, "the size of a piece must be positive, not %" PRId64, sizes.integer);
  for (int i = 0; sizes.kind == NEAP_VALUE_INTEGERS && i < sizes.count && left >= 0; i++)
    left = sizes.integers[i] < 0 ? -1 : left - sizes.integers[i];
  if (sizes.kind == NEAP_VALUE_INTEGERS && left != 0)
    return neap_fail(context, "the sizes must not be negative, and must add up to %" PRId64, x->shape[axis]);
  return emit_pieces(call, axis, sizes, false);
}

NEAP_OP(split, .signature = "tensor input, ints split_size_or_sections, int dim=1",
        .help = "A list of views along a dimension: of one size, or of the listed sizes.",
        .flags = NEAP_IN_NEAP | NEAP_RETURNS_LIST, .run = split, .takes_complex = true);

NEAP_RUN(chunk) {
  enum { CHUNKS = 1, DIM };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int64_t chunks = ARGUMENT(CHUNKS).integer;
  int axis;
  if (!cut_axis(context, x, ARGUMENT(DIM), &axis)) return NULL;
  if (chunks < 1 || chunks > MAX_PIECES)
    return neap_fail(context, "chunks must be from 1 to 2^24, not %" PRId64, chunks);
  if (x->shape[axis] > 0)
    return emit_pieces(call, axis, neap_integer((x->shape[axis] - 1) / chunks + 1), false);
  for (int i = 0; i < chunks; i++) neap_emit(call, OP(slice, ARGUMENT(INPUT), axis, 0, 0, 1));
  return neap_emitted(call);
}

NEAP_OP(chunk, .signature = "tensor input, int chunks, int dim=1",
        .help = "A list of at most `chunks` equal views along a dimension; the last may be smaller.",
        .flags = NEAP_IN_NEAP | NEAP_RETURNS_LIST, .run = chunk, .takes_complex = true);

NEAP_RUN(unbind) {
  enum { DIM = 1 };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis;
  if (!cut_axis(context, x, ARGUMENT(DIM), &axis)) return NULL;
  return x->shape[axis] == 0 ? neap_emitted(call) : emit_pieces(call, axis, neap_integer(1), true);
}

NEAP_OP(unbind, .signature = "tensor input, int dim=1",
        .help = "A list of the views at each position of a dimension.",
        .flags = NEAP_IN_NEAP | NEAP_RETURNS_LIST, .run = unbind, .takes_complex = true);

// cat_along(axis, starts, dtype, tensors...): `starts` has each tensor's place, and then the total size.
enum { FIRST_PART = 3 };

NEAP_RUN(cat_along) {
  enum { AXIS, STARTS, DTYPE };
  int axis = (int)ARGUMENT(AXIS).integer;
  const int64_t *starts = ARGUMENT(STARTS).integers;
  neap_array layout = ARGUMENT(FIRST_PART).tensor->array;
  layout.shape[axis] = starts[call->count - FIRST_PART];
  layout.dtype = (neap_dtype)ARGUMENT(DTYPE).integer;
  if (!neap_check_shape(context, layout.ndim, layout.shape)) return NULL;
  bool is_channels_last = true;
  for (int i = FIRST_PART; i < call->count; i++)
    is_channels_last &= neap_prefers_channels_last(&ARGUMENT(i).tensor->array);
  (is_channels_last ? neap_set_channels_last : neap_set_contiguous)(&layout);
  neap_tensor *result = neap_tensor_with_layout(context, &layout);
  for (int i = FIRST_PART; result && i < call->count; i++) {
    const neap_array *part = &ARGUMENT(i).tensor->array;
    neap_array place = sliced(result->array, axis, starts[i - FIRST_PART], part->shape[axis], 1);
    if (!neap_array_copy(&place, part)) return NULL;
  }
  return result;
}

NEAP_GRADIENT(cat_along_gradient) {
  enum { AXIS, STARTS };
  const int64_t *start = SAVED(STARTS).integers + (argument - FIRST_PART);
  return OP(slice, grad, SAVED(AXIS), start[0], start[1] - start[0], 1);
}

NEAP_OP(cat_along, .kind = NEAP_PRIMITIVE, .run = cat_along, .gradient = cat_along_gradient,
        .forward = NEAP_LINEAR, .takes_complex = true);

// PyTorch lets a 1-D empty tensor join anything, and scripts start their accumulators with one.
static bool is_placeholder(const neap_tensor *tensor) {
  return tensor->array.ndim == 1 && tensor->array.shape[0] == 0;
}

static bool check_part(const neap_tensor *model, const neap_tensor *part, int axis, int number) {
  neap_array expected = model->array;
  if (axis >= 0 && part->array.ndim == expected.ndim) expected.shape[axis] = part->array.shape[axis];
  if (neap_same_shape(&expected, &part->array)) return neap_check_same_device(model, part);
  return neap_fail(model->context, "tensor %d is %s, which does not fit with %s", number,
                   neap_format_shape(&part->array).text, neap_format_shape(&model->array).text);
}

static neap_tensor *join(neap_context *context, neap_value list, const neap_tensor *model, int axis,
                         bool stacks) {
  neap_value *arguments =
      neap_allocate(context, (size_t)(FIRST_PART + list.count) * (sizeof(neap_value) + sizeof(int64_t)));
  if (!arguments) return NULL;
  int64_t *starts = (int64_t *)(arguments + FIRST_PART + list.count);
  neap_dtype dtype = NEAP_BOOL;
  int parts = 0;
  starts[0] = 0;
  for (int i = 0; i < list.count; i++) {
    neap_tensor *part = list.tensors[i];
    dtype = neap_promote(dtype, part->array.dtype);
    if (!stacks && is_placeholder(part) && model->array.ndim > 1) {
      if (!neap_requires_grad(part)) continue;
      neap_array nothing = model->array;
      nothing.shape[axis] = 0;
      part = neap_as_shape(part, nothing.ndim, nothing.shape);
      if (!part) break;
    }
    if (!check_part(model, part, stacks ? -1 : axis, i + 1) || !neap_check_shape(context, 1, &starts[parts]))
      break;
    starts[parts + 1] = starts[parts] + (stacks ? 1 : part->array.shape[axis]);
    arguments[FIRST_PART + parts++] = neap_tensor_value(stacks ? OP(unsqueeze, part, axis + 1) : part);
  }
  arguments[0] = neap_integer(axis);
  arguments[1] = neap_integers(parts + 1, starts);
  arguments[2] = neap_dtype_value(dtype);
  neap_tensor *result = neap_apply(context, &neap_op_cat_along, arguments, FIRST_PART + parts);
  free(arguments);
  return result;
}

NEAP_RUN(cat) {
  enum { TENSORS, DIM };
  neap_value list = ARGUMENT(TENSORS);
  bool stacks = IS(stack);
  if (list.count == 0) return neap_fail(context, "the list of tensors is empty");
  const neap_tensor *model = list.tensors[0];
  for (int i = 1; !stacks && i < list.count && is_placeholder(model); i++) model = list.tensors[i];
  int axis;
  bool ok = stacks ? neap_axis(context, ARGUMENT(DIM), model->array.ndim + 1, &axis)
                   : cut_axis(context, &model->array, ARGUMENT(DIM), &axis);
  return ok ? join(context, list, model, axis, stacks) : NULL;
}

NEAP_OP(cat, .signature = "tensors tensors, int dim=1",
        .help = "Joins tensors along a dimension that they have.", .flags = NEAP_IN_NEAP, .run = cat,
        .takes_complex = true);
NEAP_OP(stack, .signature = "tensors tensors, int dim=1",
        .help = "Joins tensors of one shape along a new dimension.", .flags = NEAP_IN_NEAP, .run = cat,
        .takes_complex = true);

NEAP_RUN(tile) {
  enum { DIMS = 1 };
  neap_tensor *x = ARGUMENT(INPUT).tensor, *result = x;
  neap_value counts = ARGUMENT(DIMS);
  if (!neap_check_shape(context, counts.count, counts.integers)) return NULL;
  while (result && result->array.ndim < counts.count) result = OP(unsqueeze, result, 1);
  bool is_copy = false;
  for (int i = counts.count; result && i-- > 0;) {
    if (counts.integers[i] == 1) continue;
    neap_array whole = result->array;
    int axis = whole.ndim - counts.count + i;
    int64_t outer = neap_size_between(&whole, 0, axis), inner = neap_size_between(&whole, axis, whole.ndim);
    neap_tensor *copies = OP(broadcast_to, NEAP_AS_SHAPE(result, outer, 1, inner),
                             NEAP_INTEGERS_OF(outer, counts.integers[i], inner));
    if (__builtin_mul_overflow(whole.shape[axis], counts.integers[i], &whole.shape[axis]))
      whole.shape[axis] = INT64_MAX;
    result = neap_as_shape(OP(clone, copies, "contiguous"), whole.ndim, whole.shape);
    is_copy = true;
  }
  return is_copy ? result : OP(clone, result, "contiguous");
}

NEAP_OP(tile, .signature = "tensor input, sizes dims",
        .help = "Repeats the whole tensor along each dimension.", .flags = NEAP_IN_NEAP, .run = tile,
        .takes_complex = true);

// Integrals and slopes of sampled functions.
#include "ops/support.h"

// All but `before` elements at the start of an axis and `after` at its end, or else none.
static neap_tensor *trimmed(neap_tensor *x, int axis, int before, int after) {
  if (!x) return NULL;
  neap_context *context = x->context;
  int64_t length = x->array.shape[axis] - before - after;
  return OP(slice, x, axis, before, length > 0 ? length : 0, 1);
}

// Each element less the one `reach` before it.
static neap_tensor *rises(neap_context *context, neap_tensor *x, int axis, int reach) {
  return OP(sub, trimmed(x, axis, reach, 0), trimmed(x, axis, 0, reach));
}

// The gaps between the coordinates of y's samples along an axis, in a shape that broadcasts with y.
static neap_tensor *gaps_between(neap_tensor *coordinates, const neap_tensor *y, int axis) {
  if (!coordinates || !neap_check_same_device(y, coordinates)) return NULL;
  neap_context *context = y->context;
  const neap_array *x = &coordinates->array;
  int ndim = y->array.ndim, first = x->ndim == 1 ? axis : ndim - x->ndim;
  if (first < 0 || first > axis || x->shape[axis - first] != y->array.shape[axis])
    return neap_fail(context, "%s coordinates do not fit dimension %d of %s values",
                     neap_format_shape(x).text, axis + 1, neap_format_shape(&y->array).text);
  int64_t shape[NEAP_MAX_DIMS];
  for (int i = 0; i < ndim; i++) shape[i] = i >= first && i < first + x->ndim ? x->shape[i - first] : 1;
  return rises(context, neap_as_shape(coordinates, ndim, shape), axis, 1);
}

static neap_dtype real_dtype(const neap_tensor *y, const neap_tensor *x) {
  neap_dtype dtype = neap_promote(y->array.dtype, x ? x->array.dtype : NEAP_BOOL);
  return neap_is_floating(dtype) ? dtype : NEAP_FLOAT32;
}

// Integers stay, since their differences are exact.
static neap_tensor *as_coordinates(neap_tensor *x) {
  return x ? neap_as_dtype(x, neap_compute_dtype(x->array.dtype)) : NULL;
}

NEAP_RUN(trapezoid) {
  enum { X = 1, DX, DIM };
  neap_tensor *x = ARGUMENT(X).tensor;
  neap_dtype dtype = real_dtype(ARGUMENT(INPUT).tensor, x);
  neap_tensor *y = neap_as_dtype(ARGUMENT(INPUT).tensor, neap_compute_dtype(dtype));
  int64_t index;
  if (x && !neap_is_none(ARGUMENT(DX))) return neap_fail(context, "takes x or dx, and not both");
  if (!y || !neap_position(context, "dimension", ARGUMENT(DIM).integer, y->array.ndim, &index)) return NULL;
  int axis = (int)index;
  double gap = neap_is_none(ARGUMENT(DX)) ? 1 : ARGUMENT(DX).real;
  // One pass, with no temporary. An export needs the form that serves every size.
  if (!x && !IS(cumulative_trapezoid) && y->array.shape[axis] > 1 && !context->tracer) {
    neap_tensor *ends = OP(add, OP(select, y, axis + 1, 1), OP(select, y, axis + 1, -1));
    return neap_as_dtype(OP(mul, OP(add_scaled, OP(sum, trimmed(y, axis, 1, 1), axis + 1), ends, 0.5), gap),
                         dtype);
  }
  neap_tensor *heights = OP(add, trimmed(y, axis, 0, 1), trimmed(y, axis, 1, 0));
  neap_tensor *areas = x ? OP(scaled_product, heights, gaps_between(as_coordinates(x), y, axis), 0.5)
                         : OP(mul, heights, gap / 2);
  return neap_as_dtype(IS(cumulative_trapezoid) ? OP(cumsum, areas, axis + 1) : OP(sum, areas, axis + 1),
                       dtype);
}

#define TRAPEZOID                                                                                            \
  .signature = "tensor y, tensor? x, number? dx, int dim=-1", .flags = NEAP_IN_NEAP, .run = trapezoid,       \
  .autocast = NEAP_WIDEN
NEAP_OP(
    trapezoid, TRAPEZOID,
    .help = "The area under straight lines between the samples, which lie at x, or dx apart; by default, 1.");
NEAP_OP(trapz, TRAPEZOID, .help = "Another name for trapezoid.");
NEAP_OP(cumulative_trapezoid, TRAPEZOID, .help = "trapezoid, up to each sample after the first.");

static neap_tensor *end_of(neap_context *context, neap_tensor *x, int axis, int64_t end) {
  return OP(narrow, x, axis + 1, end, 1);
}

// Each slope is that of the parabola through three neighbours, or at an end, that of a line if asked.
static neap_tensor *slopes_at(neap_tensor *y, int axis, neap_value gaps, bool has_curved_ends) {
  neap_context *context = y->context;
  bool is_even = !neap_is_tensor(gaps);
  neap_tensor *parts[3];
  if (is_even) {
    parts[1] = OP(div, rises(context, y, axis, 2), 2 * gaps.real);
  } else {
    neap_tensor *chords = OP(div, rises(context, y, axis, 1), gaps),
                *before = trimmed(gaps.tensor, axis, 0, 1);
    neap_tensor *share = OP(div, before, OP(add, before, trimmed(gaps.tensor, axis, 1, 0)));
    parts[1] = OP(lerp, trimmed(chords, axis, 0, 1), trimmed(chords, axis, 1, 0), share);
  }
  for (int end = 1; end >= -1; end -= 2) {
    neap_value gap = is_even ? gaps : NEAP_VALUE(end_of(context, gaps.tensor, axis, end));
    neap_tensor *chord = OP(div, rises(context, OP(narrow, y, axis + 1, end > 0 ? 1 : -2, 2), axis, 1), gap);
    // A chord's slope is the mean of the parabola's at its two ends.
    parts[1 - end] =
        has_curved_ends ? OP(sub, OP(mul, chord, 2), end_of(context, parts[1], axis, end)) : chord;
  }
  return OP(cat, neap_tensors(3, parts), axis + 1);
}

NEAP_RUN(slopes) {
  enum { SPACING = 1, DIM, EDGE_ORDER };
  neap_tensor *input = ARGUMENT(INPUT).tensor;
  neap_value spacing = ARGUMENT(SPACING), dims = ARGUMENT(DIM);
  int64_t order = ARGUMENT(EDGE_ORDER).integer;
  int count = neap_is_none(dims) ? input->array.ndim : dims.count;
  bool has_coordinates = spacing.kind == NEAP_VALUE_TENSORS, is_list = spacing.kind == NEAP_VALUE_REALS;
  unsigned axes;
  if (order != 1 && order != 2) return neap_fail(context, "edge_order must be 1 or 2");
  if ((has_coordinates || is_list) && spacing.count != count)
    return neap_fail(context, "spacing has %d entries, for %d dimensions", spacing.count, count);
  if (!neap_axes(context, dims, input->array.ndim, &axes)) return NULL;
  for (int i = 0; i < count; i++) {
    int64_t axis = i;
    if (!neap_is_none(dims) &&
        !neap_position(context, "dimension", neap_items(&dims)[i], input->array.ndim, &axis))
      return NULL;
    if (input->array.shape[axis] <= order)
      return neap_fail(context, "dimension %" PRId64 " of a %s tensor needs more than edge_order samples",
                       axis + 1, neap_format_shape(&input->array).text);
    neap_tensor *x = has_coordinates ? spacing.tensors[i] : NULL;
    if (x && x->array.ndim != 1)
      return neap_fail(context, "coordinates must be a vector, not %s", neap_format_shape(&x->array).text);
    neap_dtype dtype = real_dtype(input, x);
    neap_tensor *y = neap_as_dtype(input, neap_compute_dtype(dtype));
    if (!y) return NULL;
    neap_value gaps =
        x ? NEAP_VALUE(neap_as_dtype(gaps_between(as_coordinates(x), y, (int)axis), y->array.dtype))
          : neap_real(is_list ? spacing.reals[i] : spacing.real);
    neap_emit(call, neap_as_dtype(slopes_at(y, (int)axis, gaps, order == 2), dtype));
  }
  return neap_emitted(call);
}

NEAP_OP(gradient, .signature = "tensor input, numbers|tensors spacing=1, ints? dim, int edge_order=1",
        .help = "A list of the slopes along some dimensions, or all, by central differences. spacing has "
                "gaps or coordinates.",
        .flags = NEAP_IN_NEAP | NEAP_RETURNS_LIST, .run = slopes);

// Norms, spreads and logsumexp: reductions that must not overflow or cancel on the way.
#include <math.h>
#include <string.h>

#include "ops/complex/complex.h"
#include "ops/reduce/reduce.h"

// The extreme magnitude of each group, as a constant to scale by; 1 where it is 0 or not finite.
static neap_tensor *safe_scale(neap_context *context, neap_tensor *magnitudes, unsigned axes,
                               neap_reduction kind) {
  neap_tensor *scale = neap_reduce(magnitudes, axes, true, kind, 1);
  return OP(where, OP(logical_and, OP(isfinite, scale), scale), scale, 1);
}

// norm_euclidean(x, axes, keeps). The kernel sums in float64, so only float64 itself needs scaling.
NEAP_RUN(norm_euclidean) {
  enum { AXES = 1, KEEPDIM };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  unsigned axes = (unsigned)ARGUMENT(AXES).integer;
  if (x->array.dtype != NEAP_FLOAT64 || neap_numel(&x->array) == 0)
    return neap_reduce(x, axes, ARGUMENT(KEEPDIM).integer, NEAP_REDUCE_NORM, 1);
  neap_tensor *scale = safe_scale(context, OP(abs, x), axes, NEAP_REDUCE_MAX);
  neap_tensor *norm = OP(mul, neap_reduce(OP(div, x, scale), axes, true, NEAP_REDUCE_NORM, 1), scale);
  return neap_as_reduced(norm, &x->array, axes, ARGUMENT(KEEPDIM).integer);
}

NEAP_GRADIENT(norm_euclidean_gradient) {
  enum { AXES = 1 };
  neap_array x = LAYOUT(argument);
  unsigned axes = (unsigned)SAVED(AXES).integer;
  return OP(mul, neap_as_reduced(grad, &x, axes, true),
            OP(divide_or_zero, A, neap_as_reduced(Y, &x, axes, true)));
}

NEAP_OP(norm_euclidean, .kind = NEAP_PRIMITIVE, .run = norm_euclidean, .gradient = norm_euclidean_gradient,
        .saves = {USES_A | USES_Y});

// Zeros are kept out of the powers, whose derivatives there would be NaN.
static neap_tensor *general_norm(neap_context *context, neap_tensor *x, unsigned axes, double order) {
  neap_tensor *magnitudes = OP(abs, neap_widened(x)), *is_zero = OP(eq, magnitudes, 0);
  neap_tensor *scale = safe_scale(context, magnitudes, axes, order > 0 ? NEAP_REDUCE_MAX : NEAP_REDUCE_MIN);
  neap_tensor *powers =
      OP(pow_by_cases, OP(div, OP(where, is_zero, 1, magnitudes), OP(where, is_zero, 1, scale)), order);
  neap_tensor *total = OP(sum_scaled, OP(where, is_zero, 0, powers), axes, true, 1.0);
  neap_tensor *vanishes = neap_reduce(is_zero, axes, true, order > 0 ? NEAP_REDUCE_MIN : NEAP_REDUCE_MAX, 1);
  neap_tensor *root = OP(pow_by_cases, OP(where, vanishes, 1, total), 1 / order);
  return neap_as_dtype(OP(where, vanishes, 0, OP(mul, root, scale)), x->array.dtype);
}

NEAP_RUN(norm) {
  enum { P = 1, DIM, KEEPDIM, DTYPE };
  neap_tensor *x = neap_as_dtype(ARGUMENT(INPUT).tensor,
                                 neap_dtype_or(ARGUMENT(DTYPE), ARGUMENT(INPUT).tensor->array.dtype));
  neap_value dims = ARGUMENT(DIM), keeps = ARGUMENT(KEEPDIM);
  double order = ARGUMENT(P).real;
  if (ARGUMENT(P).kind == NEAP_VALUE_TEXT) {
    enum { NUCLEAR = 3 };
    int named = neap_choose(context, "p", ARGUMENT(P), "fro|inf|-inf|nuc");
    if (named < 0 || named == NUCLEAR) return OP(matrix_norm, x, ARGUMENT(P), dims, keeps);
    order = (double[]){2, INFINITY, -INFINITY}[named];
  }
  unsigned axes;
  if (isnan(order)) return neap_fail(context, "p cannot be NaN");
  if (!neap_check_floating(x) || !neap_axes(context, dims, x->array.ndim, &axes)) return NULL;
  if (order == 2) return OP(norm_euclidean, x, axes, keeps);
  if (order == 0) return OP(sum, OP(abs, OP(sign, x)), dims, keeps);
  if (isinf(order)) return order > 0 ? OP(amax, OP(abs, x), dims, keeps) : OP(amin, OP(abs, x), dims, keeps);
  if (order == 1 || (order > 0 && neap_reduced_count(&x->array, axes) == 0))
    return OP(sum, OP(abs, x), dims, keeps);
  return neap_as_reduced(general_norm(context, x, axes, order), &x->array, axes, keeps.integer);
}

NEAP_OP(norm, .signature = "tensor input, number|text p=2, ints? dim, bool keepdim=false, dtype? dtype",
        .help = "The p-norm over some dimensions, or all. Its derivatives at the origin are 0.",
        .flags = NEAP_IN_NEAP, .run = norm, .autocast = NEAP_WIDEN, .kind = NEAP_LAUNCHING,
        .run_complex = neap_complex_norm);

NEAP_RUN(renorm) {
  enum { P = 1, DIM, MAXNORM };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  int axis, count = 0;
  if (x->array.ndim < 2)
    return neap_fail(context, "needs at least 2 dimensions, and this tensor is %s",
                     neap_format_shape(&x->array).text);
  if (!(ARGUMENT(P).real > 0 && ARGUMENT(MAXNORM).real >= 0))
    return neap_fail(context, "p must be above 0, and maxnorm at least 0");
  if (!neap_check_floating(x) || !neap_axis(context, ARGUMENT(DIM), x->array.ndim, &axis)) return NULL;
  if (neap_numel(&x->array) == 0) return OP(cast, x);
  int64_t others[NEAP_MAX_DIMS];
  for (int other = 0; other < x->array.ndim; other++)
    if (other != axis) others[count++] = other + 1;
  neap_tensor *wide = neap_widened(x),
              *norms = OP(norm, wide, ARGUMENT(P), neap_integers(count, others), true);
  neap_tensor *is_long = OP(gt, norms, ARGUMENT(MAXNORM));
  // The margin is PyTorch's. The slices that stay as they are keep out of the division, and so of its
  // derivatives.
  neap_tensor *factors = OP(div, fmin(ARGUMENT(MAXNORM).real, neap_largest_finite(x->array.dtype)),
                            OP(where, is_long, OP(add, norms, 1e-7), 1));
  return neap_as_dtype(OP(mul, wide, OP(where, is_long, factors, 1)), x->array.dtype);
}

NEAP_OP(renorm, .signature = "tensor input, number p, int dim, number maxnorm",
        .help = "Scales down each slice along a dimension whose p-norm is above maxnorm.",
        .flags = NEAP_IN_NEAP | NEAP_IN_PLACE_BY_COPY, .run = renorm, .autocast = NEAP_WIDEN);

NEAP_RUN(spread) {
  enum { DIM = 1, UNBIASED, KEEPDIM, CORRECTION };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  neap_value dims = ARGUMENT(DIM), unbiased = ARGUMENT(UNBIASED);
  if (dims.kind == NEAP_VALUE_BOOLEAN) unbiased = dims, dims = NEAP_NONE;
  double correction = !neap_is_none(ARGUMENT(CORRECTION)) ? ARGUMENT(CORRECTION).real
                                                          : neap_is_none(unbiased) || unbiased.integer;
  unsigned axes;
  if (!neap_check_floating(x) || !neap_axes(context, dims, x->array.ndim, &axes)) return NULL;
  double freedom = fmax(0, (double)neap_reduced_count(&x->array, axes) - correction);
  // The deviations are shrunk, exactly, by a power of two, so that nothing overflows unless the result does.
  // An export has no formula for that power.
  double shrink = freedom > 1 && isfinite(freedom) && !context->tracer ? exp2(-ceil(log2(freedom) / 2)) : 1;
  neap_tensor *wide = neap_widened(x);
  neap_tensor *centred = OP(add_scaled, OP(mul, OP(mean, wide, dims, true), -shrink), wide, shrink);
  // A second pass removes what rounding the mean left, which matters when the mean dwarfs the spread.
  // Exactly, that is 0 whatever x is, so it has no derivative.
  OP_IN_PLACE(sub, centred, OP(mean, OP(detach, centred), dims, true));
  double divisor = freedom * shrink * shrink;
  bool is_deviation = IS(std) || IS(std_mean);
  neap_tensor *result = is_deviation
                            ? OP(div, OP(norm_euclidean, centred, axes, ARGUMENT(KEEPDIM)), sqrt(divisor))
                            : OP(sum_scaled, OP(square, centred), axes, ARGUMENT(KEEPDIM), 1 / divisor);
  return neap_as_dtype(result, x->array.dtype);
}

#define SPREAD "tensor input, ints|bool? dim, bool? unbiased, bool keepdim=false, number? correction"
NEAP_OP(var, .signature = SPREAD,
        .help = "The variance, over n - correction; the correction is 1 by default.", .flags = NEAP_IN_NEAP,
        .run = spread, .run_complex = neap_complex_variance);
NEAP_OP(std, .signature = SPREAD, .help = "The square root of var.", .flags = NEAP_IN_NEAP, .run = spread,
        .run_complex = neap_complex_variance);

NEAP_RUN(spread_and_mean) {
  enum { DIM = 1, KEEPDIM = 3 };
  neap_value dims = ARGUMENT(DIM).kind == NEAP_VALUE_BOOLEAN ? NEAP_NONE : ARGUMENT(DIM);
  return neap_emit_pair(call, spread(context, call), OP(mean, ARGUMENT(INPUT), dims, ARGUMENT(KEEPDIM)));
}

NEAP_OP(var_mean, .signature = SPREAD, .help = "var and mean.", .flags = NEAP_IN_NEAP,
        .run = spread_and_mean);
NEAP_OP(std_mean, .signature = SPREAD, .help = "std and mean.", .flags = NEAP_IN_NEAP,
        .run = spread_and_mean);

// `weights` may be absent.
static bool check_weights(const neap_tensor *x, const char *name, neap_tensor *weights, bool are_real) {
  if (!weights) return true;
  neap_context *context = x->context;
  const neap_array *given = &weights->array;
  if (!neap_has_shape(given, 1, &x->array.shape[1]) || neap_dtype_category(given->dtype) != 1 + are_real)
    return neap_fail(context, "%s must be a vector of %" PRId64 " %s, not a %s tensor of %s", name,
                     x->array.shape[1], are_real ? "floats" : "integers", neap_format_shape(given).text,
                     neap_dtype_name(given->dtype));
  return neap_check_same_device(x, weights) &&
         (neap_is_true(OP(all, OP(ge, weights, 0))) || neap_fail(context, "%s must be at least 0", name));
}

static neap_tensor *weighted_covariance(neap_tensor *x, neap_tensor *frequencies, neap_tensor *reliabilities,
                                        double correction) {
  neap_context *context = x->context;
  if (!check_weights(x, "fweights", frequencies, false) || !check_weights(x, "aweights", reliabilities, true))
    return NULL;
  frequencies = neap_as_dtype(frequencies, x->array.dtype);
  reliabilities = neap_as_dtype(reliabilities, x->array.dtype);
  neap_tensor *weights = !frequencies    ? reliabilities
                         : reliabilities ? OP(mul, frequencies, reliabilities)
                                         : frequencies;
  neap_tensor *total = OP(sum, weights), *shares = OP(div, weights, total);
  if (!neap_is_true(OP(gt, total, 0))) return neap_fail(context, "the weights add up to 0");
  for (int pass = 0; pass < 2; pass++) x = OP(sub, x, OP(sum, OP(mul, x, shares), 2, true));
  neap_tensor *freedom = reliabilities
                             ? OP(add_scaled, total, OP(sum, OP(mul, shares, reliabilities)), -correction)
                             : OP(sub, total, correction);
  return OP(div, OP(mm, x, OP(transpose, OP(mul, x, weights), 1, 2)), OP(clamp_min, freedom, 0));
}

NEAP_RUN(covariance) {
  enum { CORRECTION = 1, FWEIGHTS, AWEIGHTS };
  neap_tensor *input = ARGUMENT(INPUT).tensor, *frequencies = ARGUMENT(FWEIGHTS).tensor,
              *reliabilities = ARGUMENT(AWEIGHTS).tensor;
  if (input->array.ndim > 2)
    return neap_fail(context, "needs a row for each variable, and the input is %s",
                     neap_format_shape(&input->array).text);
  neap_dtype dtype = neap_promote(input->array.dtype, reliabilities ? reliabilities->array.dtype : NEAP_BOOL);
  if (!neap_is_floating(dtype)) dtype = NEAP_FLOAT32;
  neap_tensor *x = OP(atleast_2d, neap_as_dtype(input, neap_compute_dtype(dtype)));
  double correction = ARGUMENT(CORRECTION).real;
  if (x && (frequencies || reliabilities))
    return neap_as_dtype(OP(squeeze, weighted_covariance(x, frequencies, reliabilities, correction)), dtype);
  // As in var, a second pass removes what rounding the mean left.
  for (int pass = 0; pass < 2; pass++) x = OP(sub, x, OP(mean, x, 2, true));
  neap_tensor *result = OP(mm, x, OP(transpose, x, 1, 2));
  if (!result) return NULL;
  if (IS(corrcoef)) {
    neap_tensor *lengths = OP(norm, x, 2.0, 2, true);
    result = OP(clamp, OP(div, OP(div, result, lengths), OP(transpose, lengths, 1, 2)), -1, 1);
  } else {
    result = OP(div, result, fmax(0, (double)x->array.shape[1] - correction));
  }
  return neap_as_dtype(OP(squeeze, result), dtype);
}

NEAP_OP(cov, .signature = "tensor input, int correction=1, tensor? fweights, tensor? aweights",
        .help =
            "The covariance matrix of variables in rows, over n - correction. fweights repeat the columns, "
            "and aweights say how much each counts.",
        .flags = NEAP_IN_NEAP, .run = covariance);
NEAP_OP(corrcoef, .signature = "tensor input", .help = "The correlation matrix of variables in rows.",
        .flags = NEAP_IN_NEAP, .run = covariance);

NEAP_RUN(dist) {
  enum { OTHER = 1, P };
  return OP(norm, OP(sub, ARGUMENT(INPUT), ARGUMENT(OTHER)), ARGUMENT(P));
}

NEAP_OP(dist, .signature = "tensor input, tensor other, number p=2", .help = "The p-norm of input - other.",
        .flags = NEAP_AS_METHOD, .run = dist, .autocast = NEAP_WIDEN, .takes_complex = true);

NEAP_RUN(logsumexp) {
  enum { DIM = 1, KEEPDIM };
  neap_tensor *input = ARGUMENT(INPUT).tensor;
  neap_dtype dtype = neap_is_floating(input->array.dtype) ? input->array.dtype : NEAP_FLOAT32;
  neap_tensor *x = neap_as_dtype(input, neap_compute_dtype(dtype));
  unsigned axes;
  if (!x || !neap_axes(context, ARGUMENT(DIM), x->array.ndim, &axes)) return NULL;
  neap_tensor *peak =
      neap_reduce(x, axes, true, neap_numel(&x->array) ? NEAP_REDUCE_MAX : NEAP_REDUCE_SUM, 1);
  neap_tensor *shift = OP(where, OP(isfinite, peak), peak, 0);
  neap_tensor *total = OP(sum_scaled, OP(exp, OP(sub, x, shift)), axes, true, 1.0);
  // A fully masked group gives -inf with a zero gradient, not NaN.
  neap_tensor *is_masked = OP(eq, total, 0);
  neap_tensor *result =
      OP(where, is_masked, -(double)INFINITY, OP(add, OP(log, OP(where, is_masked, 1, total)), shift));
  return neap_as_reduced(neap_as_dtype(result, dtype), &x->array, axes, ARGUMENT(KEEPDIM).integer);
}

NEAP_OP(logsumexp, .signature = NEAP_OVER_DIMS, .help = "log(sum(exp(input))), without overflow.",
        .flags = NEAP_IN_NEAP, .home = "special", .run = logsumexp, .autocast = NEAP_WIDEN,
        .kind = NEAP_LAUNCHING);

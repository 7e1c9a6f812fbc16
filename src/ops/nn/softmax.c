// Softmax and its logarithm.
#include "ops/support.h"

NEAP_RUN(softmax_along) {
  enum { DIM = 1, IS_LOG };
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  neap_softmax_options options = {.is_log = ARGUMENT(IS_LOG).integer};
  if (!neap_axis(context, ARGUMENT(DIM), x->ndim, &options.axis)) return NULL;
  neap_tensor *y = neap_empty_like(x, x->device, x->dtype);
  return y && neap_launch(NEAP_KERNEL_SOFTMAX, NEAP_ARRAYS(&y->array, x), &options) ? y : NULL;
}

NEAP_GRADIENT(softmax_gradient) {
  enum { DIM = 1, IS_LOG };
  neap_tensor *y = SAVED_OUTPUT(0);
  neap_softmax_options options = {.is_log = SAVED(IS_LOG).integer};
  bool composes = context->modes.grad || context->tracer;
  if (composes && options.is_log) return OP(addcmul, grad, OP(exp, y), OP(sum, grad, SAVED(DIM), true), -1);
  if (composes) return OP(mul, y, OP(sub, grad, OP(sum, OP(mul, grad, y), SAVED(DIM), true)));
  if (!y || !neap_axis(context, SAVED(DIM), y->array.ndim, &options.axis)) return NULL;
  neap_tensor *dx = neap_empty_like(&y->array, y->array.device, y->array.dtype);
  return dx && neap_launch(NEAP_KERNEL_SOFTMAX_GRAD, NEAP_ARRAYS(&dx->array, &grad->array, &y->array),
                           &options)
             ? dx
             : NULL;
}

NEAP_OP(softmax_along, .kind = NEAP_PRIMITIVE, .run = softmax_along, .gradient = softmax_gradient,
        .saves = {USES_Y});

// -a * exp(b): what the logarithm of softmax's divisor gives each element of the input. It is 0 in a row that
// has no gradient, whatever the row holds.
NEAP_ELEMENTWISE_OP(log_total_grad, (BY_A(OP(log_total_grad, grad, B)), BY_B(OP(mul, grad, Y))),
                    .saves = {USES_B, USES_Y}, .typing = NEAP_MAKES_REAL);

// cross_entropy_terms(x, axis, labels) takes from log_softmax along an axis, and returns all of that second.
// As one node, its gradient is one pass, where two nodes would first make a gradient that is nearly all
// zeros.
NEAP_RUN(cross_entropy_terms) {
  enum { AXIS = 1, LABELS };
  neap_tensor *y = OP(softmax_along, ARGUMENT(INPUT), ARGUMENT(AXIS).integer + 1, true);
  return neap_emit_pair(call, OP(gather_along, y, ARGUMENT(AXIS), ARGUMENT(LABELS), true), y);
}

NEAP_GRADIENT(cross_entropy_terms_gradient) {
  neap_tensor *y = SAVED_OUTPUT(1), *by_all = backward->grads[1], *dx = NULL;
  if (grad && grad != NEAP_ZERO) {
    dx = OP(log_total_grad, grad, y);
    dx = context->modes.grad ? OP(scatter_along, dx, B, C, grad, true, true)
                             : OP_IN_PLACE(scatter_along, dx, B, C, grad, true, true);
  }
  if (!by_all || by_all == NEAP_ZERO) return dx;
  by_all = OP(add, by_all, OP(log_total_grad, OP(sum, by_all, B.integer + 1, true), y));
  return dx ? OP(add, dx, by_all) : by_all;
}

NEAP_OP(cross_entropy_terms, .kind = NEAP_PRIMITIVE, .run = cross_entropy_terms,
        .gradient = cross_entropy_terms_gradient, .saves = {USES_C | NEAP_OUTPUT(1)});

NEAP_RUN(softmax) {
  enum { DIM = 1, DTYPE };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  x = neap_as_dtype(x, neap_dtype_or(ARGUMENT(DTYPE), x->array.dtype));
  if (!neap_check_floating(x)) return NULL;
  if (x->array.ndim > 0) return OP(softmax_along, x, ARGUMENT(DIM), IS(log_softmax));
  return neap_as_shape(OP(softmax_along, NEAP_AS_SHAPE(x, 1), ARGUMENT(DIM), IS(log_softmax)), 0, NULL);
}

NEAP_OP(softmax, .signature = "tensor input, int dim, dtype? dtype",
        .help = "exp(input) over its sum along a dimension; a row of -inf gives zeros.",
        .flags = NEAP_IN_NEAP | NEAP_IN_FUNCTIONAL, .home = "special", .run = softmax,
        .autocast = NEAP_WIDEN);
NEAP_OP(log_softmax, .signature = "tensor input, int dim, dtype? dtype",
        .help = "The logarithm of softmax, without overflow.", .flags = NEAP_IN_NEAP | NEAP_IN_FUNCTIONAL,
        .home = "special", .run = softmax, .autocast = NEAP_WIDEN);

NEAP_RUN(softmin) {
  enum { DIM = 1, DTYPE };
  neap_tensor *x = neap_as_dtype(ARGUMENT(INPUT).tensor,
                                 neap_dtype_or(ARGUMENT(DTYPE), ARGUMENT(INPUT).tensor->array.dtype));
  return neap_check_floating(x) ? OP(softmax, OP(neg, x), ARGUMENT(DIM)) : NULL;
}

NEAP_OP(softmin, .signature = "tensor input, int dim, dtype? dtype", .help = "softmax(-input).",
        .flags = NEAP_IN_FUNCTIONAL, .run = softmin, .autocast = NEAP_WIDEN);

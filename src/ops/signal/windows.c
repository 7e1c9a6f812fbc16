// Window functions, computed in float64. A periodic window is a symmetric one with one more point, less its
// last.
#include <math.h>

#include "ops/creation.h"

enum { LENGTH };

typedef struct window {
  const neap_call *call;
  int options;     // the place of the dtype
  double span;     // from the first point of the symmetric window to its last
  neap_tensor *at; // 0, 1, 2 and so on; NULL after an error
} window;

// neap.signal.windows puts `sym` just before the dtype, and the others have `periodic` second.
static window begin(const neap_call *call, int parameters) {
  neap_context *context = call->context;
  int64_t length = ARGUMENT(LENGTH).integer;
  int options = parameters + 2;
  bool is_periodic = call->op->home ? !ARGUMENT(options - 1).integer : ARGUMENT(1).integer;
  window made = {call, options, .span = length > 1 ? (double)(length - !is_periodic) : 0};
  neap_dtype dtype = neap_dtype_or(ARGUMENT(options), NEAP_FLOAT32);
  if (length < 0) neap_fail(context, "a window's length cannot be negative");
  if (!neap_is_floating(dtype))
    neap_fail(context, "needs a floating-point dtype, not %s", neap_dtype_name(dtype));
  made.at = OP(arange, 0, length, 1, neap_dtype_value(NEAP_FLOAT64), ARGUMENT(options + 1));
  return made;
}

static neap_value parameter(const window *self, int place) {
  return neap_argument(self->call, place + (self->call->op->home ? 1 : 2));
}

static neap_tensor *finish(const window *self, neap_tensor *values) {
  neap_dtype dtype = neap_dtype_or(neap_argument(self->call, self->options), NEAP_FLOAT32);
  return neap_created(self->call, self->options, neap_as_dtype(values, dtype));
}

static neap_tensor *from_middle(neap_context *context, const window *self) {
  return OP(sub, self->at, self->span / 2);
}

// From -1 to 1.
static neap_tensor *scaled_from_middle(neap_context *context, const window *self) {
  return OP(div, from_middle(context, self), fmax(self->span, 1) / 2);
}

static neap_tensor *sum_of_cosines(neap_context *context, const window *self, const double *weights,
                                   int count) {
  neap_tensor *sum = OP(add, OP(mul, self->at, 0), self->span > 0 ? 0 : 1);
  size_t scope = neap_scope_open(context);
  for (int k = 0; k < count && self->span > 0 && sum; k++) {
    neap_tensor *term = OP(cos, OP(mul, self->at, 2 * M_PI * k / self->span));
    sum = neap_keep_only(context, scope, OP(add, sum, OP(mul, term, k % 2 ? -weights[k] : weights[k])));
  }
  if (context->tracer && self->span > 0) // an exported window may be asked for a single point
    sum = OP(where, OP(eq, OP(add, OP(mul, self->at, 0), neap_argument(self->call, LENGTH)), 1), 1, sum);
  return finish(self, sum);
}

#define COSINES(self, ...)                                                                                   \
  sum_of_cosines(context, self, (const double[]){__VA_ARGS__},                                               \
                 sizeof((double[]){__VA_ARGS__}) / sizeof(double))

NEAP_RUN(fixed_cosines) {
  window self = begin(call, 0);
  if (IS(hann_window) || IS(signal_hann)) return COSINES(&self, 0.5, 0.5);
  if (IS(signal_hamming)) return COSINES(&self, 0.54, 0.46);
  if (IS(signal_nuttall)) return COSINES(&self, 0.3635819, 0.4891775, 0.1365995, 0.0106411);
  return COSINES(&self, 0.42, 0.5, 0.08);
}

NEAP_RUN(two_cosines) {
  window self = begin(call, IS(hamming_window) ? 2 : 1);
  double alpha = parameter(&self, 0).real;
  return COSINES(&self, alpha, IS(hamming_window) ? parameter(&self, 1).real : 1 - alpha);
}

NEAP_RUN(general_cosine) {
  window self = begin(call, 1);
  neap_value weights = parameter(&self, 0);
  if (weights.kind != NEAP_VALUE_REALS) return COSINES(&self, weights.real);
  if (weights.count == 0) return neap_fail(context, "needs at least one weight");
  return sum_of_cosines(context, &self, weights.reals, weights.count);
}

NEAP_RUN(bartlett) {
  window self = begin(call, 0);
  return finish(&self, OP(sub, 1, OP(abs, scaled_from_middle(context, &self))));
}

NEAP_RUN(cosine) {
  window self = begin(call, 0);
  return finish(&self, OP(sin, OP(mul, OP(add, self.at, 0.5), M_PI / (self.span + 1))));
}

NEAP_RUN(exponential) {
  enum { CENTER = 1, TAU, SYM };
  window self = begin(call, 2);
  bool has_center = !neap_is_none(ARGUMENT(CENTER));
  if (!(ARGUMENT(TAU).real > 0)) return neap_fail(context, "tau must be positive");
  if (has_center && ARGUMENT(SYM).integer) return neap_fail(context, "a center needs sym = false");
  neap_tensor *offsets = has_center ? OP(sub, self.at, ARGUMENT(CENTER)) : from_middle(context, &self);
  return finish(&self, OP(exp, OP(div, OP(abs, offsets), -ARGUMENT(TAU).real)));
}

NEAP_RUN(gaussian) {
  window self = begin(call, 1);
  double deviation = parameter(&self, 0).real;
  if (!(deviation > 0)) return neap_fail(context, "std must be positive");
  neap_tensor *scores = OP(div, from_middle(context, &self), deviation);
  return finish(&self, OP(exp, OP(mul, OP(mul, scores, scores), -0.5)));
}

NEAP_RUN(kaiser) {
  window self = begin(call, 1);
  double beta = fabs(parameter(&self, 0).real);
  if (call->op->home && parameter(&self, 0).real < 0) return neap_fail(context, "beta cannot be negative");
  neap_tensor *x = scaled_from_middle(context, &self);
  neap_tensor *heights = OP(mul, OP(sqrt, OP(sub, 1, OP(mul, x, x))), beta);
  // i0(heights) / i0(beta), in a form that cannot overflow.
  neap_tensor *ratio = OP(div, OP(i0e, heights), OP(i0e, neap_as_tensor(neap_real(beta), x)));
  return finish(&self, OP(mul, ratio, OP(exp, OP(sub, heights, beta))));
}

#define FOR_STFT(parameters)                                                                                 \
  .signature = "int window_length, bool periodic=true, " parameters NEAP_CREATION_OPTIONS,                   \
  .flags = NEAP_IN_NEAP

NEAP_OP(hann_window, FOR_STFT(""), .help = "A raised cosine that starts at 0.", .run = fixed_cosines);
NEAP_OP(hamming_window, FOR_STFT("number alpha=0.54, number beta=0.46, "),
        .help = "alpha minus beta times one turn of a cosine.", .run = two_cosines);
NEAP_OP(blackman_window, FOR_STFT(""), .help = "Blackman's window, a sum of three cosines.",
        .run = fixed_cosines);
NEAP_OP(bartlett_window, FOR_STFT(""), .help = "A triangle that starts at 0.", .run = bartlett);
NEAP_OP(kaiser_window, FOR_STFT("number beta=12, "),
        .help = "Kaiser's window, which a larger beta makes narrower.", .run = kaiser);

#define IN_SIGNAL(name, parameters)                                                                          \
  .lua_name = #name, .home = "signal.windows",                                                               \
  .signature = "int M, " parameters "bool sym=true, " NEAP_CREATION_OPTIONS

NEAP_OP(signal_bartlett, IN_SIGNAL(bartlett, ""), .help = "bartlett_window, symmetric by default.",
        .run = bartlett);
NEAP_OP(signal_blackman, IN_SIGNAL(blackman, ""), .help = "blackman_window, symmetric by default.",
        .run = fixed_cosines);
NEAP_OP(signal_cosine, IN_SIGNAL(cosine, ""), .help = "Half a turn of a sine.", .run = cosine);
NEAP_OP(
    signal_exponential, IN_SIGNAL(exponential, "number? center, number tau=1, "),
    .help = "exp(-distance / tau) from the middle, or from a center that is measured from the first point.",
    .run = exponential);
NEAP_OP(signal_gaussian, IN_SIGNAL(gaussian, "number std=1, "), .help = "A bell curve with a peak of 1.",
        .run = gaussian);
NEAP_OP(signal_general_cosine, IN_SIGNAL(general_cosine, "numbers a, "),
        .help = "a[1] - a[2] cos(t) + a[3] cos(2t) - ..., over one turn.", .run = general_cosine);
NEAP_OP(signal_general_hamming, IN_SIGNAL(general_hamming, "number alpha=0.54, "),
        .help = "general_cosine with the weights alpha and 1 - alpha.", .run = two_cosines);
NEAP_OP(signal_hamming, IN_SIGNAL(hamming, ""), .help = "hamming_window, symmetric by default.",
        .run = fixed_cosines);
NEAP_OP(signal_hann, IN_SIGNAL(hann, ""), .help = "hann_window, symmetric by default.", .run = fixed_cosines);
NEAP_OP(signal_kaiser, IN_SIGNAL(kaiser, "number beta=12, "), .help = "kaiser_window, symmetric by default.",
        .run = kaiser);
NEAP_OP(signal_nuttall, IN_SIGNAL(nuttall, ""), .help = "Nuttall's window, a sum of four cosines.",
        .run = fixed_cosines);

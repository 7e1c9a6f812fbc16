// neap.fft. Every transform is a series of one linear primitive, which sees a complex number as its two
// parts.
#include <math.h>

#include "core/integers.h"
#include "ops/creation.h"

// fourier_along(x, axis, length, parts, is_inverse, doubles, scale), as NEAP_KERNEL_FOURIER defines it. The
// last dimension holds the parts, and `length` and `parts` are the result's.
enum { AXIS = 1, LENGTH, PARTS, IS_INVERSE, DOUBLES, SCALE };

static neap_array lines_along(neap_array array, int axis) {
  int last = array.ndim - 2;
  int64_t length = array.shape[axis], stride = array.strides[axis];
  array.shape[axis] = array.shape[last], array.strides[axis] = array.strides[last];
  array.shape[last] = length, array.strides[last] = stride;
  return array;
}

NEAP_RUN(fourier_along) {
  const neap_array *x = &ARGUMENT(INPUT).tensor->array;
  int axis = (int)ARGUMENT(AXIS).integer;
  neap_array layout = *x;
  layout.shape[axis] = ARGUMENT(LENGTH).integer, layout.shape[x->ndim - 1] = ARGUMENT(PARTS).integer;
  neap_tensor *result = neap_empty(x->device, x->dtype, x->ndim, layout.shape);
  if (!result) return NULL;
  neap_array out = lines_along(result->array, axis), in = lines_along(*x, axis);
  neap_fourier_options options = {ARGUMENT(SCALE).real, ARGUMENT(IS_INVERSE).integer,
                                  ARGUMENT(DOUBLES).integer};
  return neap_launch(NEAP_KERNEL_FOURIER, NEAP_ARRAYS(&out, &in), &options) ? result : NULL;
}

NEAP_GRADIENT(fourier_along_gradient) {
  neap_array x = LAYOUT(argument);
  return OP(fourier_along, grad, SAVED(AXIS), x.shape[SAVED(AXIS).integer], x.shape[x.ndim - 1],
            (bool)!SAVED(IS_INVERSE).integer, SAVED(DOUBLES), SAVED(SCALE));
}

NEAP_OP(fourier_along, .kind = NEAP_PRIMITIVE, .run = fourier_along, .gradient = fourier_along_gradient,
        .forward = NEAP_LINEAR);

// A record's `rank` is these bits, and how many last dimensions it transforms by default: 1, 2, or 0 for all.
enum { DEFAULT_DIMS = 3, INVERSE = 4, FROM_REAL = 8, TO_REAL = 16 };

typedef struct signal {
  int count, axes[NEAP_MAX_DIMS];
  int64_t lengths[NEAP_MAX_DIMS];
} signal;

static bool read_axes(neap_context *context, neap_value dims, int count, int ndim, signal *wanted) {
  if (count > ndim)
    return neap_fail(context, "cannot transform %d dimension%s of a tensor that has %d", count,
                     count == 1 ? "" : "s", ndim);
  unsigned mask;
  if (!neap_axes(context, dims, ndim, &mask)) return false;
  wanted->count = count;
  for (int i = 0; i < count; i++) {
    wanted->axes[i] = ndim - count + i;
    if (dims.count) neap_axis(context, neap_integer(neap_items(&dims)[i]), ndim, &wanted->axes[i]);
  }
  return true;
}

static bool read_signal(const neap_call *call, const neap_array *x, signal *wanted) {
  enum { SIZES = 1, DIMS };
  neap_context *context = call->context;
  neap_value sizes = ARGUMENT(SIZES), dims = ARGUMENT(DIMS);
  int form = call->op->rank, usual = form & DEFAULT_DIMS;
  int count = !neap_is_none(dims) ? dims.count : usual ? usual : neap_is_none(sizes) ? x->ndim : sizes.count;
  if (!neap_is_none(sizes) && sizes.count != count)
    return neap_fail(context, "s has %d sizes for %d dimensions", sizes.count, count);
  if (count == 0 && form & (FROM_REAL | TO_REAL)) return neap_fail(context, "needs a dimension to transform");
  if (!read_axes(context, dims, count, x->ndim, wanted)) return false;
  for (int i = 0; i < count; i++) {
    int64_t length = x->shape[wanted->axes[i]];
    if (form & TO_REAL && i == count - 1) length = 2 * (length - 1);
    if (sizes.count && (usual == 1 || neap_items(&sizes)[i] != -1)) length = neap_items(&sizes)[i];
    if (length < 1 || length > NEAP_MAX_ELEMENTS)
      return neap_fail(context,
                       "a transform needs from 1 to 2^44 points, and dimension %d would have %" PRId64,
                       wanted->axes[i] + 1, length);
    wanted->lengths[i] = length;
  }
  return true;
}

// An export must see the same steps at every size, so for it these two take no short cut.
static neap_tensor *cropped(neap_tensor *x, int axis, int64_t length) {
  if (!x || (x->array.shape[axis] <= length && !x->context->tracer)) return x;
  neap_context *context = x->context;
  return OP(slice, x, axis, 0, neap_smaller(length, x->array.shape[axis]), 1);
}

static neap_tensor *padded(neap_tensor *x, int axis, int64_t length) {
  if (!x || (x->array.shape[axis] == length && !x->context->tracer)) return x;
  neap_context *context = x->context;
  neap_array layout = x->array;
  layout.shape[axis] = length;
  return neap_check_shape(context, layout.ndim, layout.shape) ? OP(unslice, x, axis, 0, length, 1) : NULL;
}

static neap_tensor *as_parts(neap_tensor *x) {
  neap_context *context = x->context;
  neap_dtype dtype = x->array.dtype;
  if (neap_is_complex(dtype)) return OP(view_as_real, x);
  return OP(unsqueeze, neap_as_dtype(x, dtype == NEAP_FLOAT64 ? dtype : NEAP_FLOAT32), -1);
}

NEAP_RUN(transform) {
  enum { NORM = 3 };
  enum { BACKWARD, ORTHO, FORWARD };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  int form = call->op->rank;
  bool is_inverse = form & INVERSE;
  int norm = neap_is_none(ARGUMENT(NORM))
                 ? BACKWARD
                 : neap_choose(context, "norm", ARGUMENT(NORM), "backward|ortho|forward");
  signal wanted = {0};
  if (norm < 0 || !read_signal(call, &x->array, &wanted)) return NULL;
  if (form & FROM_REAL && neap_is_complex(x->array.dtype))
    return neap_fail(context, "needs a real tensor, not %s", neap_dtype_name(x->array.dtype));
  int last = wanted.count - 1;
  if (last < 0) return OP(cast, x, neap_dtype_value(neap_complex_dtype(x->array.dtype)));

  size_t scope = neap_scope_open(context);
  if (form & TO_REAL && !neap_is_complex(x->array.dtype))
    x = neap_as_dtype(x, neap_complex_dtype(x->array.dtype));
  x = x ? as_parts(x) : NULL;
  double points = 1;
  int64_t read[NEAP_MAX_DIMS];
  for (int i = 0; i <= last; i++) {
    points *= (double)wanted.lengths[i];
    read[i] = form & TO_REAL && i == last ? wanted.lengths[i] / 2 + 1 : wanted.lengths[i];
    x = cropped(x, wanted.axes[i], read[i]);
  }
  double scale = norm == ORTHO ? 1 / sqrt(points) : (norm == BACKWARD) == is_inverse ? 1 / points : 1;
  // The last dimension listed is the one-sided one, so it is transformed next to the real numbers.
  for (int step = 0; step <= last; step++) {
    int i = form & TO_REAL ? step : last - step;
    bool ends_real = form & TO_REAL && i == last;
    int64_t written = form & FROM_REAL && i == last ? wanted.lengths[i] / 2 + 1 : wanted.lengths[i];
    x = OP(fourier_along, padded(x, wanted.axes[i], read[i]), wanted.axes[i], written, ends_real ? 1 : 2,
           is_inverse, ends_real, step == last ? scale : 1.0);
    x = neap_keep_only(context, scope, x);
  }
  return form & TO_REAL ? OP(squeeze, x, -1) : OP(view_as_complex, x);
}

#define TRANSFORM(form) .rank = (form), .home = "fft", .run = transform, .takes_complex = true
#define ALONG_ONE(form) TRANSFORM((form) | 1), .signature = "tensor input, int? n, int dim=-1, text? norm"
#define ALONG_MANY(form) TRANSFORM(form), .signature = "tensor input, ints? s, ints? dim, text? norm"
#define ALONG_TWO(form) ALONG_MANY((form) | 2)

NEAP_OP(
    fft, ALONG_ONE(0),
    .help =
        "The discrete Fourier transform, of the input cropped or padded with zeros to n points. norm says "
        "which direction divides by n: backward (the default), forward, or ortho for its root in both.");
NEAP_OP(ifft, ALONG_ONE(INVERSE), .help = "The inverse of fft.");
NEAP_OP(rfft, ALONG_ONE(FROM_REAL),
        .help = "The first n // 2 + 1 results of a real tensor's fft, which imply the rest.");
NEAP_OP(irfft, ALONG_ONE(TO_REAL | INVERSE),
        .help = "The inverse of rfft: n real points, an even number by default.");
NEAP_OP(hfft, ALONG_ONE(TO_REAL),
        .help = "The real fft of n points with Hermitian symmetry, from the first half of them.");
NEAP_OP(ihfft, ALONG_ONE(FROM_REAL | INVERSE), .help = "The inverse of hfft.");
NEAP_OP(fft2, ALONG_TWO(0), .help = "fftn, over the last two dimensions by default.");
NEAP_OP(ifft2, ALONG_TWO(INVERSE), .help = "The inverse of fft2.");
NEAP_OP(rfft2, ALONG_TWO(FROM_REAL), .help = "rfftn, over the last two dimensions by default.");
NEAP_OP(irfft2, ALONG_TWO(TO_REAL | INVERSE), .help = "The inverse of rfft2.");
NEAP_OP(hfft2, ALONG_TWO(TO_REAL), .help = "hfftn, over the last two dimensions by default.");
NEAP_OP(ihfft2, ALONG_TWO(FROM_REAL | INVERSE), .help = "The inverse of hfft2.");
NEAP_OP(
    fftn, ALONG_MANY(0),
    .help =
        "fft along the listed dimensions, or the last #s, or all. s has their sizes; -1 keeps the input's.");
NEAP_OP(ifftn, ALONG_MANY(INVERSE), .help = "The inverse of fftn.");
NEAP_OP(rfftn, ALONG_MANY(FROM_REAL),
        .help = "fftn of a real tensor, with rfft along the last dimension listed.");
NEAP_OP(irfftn, ALONG_MANY(TO_REAL | INVERSE), .help = "The inverse of rfftn.");
NEAP_OP(hfftn, ALONG_MANY(TO_REAL), .help = "fftn with hfft along the last dimension listed.");
NEAP_OP(ihfftn, ALONG_MANY(FROM_REAL | INVERSE), .help = "The inverse of hfftn.");

NEAP_RUN(shift) {
  enum { DIMS = 1 };
  neap_tensor *x = ARGUMENT(INPUT).tensor;
  bool is_complex = neap_is_complex(x->array.dtype);
  int64_t shifts[NEAP_MAX_DIMS], dims[NEAP_MAX_DIMS];
  int count = 0;
  unsigned axes;
  if (!neap_axes(context, ARGUMENT(DIMS), x->array.ndim, &axes)) return NULL;
  for (int axis = 0; axis < x->array.ndim; axis++) {
    if (!(axes >> axis & 1)) continue;
    shifts[count] = x->array.shape[axis] / (IS(fftshift) ? 2 : -2);
    dims[count++] = axis + 1;
  }
  if (count == 0) return OP(cast, x);
  x = OP(roll, is_complex ? OP(view_as_real, x) : x, neap_integers(count, shifts),
         neap_integers(count, dims));
  return is_complex ? OP(view_as_complex, OP(contiguous, x)) : x;
}

NEAP_OP(fftshift, .signature = "tensor input, ints? dim", .home = "fft", .run = shift, .takes_complex = true,
        .help = "Moves frequency 0 to the middle of the listed dimensions, or of all.");
NEAP_OP(ifftshift, .signature = "tensor input, ints? dim", .home = "fft", .run = shift, .takes_complex = true,
        .help = "The inverse of fftshift.");

NEAP_RUN(frequencies) {
  enum { N, SPACING, DTYPE, DEVICE };
  int64_t n = ARGUMENT(N).integer;
  neap_dtype dtype = neap_dtype_or(ARGUMENT(DTYPE), NEAP_FLOAT32);
  if (n < 0 || n > NEAP_MAX_ELEMENTS) return neap_fail(context, "n must be from 0 to 2^44, not %" PRId64, n);
  if (!neap_is_differentiable(dtype))
    return neap_fail(context, "needs a floating-point dtype, not %s", neap_dtype_name(dtype));
  neap_tensor *cycles =
      OP(arange, 0, IS(rfftfreq) ? n / 2 + 1 : n, 1, neap_dtype_value(NEAP_FLOAT64), ARGUMENT(DEVICE));
  if (IS(fftfreq)) OP_IN_PLACE(sub, OP(slice, cycles, 0, (n + 1) / 2, n / 2, 1), n);
  return neap_created(call, DTYPE, neap_as_dtype(OP(div, cycles, (double)n * ARGUMENT(SPACING).real), dtype));
}

NEAP_OP(fftfreq, .signature = "int n, number d=1, " NEAP_CREATION_OPTIONS, .home = "fft", .run = frequencies,
        .takes_complex = true,
        .help = "The frequencies of fft's results for n points that are d apart: 0, the positive, then the "
                "negative.");
NEAP_OP(rfftfreq, .signature = "int n, number d=1, " NEAP_CREATION_OPTIONS, .home = "fft", .run = frequencies,
        .takes_complex = true, .help = "The frequencies of rfft's results for n points that are d apart.");

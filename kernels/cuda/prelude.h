// What every CUDA program starts with: element types, conversions, packs and loops. No toolkit header is
// needed. A program is this, then KERNEL_NAME, VARIANT and the types type0 to type5, then one template.
#include "kernels/cuda/basics.h"
// These need its types.
#include "kernels/cuda/arguments.h"
#include "kernels/cuda/ptx.h"

// Opens a template's one kernel, whose argument is `p`. As a grid constant, it can be indexed and passed by
// reference without being copied to each thread's stack.
#define KERNEL(Arguments)                                                                                    \
  extern "C" __global__ void __launch_bounds__(NEAP_CUDA_BLOCK)                                              \
      KERNEL_NAME(const __grid_constant__ Arguments p)

struct element_bool {
  uint8_t bits;
};
struct element_float16 {
  uint16_t bits;
};
struct element_bfloat16 {
  uint16_t bits;
};
typedef uint8_t element_uint8;
typedef int8_t element_int8;
typedef int16_t element_int16;
typedef int32_t element_int32;
typedef int64_t element_int64;
typedef float element_float32;
typedef double element_float64;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool first, class A, class B> struct choice { typedef A type; };
template <class A, class B> struct choice<false, A, B> { typedef B type; };

NEAP_FUNCTION int64_t widen(element_bool value) { return value.bits; }
NEAP_FUNCTION int64_t widen(uint8_t value) { return value; }
NEAP_FUNCTION int64_t widen(int8_t value) { return value; }
NEAP_FUNCTION int64_t widen(int16_t value) { return value; }
NEAP_FUNCTION int64_t widen(int32_t value) { return value; }
NEAP_FUNCTION int64_t widen(int64_t value) { return value; }
NEAP_FUNCTION float widen(element_float16 value) { return float16_to_float(value.bits); }
NEAP_FUNCTION float widen(element_bfloat16 value) { return __uint_as_float((uint32_t)value.bits << 16); }
NEAP_FUNCTION float widen(float value) { return value; }
NEAP_FUNCTION double widen(double value) { return value; }

// The types in which an element is computed, and in which many are added up.
template <class Element> using compute_type = decltype(widen(Element()));
template <class Element> constexpr bool is_real = !is_same<compute_type<Element>, int64_t>;
template <class Element> using total_type = typename choice<is_real<Element>, double, int64_t>::type;

// By the rules of src/core/convert.h.
template <class To, class From> NEAP_FUNCTION To convert(From element) {
  compute_type<From> value = widen(element);
  if constexpr (is_same<To, element_bool>) {
    return To{(uint8_t)(value != 0)};
  } else if constexpr (is_same<To, element_float16>) {
    return To{float_to_float16((float)value)};
  } else if constexpr (is_same<To, element_bfloat16>) {
    return To{float_to_bfloat16((float)value)};
  } else if constexpr (is_real<From> && !is_real<To>) {
    return (To)(fabs(value) < (compute_type<From>)0x1p63 ? (int64_t)value : INT64_MIN);
  } else {
    return (To)value;
  }
}

template <class Element, int width> struct alignas(sizeof(Element) * width) pack { Element at[width]; };

// `offset` counts elements, and the address must be aligned to the whole pack.
template <class Element, int width>
NEAP_FUNCTION pack<Element, width> load(const void *data, int64_t offset) {
  return *(const pack<Element, width> *)((const Element *)data + offset);
}

template <class Element, int width>
NEAP_FUNCTION void store(void *data, int64_t offset, pack<Element, width> values) {
  *(pack<Element, width> *)((Element *)data + offset) = values;
}

NEAP_FUNCTION int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Exact for every numerator from 0 to 2^63 - 1 (Granlund and Montgomery, 1994).
NEAP_FUNCTION int64_t divide(int64_t numerator, const neap_cuda_divisor &divisor) {
  return (int64_t)((__umul64hi((uint64_t)numerator, divisor.multiplier) + (uint64_t)numerator) >>
                   (int)divisor.shift);
}

NEAP_FUNCTION int64_t divide_up(int64_t numerator, const neap_cuda_divisor &divisor) {
  return divide(numerator + divisor.value - 1, divisor);
}

// Takes the lowest digit off a mixed-radix position.
NEAP_FUNCTION int64_t take_digit(int64_t &position, const neap_cuda_divisor &radix) {
  int64_t rest = divide(position, radix), digit = position - rest * radix.value;
  position = rest;
  return digit;
}

template <int rows> struct offsets { int64_t of[rows]; };

// Where each array is at one position of a loop. The outermost level needs no division, so flat arrays none.
template <int rows> NEAP_FUNCTION offsets<rows> locate(const neap_cuda_loop &loop, int64_t position) {
  offsets<rows> at = {};
  int last = loop.ndim - 1;
#pragma unroll 1
  for (int level = 0; level < last; level++) {
    int64_t digit = take_digit(position, loop.sizes[level]);
#pragma unroll
    for (int row = 0; row < rows; row++) at.of[row] += digit * loop.strides[level][row];
  }
#pragma unroll
  for (int row = 0; row < rows; row++) at.of[row] += position * loop.strides[last][row];
  return at;
}

// Among arrays that are cut into chunks, the last that starts at or before this one.
template <class Member>
NEAP_FUNCTION const Member &owner_of(const Member *members, int count, int64_t chunk) {
  int low = 0, high = count;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (members[middle].first_chunk <= chunk)
      low = middle;
    else
      high = middle;
  }
  return members[low];
}

// The grid is capped, so every kernel strides over its work.
NEAP_FUNCTION int64_t grid_thread() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }
NEAP_FUNCTION int64_t grid_threads() { return (int64_t)gridDim.x * blockDim.x; }

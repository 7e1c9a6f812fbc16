// The compute type T of this copy of the routines, and vectors of it as wide as the instruction set has.
#ifndef NEAP_KERNELS_CPU_VECTOR_H
#define NEAP_KERNELS_CPU_VECTOR_H

#include <string.h>
#include <tgmath.h>

#include "kernels/cpu/routines.h"

#if defined(NEAP_COMPUTE_int64)
typedef int64_t T;
typedef int64_t wide;
typedef int64_t same_size_integer;
#define DTYPE NEAP_INT64
#define ELEMENT_BYTES 8
#define IS_REAL 0
#define WIDE(scalar) ((scalar).integer)
#elif defined(NEAP_COMPUTE_int32)
typedef int32_t T;
typedef int64_t wide;
typedef int32_t same_size_integer;
#define DTYPE NEAP_INT32
#define ELEMENT_BYTES 4
#define IS_REAL 0
#define WIDE(scalar) ((scalar).integer)
#elif defined(NEAP_COMPUTE_int16)
typedef int16_t T;
typedef int64_t wide;
typedef int16_t same_size_integer;
#define DTYPE NEAP_INT16
#define ELEMENT_BYTES 2
#define IS_REAL 0
#define WIDE(scalar) ((scalar).integer)
#elif defined(NEAP_COMPUTE_uint8)
typedef uint8_t T;
typedef int64_t wide;
typedef int8_t same_size_integer;
#define DTYPE NEAP_UINT8
#define ELEMENT_BYTES 1
#define IS_REAL 0
#define WIDE(scalar) ((scalar).integer)
#elif defined(NEAP_COMPUTE_float64)
typedef double T;
typedef double wide;
typedef int64_t same_size_integer;
#define DTYPE NEAP_FLOAT64
#define ELEMENT_BYTES 8
#define IS_REAL 1
#define WIDE(scalar) ((scalar).real)
#else
typedef float T;
typedef double wide;
typedef int32_t same_size_integer;
#define DTYPE NEAP_FLOAT32
#define ELEMENT_BYTES 4
#define IS_REAL 1
#define WIDE(scalar) ((scalar).real)
#endif
#define IS_FLOAT32 (IS_REAL && ELEMENT_BYTES == 4)
#define IS_SMALL_INTEGER (!IS_REAL && ELEMENT_BYTES < 8)

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES ((int64_t)(VECTOR_BYTES / ELEMENT_BYTES))

#define SIMD _Pragma("omp simd")
#ifdef NEAP_SANITIZED // instrumenting every unrolled copy would take minutes
#define INLINE static __attribute__((unused))
#define UNROLLED
#define ON_REGISTERS __attribute__((no_sanitize("address", "undefined")))
#else
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 16")
#define ON_REGISTERS // for a function that touches only its caller's local arrays
#endif

typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(ELEMENT_BYTES), may_alias));
typedef same_size_integer integer_vector __attribute__((vector_size(VECTOR_BYTES)));

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE vector load_vector(const T *from) { return *(const vector *)from; }
INLINE void store_vector(T *to, vector value) { *(vector *)to = value; }
// Subtracting zero keeps the sign of a zero, which adding would not.
INLINE vector splat(T value) { return value - (vector){0}; }
INLINE vector keep_where(integer_vector mask, vector value) { return (vector)(mask & (integer_vector)value); }
INLINE integer_vector choose(integer_vector mask, integer_vector yes, integer_vector no) {
  return (mask & yes) | (~mask & no);
}

// The address may lie past the array.
INLINE void prefetch(const T *from, int64_t offset) {
  enum { SECOND_LEVEL = 2 };
  __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)offset * sizeof(T)), 0, SECOND_LEVEL);
}

// Likewise into the first level.
INLINE void prefetch_bytes(const void *from, int64_t offset) {
  __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)offset));
}

enum { CACHE_LINE = 64, STREAM_AHEAD = 8 * CACHE_LINE }; // bytes

INLINE T sum_lanes(vector sum) {
  typedef T side __attribute__((vector_size(16)));
  union {
    vector whole;
    side sides[VECTOR_BYTES / 16];
  } parts = {sum};
  side rest = parts.sides[0];
#if VECTOR_BYTES == 64
  rest = (rest + parts.sides[2]) + (parts.sides[1] + parts.sides[3]);
#elif VECTOR_BYTES == 32
  rest += parts.sides[1];
#endif
#if ELEMENT_BYTES == 4
  rest += (side){rest[2], rest[3], rest[2], rest[3]};
#endif
  return (T)(rest[0] + rest[1]);
}

// The first `count` lanes, from 1 to all; the others load as zeros.
#if defined(__AVX512F__)
#include <immintrin.h>
INLINE __mmask16 word_mask(int64_t count) { return (__mmask16)((1U << (count * (ELEMENT_BYTES / 4))) - 1); }
INLINE vector load_lanes(const T *from, int64_t count) {
  if (__builtin_constant_p(count) && count == LANES) return load_vector(from);
  return (vector)_mm512_maskz_loadu_ps(word_mask(count), from);
}
INLINE void store_lanes(T *to, vector value, int64_t count) {
  _mm512_mask_storeu_ps(to, word_mask(count), (__m512)value);
}
#elif defined(__AVX2__)
#include <immintrin.h>
INLINE vector load_lanes(const T *from, int64_t count) {
  if (count == LANES) return load_vector(from);
  __m256i words = _mm256_set1_epi32((int)count * (ELEMENT_BYTES / 4));
  return (vector)_mm256_maskload_ps((const float *)from,
                                    _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}
// In pieces, since AMD's masked store takes dozens of steps.
INLINE void store_lanes(T *to, vector value, int64_t count) {
  if (count == LANES) {
    store_vector(to, value);
    return;
  }
  int64_t bytes = count * ELEMENT_BYTES;
  __m128i rest = _mm256_castsi256_si128((__m256i)value);
  if (bytes & 16) {
    memcpy(to, &rest, 16);
    rest = _mm256_extracti128_si256((__m256i)value, 1);
  }
  if (bytes & 8) {
    memcpy((char *)to + (bytes & 16), &rest, 8);
    rest = _mm_unpackhi_epi64(rest, rest);
  }
  if (bytes & 4) memcpy((char *)to + (bytes & 24), &rest, 4);
}
#else
INLINE vector load_lanes(const T *from, int64_t count) {
  if (count == LANES) return load_vector(from);
  vector value = {0};
  memcpy(&value, from, (size_t)count * sizeof(T));
  return value;
}
INLINE void store_lanes(T *to, vector value, int64_t count) {
  if (count == LANES)
    store_vector(to, value);
  else
    memcpy(to, &value, (size_t)count * sizeof(T));
}
#endif

// glibc declares libmvec's vector functions only under -ffast-math, which would break NaN and infinity.
// Its log10 is left out, since it is inexact at powers of ten.
#if defined(NEAP_WITH_LIBMVEC) && !defined(__clang__)
#define HAS_VECTOR_FORM(name)                                                                                \
  __attribute__((simd("notinbranch"))) __typeof__(name)(name);                                               \
  __attribute__((simd("notinbranch"))) __typeof__(name##f)(name##f);
// clang-format off
HAS_VECTOR_FORM(exp) HAS_VECTOR_FORM(exp2) HAS_VECTOR_FORM(expm1) HAS_VECTOR_FORM(pow)
HAS_VECTOR_FORM(log) HAS_VECTOR_FORM(log2) HAS_VECTOR_FORM(log1p)
HAS_VECTOR_FORM(sin) HAS_VECTOR_FORM(cos) HAS_VECTOR_FORM(tan) HAS_VECTOR_FORM(hypot)
HAS_VECTOR_FORM(asin) HAS_VECTOR_FORM(acos) HAS_VECTOR_FORM(atan) HAS_VECTOR_FORM(atan2)
HAS_VECTOR_FORM(sinh) HAS_VECTOR_FORM(cosh) HAS_VECTOR_FORM(tanh) HAS_VECTOR_FORM(erf)
HAS_VECTOR_FORM(asinh) HAS_VECTOR_FORM(acosh) HAS_VECTOR_FORM(atanh) HAS_VECTOR_FORM(erfc)
// clang-format on
#endif

#endif

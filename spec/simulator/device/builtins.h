// What NVRTC gives every program, for the host's C++ compiler. It includes no system header, to compile
// quickly.
#include "thread.h"

extern "C" __attribute__((visibility("default"))) simulated_kernel simulated;
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __host__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static // blocks run one after another, and the simulator spoils the statics between them
#define threadIdx simulated.thread
#define blockIdx simulated.block
#define blockDim simulated.block_size
#define gridDim simulated.grid_size
#define memcpy __builtin_memcpy

#define UNARY(name)                                                                                          \
  static inline float name(float a) { return __builtin_##name##f(a); }                                       \
  static inline float name##f(float a) { return __builtin_##name##f(a); }                                    \
  static inline double name(double a) { return __builtin_##name(a); }
#define BINARY(name)                                                                                         \
  static inline float name(float a, float b) { return __builtin_##name##f(a, b); }                           \
  static inline float name##f(float a, float b) { return __builtin_##name##f(a, b); }                        \
  static inline double name(double a, double b) { return __builtin_##name(a, b); }
// clang-format off
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(lgamma)
UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt)
UNARY(logb) UNARY(tan) UNARY(tanh) UNARY(tgamma) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot) BINARY(nextafter)
BINARY(pow)
#undef UNARY
#undef BINARY
#define fma __builtin_fma
#define fmaf __builtin_fmaf
    // clang-format on

    static inline float __uint_as_float(unsigned bits) {
  return __builtin_bit_cast(float, bits);
}
static inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
static inline float __fmul_rn(float a, float b) { return a * b; }
static inline float rsqrtf(float a) { return 1 / sqrt(a); }
static inline double rsqrt(double a) { return 1 / sqrt(a); }
static inline double __dmul_rn(double a, double b) { return a * b; }
static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned long long)((unsigned __int128)a * b >> 64);
}

static inline unsigned atomicCAS(unsigned *address, unsigned expected, unsigned value) {
  return __sync_val_compare_and_swap(address, expected, value);
}

// Threads switch only at barriers and shuffles.
template <class Value, class Amount> static inline Value atomicAdd(Value *address, Amount amount) {
  Value old = *address;
  *address = old + (Value)amount;
  return old;
}

// The stand-in for NVRTC turns an `extern __shared__` array into a pointer that is set from this.
struct simulated_dynamic_shared {
  template <class Element> operator Element *() const { return (Element *)simulated.dynamic_shared; }
};

static inline void __syncthreads() { simulated.barrier(); }

template <class Value> static inline Value __shfl_sync(unsigned mask, Value value, int source_lane) {
  static_assert(sizeof value <= 8, "a shuffle moves one scalar");
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = simulated.shuffle(mask, bits, source_lane & 31);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Value> static inline Value __shfl_xor_sync(unsigned mask, Value value, int bits) {
  return __shfl_sync(mask, value, (int)threadIdx.x ^ bits);
}

template <class Value> static inline Value __shfl_up_sync(unsigned mask, Value value, unsigned distance) {
  return __shfl_sync(mask, value, (int)(threadIdx.x % 32 < distance ? threadIdx.x : threadIdx.x - distance));
}

template <class Value> static inline Value __shfl_down_sync(unsigned mask, Value value, unsigned distance) {
  return __shfl_sync(mask, value,
                     (int)(threadIdx.x % 32 + distance > 31 ? threadIdx.x : threadIdx.x + distance));
}

template <class Argument> Argument argument_of(void (*)(Argument));

// Follows the program's text. A program has one kernel, which takes one struct.
#define EXPORT_KERNEL(kernel, most_threads)                                                                  \
  typedef decltype(argument_of(kernel)) simulated_argument;                                                  \
  static void simulated_run(const void *argument) { kernel(*(const simulated_argument *)argument); }         \
  simulated_kernel simulated = {simulated_run, sizeof(simulated_argument), __bss_start, _end, most_threads};

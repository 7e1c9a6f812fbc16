// What comes before a script's own source, in place of prelude.h, whose short names it might want for itself.
// The script's kernel becomes a device function, which script.cu calls. NEAP_THREADS bounds the block.
#include "kernels/cuda/basics.h"

namespace neap {
#include "kernels/cuda/arguments.h"
#include "kernels/cuda/ptx.h"
} // namespace neap

// These two compute in float, and round when they are assigned.
struct float16 {
  uint16_t bits;
  float16() = default;
  __device__ float16(float value) : bits(neap::float_to_float16(value)) {}
  __device__ operator float() const { return neap::float16_to_float(bits); }
};

struct bfloat16 {
  uint16_t bits;
  bfloat16() = default;
  __device__ bfloat16(float value) : bits(float_to_bfloat16(value)) {}
  __device__ operator float() const { return __uint_as_float((uint32_t)bits << 16); }
};

#define NEAP_ASSIGNMENT(Half, operation)                                                                     \
  NEAP_FUNCTION Half &operator operation##=(Half &target, float value) {                                     \
    return target = (float)target operation value;                                                           \
  }
#define NEAP_ASSIGNMENTS(Half)                                                                               \
  NEAP_ASSIGNMENT(Half, +) NEAP_ASSIGNMENT(Half, -) NEAP_ASSIGNMENT(Half, *) NEAP_ASSIGNMENT(Half, /)
NEAP_ASSIGNMENTS(float16)
NEAP_ASSIGNMENTS(bfloat16)

namespace neap {
// How a parameter's type is told to the host, and how it takes its value.
template <class Type> struct parameter {
  static constexpr int code = NEAP_CUDA_PARAMETER(NEAP_CUDA_BY_VALUE, NEAP_CUDA_OTHER, 0);
  NEAP_FUNCTION Type take(neap_cuda_script_value) { return Type(); }
};

template <class Type> struct parameter<Type *> {
  static constexpr int code = NEAP_CUDA_PARAMETER(NEAP_CUDA_TO_WRITE, 0, 0) | (parameter<Type>::code & 255);
  NEAP_FUNCTION Type *take(neap_cuda_script_value value) { return (Type *)value.address; }
};

template <class Type> struct parameter<const Type *> {
  static constexpr int code = NEAP_CUDA_PARAMETER(NEAP_CUDA_TO_READ, 0, 0) | (parameter<Type>::code & 255);
  NEAP_FUNCTION const Type *take(neap_cuda_script_value value) { return (const Type *)value.address; }
};

template <class Type> struct parameter<volatile Type> : parameter<Type> {};

#define NEAP_NUMBER(Type, family, member)                                                                    \
  template <> struct parameter<Type> {                                                                       \
    static constexpr int code = NEAP_CUDA_PARAMETER(NEAP_CUDA_BY_VALUE, NEAP_CUDA_##family, sizeof(Type));   \
    NEAP_FUNCTION Type take(neap_cuda_script_value value) { return (Type)value.member; }                     \
  };
#define NEAP_INTEGERS(Type)                                                                                  \
  NEAP_NUMBER(signed Type, SIGNED, integer) NEAP_NUMBER(unsigned Type, UNSIGNED, integer)
// clang-format off
NEAP_INTEGERS(char) NEAP_INTEGERS(short) NEAP_INTEGERS(int) NEAP_INTEGERS(long) NEAP_INTEGERS(long long)
NEAP_NUMBER(bool, BOOL, integer) NEAP_NUMBER(char, SIGNED, integer)
NEAP_NUMBER(float16, FLOAT, real) NEAP_NUMBER(bfloat16, BFLOAT, real)
NEAP_NUMBER(float, FLOAT, real) NEAP_NUMBER(double, FLOAT, real)
    // clang-format on

    template <int... all>
    struct neap_codes {};
template <class... Types> neap_codes<parameter<Types>::code...> codes_of(void (*)(Types...));

// The host reads the codes in the image, from this kernel's mangled name.
template <class Codes> __global__ void announce() {}

template <class Kernel, Kernel kernel, class Rest> struct caller;
template <class Kernel, Kernel kernel> struct caller<Kernel, kernel, void (*)()> {
  template <class... Taken> NEAP_FUNCTION void call(const neap_cuda_script_value *, Taken... taken) {
    kernel(taken...);
  }
};
template <class Kernel, Kernel kernel, class Next, class... Rest>
struct caller<Kernel, kernel, void (*)(Next, Rest...)> {
  template <class... Taken> NEAP_FUNCTION void call(const neap_cuda_script_value *next, Taken... taken) {
    caller<Kernel, kernel, void (*)(Rest...)>::call(next + 1, taken..., parameter<Next>::take(*next));
  }
};

NEAP_FUNCTION void run_script(const neap_cuda_script_value *values);
} // namespace neap

extern "C" __global__ void __launch_bounds__(NEAP_THREADS)
    KERNEL_NAME(const neap::neap_cuda_script_arguments p) {
  neap::run_script(p.values);
}

#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ __device__ __forceinline__
#define __launch_bounds__(...)
#define __grid_constant__

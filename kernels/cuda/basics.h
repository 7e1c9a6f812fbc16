// What standard headers would give, for neap's programs and for scripts' own.
#define NEAP_DEVICE_CODE
#define NEAP_FUNCTION static __device__ __forceinline__
#define INFINITY __uint_as_float(0x7f800000U)
#define INT64_MAX 0x7fffffffffffffffLL
#define INT64_MIN (-INT64_MAX - 1)

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

NEAP_FUNCTION uint16_t float_to_bfloat16(float value) {
  uint32_t bits = __float_as_uint(value);
  return (uint16_t)(value != value ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

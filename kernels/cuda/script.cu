// What comes after a script's source, whose kernel is NEAP_SCRIPT_KERNEL; see script_prelude.h.
typedef decltype(&NEAP_SCRIPT_KERNEL) neap_script_kernel;
constexpr neap_script_kernel neap_script_function = &NEAP_SCRIPT_KERNEL;

// The attribute is what __global__ stood for.
template __attribute__((global)) void neap::announce<decltype(neap::codes_of(neap_script_kernel()))>();

__device__ __forceinline__ void neap::run_script(const neap_cuda_script_value *values) {
  caller<neap_script_kernel, neap_script_function, neap_script_kernel>::call(values);
}

// Calls NEAP_SCRIPT_KERNEL, from a script's source; see script_prelude.h. NEAP_THREADS bounds the block.
#pragma pop_macro("__global__")
#pragma pop_macro("__launch_bounds__")

typedef decltype(&NEAP_SCRIPT_KERNEL) neap_script_kernel;

template __global__ void neap::announce<decltype(neap::codes_of(neap_script_kernel()))>();

extern "C" __global__ void __launch_bounds__(NEAP_THREADS)
    KERNEL_NAME(const neap::neap_cuda_script_arguments neap_given) {
  neap::caller<neap_script_kernel, &NEAP_SCRIPT_KERNEL, neap_script_kernel>::call(neap_given.values);
}

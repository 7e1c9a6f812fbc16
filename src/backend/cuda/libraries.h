// NVIDIA's libraries, each loaded on first use and kept for the life of the process. They are sought in the
// folders of NEAP_CUDA_PATH, then on the loader's path, then in the toolkit.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn_graph.h>
#include <cufft.h>
#include <cusolverDn.h>
#include <nvrtc.h>

#include "core/library.h"

// Its newer version does the same, and drivers before 12.8 lack it.
#undef cuEventElapsedTime
CUresult CUDAAPI cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd);

// These came with CUDA 12.6.2. They load apart from the rest of cuSOLVER, so that only eig needs so new a
// one.
#if CUSOLVER_VERSION < 11701
cusolverStatus_t cusolverDnXgeev_bufferSize(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                            cusolverEigMode_t, int64_t, cudaDataType, const void *, int64_t,
                                            cudaDataType, const void *, cudaDataType, const void *, int64_t,
                                            cudaDataType, const void *, int64_t, cudaDataType, size_t *,
                                            size_t *);
cusolverStatus_t cusolverDnXgeev(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t, cusolverEigMode_t,
                                 int64_t, cudaDataType, void *, int64_t, cudaDataType, void *, cudaDataType,
                                 void *, int64_t, cudaDataType, void *, int64_t, cudaDataType, void *, size_t,
                                 void *, size_t, int *);
#endif

// To use another function, add it to its list. The headers' macros turn a name into its versioned symbol,
// for the member and for the lookup alike. cuBLAS links cuBLASLt, so one lookup covers both.
// clang-format off
#define NEAP_DRIVER_FUNCTIONS(X)                                                                             \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet)                     \
  X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain)                 \
  X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuStreamCreate) X(cuStreamDestroy)   \
  X(cuStreamSynchronize) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize)           \
  X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync)    \
  X(cuMemsetD8Async) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)          \
  X(cuEventQuery) X(cuStreamWaitEvent) X(cuEventElapsedTime) X(cuMemGetInfo) X(cuCtxSynchronize)             \
  X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate) X(cuMemRelease) \
  X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphCreate) \
  X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphAddChildGraphNode) X(cuGraphInstantiate)                \
  X(cuGraphExecKernelNodeSetParams) X(cuGraphExecChildGraphNodeSetParams) X(cuGraphLaunch)                   \
  X(cuGraphExecDestroy) X(cuFuncGetAttribute) X(cuFuncSetAttribute)
#define NEAP_NVRTC_FUNCTIONS(X)                                                                              \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)                      \
  X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
#define NEAP_CUBLAS_FUNCTIONS(X)                                                                             \
  X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetMathMode) X(cublasGetProperty)              \
  X(cublasGetStatusString) X(cublasGemmStridedBatchedEx_64) X(cublasStrsm) X(cublasDtrsm)                    \
  X(cublasLtMatmul) X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulDescCreate)                            \
  X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutCreate)               \
  X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)        \
  X(cublasLtMatmulPreferenceSetAttribute) X(cublasSetWorkspace)
#define NEAP_CUSOLVER_ROUTINE(X, name)                                                                       \
  X(cusolverDnS##name) X(cusolverDnD##name) X(cusolverDnS##name##_bufferSize)                                \
  X(cusolverDnD##name##_bufferSize)
#define NEAP_CUSOLVER_FUNCTIONS(X)                                                                           \
  X(cusolverDnCreate) X(cusolverDnDestroy) X(cusolverDnSetStream) X(cusolverGetProperty)                     \
  NEAP_CUSOLVER_ROUTINE(X, gesvd) NEAP_CUSOLVER_ROUTINE(X, geqrf) NEAP_CUSOLVER_ROUTINE(X, orgqr)            \
  NEAP_CUSOLVER_ROUTINE(X, syevd) NEAP_CUSOLVER_ROUTINE(X, potrf) NEAP_CUSOLVER_ROUTINE(X, getrf)            \
  X(cusolverDnSgetrs) X(cusolverDnDgetrs)
#define NEAP_CUSOLVER_GEEV_FUNCTIONS(X)                                                                      \
  X(cusolverDnCreateParams) X(cusolverDnDestroyParams) X(cusolverDnXgeev) X(cusolverDnXgeev_bufferSize)
#define NEAP_CUFFT_FUNCTIONS(X)                                                                              \
  X(cufftCreate) X(cufftDestroy) X(cufftSetAutoAllocation) X(cufftMakePlanMany64) X(cufftSetStream)          \
  X(cufftSetWorkArea) X(cufftGetProperty) X(cufftExecC2C) X(cufftExecR2C) X(cufftExecC2R) X(cufftExecZ2Z)    \
  X(cufftExecD2Z) X(cufftExecZ2D)
#define NEAP_CUDNN_FUNCTIONS(X)                                                                              \
  X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetVersion) X(cudnnGetErrorString)                 \
  X(cudnnGetLastErrorString) X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor)                \
  X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
// clang-format on

typedef struct neap_driver {
  NEAP_DRIVER_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_driver;
typedef struct neap_nvrtc {
  NEAP_NVRTC_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_nvrtc;
typedef struct neap_cublas {
  NEAP_CUBLAS_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_cublas;
typedef struct neap_cudnn {
  NEAP_CUDNN_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_cudnn;
typedef struct neap_cusolver {
  NEAP_CUSOLVER_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_cusolver;
typedef struct neap_cusolver_geev {
  NEAP_CUSOLVER_GEEV_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_cusolver_geev;
typedef struct neap_cufft {
  NEAP_CUFFT_FUNCTIONS(NEAP_FUNCTION_POINTER)
} neap_cufft;

typedef struct neap_cuda_library {
  neap_library base; // its `file` is only the stem: "cublas"
  int major;         // of the file's name; 0 or less counts from the toolkit's
} neap_cuda_library;

void *neap_open_cuda_library(neap_context *context, const neap_library *base);
void neap_fail_for_cuda_symbol(neap_context *context, const neap_library *base, const char *symbol);

#define NEAP_CUDA_LIBRARY(title, stem, major, list, addresses, preparation)                                  \
  {                                                                                                          \
    {title,                                                                                                  \
     stem,                                                                                                   \
     NEAP_SYMBOLS(list),                                                                                     \
     addresses,                                                                                              \
     neap_open_cuda_library,                                                                                 \
     neap_fail_for_cuda_symbol,                                                                              \
     .prepare = (preparation)},                                                                              \
        major                                                                                                \
  }

const neap_driver *neap_load_driver(neap_context *context);
const neap_nvrtc *neap_load_nvrtc(neap_context *context);
const neap_cublas *neap_load_cublas(neap_context *context);
const neap_cudnn *neap_load_cudnn(neap_context *context);
const neap_cusolver *neap_load_cusolver(neap_context *context);
const neap_cusolver_geev *neap_load_cusolver_geev(neap_context *context);
const neap_cufft *neap_load_cufft(neap_context *context);

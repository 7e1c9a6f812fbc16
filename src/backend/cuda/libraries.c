#include "backend/cuda/libraries.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The functions in use are the same in these releases of the toolkit.
enum { OLDEST_TOOLKIT = 12, NEWEST_TOOLKIT = 13, OPEN_MODE = RTLD_NOW | RTLD_LOCAL };
enum { OLDEST_ARCHITECTURE_OF_NEWEST = 75 };

typedef struct search {
  char file[64];
  char refusal[PATH_MAX + 256]; // why the first file that exists did not load
} search;

static void preload_builtins(neap_library *base, void *handle);
static void watch_forks(neap_library *base, void *handle);

static neap_driver driver;
static neap_nvrtc nvrtc;
static neap_cublas cublas;
static neap_cudnn cudnn;
static neap_cusolver cusolver;
static neap_cusolver_geev cusolver_geev;
static neap_cufft cufft;
static neap_cuda_library driver_library =
    NEAP_CUDA_LIBRARY("NVIDIA's driver", "cuda", 1, NEAP_DRIVER_FUNCTIONS, &driver, watch_forks);
static neap_cuda_library nvrtc_library =
    NEAP_CUDA_LIBRARY("NVRTC", "nvrtc", 0, NEAP_NVRTC_FUNCTIONS, &nvrtc, preload_builtins);
static neap_cuda_library cublas_library =
    NEAP_CUDA_LIBRARY("cuBLAS", "cublas", 0, NEAP_CUBLAS_FUNCTIONS, &cublas, NULL);
static neap_cuda_library cudnn_library =
    NEAP_CUDA_LIBRARY("cuDNN", "cudnn", 9, NEAP_CUDNN_FUNCTIONS, &cudnn, NULL);
static neap_cuda_library cusolver_library =
    NEAP_CUDA_LIBRARY("cuSOLVER", "cusolver", -1, NEAP_CUSOLVER_FUNCTIONS, &cusolver, NULL);
static neap_cuda_library cusolver_geev_library =
    NEAP_CUDA_LIBRARY("cuSOLVER", "cusolver", -1, NEAP_CUSOLVER_GEEV_FUNCTIONS, &cusolver_geev, NULL);
static neap_cuda_library cufft_library =
    NEAP_CUDA_LIBRARY("cuFFT", "cufft", -1, NEAP_CUFFT_FUNCTIONS, &cufft, NULL);

static void *open_in(search *wanted, const char *folder, const char *subfolder) {
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s%s/%s", folder, subfolder, wanted->file);
  if (length >= (int)sizeof path || access(path, F_OK) != 0) return NULL;
  void *handle = dlopen(path, OPEN_MODE);
  if (!handle && !wanted->refusal[0]) snprintf(wanted->refusal, sizeof wanted->refusal, "%s", dlerror());
  return handle;
}

// Python's packages keep each library in site-packages/nvidia/NAME/lib, so naming `nvidia` is enough.
static void *open_in_or_below(search *wanted, const char *folder) {
  void *handle = open_in(wanted, folder, "");
  DIR *listing = handle ? NULL : opendir(folder);
  if (!listing) return handle;
  for (const struct dirent *entry; !handle && (entry = readdir(listing));) {
    char subfolder[sizeof entry->d_name + 8];
    snprintf(subfolder, sizeof subfolder, "/%s/lib", entry->d_name);
    if (entry->d_name[0] != '.') handle = open_in(wanted, folder, subfolder);
  }
  closedir(listing);
  return handle;
}

static void *open_in_named_folders(search *wanted) {
  void *handle = NULL;
  for (const char *rest = secure_getenv("NEAP_CUDA_PATH"); rest && *rest && !handle; rest += *rest == ':') {
    char folder[PATH_MAX];
    size_t length = strcspn(rest, ":");
    if (length > 0 && length < sizeof folder) {
      snprintf(folder, sizeof folder, "%.*s", (int)length, rest);
      handle = open_in_or_below(wanted, folder);
    }
    rest += length;
  }
  return handle;
}

static void *open_in_usual_places(search *wanted) {
  void *handle = dlopen(wanted->file, OPEN_MODE);
  const char *toolkits[] = {secure_getenv("CUDA_HOME"), NEAP_CUDA_TOOLKIT, "/usr/local/cuda"};
  for (size_t i = 0; i < sizeof toolkits / sizeof *toolkits && !handle; i++)
    if (toolkits[i]) handle = open_in(wanted, toolkits[i], "/lib64");
  return handle;
}

static bool has_gpu_that_was_dropped(void) {
  int count = 0, major = 0, minor = 0;
  driver.cuDeviceGetCount(&count);
  for (int index = 0; index < count; index++) {
    CUdevice gpu;
    if (!driver.cuDeviceGet(&gpu, index) &&
        !driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu) &&
        !driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu) &&
        10 * major + minor < OLDEST_ARCHITECTURE_OF_NEWEST)
      return true;
  }
  return false;
}

// A driver cannot run what a newer major release of the toolkit makes.
static int newest_usable_toolkit(void) {
  int version = 0;
  if (!driver_library.base.is_loaded || driver.cuDriverGetVersion(&version) != CUDA_SUCCESS)
    return NEWEST_TOOLKIT;
  return version / 1000 > OLDEST_TOOLKIT ? NEWEST_TOOLKIT : OLDEST_TOOLKIT;
}

void *neap_open_cuda_library(neap_context *context, const neap_library *base) {
  const neap_cuda_library *needed = (const neap_cuda_library *)base;
  void *(*const places[])(search *) = {open_in_named_folders, open_in_usual_places};
  int newest = needed->major > 0 ? needed->major : newest_usable_toolkit() + needed->major;
  int oldest = needed->major > 0 ? needed->major : OLDEST_TOOLKIT + needed->major;
  search wanted = {.refusal = ""};
  bool prefers_oldest = needed->major <= 0 && driver_library.base.is_loaded && has_gpu_that_was_dropped();
  for (int place = 0; place < 2; place++) {
    for (int step = 0; step <= newest - oldest; step++) {
      int major = prefers_oldest ? oldest + step : newest - step;
      snprintf(wanted.file, sizeof wanted.file, "lib%s.so.%d", base->file, major);
      void *handle = places[place](&wanted);
      if (handle) return handle;
      if (wanted.refusal[0])
        return neap_fail(context, "CUDA is not available: %s did not load (%s)", base->title, wanted.refusal);
    }
  }
  return neap_fail(context,
                   "CUDA is not available: %s (lib%s.so.%d) is not in the folders of NEAP_CUDA_PATH, on the "
                   "loader's path or in the CUDA toolkit",
                   base->title, base->file, newest);
}

void neap_fail_for_cuda_symbol(neap_context *context, const neap_library *base, const char *symbol) {
  neap_fail(context, "CUDA is not available: %s is too old (it lacks %s)", base->title, symbol);
}

// NVRTC opens its built-ins by name, and does not look in its own folder. Loaded first, they are found.
static void preload_builtins(neap_library *base, void *handle) {
  (void)base;
  char folder[PATH_MAX];
  int major = 0, minor = 0;
  search wanted = {.refusal = ""};
  nvrtc.nvrtcVersion(&major, &minor);
  snprintf(wanted.file, sizeof wanted.file, "libnvrtc-builtins.so.%d.%d", major, minor);
  if (dlinfo(handle, RTLD_DI_ORIGIN, folder) == 0) open_in(&wanted, folder, "");
}

static CUresult refuse(void) { return CUDA_ERROR_NOT_INITIALIZED; }

static CUresult explain_refusal(CUresult result, const char **text) {
  (void)result;
  *text = "CUDA cannot be used in a child of fork, since its parent had used it; fork first, or exec";
  return CUDA_SUCCESS;
}

// The driver's state is the parent's, so a child reaches none of its functions. All of them return a
// CUresult, and the other libraries are called only once the driver has entered a context.
static void cut_off_driver(void) {
  CUresult (*const refusal)(void) = refuse;
  for (size_t i = 0; driver_library.base.symbols[i]; i++)
    memcpy((char *)&driver + i * sizeof refusal, &refusal, sizeof refusal);
  driver.cuGetErrorString = explain_refusal;
}

static void watch_forks(neap_library *base, void *handle) {
  (void)base, (void)handle;
  pthread_atfork(NULL, NULL, cut_off_driver);
}

const neap_driver *neap_load_driver(neap_context *context) {
  return neap_load_library(context, &driver_library.base);
}
const neap_nvrtc *neap_load_nvrtc(neap_context *context) {
  return neap_load_library(context, &nvrtc_library.base);
}
const neap_cublas *neap_load_cublas(neap_context *context) {
  return neap_load_library(context, &cublas_library.base);
}

// cuDNN opens NVRTC and cuBLASLt by name, and would not find them in the folders of NEAP_CUDA_PATH.
const neap_cudnn *neap_load_cudnn(neap_context *context) {
  return neap_load_nvrtc(context) && neap_load_cublas(context)
             ? neap_load_library(context, &cudnn_library.base)
             : NULL;
}

// cuSOLVER links cuBLAS, which may be in another of those folders.
const neap_cusolver *neap_load_cusolver(neap_context *context) {
  return neap_load_cublas(context) ? neap_load_library(context, &cusolver_library.base) : NULL;
}
const neap_cusolver_geev *neap_load_cusolver_geev(neap_context *context) {
  return neap_load_cusolver(context) ? neap_load_library(context, &cusolver_geev_library.base) : NULL;
}

// cuFFT may compile kernels, and opens NVRTC by name for that.
const neap_cufft *neap_load_cufft(neap_context *context) {
  return neap_load_nvrtc(context) ? neap_load_library(context, &cufft_library.base) : NULL;
}

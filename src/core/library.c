#include "core/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "core/fork.h"

#ifdef __SANITIZE_ADDRESS__
// LeakSanitizer can misread the bounds of a loaded library's thread-local storage, and then crashes at exit.
__attribute__((weak, visibility("default"))) const char *__asan_default_options(void) {
  return "intercept_tls_get_addr=0";
}
#endif

static void *fail_to_load(neap_context *context, const neap_library *library) {
  return neap_fail(context, "this needs %s, which did not load: %s", library->title, dlerror());
}

void *neap_open_library_file(neap_context *context, const neap_library *library) {
  void *handle = dlopen(library->file, RTLD_LAZY | RTLD_LOCAL);
  return handle ? handle : fail_to_load(context, library);
}

static bool bind(neap_context *context, neap_library *library) {
  void *handle = (library->open ? library->open : neap_open_library_file)(context, library);
  if (!handle) return false;
  for (size_t i = 0; library->symbols[i]; i++) {
    void *address = dlsym(handle, library->symbols[i]);
    if (!address) {
      if (library->fail_for_symbol)
        library->fail_for_symbol(context, library, library->symbols[i]);
      else
        fail_to_load(context, library);
      dlclose(handle);
      return false;
    }
    memcpy((char *)library->addresses + i * sizeof address, &address, sizeof address);
  }
  if (library->prepare) library->prepare(library, handle);
  return true;
}

const void *neap_load_library(neap_context *context, neap_library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (library->is_loaded) return library->addresses;
  neap_hold_forks();
  pthread_mutex_lock(&lock);
  if (!library->is_loaded && bind(context, library)) {
    neap_wait_first_in_forks();
    library->is_loaded = true;
  }
  pthread_mutex_unlock(&lock);
  neap_allow_forks();
  return library->is_loaded ? library->addresses : NULL;
}

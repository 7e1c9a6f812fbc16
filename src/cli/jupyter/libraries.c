#include "libraries.h"

#include <dlfcn.h>
#include <stdio.h>

#define FIND(name) &&(*(void **)&loaded.name = dlsym(library, #name))

struct kernel_libraries loaded;

static bool load_zmq(void) {
  void *library = dlopen(NEAP_ZMQ_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
  return library ZMQ_FUNCTIONS(FIND);
}

static bool load_sodium(void) {
  void *library = dlopen(NEAP_SODIUM_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
  return library SODIUM_FUNCTIONS(FIND);
}

bool load_kernel_libraries(void) {
  bool are_found = load_zmq() && load_sodium();
  if (are_found && loaded.sodium_init() >= 0) return true;
  fprintf(stderr, "neap: the kernel needs ZeroMQ and libsodium, which did not load: %s\n",
          are_found ? "sodium_init failed" : dlerror());
  return false;
}

#define _GNU_SOURCE
#include "lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void (*prejit_lapack[PREJIT_LAPACK_ROUTINES][4])(void);

static bool find_with_prefix(void* library, const char* prefix) {
  static const char* const names[] = {"syevd", "gesdd", "gesvd", "geev", "gees"};
  for (int routine = 0; routine < PREJIT_LAPACK_ROUTINES; routine++) {
    for (int type = 0; type < 4; type++) {
      char name[32];
      snprintf(name, sizeof name, "%s%c%s_", prefix, "sdcz"[type],
               routine == PREJIT_SYEVD && type >= 2 ? "heevd" : names[routine]);
      void* address = dlsym(library, name);
      if (!address) return false;
      memcpy(&prejit_lapack[routine][type], &address, sizeof address);
    }
  }
  return true;
}

static bool find_in(void* library) {
  return find_with_prefix(library, "scipy_") || find_with_prefix(library, "");
}

static bool load(const char* name) {
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) return false;
  if (find_in(library)) return true;
  dlclose(library);
  return false;
}

static const char* search(void) {
  const char* chosen = secure_getenv("PREJIT_LAPACK");
  if (chosen && *chosen) {
    if (load(chosen)) return NULL;
    return "PREJIT_LAPACK does not name a LAPACK that can be loaded. Set it to the path of a "
           "shared library such as liblapack.so.3, or unset it.";
  }
  if (find_in(RTLD_DEFAULT) || load("libscipy_openblas.so") || load("liblapack.so.3") ||
      load("libopenblas.so.0")) {
    return NULL;
  }
  return "This library computes eigenvalues or singular values, and found no LAPACK. Install "
         "liblapack.so.3 (Debian's liblapack3), or set PREJIT_LAPACK to the path of one, such as "
         "libscipy_openblas.so in the wheel scipy-openblas32.";
}

const char* prejit_lapack_open(void) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static bool found;
  if (__atomic_load_n(&found, __ATOMIC_ACQUIRE)) return NULL;
  pthread_mutex_lock(&mutex);
  const char* failure = found ? NULL : search();
  if (!failure) __atomic_store_n(&found, true, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&mutex);
  return failure;
}

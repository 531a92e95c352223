/* What the stand-in's libraries share with its driver. `__init__.py` says what the stand-in is. */
#pragma once

#include <cuda.h>

/* Defines a function that takes anything, does nothing and reports success. */
#define SUCCEEDS(name) \
  int name##_(void) __asm__(#name); \
  int name##_(void) { return 0; }

/* Defines a function whose first argument receives a new handle. */
#define CREATES(name) \
  int name##_(void** handle) __asm__(#name); \
  int name##_(void** handle) { \
    *handle = new_handle(); \
    return 0; \
  }

/* The number in an environment variable, or `otherwise`. */
int setting(const char* name, int otherwise);

/* A zeroed block, large enough for any of the stand-in's handles. It is never freed. */
void* new_handle(void);

/* Appends "GPU <tab> kind <tab> detail" to the file that STAND_IN_LOG names. */
void record(int gpu, const char* kind, const char* detail);

/* The GPU of this thread's context. */
int current_gpu(void);

/* Records a launch, or adds it to the graph that the stream is capturing. */
int launch(CUstream stream, const char* name);

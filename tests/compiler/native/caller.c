// Uses library_test.py's library and a second one as a C program would, and checks their manners.
#define _GNU_SOURCE
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#include "other.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { SIDE = 512, STATE = SIDE * SIDE, THREADS = 3 };

static _Atomic long allocations;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);

static void* count_one(void* memory) {
  allocations++;
  return memory;
}

void* malloc(size_t size) { return count_one(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) { return count_one(__libc_calloc(count, size)); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
  return !(*memory = count_one(__libc_memalign(alignment, size)));
}
#endif

// Returns the status of a step on zeros, and checks its results if it ran.
static int step(prejit_session* session, float* state, float x) {
  float square = -1;
  memset(state, 0, STATE * sizeof *state);
  int status = model_call_step(session, &(model_arguments_step){.in_state = state, .in_x = &x},
                               &(model_results_step){.out_0 = state, .out_1 = &square});
  CHECK(status || (state[0] == x && state[STATE - 1] == x && square == x * x));
  return status;
}

static float* new_state(void) { return aligned_alloc(PREJIT_ALIGNMENT, (STATE + 16) * 4); }

// With a NULL session, it opens its own.
static void* keep_stepping(void* shared) {
  prejit_session* session = shared;
  float* state = new_state();
  CHECK(shared || !model_open(2, &session));
  for (int i = 0; i < 20; i++) {
    int status = step(session, state + i % 2, (float)i);
    CHECK(!status || (shared && status == PREJIT_BUSY && strstr(model_error(session), "thread")));
  }
  if (!shared) model_close(session);
  free(state);
  return NULL;
}

static void check_threads(prejit_session* shared) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(!pthread_create(&threads[i], NULL, keep_stepping, shared));
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void check_float_mode(prejit_session* session, float* state) {
  volatile float tiny = 1e-30f, one = 1, three = 3;
  float x = 1e30f, square;  // The square overflows.
  fesetround(FE_DOWNWARD);
  volatile float third = one / three;
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_OVERFLOW);
  CHECK(!model_call_step(session, &(model_arguments_step){state, &x},
                         &(model_results_step){state, &square}));
  CHECK(!fetestexcept(FE_ALL_EXCEPT) && isinf(square));
  CHECK(one / three == third && tiny * 1e-10f > 0);
  fesetenv(FE_DFL_ENV);
}

static void check_fork(prejit_session* session, float* state) {
#ifndef __SANITIZE_THREAD__  // It does not let a child start threads.
  pid_t child = fork();
  if (!child) {
    int failed = step(session, state, 5) || step(session, state, 6);
    model_close(session);
    _exit(failed);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
  CHECK(!step(session, state, 7));
}

static void check_tensors(prejit_session* session) {
  float b[40] = {1}, w[120] = {2}, x[240] = {0, 3}, y[240] = {0};
  prejit_dtype f32 = {PREJIT_FLOAT, 32, 1};
  prejit_tensor result = {.data = y};
  prejit_tensor given[model_argument_count_affine_0] = {
      {.data = b, .ndim = 1, .dtype = f32, .shape = (int64_t[]){40}},
      {.data = w, .ndim = 2, .dtype = f32, .shape = (int64_t[]){3, 40}},
      {.data = x, .ndim = 3, .dtype = f32, .shape = (int64_t[]){2, 3, 40}},
  };
  prejit_tensor* last = &given[PREJIT_POSITION(model_arguments_affine_0, in_x)];
  last->strides = (int64_t[]){1, 2, 6};
  CHECK(!model_bind(session, "affine", given, 1) && !model_bind(session, "affine", given, 2));
  long before = allocations;
  CHECK(!model_result_shapes(session, "affine", last, 1, &result, 1));
  CHECK(!model_call(session, "affine", last, 1, &result, 1) && y[0] == 1 && y[120] == 7);
  CHECK(!model_call_affine_0(session, &(model_arguments_affine_0){.in_x = x},
                             &(model_results_affine_0){y}) &&
        y[0] == 1 && y[120] == 1);
  CHECK(model_call(session, NULL, last, 1, &result, 1) == PREJIT_INVALID_ARGUMENT);
  CHECK(model_call(session, "affine", NULL, 1, &result, 1) == PREJIT_INVALID_ARGUMENT);
  CHECK(model_call(session, "affine", last, 1, NULL, 1) == PREJIT_INVALID_ARGUMENT);
  CHECK(model_call(session, "affine", last, -1, &result, 1) == PREJIT_MISMATCH);
  CHECK(model_bind(session, "affine", given, -1) == PREJIT_MISMATCH);
  CHECK(model_call_step(session, NULL, NULL) == PREJIT_INVALID_ARGUMENT);
  CHECK(model_invoke(session, 99, NULL, NULL) == PREJIT_UNKNOWN_ENTRY);
  CHECK(!model_call(session, "nothing", NULL, 0, NULL, 0));
  CHECK(allocations == before);
}

int main(void) {
  prejit_session *session, *other;
  CHECK(model_open(-1, &session) == PREJIT_INVALID_ARGUMENT && !session);
  CHECK(strstr(model_error(NULL), "threads"));
  CHECK(model_open(0, NULL) == PREJIT_INVALID_ARGUMENT);
  CHECK(model_call(NULL, "step", NULL, 0, NULL, 0) == PREJIT_INVALID_ARGUMENT);
  model_close(NULL);
  CHECK(!model_open(THREADS, &session) && !other_open(0, &other));

  float x = 2, y = 0, *state = new_state();
  long before = allocations;
  CHECK(!other_call_step(other, &(other_arguments_step){&x}, &(other_results_step){&y}) && y == 3);
  CHECK(!step(session, state, 3) && !step(session, state + 1, 4));
  CHECK(allocations == before);
  CHECK(step(other, state, 3) == PREJIT_INVALID_ARGUMENT && strstr(model_error(other), "another"));
  other_close(other);

  check_tensors(session);
  check_float_mode(session, state);
  check_fork(session, state);
  check_threads(NULL);
  check_threads(session);
  model_close(session);
  free(state);
  puts("done");
  return 0;
}

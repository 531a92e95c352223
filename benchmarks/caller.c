// Calls a case's native library from C, and takes the orders of contenders.py but for `misalign`.
//
// It runs in the case's folder. tensors.txt holds the number of arguments and of results, then
// "OFFSET CODE BITS RANK SIZE..." for each argument, then for each result the number of the donated
// argument that it overwrites, or -1.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "model.h"

enum { ALIGNMENT = 64, MOST_RANK = 8, DLPACK_CPU = 1 };

static prejit_session* session;
static prejit_tensor *arguments, *results;
static int argument_count, result_count;

static void require(int condition, const char* failure) {
  if (condition) return;
  fprintf(stderr, "caller: %s\n", failure);
  exit(1);
}

static void check(int status) {
  if (status) require(0, model_error(session));
}

static long read_number(FILE* file) {
  long number;
  require(fscanf(file, "%ld", &number) == 1, "tensors.txt is cut short");
  return number;
}

static size_t bytes(const prejit_tensor* tensor) {
  size_t size = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) size *= tensor->shape[axis];
  return size;
}

static void* allocate(size_t size) {
  void* memory = aligned_alloc(ALIGNMENT, (size / ALIGNMENT + 1) * ALIGNMENT);
  require(memory != NULL, "out of memory");
  return memory;
}

// Reads the arguments into memory, as iree-run-module does, although it could map them.
static char* read_arguments(void) {
  struct stat status;
  FILE* file = fopen("arguments", "rb");
  require(file && fstat(fileno(file), &status) == 0, "cannot open the arguments");
  char* memory = allocate(status.st_size);
  require(fread(memory, status.st_size, 1, file) == 1, "cannot read the arguments");
  fclose(file);
  return memory;
}

static void make_tensors(void) {
  char* memory = read_arguments();
  FILE* file = fopen("tensors.txt", "r");
  require(file != NULL, "cannot open tensors.txt");
  argument_count = read_number(file);
  result_count = read_number(file);
  arguments = calloc(argument_count + result_count, sizeof(prejit_tensor));
  int64_t* shapes = allocate(argument_count * MOST_RANK * sizeof(int64_t));
  require(arguments != NULL, "out of memory");
  results = arguments + argument_count;
  for (prejit_tensor* t = arguments; t < results; t++, shapes += MOST_RANK) {
    t->data = memory + read_number(file);
    t->device.device_type = DLPACK_CPU;
    t->dtype.code = read_number(file);
    t->dtype.bits = read_number(file);
    t->dtype.lanes = 1;
    t->ndim = read_number(file);
    t->shape = shapes;
    require(t->ndim <= MOST_RANK, "an argument has too many dimensions");
    for (int axis = 0; axis < t->ndim; axis++) shapes[axis] = read_number(file);
  }
  check(model_result_shapes(session, "main", arguments, argument_count, results, result_count));
  for (int i = 0; i < result_count; i++) {
    long donated = read_number(file);
    results[i].data = donated < 0 ? allocate(bytes(&results[i])) : arguments[donated].data;
  }
  fclose(file);
}

static void call(void) {
  check(model_call(session, "main", arguments, argument_count, results, result_count));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

// The mean time of a call. Batches double, so that reading the clock does not count.
static double repeat(double seconds) {
  double start = now();
  long count = 0;
  for (long batch = 1; !count || now() - start < seconds; count += batch, batch *= 2) {
    for (long i = 0; i < batch; i++) call();
  }
  return (now() - start) / count;
}

static void save(const char* path) {
  FILE* file = fopen(path, "wb");
  require(file != NULL, "cannot save the results");
  for (int i = 0; i < result_count; i++) fwrite(results[i].data, 1, bytes(&results[i]), file);
  require(fclose(file) == 0, "cannot save the results");
}

static long peak_memory(void) {
  FILE* file = fopen("/proc/self/status", "r");
  require(file != NULL, "cannot open /proc/self/status");
  long kibibytes = 0;
  for (char line[256]; fgets(line, sizeof line, file);) sscanf(line, "VmHWM: %ld", &kibibytes);
  fclose(file);
  return kibibytes << 10;
}

int main(void) {
  check(model_open(0, &session));
  make_tensors();
  call();
  setlinebuf(stdout);
  printf("%ld\n", peak_memory());
  for (char line[4096]; fgets(line, sizeof line, stdin);) {
    line[strcspn(line, "\n")] = '\0';
    double seconds;
    if (strncmp(line, "save ", 5) == 0) save(line + 5);
    printf("%g\n", sscanf(line, "repeat %lf", &seconds) == 1 ? repeat(seconds) : 0);
  }
  model_close(session);
}

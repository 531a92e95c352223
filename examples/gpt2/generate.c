// generate COUNT TOKEN...
// Prints a prompt and the COUNT likeliest tokens after it. library.py builds libgpt2.so.
#include <stdio.h>
#include <stdlib.h>

#include "gpt2.h"

enum { LONGEST_TOKEN = 128, CONTEXT_AXIS = 3 };

static prejit_session* session;

static void fail(const char* why) {
  fprintf(stderr, "\ngenerate: %s\n", why);
  exit(1);
}

static void check(int status) {
  if (status != PREJIT_OK) fail(gpt2_error(session));
}

static int32_t number(const char* text) {
  char* end;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < 0 || value > INT32_MAX) fail("Give whole numbers only.");
  return value;
}

static void print(int32_t token) {
  uint8_t text[LONGEST_TOKEN];
  int32_t length;
  check(gpt2_call_spell(session, &(gpt2_arguments_spell){.in_token = &token},
                        &(gpt2_results_spell){.out_text = text, .out_length = &length}));
  if (!length) fail("That token is not in the vocabulary.");
  fwrite(text, 1, length, stdout);
  fflush(stdout);
}

// Asks the library for the cache's shape. Aligned memory is used in place, and any other is copied.
static prejit_tensor new_cache(void) {
  prejit_tensor cache;
  check(gpt2_result_shapes(session, "start", NULL, 0, &cache, 1));
  size_t size = sizeof(float);
  for (int axis = 0; axis < cache.ndim; axis++) size *= cache.shape[axis];
  if (posix_memalign(&cache.data, PREJIT_ALIGNMENT, size)) fail("Out of memory.");
  check(gpt2_call(session, "start", NULL, 0, &cache, 1));
  return cache;
}

int main(int argc, char** argv) {
  if (argc < 3) fail("Usage: generate COUNT TOKEN...");
  char** prompt = argv + 2;
  int64_t given = argc - 2, total = given + number(argv[1]);

  check(gpt2_open(0, &session));
  prejit_tensor cache = new_cache();
  if (total > cache.shape[CONTEXT_AXIS])
    fail("Ask for fewer tokens, or build with more --context.");

  int32_t position, token, next = 0;
  // The cache is donated and is also the result, so each step updates it in place.
  gpt2_arguments_step in = {.in_cache = cache.data, .in_token = &token, .in_position = &position};
  gpt2_results_step out = {.out_cache = cache.data, .out_token = &next};
  for (position = 0; position < total; position++) {
    token = position < given ? number(prompt[position]) : next;
    print(token);
    check(gpt2_call_step(session, &in, &out));
  }
  putchar('\n');

  free(cache.data);
  gpt2_close(session);
  return 0;
}

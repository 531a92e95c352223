#include "batch.h"

#include <stddef.h>

typedef struct {
  const prejit_batch* batch;
  char* const* buffers;
  char* work;
  int64_t group;  // Items for each task.
  prejit_pool* idle_pool;
} job;

static void run_group(void* context, int64_t index, int thread) {
  const job* j = context;
  const prejit_batch* batch = j->batch;
  prejit_item item = {.batch = batch, .pool = j->idle_pool};
  if (batch->work_size) item.work = j->work + thread * batch->work_size;
  for (int64_t i = index * j->group; i < (index + 1) * j->group && i < batch->count; i++) {
    for (int b = 0; b < batch->buffer_count; b++) {
      item.buffers[b] = batch->steps[b] ? j->buffers[b] + i * batch->steps[b] : NULL;
    }
    batch->routine(&item);
  }
}

void prejit_run_batch(prejit_pool* pool, const prejit_batch* batch, char* const* buffers,
                      char* work) {
  int64_t group = 1 + PREJIT_GRAIN / (batch->cost + 1);
  if (!pool || batch->count <= group) {
    run_group(&(job){batch, buffers, work, batch->count, pool}, 0, 0);
    return;
  }
  prejit_pool_run(pool, (batch->count + group - 1) / group, batch->count * batch->cost, run_group,
                  &(job){batch, buffers, work, group, NULL});
}

#include "run.h"

// The next three are XLA's XLA_CPU_KernelArg, XLA_CPU_WorkGroupId and XLA_CPU_KernelCallFrame.
typedef struct {
  void* data;
  size_t size;  // No kernel reads it: each has its shapes compiled in.
} kernel_buffer;

typedef struct {
  int64_t x, y, z;
} triple;

typedef struct {
  const triple* workgroups;
  const triple* workgroup;
  size_t count;
  const kernel_buffer* buffers;
} kernel_frame;

typedef struct {
  prejit_kernel* kernel;
  kernel_frame frame;
} kernel_call;

static void run_workgroup(void* context, int64_t index, int thread) {
  (void)thread;
  const kernel_call* call = context;
  kernel_frame frame = call->frame;
  int64_t x = frame.workgroups->x, y = frame.workgroups->y;
  frame.workgroup = &(triple){index % x, index / x % y, index / x / y};
  call->kernel(&frame);
}

void prejit_run_kernel(const prejit_run* run, char* const* b, const prejit_launch* launch) {
  static const triple first;
  kernel_buffer buffers[launch->count];
  for (int64_t i = 0; i < launch->count; i++) {
    buffers[i].data = b[launch->places[i].buffer] + launch->places[i].offset;
  }
  triple all = {launch->workgroups[0], launch->workgroups[1], launch->workgroups[2]};
  kernel_call call = {launch->kernel, {&all, &first, launch->count, buffers}};
  int64_t count = all.x * all.y * all.z;
  if (count == 1) {
    call.kernel(&call.frame);
  } else {
    prejit_pool_run(run->pool, count, launch->cost, run_workgroup, &call);
  }
}

void prejit_run_stage(const prejit_run* run, char* const* b, prejit_function* stage, int64_t count,
                      const prejit_place* places) {
  for (int64_t i = 0; i < count; i++) run->operands[i] = b[places[i].buffer] + places[i].offset;
  stage(run, run->operands);
}

// A copy is cut into strips of this many rows, where rows are the last axis but one.
enum { STRIP = 32, BYTES_PER_NANOSECOND = 4 };

typedef struct {
  char* to;
  const char* from;
  int64_t width, strips;
  int outer;  // How many of `axes` come before the rows.
  const prejit_axis* axes;
  prejit_axis rows, columns;
} copy;

// Inlined for each common width. Square tiles keep both sides of a transpose in the cache.
static inline __attribute__((always_inline)) void copy_tiles(char* to, const char* from,
                                                             int64_t width, prejit_axis rows,
                                                             prejit_axis columns) {
  for (int64_t first = 0; first < columns.size; first += STRIP) {
    int64_t end = first + STRIP < columns.size ? first + STRIP : columns.size;
    for (int64_t i = 0; i < rows.size; i++) {
      for (int64_t j = first; j < end; j++) {
        memcpy(to + i * rows.to_stride + j * columns.to_stride,
               from + i * rows.from_stride + j * columns.from_stride, width);
      }
    }
  }
}

static void copy_strip(void* context, int64_t index, int thread) {
  (void)thread;
  const copy* c = context;
  prejit_axis rows = c->rows;
  int64_t first = index % c->strips * STRIP;
  rows.size = rows.size - first < STRIP ? rows.size - first : STRIP;
  char* to = c->to + first * rows.to_stride;
  const char* from = c->from + first * rows.from_stride;
  index /= c->strips;
  for (int i = c->outer - 1; i >= 0; index /= c->axes[i--].size) {
    to += index % c->axes[i].size * c->axes[i].to_stride;
    from += index % c->axes[i].size * c->axes[i].from_stride;
  }
  switch (c->width) {
    case 1:
      copy_tiles(to, from, 1, rows, c->columns);
      break;
    case 2:
      copy_tiles(to, from, 2, rows, c->columns);
      break;
    case 4:
      copy_tiles(to, from, 4, rows, c->columns);
      break;
    case 8:
      copy_tiles(to, from, 8, rows, c->columns);
      break;
    default:
      copy_tiles(to, from, c->width, rows, c->columns);
  }
}

void prejit_copy(prejit_pool* pool, char* to, const char* from, int64_t width, int rank,
                 const prejit_axis* axes) {
  while (rank && axes[rank - 1].to_stride == width && axes[rank - 1].from_stride == width) {
    width *= axes[--rank].size;
  }
  copy c = {.to = to, .from = from, .width = width, .axes = axes};
  c.columns = rank ? axes[--rank] : (prejit_axis){.size = 1};
  c.rows = rank ? axes[--rank] : (prejit_axis){.size = 1};
  c.outer = rank;
  c.strips = (c.rows.size + STRIP - 1) / STRIP;
  int64_t planes = 1;
  for (int i = 0; i < rank; i++) planes *= axes[i].size;
  int64_t bytes = planes * c.rows.size * c.columns.size * width;
  prejit_pool_run(pool, planes * c.strips, bytes / BYTES_PER_NANOSECOND, copy_strip, &c);
}

// Winograd's F(2x2, 3x3), which is part of convolution.c.
//
// The output is cut into squares of 2 x 2. Each square's 4 x 4 patch of input, and each 3 x 3
// filter, is transformed into 16 points. One matrix product for each point then sums over the
// channels, in 16 multiplications where the direct method takes 36, and the square is transformed
// back.
#include <stdatomic.h>

enum { POINTS = 16, GROUP = 64 };  // A task computes a GROUP of the output's channels.

typedef struct {
  // Panels, as `multiply_tile` reads them. The extra line keeps the points in different cache sets.
  scalar filters[POINTS][PREJIT_WINOGRAD_MOST_INPUTS * GROUP + LINE / sizeof(scalar)];
  scalar patches[POINTS * TILE_ROWS * PREJIT_WINOGRAD_MOST_INPUTS];  // [point][square][channel]
  scalar sums[POINTS][TILE_ROWS][GROUP];
} winograd_space;

_Static_assert(sizeof(winograd_space) <= PREJIT_SCRATCH_BYTES, "It is a thread's scratch");

typedef struct {
  prejit_pool* pool;
  const prejit_convolution* shape;
  const scalar *input, *kernel;
  scalar* out;
  int64_t down, across, squares, squares_per_task;
  atomic_bool needs_direct;
} winograd;

typedef struct {
  int64_t image, y, x;  // Of its first element in the output.
} square;

// Returns whether any weight is 0.
static bool transform_filters(const winograd* w, range columns, winograd_space* space) {
  int32_t __attribute__((vector_size(VECTOR_BYTES))) is_zero = {0};
  const int64_t inputs = w->shape->inputs, outputs = w->shape->outputs;
  ROLLED for (int64_t k = 0; k < inputs; k++) {
    ROLLED for (int64_t j = 0; j < columns.count; j += LANES) {
      int64_t first = j / TILE_COLUMNS * TILE_COLUMNS;
      int64_t width = smaller(TILE_COLUMNS, columns.count - first);
      int64_t at = first * inputs + k * width + j - first;
      const scalar* from = w->kernel + k * outputs + columns.first + j;
      vector t[4][3];
      UNROLLED(x, 3) {
        vector g[3];
        UNROLLED(y, 3) g[y] = load(from + (3 * y + x) * inputs * outputs);
        is_zero |= (g[0] == 0) | (g[1] == 0) | (g[2] == 0);
        t[0][x] = g[0], t[3][x] = g[2];
        t[1][x] = (g[0] + g[2] + g[1]) * 0.5f, t[2][x] = (g[0] + g[2] - g[1]) * 0.5f;
      }
      UNROLLED(y, 4) {
        store(space->filters[4 * y] + at, t[y][0]);
        store(space->filters[4 * y + 1] + at, (t[y][0] + t[y][2] + t[y][1]) * 0.5f);
        store(space->filters[4 * y + 2] + at, (t[y][0] + t[y][2] - t[y][1]) * 0.5f);
        store(space->filters[4 * y + 3] + at, t[y][2]);
      }
    }
  }
  return sum_lanes(__builtin_convertvector(is_zero, vector)) != 0;
}

static void transform_patch(const winograd* w, square s, scalar* to) {
  const prejit_convolution_axis rows = w->shape->axes[1], columns = w->shape->axes[2];
  const int64_t inputs = w->shape->inputs, stride = TILE_ROWS * inputs;
  const scalar* pixels[4][4];
  UNROLLED(i, 4) UNROLLED(j, 4) {
    int64_t y = s.y + i - rows.padding, x = s.x + j - columns.padding;
    bool inside = y >= 0 && y < rows.input && x >= 0 && x < columns.input;
    pixels[i][j] =
        inside ? w->input + ((s.image * rows.input + y) * columns.input + x) * inputs : zeros;
  }
  ROLLED for (int64_t k = 0; k < inputs; k += LANES) {
    vector t[4][4];
    UNROLLED(x, 4) {
      vector d[4];
      UNROLLED(y, 4) d[y] = load(pixels[y][x] + k);
      t[0][x] = d[0] - d[2], t[1][x] = d[1] + d[2], t[2][x] = d[2] - d[1], t[3][x] = d[1] - d[3];
    }
    UNROLLED(y, 4) {
      store(to + 4 * y * stride + k, t[y][0] - t[y][2]);
      store(to + (4 * y + 1) * stride + k, t[y][1] + t[y][2]);
      store(to + (4 * y + 2) * stride + k, t[y][2] - t[y][1]);
      store(to + (4 * y + 3) * stride + k, t[y][1] - t[y][3]);
    }
  }
}

// Writes a square of the output. Returns zeros if it is finite, and otherwise some NaN.
static vector transform_sums(const winograd* w, square s, range columns, const scalar* sums) {
  const int64_t height = w->shape->axes[1].output, width = w->shape->axes[2].output;
  const int64_t outputs = w->shape->outputs;
  scalar* out = w->out + ((s.image * height + s.y) * width + s.x) * outputs + columns.first;
  vector check = {0};
  ROLLED for (int64_t j = 0; j < columns.count; j += LANES) {
    vector t[2][4];
    UNROLLED(x, 4) {
      vector m[4];
      UNROLLED(y, 4) m[y] = load(sums + (4 * y + x) * TILE_ROWS * GROUP + j);
      t[0][x] = m[0] + m[1] + m[2], t[1][x] = m[1] - m[2] - m[3];
    }
    UNROLLED(y, 2) {
      if (s.y + y == height) break;
      vector left = t[y][0] + t[y][1] + t[y][2], right = t[y][1] - t[y][2] - t[y][3];
      store(out + y * width * outputs + j, left);
      if (s.x + 1 < width) store(out + (y * width + 1) * outputs + j, right);
      check += (left + right) * 0.0f;
    }
  }
  return check;
}

static void winograd_block(void* context, int64_t index, int thread) {
  winograd* w = context;
  winograd_space* space = prejit_pool_scratch(w->pool, thread);
  const int64_t inputs = w->shape->inputs, blocks = divide_up(w->squares, w->squares_per_task);
  range columns = part(index / blocks * GROUP, GROUP, w->shape->outputs);
  range all = part(index % blocks * w->squares_per_task, w->squares_per_task, w->squares);
  if (transform_filters(w, columns, space)) w->needs_direct = true;
  vector check = {0};
  for (int64_t first = all.first, end = first + all.count; first < end && !w->needs_direct;
       first += TILE_ROWS) {
    int64_t count = smaller(TILE_ROWS, end - first);
    square squares[TILE_ROWS];
    ROLLED for (int64_t i = 0; i < count; i++) {
      int64_t line = (first + i) / w->across;
      squares[i] = (square){line / w->down, line % w->down * 2, (first + i) % w->across * 2};
      transform_patch(w, squares[i], space->patches + i * inputs);
    }
    ROLLED for (int point = 0; point < POINTS; point++) {
      const scalar* table[TILE_ROWS];
      UNROLLED(i, TILE_ROWS) {
        table[i] = space->patches + (point * TILE_ROWS + (i < count ? i : 0)) * inputs;
      }
      ROLLED for (int64_t j = 0; j < columns.count; j += TILE_COLUMNS) {
        tile t = {table,  space->filters[point] + j * inputs, 1,
                  inputs, space->sums[point][0] + j,          GROUP,
                  false};
        run_kernel(&t, count, smaller(TILE_COLUMNS, columns.count - j) / LANES);
      }
    }
    ROLLED for (int64_t i = 0; i < count; i++) {
      check += transform_sums(w, squares[i], columns, &space->sums[0][0][0] + i * GROUP);
    }
  }
  if (sum_lanes(check) != 0) w->needs_direct = true;
}

void prejit_convolve_winograd(prejit_pool* pool, const prejit_convolution* shape, const void* input,
                              const void* kernel, void* out) {
  enum { FEWEST_SQUARES = 4 * TILE_ROWS };  // Each task transforms the filters again.
  winograd w = {pool,
                shape,
                input,
                kernel,
                out,
                .down = divide_up(shape->axes[1].output, 2),
                .across = divide_up(shape->axes[2].output, 2)};
  w.squares = shape->batch * w.down * w.across;
  int64_t groups = divide_up(shape->outputs, GROUP), threads = prejit_pool_threads(pool);
  int64_t blocks = groups % threads ? threads : 1;
  w.squares_per_task =
      part_size(w.squares, smaller(blocks, divide_up(w.squares, FEWEST_SQUARES)), TILE_ROWS);
  int64_t cost =
      w.squares * POINTS * shape->inputs * shape->outputs / LANES / VECTORS_PER_NANOSECOND;
  prejit_pool_run(pool, groups * divide_up(w.squares, w.squares_per_task), cost, winograd_block,
                  &w);
  // The transforms add terms that later cancel. That turns an infinity into NaN, and lets a pixel
  // that a masked filter ignores round the result.
  if (w.needs_direct) prejit_convolve(pool, shape, input, kernel, out);
}

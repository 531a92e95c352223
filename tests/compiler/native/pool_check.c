// Exercises the thread pool. It includes the source, to read cgroups from a folder of the test's.
#define _GNU_SOURCE
#include <fenv.h>
#include <sys/wait.h>

#include "pool.c"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { MOST = 300, HEAVY = 1000 * PREJIT_GRAIN };

typedef struct {
  prejit_pool* pool;
  int64_t count;
  int runs[MOST];  // Not atomic, so that the thread sanitizer checks the pool's own ordering.
  _Atomic int arrived;
} loop;

static void count_run(void* context, int64_t index, int thread) {
  loop* l = context;
  CHECK(thread < l->count && thread < prejit_pool_threads(l->pool));
  char* scratch = prejit_pool_scratch(l->pool, thread);
  scratch[0]++, scratch[PREJIT_SCRATCH_BYTES - 1]++;
  l->runs[index]++;
}

// Returns only once every task has begun, so each needs a thread of its own.
static void meet(void* context, int64_t index, int thread) {
  (void)index, (void)thread;
  loop* l = context;
  volatile float tiny = 1e-38f;
  CHECK(tiny / 4 == 0);
  for (l->arrived++; l->arrived < l->count;) sched_yield();
}

static void on_caller(void* context, int64_t index, int thread) {
  (void)context, (void)index;
  CHECK(thread == 0);
}

static void use_every_thread(prejit_pool* pool) {
  loop l = {.count = prejit_pool_threads(pool)};
  prejit_pool_run(pool, l.count, HEAVY, meet, &l);
}

static int64_t cpu_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void check_loops(void) {
  for (int threads = 1; threads <= 7; threads += 2) {
    prejit_pool* pool = prejit_pool_open(threads);
    for (int round = 0; round < 400; round++) {
      loop l = {.pool = pool, .count = rand() % (round % 2 ? MOST : 9)};
      prejit_pool_run(pool, l.count, rand() % 10 * PREJIT_GRAIN, count_run, &l);
      for (int i = 0; i < MOST; i++) CHECK(l.runs[i] == (i < l.count));
      if (round % 50 == 0) usleep(rand() % 1500);  // Around the time that workers fall asleep.
    }
    prejit_pool_run(pool, MOST, PREJIT_GRAIN, on_caller, NULL);
    use_every_thread(pool);
    prejit_pool_close(pool);
  }
  CHECK(!prejit_pool_open(-1) && errno == EINVAL);
  prejit_pool_close(NULL);
}

static void check_sleep(void) {
  prejit_pool* pool = prejit_pool_open(3);
  use_every_thread(pool);
  for (int i = 1; i < 3; i++) {
    while (!(pool->workers[i].state & SLEEPER)) usleep(1000);
  }
  int64_t before = cpu_nanoseconds();
  usleep(100000);
  CHECK(cpu_nanoseconds() - before < 20000000);
  use_every_thread(pool);
  prejit_pool_close(pool);
}

static void check_fork(void) {
  prejit_pool *used = prejit_pool_open(3), *unused = prejit_pool_open(3);
  use_every_thread(used);
  pid_t child = fork();
  use_every_thread(used);
  prejit_pool_close(used);
  prejit_pool_close(unused);
  int status = 0;
  CHECK(child == 0 || (waitpid(child, &status, 0) == child && status == 0));
}

static void check_float_mode(void) {
  fesetround(FE_UPWARD);
  feclearexcept(FE_ALL_EXCEPT);
  prejit_float_mode before = prejit_enter_float_mode();
  volatile float one = 1, small = 1e-10f, sum = one + small;
  CHECK(sum == 1);
  prejit_restore_float_mode(before);
  CHECK(!fetestexcept(FE_INEXACT));
  CHECK(one + small > 1);
}

int main(int count, char** arguments) {
  alarm(120);  // A hang is a failure.
  prejit_enter_float_mode();
  if (count == 3) return printf("%d\n", within_cgroups(64, arguments[1], arguments[2])) < 0;
  if (strcmp(arguments[1], "cores") == 0) return printf("%d\n", prejit_available_cores()) < 0;
  if (strcmp(arguments[1], "loops") == 0) return check_loops(), 0;
  if (strcmp(arguments[1], "sleep") == 0) return check_sleep(), 0;
  if (strcmp(arguments[1], "fork") == 0) return check_fork(), 0;
  if (strcmp(arguments[1], "float_mode") == 0) return check_float_mode(), 0;
  return 2;
}

// Whether this processor can run a level's code.
#include "library.h"

#if defined(__x86_64__)

#include <cpuid.h>

static bool has_features(const prejit_features* wanted) {
  unsigned words[4];
  return __get_cpuid_count(wanted->leaf, wanted->subleaf, words, words + 1, words + 2, words + 3) &&
         (words[wanted->word] & wanted->bits) == wanted->bits;
}

// Vector registers can be used only if the operating system saves them.
static bool has_registers(uint32_t wanted) {
  if (!has_features(&(prejit_features){.leaf = 1, .word = 2, .bits = bit_OSXSAVE})) return false;
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & wanted) == wanted;
}

#else

#include <sys/auxv.h>

static bool has_features(const prejit_features* wanted) {
  return (getauxval(AT_HWCAP) & wanted->bits) == wanted->bits;
}

static bool has_registers(uint32_t wanted) { return !wanted; }

#endif

bool prejit_cpu_has(const prejit_level* level) {
  for (const prejit_features* each = level->features; each->bits; each++) {
    if (!has_features(each)) return false;
  }
  return !level->registers || has_registers(level->registers);
}

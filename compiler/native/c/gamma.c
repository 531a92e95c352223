// The logarithm of the gamma function, and its derivative. Each item is one number.
#define _DEFAULT_SOURCE
#include <math.h>
#include <string.h>

#include "batch.h"

static double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

static double digamma(double x) {
  if (x == 0) return -1 / x;
  double sum = 0;
  if (x < 0) {  // Euler's reflection formula.
    double fraction = x - rint(x);
    if (fraction == 0 || isnan(fraction)) return NAN;
    sum = -M_PI / tan(M_PI * fraction);
    x = 1 - x;
  }
  for (; x < 10; x++) sum -= 1 / x;
  // The asymptotic series, whose coefficients are the Bernoulli numbers B(2k) / 2k.
  static const double terms[] = {1. / 12,  -1. / 120,     1. / 252, -1. / 240,
                                 1. / 132, -691. / 32760, 1. / 12,  -3617. / 8160};
  double series = 0, step = 1 / (x * x);
  for (int k = 7; k >= 0; k--) series = (series + terms[k]) * step;
  return sum + (log(x) - 0.5 / x - series);
}

static float from_bfloat16(uint16_t bits) {
  float x;
  memcpy(&x, &(uint32_t){(uint32_t)bits << 16}, sizeof x);
  return x;
}

static uint16_t to_bfloat16(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return isnan(x) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Buffers: x, the result.
#define DEFINE(name, function, type, widen, narrow) \
  void name(const prejit_item* item) { \
    *(type*)item->buffers[1] = narrow(function(widen(*(const type*)item->buffers[0]))); \
  }

DEFINE(prejit_lgamma_bf16, log_gamma, uint16_t, from_bfloat16, to_bfloat16)
DEFINE(prejit_lgamma_f16, log_gamma, _Float16, (float), (float))
DEFINE(prejit_lgamma_f32, log_gamma, float, , )
DEFINE(prejit_lgamma_f64, log_gamma, double, , )
DEFINE(prejit_digamma_bf16, digamma, uint16_t, from_bfloat16, to_bfloat16)
DEFINE(prejit_digamma_f16, digamma, _Float16, (float), (float))
DEFINE(prejit_digamma_f32, digamma, float, , )
DEFINE(prejit_digamma_f64, digamma, double, , )

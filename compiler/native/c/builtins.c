// The routines that LLVM calls where a processor has no instruction, and that libc does not have.
#include <stdint.h>
#include <string.h>

// bfloat16 travels in the same register as float16, and not every compiler has a type for it.
static _Float16 in_register(uint16_t bits) {
  _Float16 value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Rounds to a 16-bit format with `fraction` bits after the point, to nearest and ties to even.
// The number comes as the fields of a float or a double, so the floating-point mode has no say.
static _Float16 narrow(uint64_t bits, int width, int wide_fraction, int fraction) {
  int wide_top = (1 << (width - 1 - wide_fraction)) - 1, top = (1 << (15 - fraction)) - 1;
  int wide_exponent = (int)(bits >> wide_fraction) & wide_top;
  uint64_t significand = bits & ((UINT64_C(1) << wide_fraction) - 1);
  uint64_t sign = bits >> (width - 1) << 15, infinity = (uint64_t)top << fraction;
  int shift = wide_fraction - fraction;
  if (wide_exponent == wide_top && significand) {
    return in_register(sign | infinity | 1 << (fraction - 1) | significand >> shift);
  }
  if (wide_exponent) significand |= UINT64_C(1) << wide_fraction;
  int exponent = (wide_exponent ? wide_exponent : 1) - wide_top / 2 + top / 2;
  if (exponent >= top) return in_register(sign | infinity);
  if (exponent < 1) shift += 1 - exponent, exponent = 1;
  if (shift > wide_fraction + 1) return in_register(sign);
  significand += (UINT64_C(1) << (shift - 1)) - 1 + (significand >> shift & 1);
  // The significand's leading bit, and any carry out of it, add to the exponent.
  return in_register(sign | (((uint64_t)(exponent - 1) << fraction) + (significand >> shift)));
}

static _Float16 narrow_float(float value, int fraction) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return narrow(bits, 32, 23, fraction);
}

static _Float16 narrow_double(double value, int fraction) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return narrow(bits, 64, 52, fraction);
}

_Float16 __truncsfhf2(float value) { return narrow_float(value, 10); }
_Float16 __truncdfhf2(double value) { return narrow_double(value, 10); }
_Float16 __truncsfbf2(float value) { return narrow_float(value, 7); }
_Float16 __truncdfbf2(double value) { return narrow_double(value, 7); }

float __extendhfsf2(_Float16 half) {
  uint16_t bits;
  memcpy(&bits, &half, sizeof bits);
  uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  float value = (float)fraction * 0x1p-24f;
  if (exponent) {
    uint32_t wide = (exponent == 31 ? 255 : exponent + 127 - 15) << 23 | fraction << 13;
    memcpy(&value, &wide, sizeof value);
  }
  return bits >> 15 ? -value : value;
}

#define DEFINE_POWER(name, type) \
  type name(type base, int exponent) { \
    type product = 1; \
    for (int rest = exponent; rest; rest /= 2, base *= base) { \
      if (rest % 2) product *= base; \
    } \
    return exponent < 0 ? 1 / product : product; \
  }

DEFINE_POWER(__powisf2, float)
DEFINE_POWER(__powidf2, double)

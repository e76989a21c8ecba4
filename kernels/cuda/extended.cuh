// Double-float arithmetic (Dekker, 1971) with a separate exponent. It gives about the range and
// precision of float64 from float32 instructions, for cards whose float64 is at least 32 times
// slower.
#pragma once

struct lg_extended {
  // The value is (high + low) * 2^exponent, with |high| in [1, 2). Zeros have the exponent -FAR,
  // and infinities and NaNs FAR.
  enum { FAR = 1 << 20 };
  float high, low;
  int exponent;

  lg_extended() = default;

  // (value + error) * 2^scale, for a value that is no subnormal and below 2^127.
  LG_INLINE_METHOD lg_extended(float value, float error, int scale) {
    // The error of an infinity is NaN, and adding 0 would lose the sign of a zero.
    const float sum = fabs(error) > 0 ? value + error : value;
    const int shift = (int)(lg_f32_bits(sum) >> 23 & 255) - 127;
    exponent = scale + shift;
    high = sum * power_of_two(-shift), low = (error - (sum - value)) * power_of_two(-shift);
    if (shift == 128 || (shift != -127 && exponent > 1023)) {
      high = sum * LG_INFINITY, low = 0, exponent = FAR;
    } else if (shift == -127 || exponent < -1074) {
      high = sum * 0, low = 0, exponent = -FAR;
    }
  }

  LG_INLINE_METHOD lg_extended(float x)
      : lg_extended(x * (fabs(x) < 1 ? 0x1p64F : 0x1p-64F), 0, fabs(x) < 1 ? -64 : 64) {}

  LG_INLINE_METHOD explicit lg_extended(double x) {
    int scale = 0;
    const double fraction = frexp(x, &scale);
    *this = lg_extended((float)fraction, (float)(fraction - (float)fraction), scale);
  }

  LG_INLINE_METHOD explicit operator float() const {
    const int scale = exponent < -250 ? -250 : lg_min(exponent, 250);
    return high * power_of_two(scale / 2) * power_of_two(scale - scale / 2);
  }

  LG_INLINE_METHOD explicit operator double() const {
    return ldexp(low == 0 ? high : (double)high + low, exponent);
  }

  LG_INLINE_METHOD static float power_of_two(int n) {
    return lg_f32_from_bits((lg_u32)(n + 127) << 23);
  }
};

LG_INLINE lg_extended operator*(lg_extended a, lg_extended b) {
  const float product = a.high * b.high;
  const float error =
      lg_fmaf(a.high, b.low, lg_fmaf(a.low, b.high, lg_fmaf(a.high, b.high, -product)));
  return {product, error, a.exponent + b.exponent};
}

// Knuth's two-sum, once the smaller has the larger's exponent.
LG_INLINE lg_extended operator+(lg_extended a, lg_extended b) {
  const bool swaps = a.exponent < b.exponent;
  const lg_extended large = swaps ? b : a, small = swaps ? a : b;
  const int gap = large.exponent - small.exponent;
  const float scale = gap > 60 ? 0 : lg_extended::power_of_two(-gap), term = small.high * scale;
  const float sum = large.high + term, taken = sum - large.high;
  const float lost = (large.high - (sum - taken)) + (term - taken);
  return {sum, lost + lg_fmaf(small.low, scale, large.low), large.exponent};
}

// As lg_times.
LG_INLINE lg_extended lg_times(lg_extended a, lg_extended b) {
  const lg_extended product = a * b;
  const bool absorbs = product.high != product.high && a.high == a.high && b.high == b.high;
  return absorbs ? lg_extended(0.0F) : product;
}

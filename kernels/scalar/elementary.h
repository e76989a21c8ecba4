// Elementary functions.
#ifndef LG_SCALAR_ELEMENTARY_H
#define LG_SCALAR_ELEMENTARY_H

LG_INLINE float lg_expf(float x) { return expf(x); }
LG_INLINE double lg_exp(double x) { return exp(x); }
LG_INLINE float lg_exp2f(float x) { return exp2f(x); }
LG_INLINE double lg_exp2(double x) { return exp2(x); }
LG_INLINE float lg_expm1f(float x) { return expm1f(x); }
LG_INLINE double lg_expm1(double x) { return expm1(x); }
LG_INLINE float lg_logf(float x) { return logf(x); }
LG_INLINE double lg_log(double x) { return log(x); }
LG_INLINE float lg_log2f(float x) { return log2f(x); }
LG_INLINE double lg_log2(double x) { return log2(x); }
LG_INLINE float lg_log10f(float x) { return log10f(x); }
LG_INLINE double lg_log10(double x) { return log10(x); }
LG_INLINE float lg_log1pf(float x) { return log1pf(x); }
LG_INLINE double lg_log1p(double x) { return log1p(x); }
LG_INLINE float lg_tanhf(float x) { return tanhf(x); }
LG_INLINE double lg_tanh(double x) { return tanh(x); }
LG_INLINE float lg_erff(float x) { return erff(x); }
LG_INLINE double lg_erf(double x) { return erf(x); }
LG_INLINE float lg_erfcf(float x) { return erfcf(x); }
LG_INLINE double lg_erfc(double x) { return erfc(x); }
LG_INLINE float lg_sinf(float x) { return sinf(x); }
LG_INLINE double lg_sin(double x) { return sin(x); }
LG_INLINE float lg_cosf(float x) { return cosf(x); }
LG_INLINE double lg_cos(double x) { return cos(x); }
LG_INLINE float lg_powf(float x, float y) { return powf(x, y); }
LG_INLINE double lg_pow(double x, double y) { return pow(x, y); }
LG_INLINE float lg_sigmoidf(float x) { return 1 / (1 + expf(-x)); }
LG_INLINE double lg_sigmoid(double x) { return 1 / (1 + exp(-x)); }

#endif

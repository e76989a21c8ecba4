// The discrete Fourier transform along the last dimension. It is linear, and its vjp is the
// transform in the other direction.
#include <inttypes.h>

#include "backend/complex_primitives.h"
#include "ops/complex/complex.h"

static lg_tensor *transform(lg_tensor *x, lg_fft_kind kind, int64_t length, double scale);

static const char *label(const void *params) {
  static const char *const names[] = {"fft", "ifft", "rfft", "irfft"};
  return names[((const lg_fft_params *)params)->kind];
}

static bool infer(lg_call *call) {
  const lg_fft_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  int64_t size = params->kind == LG_FFT_FROM_REAL ? params->length / 2 + 1 : params->length;
  if (!lg_infer_resized(call, 0, x, -1, size)) return false;
  call->outputs[0]->dtype =
      params->kind == LG_FFT_TO_REAL ? lg_real_dtype(x->dtype) : lg_promote(x->dtype, LG_COMPLEX64);
  return true;
}

// Scales the frequencies that stand for their mirror images too, in a real signal's spectrum.
static lg_tensor *scale_mirrored(lg_tensor *z, int64_t length, double factor) {
  if (!z) return NULL;
  lg_tensor *is_alone = LG_MAP("k n", "logical_or(k == 1, 2 * k - 2 == n)",
                               lg_iota(LG_SIZE(z, -1), z->device), lg_integer(length));
  return LG_MAP("z alone factor", "z * where(alone, 1, factor)", z, is_alone, lg_number(factor));
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  static const lg_fft_kind opposites[] = {LG_FFT_INVERSE, LG_FFT_FORWARD, LG_FFT_TO_REAL,
                                          LG_FFT_FROM_REAL};
  const lg_fft_params *p = rule->params;
  lg_tensor *g = rule->seeds[0];
  if (p->kind == LG_FFT_FROM_REAL) g = scale_mirrored(g, p->length, 0.5);
  g = transform(g, opposites[p->kind], p->length, p->scale);
  gradients[0] = p->kind == LG_FFT_TO_REAL ? scale_mirrored(g, p->length, 2) : g;
}

static lg_op fft_op = {.name = "fft",
                       .params_size = sizeof(lg_fft_params),
                       .flags = LG_OP_LINEAR,
                       .takes_complex = true,
                       .label = label,
                       .infer = infer,
                       .gradient = gradient};

static lg_tensor *transform(lg_tensor *x, lg_fft_kind kind, int64_t length, double scale) {
  lg_fft_params params = {kind, length, scale, lg_scalar_formula(LG_SCALAR_mul)};
  return params.product ? LG_APPLY(&fft_op, &params, x) : NULL;
}

// `x` in a dtype at or over `least`, cut or padded with zeros to `size`.
static lg_tensor *prepare(lg_tensor *x, lg_dtype least, int64_t length, int64_t size) {
  if (!lg_resolve_real_dim(x, &(int64_t){-1})) return NULL;
  if (length < 1) return LG_FAIL_NULL("a transform needs at least 1 point, not %" PRId64, length);
  if (size < LG_SIZE(x, -1)) x = lg_take_range(x, -1, 0, size, 1);
  return x ? lg_cast(lg_unslice(x, -1, size, 0, 1), lg_promote(x->dtype, least)) : NULL;
}

lg_tensor *lg_fft(lg_tensor *x, int64_t length, bool inverse, double scale) {
  return transform(prepare(x, LG_COMPLEX64, length, length),
                   inverse ? LG_FFT_INVERSE : LG_FFT_FORWARD, length, scale);
}

lg_tensor *lg_rfft(lg_tensor *x, int64_t length, double scale) {
  if (x && lg_is_complex(x->dtype))
    return LG_FAIL_NULL("expected a real tensor, got %s", lg_dtype_name(x->dtype));
  return transform(prepare(x, LG_FLOAT32, length, length), LG_FFT_FROM_REAL, length, scale);
}

lg_tensor *lg_irfft(lg_tensor *x, int64_t length, double scale) {
  return transform(prepare(x, LG_COMPLEX64, length, length / 2 + 1), LG_FFT_TO_REAL, length, scale);
}

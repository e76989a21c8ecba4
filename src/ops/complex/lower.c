// Lowers a formula over complex numbers to one over their parts, so that the real kernels run it.
#include "ops/complex/complex.h"
#include "ops/formulas/builder.h"

// In these texts the arguments are x + iy, u + iv and p + iq. Each gives the two parts of its
// result, or one if that is real. Derivatives come from elementwise.def, and never from these.
// Branch cuts follow the sign of a zero, as in Kahan's "Branch Cuts for Complex Elementary
// Functions" (1987).

// `size` with the sign of `of`, which may be a zero.
#define SIGNED(size, of) "where(" of " + 1 / " of " < 0, -" size ", " size ")"
// Sets `re` and `im` to the square root of a + ib.
#define ROOT(re, im, a, b)                                                 \
  "s = " a "; t = " b                                                      \
  "; "                                                                     \
  "big = where(isinf(t), inf, sqrt(abs(s) / 2 + hypot(s / 2, t / 2))); "   \
  "small = where(isinf(t), inf, where(big == 0, 0, abs(t) / (2 * big))); " \
  "m = where(s < 0, big, small); " re " = where(s < 0, small, big); " im   \
  " = " SIGNED("m", "t") "; "
// The parts of (a + ib) / (c + id), by Smith's method, in which no square overflows.
#define QUOTIENT(a, b, c, d)                                      \
  "a = " a "; b = " b "; c = " c "; d = " d                       \
  "; flat = abs(c) >= abs(d); "                                   \
  "r = where(d == 0, 0, where(flat, d, c) / where(flat, c, d)); " \
  "n = where(flat, c + d * r, d + c * r); "                       \
  "where(flat, a + b * r, a * r + b) / n, where(flat, b - a * r, b * r - a) / n"
// Sets `l` to the logarithm of the absolute value, which near 1 would have lost its last digits.
#define LOG_ABS \
  "h = hypot(x, y); l = where(abs(h - 1) < 0.25, log1p((x - 1) * (x + 1) + y * y) / 2, log(h)); "
// These set `re` and `im` to a function of a + ib. The circular and the hyperbolic one of each pair
// differ by a swap of the parts.
#define TANH(a, b)                                   \
  "h = tanh(" a "); c = 1 / cosh(" a "); t = tan(" b \
  "); n = 1 + square(h * t); "                       \
  "re = h * (1 + t * t) / n; im = t * c * c / n; "
#define ATANH(a, b)                                         \
  "m = abs(" a "); h = hypot(1 - m, " b                     \
  "); far = where(isinf(h), 0, log1p(m / h / h * 4) / 4); " \
  "r = where(h < 0.5, (log(hypot(1 + m, " b                 \
  ")) - log(h)) / 2, far); "                                \
  "re = " SIGNED("r", a) "; im = atan2(2 * " b ", (1 - m) * (1 + m) - square(" b ")) / 2; "
#define ASIN(a, b)                \
  ROOT("e", "f", "1 - " a, "-" b) \
  ROOT("g", "h", "1 + " a, b) "re = atan2(" a ", e * g - f * h); im = asinh(e * h - f * g); "

static const struct {
  const char *text;
  const char *by_real;  // if the second argument is real, and that saves work
  bool is_for_derivatives;
} RULES[LG_SCALAR_OP_COUNT] = {
    [LG_SCALAR_add] = {"x + u, y + v", "x + u, y"},
    [LG_SCALAR_sub] = {"x - u, y - v", "x - u, y"},
    [LG_SCALAR_mul] = {"x * u - y * v, x * v + y * u", "x * u, y * u"},
    [LG_SCALAR_div] = {QUOTIENT("x", "y", "u", "v"), "x / u, y / u"},
    [LG_SCALAR_neg] = {"-x, -y"},
    [LG_SCALAR_square] = {"(x - y) * (x + y), 2 * x * y"},
    [LG_SCALAR_reciprocal] = {QUOTIENT("1", "0", "x", "y")},
    [LG_SCALAR_pow] = {"l = log(hypot(x, y)); t = atan2(y, x); m = exp(times(u, l) - v * t); "
                       "w = where(m == 0, 0, times(v, l) + u * t); m * cos(w), times(m, sin(w))"},
    [LG_SCALAR_sqrt] = {ROOT("re", "im", "x", "y") "re, im"},
    [LG_SCALAR_rsqrt] = {ROOT("re", "im", "x", "y") QUOTIENT("1", "0", "re", "im")},
    [LG_SCALAR_exp] = {"m = exp(x); m * cos(y), times(m, sin(y))"},
    [LG_SCALAR_exp2] = {"m = exp2(x); t = y * 0.6931471805599453; m * cos(t), times(m, sin(t))"},
    [LG_SCALAR_expm1] = {"expm1(x) * cos(y) - 2 * square(sin(y / 2)), times(exp(x), sin(y))"},
    [LG_SCALAR_log] = {LOG_ABS "l, atan2(y, x)"},
    [LG_SCALAR_log2] = {LOG_ABS "l * 1.4426950408889634, atan2(y, x) * 1.4426950408889634"},
    [LG_SCALAR_log10] = {LOG_ABS "l * 0.4342944819032518, atan2(y, x) * 0.4342944819032518"},
    [LG_SCALAR_log1p] = {"near = log1p(x * (2 + x) + y * y) / 2; "
                         "where(abs(x) + abs(y) < 0.5, near, log(hypot(1 + x, y))), "
                         "atan2(y, 1 + x)"},
    [LG_SCALAR_sigmoid] = {"m = exp(-abs(x)); c = m * cos(y); s = m * sin(y); "
                           "n = square(1 + c) + s * s; where(x < 0, c + m * m, 1 + c) / n, s / n"},
    [LG_SCALAR_sin] = {"times(sin(x), cosh(y)), cos(x) * sinh(y)"},
    [LG_SCALAR_cos] = {"cos(x) * cosh(y), -times(sin(x), sinh(y))"},
    [LG_SCALAR_sinh] = {"sinh(x) * cos(y), times(cosh(x), sin(y))"},
    [LG_SCALAR_cosh] = {"cosh(x) * cos(y), times(sinh(x), sin(y))"},
    [LG_SCALAR_tanh] = {TANH("x", "y") "re, im"},
    [LG_SCALAR_tan] = {TANH("y", "x") "im, re"},
    [LG_SCALAR_atanh] = {ATANH("x", "y") "re, im"},
    [LG_SCALAR_atan] = {ATANH("y", "x") "im, re"},
    [LG_SCALAR_asin] = {ASIN("x", "y") "re, im"},
    [LG_SCALAR_asinh] = {ASIN("y", "x") "im, re"},
    [LG_SCALAR_acos] = {ASIN("x", "y") "2 * atan2(e, g), -im"},
    [LG_SCALAR_acosh] = {ASIN("x", "y") "w = 2 * atan2(e, g); abs(im), " SIGNED("w", "y")},

    [LG_SCALAR_eq] = {"(x == u) * (y == v)"},
    [LG_SCALAR_ne] = {"logical_or(x != u, y != v)"},
    [LG_SCALAR_isnan] = {"logical_or(isnan(x), isnan(y))"},
    [LG_SCALAR_isinf] = {"logical_or(isinf(x), isinf(y))"},
    [LG_SCALAR_isfinite] = {"isfinite(x) * isfinite(y)"},
    [LG_SCALAR_logical_and] = {"logical_or(x, y) * logical_or(u, v)"},
    [LG_SCALAR_logical_or] = {"logical_or(logical_or(x, y), logical_or(u, v))"},
    [LG_SCALAR_logical_xor] = {"logical_or(x, y) != logical_or(u, v)"},
    [LG_SCALAR_logical_not] = {"(x == 0) * (y == 0)"},
    [LG_SCALAR_where] = {"c = logical_or(x, y); where(c, u, p), where(c, v, q)"},

    [LG_SCALAR_times] = {"c = logical_or(x, y) * logical_or(u, v); "
                         "where(c, x * u - y * v, 0), where(c, x * v + y * u, 0)",
                         NULL, true},
    [LG_SCALAR_mask_tangent] = {"c = logical_or(x, y); mask_tangent(c, u), mask_tangent(c, v)",
                                NULL, true},
    // The partials of pow and asinh use these: the first two only to avoid 0 and infinity.
    [LG_SCALAR_ge] = {"x >= u", NULL, true},
    [LG_SCALAR_sign] = {"sign(x)", NULL, true},
    [LG_SCALAR_hypot] = {ROOT("re", "im", "(x - y) * (x + y) + (u - v) * (u + v)",
                              "2 * (x * y + u * v)") "re, im",
                         NULL, true},
};

bool lg_leaves_reals(int op) {
  return RULES[op].text && !RULES[op].is_for_derivatives && op != LG_SCALAR_div &&
         (op == LG_SCALAR_pow || lg_scalar_ops[op].kind == LG_KIND_FLOAT);
}

// The steps that hold a value's parts.
enum { REAL = -2 };
typedef struct value {
  int real, imag;
} value;

static int imag_of(lg_builder *builder, value z) {
  return z.imag == REAL ? lg_build_constant(builder, 0) : z.imag;
}

static value conjugate(lg_builder *builder, value z) {
  if (z.imag != REAL) z.imag = lg_build_binary(builder, LG_SCALAR_neg, z.imag, 0);
  return z;
}

static value lower_step(lg_builder *builder, const lg_step *step, const value *values,
                        bool is_derivative) {
  static const value FAILED = {LG_NO_STEP, LG_NO_STEP};
  if (step->op == LG_STEP_CONSTANT)
    return (value){lg_build_constant(builder, step->constant), REAL};
  int op = step->op, count = lg_scalar_ops[op].input_count, reals[LG_MAX_ARITY] = {0};
  value args[LG_MAX_ARITY] = {{0, 0}};
  bool are_real = true;
  for (int k = 0; k < count; k++) {
    args[k] = values[step->args[k]];
    reals[k] = args[k].real;
    are_real &= args[k].imag == REAL;
  }
  if (are_real && !lg_leaves_reals(op)) return (value){lg_build_op(builder, op, reals), REAL};
  if (!RULES[op].text || (RULES[op].is_for_derivatives && !is_derivative)) {
    lg_fail("%s is not defined for complex numbers", lg_scalar_ops[op].name);
    return FAILED;
  }
  if ((op == LG_SCALAR_add || op == LG_SCALAR_mul) && args[0].imag == REAL)
    args[0] = args[1], args[1] = values[step->args[0]];
  lg_names names = {0};
  for (int k = 0; k < count; k++) {
    names.names[names.count++] = (lg_name){&"xup"[k], 1, args[k].real};
    names.names[names.count++] = (lg_name){&"yvq"[k], 1, imag_of(builder, args[k])};
  }
  const char *text = RULES[op].by_real && args[1].imag == REAL ? RULES[op].by_real : RULES[op].text;
  int results[LG_MAX_OPERANDS] = {0, REAL};
  return lg_parse_into(builder, text, &names, results) ? (value){results[0], results[1]} : FAILED;
}

static const lg_formula *lower(const lg_formula *formula, uint32_t complex, uint32_t conjugates,
                               bool is_derivative) {
  int count = formula->input_count;
  lg_builder *builder = lg_builder_new(count + __builtin_popcount(complex & ~(1U << count)));
  value *values = lg_scratch(formula->step_count, sizeof *values);
  if (!builder || !values) return NULL;
  for (int i = 0, next = 0; i < formula->step_count; i++) {
    if (i < count) {
      values[i].real = next++;
      values[i].imag = complex >> i & 1 ? next++ : REAL;
      if (conjugates >> i & 1) values[i] = conjugate(builder, values[i]);
    } else {
      values[i] = lower_step(builder, &formula->steps[i], values, is_derivative);
    }
    if (values[i].real == LG_NO_STEP || values[i].imag == LG_NO_STEP) return NULL;
  }
  value y = values[formula->results[0]];
  if (conjugates >> count & 1) y = conjugate(builder, y);
  bool is_complex = complex >> count & 1;
  int results[] = {y.real, imag_of(builder, y)};
  // The only real results are bools.
  if (!is_complex && y.imag != REAL)
    results[0] = lg_build_binary(builder, LG_SCALAR_logical_or, y.real, y.imag);
  if (results[0] == LG_NO_STEP || results[1] == LG_NO_STEP) return NULL;
  return lg_builder_finish(builder, formula->name, results, 1 + is_complex, NULL, false);
}

const lg_formula *lg_lower_formula(const lg_formula *formula, uint32_t complex, uint32_t conjugates,
                                   bool is_derivative) {
  const uint64_t key[] = {(uintptr_t)RULES, (uintptr_t)formula,
                          (uint64_t)complex << 32 | conjugates << 1 | is_derivative};
  const lg_formula *lowered = lg_find_interned(key, sizeof key);
  if (lowered) return lowered;
  size_t mark = lg_pool_mark();
  lowered = lg_intern(key, sizeof key, lower(formula, complex, conjugates, is_derivative));
  lg_pool_drain(mark);
  return lowered;
}

const lg_formula *lg_one_result(const lg_formula *formula, int result) {
  lg_builder *builder = lg_builder_new(formula->input_count);
  if (!builder) return NULL;
  for (builder->step_count = 0; builder->step_count < formula->step_count; builder->step_count++)
    builder->steps[builder->step_count] = formula->steps[builder->step_count];
  return lg_builder_finish(builder, formula->name, &formula->results[result], 1, NULL, false);
}

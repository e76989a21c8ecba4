#include "cpu/chains.h"

#include "cpu/tile.h"

// Parts of optimizers' updates, of running statistics and of common gradients. Each comes before
// any that is a part of it.
#define PRODUCT(a, b) OP(mul, IN(a), IN(b))
#define OVER_ROOT(a, b, c) OP(div, IN(a), OP(add, OP(root_of_sum, IN(b)), IN(c)))
#define WHERE_AT_MOST(value, most, a, b) OP(where, OP(le, value, IN(most)), IN(a), IN(b))
#define EACH_CHAIN(X)                                                                           \
  X(moving_average, 5, OP(drop_below, OP(add, PRODUCT(0, 1), PRODUCT(2, 3)), IN(4)))            \
  X(mean_square, 5, OP(drop_below, OP(add_square, PRODUCT(0, 1), IN(2), IN(3)), IN(4)))         \
  X(momentum, 4, OP(drop_below, OP(add, PRODUCT(0, 1), IN(2)), IN(3)))                          \
  X(adaptive_step, 5, OP(sub, IN(0), OP(mul, IN(1), OVER_ROOT(2, 3, 4))))                       \
  X(mask_gradient, 5, OP(where, OP(mul, OP(eq, IN(0), IN(1)), OP(isnan, IN(2))), IN(3), IN(4))) \
  X(minus_product, 3, OP(sub, IN(0), PRODUCT(1, 2)))                                            \
  X(plus_product, 3, OP(add, IN(0), PRODUCT(1, 2)))                                             \
  X(running_norm, 4, OP(add, OP(scaled_difference, IN(0), IN(1), IN(2)), IN(3)))                \
  X(clamp_gradient, 8,                                                                          \
    OP(where, OP(ge, IN(0), IN(1)), WHERE_AT_MOST(OP(maximum, IN(2), IN(3)), 4, 5, 6), IN(7)))  \
  X(relu_gradient, 4, WHERE_AT_MOST(IN(0), 1, 2, 3))

// ---- The loops

// Prefetching about a tile ahead keeps memory busy while a chain divides or takes roots.
LG_INLINE void advance(lg_lane_input *input) {
  enum { LINES_AHEAD = 64 };
  __builtin_prefetch(input->data + LINES_AHEAD * input->advance, 0, 2);
  input->data += input->advance;
}

#define OP(name, ...) TYPED(lg_scalar_##name)(__VA_ARGS__)
#define IN(k) ((const element *)in[k].data)[i]
#define DEFINE_LOOP(name, inputs, value)                                               \
  static void TYPED(name)(char *results, const lg_lane_input *values, const int *args, \
                          int64_t count) {                                             \
    typedef ELEMENT element;                                                           \
    enum { LANES = LG_LANE_BYTES / sizeof(element) };                                  \
    lg_lane_input in[inputs];                                                          \
    LG_UNROLL for (int k = 0; k < (inputs); k++) in[k] = values[args[k]];              \
    for (; count >= LANES; count -= LANES, results += LG_LANE_BYTES) {                 \
      LG_SIMD for (int i = 0; i < LANES; i++)((element *)results)[i] = value;          \
      LG_UNROLL for (int k = 0; k < (inputs); k++) advance(&in[k]);                    \
    }                                                                                  \
    for (int i = 0; i < count; i++) ((element *)results)[i] = value;                   \
  }

#define TYPED(name) name##_f32
#define ELEMENT float
EACH_CHAIN(DEFINE_LOOP)
#undef TYPED
#undef ELEMENT
#define TYPED(name) name##_f64
#define ELEMENT double
EACH_CHAIN(DEFINE_LOOP)
#undef OP
#undef IN

// ---- Finding them

enum { ANY = -1, MAX_PATTERN = 13 };

static const struct {
  lg_vector_loop f32, f64;
  int pattern[MAX_PATTERN];  // in prefix order
} known[] = {
#define OP(name, ...) LG_SCALAR_##name, __VA_ARGS__
#define IN(k) ANY
#define ENTRY(name, inputs, pattern) {name##_f32, name##_f64, {pattern}},
    EACH_CHAIN(ENTRY)};

typedef struct attempt {
  const lg_step *steps;
  const int *pattern;             // what is left of it
  uint64_t absorbable, absorbed;  // sets of steps
  lg_chain chain;
} attempt;

static bool match(attempt *a, int index) {
  int op = *a->pattern++;
  if (op == ANY) {
    a->chain.args[a->chain.input_count++] = index;
    return true;
  }
  if (a->steps[index].op != op || !(a->absorbable >> index & 1)) return false;
  a->absorbed |= (uint64_t)1 << index;
  for (int k = 0; k < lg_scalar_ops[op].input_count; k++) {
    if (!match(a, a->steps[index].args[k])) return false;
  }
  return true;
}

// The steps that vary, and that one other step alone reads.
static uint64_t find_absorbable(const lg_formula *formula, const lg_lane_input *uniform) {
  int uses[LG_MAX_CHAINED_STEPS] = {0};
  uint64_t found = 0;
  for (int i = 0; i < formula->result_count; i++) uses[formula->results[i]] = 2;
  for (int i = formula->step_count - 1; i >= 0; i--) {
    const lg_step *step = &formula->steps[i];
    if (step->op < 0 || uniform[i].data) continue;
    found |= (uint64_t)(uses[i] == 1) << i;
    for (int k = 0; k < lg_scalar_ops[step->op].input_count; k++) uses[step->args[k]]++;
  }
  return found;
}

bool lg_find_chains(const lg_formula *formula, lg_dtype dtype, const lg_lane_input *uniform,
                    lg_chain *chains) {
  if (dtype != LG_FLOAT32 && dtype != LG_FLOAT64) return false;
  uint64_t absorbable = find_absorbable(formula, uniform), absorbed = 0;
  for (int i = formula->step_count - 1; i >= 0; i--) {
    chains[i] = (lg_chain){.is_inner = absorbed >> i & 1};
    if (chains[i].is_inner || uniform[i].data) continue;
    for (int k = 0; k < LG_COUNT(known) && !chains[i].loop; k++) {
      if (known[k].pattern[0] != formula->steps[i].op) continue;
      attempt a = {formula->steps, known[k].pattern, absorbable | (uint64_t)1 << i, 0, {0}};
      if (!match(&a, i)) continue;
      absorbed |= a.absorbed;
      chains[i] = a.chain;
      chains[i].loop = dtype == LG_FLOAT32 ? known[k].f32 : known[k].f64;
    }
  }
  return absorbed;
}

// A fused kernel that ends in a reduction: REDUCTION, or else the one in the arguments. It reduces
// `rows` x `steps` (see fused.h): each thread folds its share in order, and its team combines those
// by a butterfly reduction.
#include "cuda/fused.cuh"

#ifdef REDUCTION
#define BOUNDS LG_BLOCK
#else
#define REDUCTION args.head.reduction
// Small tensors never fill the card, so ptxas need not spill registers to fit more blocks.
#define BOUNDS LG_BLOCK, 1
#endif

const lg_index NOWHERE = (lg_index)LG_I64_MAX;
const bool IS_FLOAT = (TERM)0.5 != 0;
const int SUM_POWER = 64, MAX_POWER = 1 << 29;

struct part {
  TERM value;
  // Of an extreme, from 0. A sum or product is `value` times 2 to this power, which is 0 until it
  // leaves the range of a TERM.
  lg_index position;
};

LG_INLINE float add(float a, float b) { return a + b; }
LG_INLINE double add(double a, double b) { return a + b; }
LG_INLINE lg_i64 add(lg_i64 a, lg_i64 b) { return lg_addi(a, b); }
LG_INLINE float multiply(float a, float b) { return a * b; }
LG_INLINE double multiply(double a, double b) { return a * b; }
LG_INLINE lg_i64 multiply(lg_i64 a, lg_i64 b) { return lg_muli(a, b); }

LG_INLINE bool seeks_largest(int reduction) {
  return reduction == LG_FUSED_MAX || reduction == LG_FUSED_ARGMAX;
}

LG_INLINE part nothing(int reduction) {
  if (reduction <= LG_FUSED_PROD) return {(TERM)(reduction == LG_FUSED_PROD), 0};
  if (!IS_FLOAT) return {(TERM)(seeks_largest(reduction) ? LG_I64_MIN : LG_I64_MAX), NOWHERE};
  return {lg_convert<TERM>(seeks_largest(reduction) ? -LG_INFINITY : LG_INFINITY), NOWHERE};
}

LG_FUNCTION part sum_of(part a, part b) {
  const TERM sum = add(a.value, b.value), unit = (TERM)0x1p-64;
  if (!IS_FLOAT || (sum - sum == 0 && !(a.position | b.position))) return {sum, 0};
  return {(a.position ? a.value : a.value * unit) + (b.position ? b.value : b.value * unit),
          SUM_POWER};
}

LG_FUNCTION part product_of(part a, part b) {
  TERM product = multiply(a.value, b.value);
  int power = (int)a.position + (int)b.position;
  if (IS_FLOAT && !(fabs((float)product) > 0x1p-100f && fabs((float)product) < 0x1p100f)) {
    int of_a = 0, of_b = 0;
    product = (TERM)(frexp((double)a.value, &of_a) * frexp((double)b.value, &of_b));
    power += of_a + of_b;
  }
  return {product, (lg_index)(power < -MAX_POWER ? -MAX_POWER : lg_min(power, +MAX_POWER))};
}

LG_FUNCTION part combine(int reduction, part a, part b) {
  if (reduction <= LG_FUSED_MEAN) return sum_of(a, b);
  if (reduction == LG_FUSED_PROD) return product_of(a, b);
  bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
  bool wins = a_is_nan || (seeks_largest(reduction) ? a.value > b.value : a.value < b.value);
  if (reduction < LG_FUSED_ARGMAX) return {wins ? a.value : b.value, 0};
  bool ties = a.value == b.value || (a_is_nan && b_is_nan);
  return (ties ? a.position < b.position : wins) ? a : b;
}

LG_INLINE lg_i64 count_results(const lg_fused_head &head) {
  return head.along ? head.rows : head.rows * PACK;
}

LG_FUNCTION void store_result(const lg_fused_args &args, lg_i64 at, part whole) {
  const lg_fused_head &head = args.head;
  const lg_i64 results = count_results(head);
  const bool is_last_pass = gridDim.y == 1;
  lg_i64 to = blockIdx.y * results + at;
  if (REDUCTION >= LG_FUSED_ARGMAX) {
    const lg_i64 *earlier = head.earlier_positions;
    lg_i64 position = earlier ? earlier[whole.position * results + at] : whole.position + 1;
    (is_last_pass ? (lg_i64 *)head.result : head.positions)[to] = position;
    if (is_last_pass) return;
  }
  if (REDUCTION == LG_FUSED_MEAN && is_last_pass) whole.value /= (TERM)head.divisor;
  if (IS_FLOAT && REDUCTION <= LG_FUSED_PROD) {
    if (!is_last_pass) head.positions[to] = (int)whole.position;
    if (is_last_pass && whole.position)
      whole.value = (TERM)ldexp((double)whole.value, (int)whole.position);
  }
  lg_store_any(head.result_dtype, head.result, to, whole.value);
}

LG_ENTRY(reduce, lg_fused_args, BOUNDS) {
  const lg_fused_head &head = args.head;
  const lg_team team(head.teams);
  const bool has_row = team.row < head.rows;
  const lg_index start = (lg_index)team.row * PACK * (head.along ? (lg_index)head.steps : 1);
  const lg_index stride = PACK * (head.along ? 1 : (lg_index)head.rows);
  const lg_index begin = blockIdx.y * (lg_index)head.span;
  const lg_index end = has_row ? lg_min<lg_index>(begin + head.span, head.steps) : 0;

  part parts[PACK];
  LG_UNROLL for (int j = 0; j < PACK; j++) parts[j] = nothing(REDUCTION);
  LG_NO_UNROLL for (lg_index first = begin + team.lane; first < end; first += team.size * UNROLL) {
    lg_work work[UNROLL];
    LG_UNROLL for (int u = 0; u < UNROLL; u++) {
      lg_index step = first + u * team.size;
      if (step < end) work[u].load(args, start + step * stride);
    }
    LG_UNROLL for (int u = 0; u < UNROLL; u++) {
      lg_index step = first + u * team.size;
      if (step >= end) continue;
      work[u].finish(args);
      LG_UNROLL for (int j = 0; j < PACK; j++) {
        part term = {work[u].terms[j], head.along ? step * PACK + j : step};
        if (REDUCTION <= LG_FUSED_PROD) {
          const lg_i64 *powers = head.earlier_positions;
          const lg_i64 at = head.along ? team.row : team.row * PACK + j;
          term.position = powers ? (lg_index)powers[term.position * count_results(head) + at] : 0;
        }
        parts[j] = combine(REDUCTION, parts[j], term);
      }
    }
  }

  if (head.along) {
    LG_UNROLL for (int j = 1; j < PACK; j++) parts[0] = combine(REDUCTION, parts[0], parts[j]);
  }
  const int reduction = REDUCTION;
  LG_UNROLL for (int j = 0; j < PACK; j++) {
    if (head.along && j > 0) break;
    part whole =
        lg_team_reduce(team, parts[j], [=](part a, part b) { return combine(reduction, a, b); });
    if (has_row && team.lane == 0)
      store_result(args, head.along ? team.row : team.row * PACK + j, whole);
  }
}

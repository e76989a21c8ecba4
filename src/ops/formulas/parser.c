// Expressions: Lua's operators and precedence, over numbers, names and scalar ops.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "ops/formulas/builder.h"
#include "platform/platform.h"

enum { MAX_NESTING = 200, QUOTED = 30, UNARY_PRECEDENCE = 4 };

static const char SPACES[] = " \t\r\n";
static const char DIGITS[] = "0123456789";
static const char WORD[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// Longer symbols come before those that they start with.
static const struct {
  const char *symbol;
  lg_scalar_op_id op;
  int precedence;
} operators[] = {{"==", LG_SCALAR_eq, 1}, {"~=", LG_SCALAR_ne, 1},       {"!=", LG_SCALAR_ne, 1},
                 {"<=", LG_SCALAR_le, 1}, {">=", LG_SCALAR_ge, 1},       {"<", LG_SCALAR_lt, 1},
                 {">", LG_SCALAR_gt, 1},  {"+", LG_SCALAR_add, 2},       {"-", LG_SCALAR_sub, 2},
                 {"*", LG_SCALAR_mul, 3}, {"%", LG_SCALAR_remainder, 3}, {"/", LG_SCALAR_div, 3},
                 {"^", LG_SCALAR_pow, 5}};

static const struct {
  const char *name;
  double value;
} constants[] = {{"pi", M_PI}, {"inf", INFINITY}, {"nan", NAN}};

typedef struct parser {
  lg_builder *builder;
  lg_names *names;
  const char *text, *at;
  int nesting;
} parser;

static int fail_here(const parser *p, const char *problem) {
  long place = p->at - p->text;
  const char *from = place > QUOTED ? p->at - QUOTED : p->text;
  lg_fail("%s at character %ld: \"%s%.*s<here>%.*s%s\"", problem, place + 1,
          from > p->text ? "..." : "", (int)(p->at - from), from, QUOTED, p->at,
          strlen(p->at) > QUOTED ? "..." : "");
  return LG_NO_STEP;
}

static int fail_word(const parser *p, const char *problem, int length) {
  char text[2 * QUOTED + 40];
  snprintf(text, sizeof text, "%s '%.*s'", problem, length < QUOTED ? length : QUOTED, p->at);
  return fail_here(p, text);
}

static void skip(parser *p, size_t length) {
  p->at += length;
  p->at += strspn(p->at, SPACES);
}

static bool accept(parser *p, char symbol) {
  if (*p->at != symbol) return false;
  skip(p, 1);
  return true;
}

static int word_length(const char *at) { return strspn(at, DIGITS) ? 0 : (int)strspn(at, WORD); }

static bool is_word(const char *at, int length, const char *word) {
  return strncmp(at, word, length) == 0 && !word[length];
}

// Later names hide earlier ones.
static int find_name(const lg_names *names, const char *at, int length) {
  for (int i = names->count - 1; i >= 0; i--)
    if (names->names[i].length == length && memcmp(names->names[i].text, at, length) == 0)
      return names->names[i].step;
  return LG_NO_STEP;
}

static bool add_name(lg_names *names, const char *at, int length, int step) {
  if (names->count == LG_MAX_NAMES)
    return lg_fail("an expression has at most %d names", LG_MAX_NAMES);
  names->names[names->count++] = (lg_name){at, length, step};
  return true;
}

static int parse_expression(parser *p, int precedence);

static int parse_number(parser *p) {
  char *end;
  double value = lg_parse_double(p->at, &end);
  if (end == p->at || strspn(end, WORD) || *end == '.') return fail_here(p, "malformed number");
  skip(p, end - p->at);
  return lg_build_constant(p->builder, value);
}

static int parse_call(parser *p, int length) {
  int op = 0;
  while (op < LG_SCALAR_OP_COUNT && !is_word(p->at, length, lg_scalar_ops[op].name)) op++;
  if (op == LG_SCALAR_OP_COUNT) return fail_word(p, "unknown function", length);
  skip(p, length);
  accept(p, '(');
  int args[LG_MAX_ARITY] = {0}, count = lg_scalar_ops[op].input_count;
  for (int i = 0; i < count; i++) {
    if ((args[i] = parse_expression(p, 0)) == LG_NO_STEP) return LG_NO_STEP;
    char closing = i + 1 < count ? ',' : ')', problem[2 * QUOTED + 40];
    if (accept(p, closing)) continue;
    snprintf(problem, sizeof problem, "%s takes %d argument%s: expected '%c'",
             lg_scalar_ops[op].name, count, count == 1 ? "" : "s", closing);
    return fail_here(p, problem);
  }
  return lg_build_op(p->builder, op, args);
}

static int parse_word(parser *p, int length) {
  if (p->at[length + strspn(p->at + length, SPACES)] == '(') return parse_call(p, length);
  int step = find_name(p->names, p->at, length), constant = 0;
  if (step == LG_NO_STEP) {
    while (constant < LG_COUNT(constants) && !is_word(p->at, length, constants[constant].name))
      constant++;
    if (constant == LG_COUNT(constants)) return fail_word(p, "unknown name", length);
    step = lg_build_constant(p->builder, constants[constant].value);
  }
  skip(p, length);
  return step;
}

static int parse_operand(parser *p) {
  if (accept(p, '-'))
    return lg_build_binary(p->builder, LG_SCALAR_neg, parse_expression(p, UNARY_PRECEDENCE), 0);
  if (accept(p, '(')) {
    int step = parse_expression(p, 0);
    return step == LG_NO_STEP || accept(p, ')') ? step : fail_here(p, "expected ')'");
  }
  if (strspn(p->at, DIGITS) || *p->at == '.') return parse_number(p);
  int length = word_length(p->at);
  return length ? parse_word(p, length) : fail_here(p, "expected a number, a name or '('");
}

static int next_operator(const parser *p) {
  for (int i = 0; i < LG_COUNT(operators); i++)
    if (strncmp(p->at, operators[i].symbol, strlen(operators[i].symbol)) == 0) return i;
  return -1;
}

// Takes the operators that bind more tightly than `precedence`.
static int parse_expression(parser *p, int precedence) {
  if (++p->nesting > MAX_NESTING) return fail_here(p, "nested more than 200 deep");
  int step = parse_operand(p);
  for (int next; step != LG_NO_STEP && (next = next_operator(p)) >= 0;) {
    if (operators[next].precedence <= precedence) break;
    skip(p, strlen(operators[next].symbol));
    lg_scalar_op_id op = operators[next].op;
    // Powers group from the right.
    int right = parse_expression(p, operators[next].precedence - (op == LG_SCALAR_pow));
    step = lg_build_binary(p->builder, op, step, right);
  }
  p->nesting--;
  return step;
}

static bool parse_assignments(parser *p) {
  for (;;) {
    const char *name = p->at;
    int length = word_length(name);
    const char *sign = name + length + strspn(name + length, SPACES);
    if (!length || sign[0] != '=' || sign[1] == '=') return true;
    skip(p, sign + 1 - name);
    int step = parse_expression(p, 0);
    if (step != LG_NO_STEP && !accept(p, ';')) step = fail_here(p, "expected ';'");
    if (step == LG_NO_STEP || !add_name(p->names, name, length, step)) return false;
  }
}

int lg_parse_into(lg_builder *builder, const char *text, lg_names *names, int *results) {
  parser p = {builder, names, text, text, 0};
  skip(&p, 0);
  if (!parse_assignments(&p)) return 0;
  int count = 0;
  do {
    int step =
        count < LG_MAX_OPERANDS ? parse_expression(&p, 0) : fail_here(&p, "too many results");
    if (step == LG_NO_STEP) return 0;
    results[count++] = step;
  } while (accept(&p, ','));
  if (!*p.at) return count;
  fail_here(&p, "expected an operator");
  return 0;
}

bool lg_parse_names(const char *inputs, lg_names *names) {
  parser p = {NULL, names, inputs, inputs, 0};
  for (skip(&p, 0); *p.at;) {
    int length = word_length(p.at);
    const char *problem = NULL;
    if (!length) problem = "expected the name of an input";
    if (find_name(names, p.at, length) != LG_NO_STEP) problem = "an input is named twice";
    if (names->count == LG_MAX_OPERANDS - 1) problem = "more than 31 inputs";
    if (problem) {
      fail_here(&p, problem);
      return false;
    }
    add_name(names, p.at, length, names->count);
    skip(&p, length);
  }
  return true;
}

// The common pre-tokenizers. They scan by classes of characters, which is many times as fast as a
// regular expression for each word.
#include "tokenizer/state.h"

typedef struct job {
  lg_tokenizer_state *state;
  const lg_cut *cuts;
  int count;
  bool to_model;
} job;

// The end of the run of characters whose classes, of those in `mask`, are `wanted`.
static const char *run_end(const job *job, const char *at, const char *end, int mask, int wanted) {
  while (at < end && (lg_class_at(job->state, at) & mask) == wanted) at += lg_width(*at);
  return at;
}

// '(s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
static const char *gpt2_word_end(const job *job, const char *at, const char *end) {
  static const char *const ENDINGS[] = {"s", "t", "re", "ve", "m", "ll", "d"};
  for (int i = 0; *at == '\'' && i < LG_COUNT(ENDINGS); i++) {
    ptrdiff_t length = (ptrdiff_t)strlen(ENDINGS[i]);
    if (end - at > length && memcmp(at + 1, ENDINGS[i], length) == 0) return at + 1 + length;
  }
  const char *first = at + (*at == ' ' && at + 1 < end);
  int mask = LG_LETTER | LG_NUMERAL | LG_SPACE, class = lg_class_at(job->state, first) & mask;
  const char *stop = run_end(job, first, end, mask, class);
  if (class != LG_SPACE || stop == end) return stop;
  // The last of several spaces goes with the next word.
  const char *last = stop - 1;
  while ((*last & 0xc0) == 0x80) last--;
  return last > at ? last : stop;
}

static bool starts_with_mark(const lg_cut *cut, const char *at, const char *end) {
  return *at == cut->mark[0] && end - at >= cut->mark_length &&
         memcmp(at, cut->mark, cut->mark_length) == 0;
}

// The end of the piece that starts at `at`.
static const char *piece_end(const job *job, const lg_cut *cut, const char *at, const char *end) {
  const char *second = at + lg_width(*at);
  if (cut->rule == LG_GPT2_WORDS) return gpt2_word_end(job, at, end);
  if (cut->rule == LG_BEFORE_MARKS) {
    while (second < end && !starts_with_mark(cut, second, end)) second++;
    return second;
  }
  int class = lg_class_at(job->state, at);
  switch (cut->rule) {
    case LG_BERT_WORDS:
      return class & LG_PUNCTUATION ? second : run_end(job, at, end, LG_PUNCTUATION | LG_SPACE, 0);
    case LG_BETWEEN_SPACES: return run_end(job, at, end, LG_SPACE, 0);
    default:
      if (cut->rule == LG_EACH_DIGIT && class & LG_NUMERAL) return second;
      return run_end(job, at, end, LG_NUMERAL, class & LG_NUMERAL);
  }
}

static bool mark_spaces(const lg_cut *cut, const char *at, const char *end, bool is_first,
                        lg_bytes *out) {
  bool is_due = cut->marks_others || (is_first && cut->marks_first);
  if (is_due && *at != ' ' && !starts_with_mark(cut, at, end)) {
    if (!lg_append(out, cut->mark, cut->mark_length)) return false;
  }
  for (const char *space; (space = memchr(at, ' ', end - at)); at = space + 1) {
    if (!lg_append(out, at, (int32_t)(space - at))) return false;
    if (!lg_append(out, cut->mark, cut->mark_length)) return false;
  }
  return lg_append(out, at, (int32_t)(end - at));
}

// A byte that is no visible character takes the next from U+0100.
static bool spell_bytes(const char *at, const char *end, lg_bytes *out) {
  if (!LG_ROOM(*out, 2 * (end - at))) return false;
  char *to = out->at;
  for (; at < end; at++) {
    int byte = (uint8_t)*at;
    int code = byte <= 32 ? byte + 256 : byte == 173 ? 323 : byte;
    if (byte >= 127 && byte <= 160) code = byte + 162;
    if (code >= 128) *to++ = (char)(0xc0 | code >> 6);
    *to++ = (char)(code >= 128 ? 0x80 | (code & 63) : code);
  }
  out->count = to - out->at;
  return true;
}

static bool deliver(const job *job, const char *piece, int32_t length, bool is_first) {
  if (job->to_model) return lg_tokenize_word(job->state, piece, length);
  lg_tokenizer *results = &job->state->results;
  results->is_first |= is_first;
  return lg_append(&results->text, piece, length) &&
         LG_PUSH(results->ends, (int32_t)results->text.count);
}

// The text is not empty, and nor is any piece.
static bool cut_from(const job *job, int step, const char *text, const char *end, bool is_first) {
  if (step == job->count) return deliver(job, text, (int32_t)(end - text), is_first);
  const lg_cut *cut = &job->cuts[step];
  if (cut->rule == LG_MARK_SPACES || cut->rule == LG_SPELL_BYTES) {
    lg_bytes *out = &job->state->rewritten[step];
    out->count = 0;
    bool ok = cut->rule == LG_SPELL_BYTES ? spell_bytes(text, end, out)
                                          : mark_spaces(cut, text, end, is_first, out);
    return ok && cut_from(job, step + 1, out->at, out->at + out->count, is_first);
  }
  bool drops_spaces = cut->rule == LG_BERT_WORDS || cut->rule == LG_BETWEEN_SPACES;
  for (const char *at = text, *stop; at < end; at = stop) {
    if (drops_spaces && (at = run_end(job, at, end, LG_SPACE, LG_SPACE)) == end) break;
    stop = piece_end(job, cut, at, end);
    if (!cut_from(job, step + 1, at, stop, is_first && at == text)) return false;
  }
  return true;
}

bool lg_cut_text(lg_tokenizer *tokenizer, const lg_cut *cuts, int count, bool to_model,
                 const char *text, int32_t length, bool is_first) {
  tokenizer->text.count = tokenizer->ends.count = 0;
  tokenizer->is_first = false;
  job job = {lg_state_of(tokenizer), cuts, count, to_model};
  return length == 0 || cut_from(&job, 0, text, text + length, is_first);
}

// The models, which turn one word into ids, behind two caches of words.
#include "tokenizer/state.h"

enum {
  MAX_CACHED_WORDS = 1 << 17,
  MAX_CACHED_IDS = 1 << 21,
  MAX_CACHED_BYTES = 256,
  MAX_SHOWN = 40
};

bool lg_set_word_model(lg_tokenizer *tokenizer, const lg_word_model *model, const double *scores,
                       int32_t score_count) {
  lg_tokenizer_state *state = lg_state_of(tokenizer);
  lg_word_model *own = &state->model;
  *own = *model;
  return (own->prefix = lg_region_copy(&state->copies, model->prefix, model->prefix_length)) &&
         (own->suffix = lg_region_copy(&state->copies, model->suffix, model->suffix_length)) &&
         (state->scores = lg_region_copy(&state->copies, scores, sizeof *scores * score_count));
}

bool lg_add_unknown(lg_tokenizer_state *state, const char *text, int32_t length) {
  if (state->model.unknown) return lg_add_id(&state->results, state->model.unknown);
  int shown = 0;
  while (shown < length && shown < MAX_SHOWN) shown += lg_width(text[shown]);
  return lg_fail("it has no token for \"%.*s\", and no unknown token", shown, text);
}

bool lg_fall_back(lg_tokenizer_state *state, const char *text, int32_t length) {
  lg_ints *ids = &state->results.ids;
  for (int32_t i = 0; i < length; i++)
    if (!(ids->at[ids->count + i] = state->model.byte_ids[(uint8_t)text[i]])) return false;
  ids->count += length;
  return true;
}

// WordPiece (Wu et al., 2016) takes the longest token first. A word with any part unknown is
// unknown.
static bool take_longest(lg_tokenizer_state *state, const char *word, int32_t length) {
  const lg_word_model *model = &state->model;
  lg_ints *ids = &state->results.ids;
  int32_t characters = 0, continuing = LG_VOCABULARY, found = 0, matched = 0;
  for (int32_t at = 0; at < length; at += lg_width(word[at])) characters++;
  if (characters > model->max_characters) return lg_add_unknown(state, word, length);
  for (int32_t i = 0; i < model->prefix_length && continuing >= 0; i++) {
    continuing = lg_follow(&state->edges, continuing, model->prefix[i])->to;
    if (!continuing) continuing = -1;
  }
  for (int32_t at = 0; at < length; at += matched) {
    int32_t node = at > 0 ? continuing : LG_VOCABULARY;
    int32_t id = lg_longest_token(state, node, word + at, length - at, &matched);
    if (!id) return lg_add_unknown(state, word, length);
    ids->at[ids->count + found++] = id;
  }
  ids->count += found;
  return true;
}

// The last token of the best path to an offset, and then the first of the rest from it.
typedef struct step {
  double total;
  int32_t id, start, end;
} step;

static void offer(step *steps, int32_t start, int32_t end, int32_t id, double score) {
  double total = steps[start].total + score;
  if (steps[end].start < 0 || total > steps[end].total) steps[end] = (step){total, id, start, 0};
}

// Unigram (Kudo, 2018) takes the tokens with the highest sum of scores, by Viterbi's algorithm.
static bool take_likeliest(lg_tokenizer_state *state, const char *word, int32_t length) {
  const lg_word_model *model = &state->model;
  size_t bytes = sizeof(step) * ((size_t)length + 1);
  if (!lg_reserve(&state->scratch.at, &state->scratch.capacity, bytes, 1)) return false;
  step *steps = (void *)state->scratch.at;
  for (int32_t at = 0; at <= length; at++) steps[at] = (step){.id = -1, .start = -1};
  for (int32_t at = 0, next; at < length; at = next) {
    bool is_known = false;
    next = at + lg_width(word[at]);
    for (int32_t i = at, node = LG_VOCABULARY; i < length; i++) {
      const lg_link *edge = lg_follow(&state->edges, node, word[i]);
      if (!(node = edge->to)) break;
      if (edge->id) offer(steps, at, i + 1, edge->id, state->scores[edge->id]);
      is_known |= edge->id && i + 1 == next;
    }
    if (!is_known) offer(steps, at, next, model->unknown, state->scores[0]);
  }
  for (int32_t end = length, at; end > 0; end = at) {
    // Unknown characters in a row are one token.
    at = steps[end].start;
    while (steps[end].id == model->unknown && steps[at].id == model->unknown) at = steps[at].start;
    steps[at].end = end;
  }
  lg_ints *ids = &state->results.ids;
  for (int32_t at = 0; at < length; at = steps[at].end) {
    int32_t size = steps[at].end - at, id = steps[at + size].id;
    if (id == model->unknown) id = lg_token_id(state, word + at, size);
    if (id) {
      ids->at[ids->count++] = id;
    } else if (!lg_fall_back(state, word + at, size) && !lg_add_unknown(state, word + at, size)) {
      return false;
    }
  }
  return true;
}

static bool run_model(lg_tokenizer_state *state, const char *word, int32_t length) {
  const lg_word_model *model = &state->model;
  if (!LG_ROOM(state->results.ids, length)) return false;
  if (model->kind == LG_WORDPIECE) return take_longest(state, word, length);
  if (model->kind == LG_UNIGRAM) return take_likeliest(state, word, length);
  bool takes_whole = model->kind == LG_WORDLEVEL || model->ignores_merges;
  int32_t id = takes_whole ? lg_token_id(state, word, length) : 0;
  if (id) return lg_add_id(&state->results, id);
  return (model->kind == LG_BPE ? lg_merge_pairs : lg_add_unknown)(state, word, length);
}

static bool remember(lg_tokenizer_state *state, const char *word, int32_t length, size_t first) {
  const lg_ints *ids = &state->results.ids;
  lg_ints *cached = &state->cached;
  if (state->cache.count == MAX_CACHED_WORDS || cached->count > MAX_CACHED_IDS)
    lg_table_free(&state->cache), cached->count = 0;
  int *place =
      LG_ROOM(*cached, ids->count - first + 1) ? lg_table_at(&state->cache, word, length) : NULL;
  if (!place) return false;
  *place = (int)cached->count;
  cached->at[cached->count++] = (int32_t)(ids->count - first);
  for (size_t i = first; i < ids->count; i++) cached->at[cached->count++] = ids->at[i];
  return true;
}

static bool look_up(lg_tokenizer_state *state, const char *word, int32_t length) {
  if (length > MAX_CACHED_BYTES) return run_model(state, word, length);
  lg_ints *ids = &state->results.ids;
  int place = lg_table_get(&state->cache, word, length);
  size_t first = ids->count;
  if (place == LG_NONE)
    return run_model(state, word, length) && remember(state, word, length, first);
  const int32_t *found = state->cached.at + place;
  if (!LG_ROOM(*ids, *found)) return false;
  for (int32_t i = 1; i <= *found; i++) ids->at[first + i - 1] = found[i];
  ids->count += *found;
  return true;
}

// Most words are short and common, and take one access to memory here.
bool lg_tokenize_word(lg_tokenizer_state *state, const char *word, int32_t length) {
  if (length > 15) return look_up(state, word, length);
  uint64_t low = 0, high = (uint64_t)length << 56;
  for (int i = 0; i < length && i < 8; i++) low |= (uint64_t)(uint8_t)word[i] << 8 * i;
  for (int i = 8; i < length; i++) high |= (uint64_t)(uint8_t)word[i] << 8 * (i - 8);
  uint64_t hash = (low * 0x9e3779b97f4a7c15 ^ high) * 0x9e3779b97f4a7c15;
  lg_recent_word *recent = &state->recent[hash >> (64 - LG_RECENT_BITS)];
  lg_ints *ids = &state->results.ids;
  size_t first = ids->count;
  if (recent->key[0] == low && recent->key[1] == high) {
    if (!LG_ROOM(*ids, LG_COUNT(recent->ids))) return false;
    memcpy(ids->at + first, recent->ids, sizeof recent->ids);
    for (int i = 0; i < LG_COUNT(recent->ids); i++) ids->count += recent->ids[i] != 0;
    return true;
  }
  if (!look_up(state, word, length)) return false;
  if (ids->count - first > LG_COUNT(recent->ids)) return true;
  *recent = (lg_recent_word){.key = {low, high}};
  for (size_t i = first; i < ids->count; i++) recent->ids[i - first] = ids->at[i];
  return true;
}

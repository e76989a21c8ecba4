// A tokenizer's life, and its tables of tokens and merges.
#include <stdlib.h>

#include "tokenizer/state.h"

bool lg_grow_text(void *items, size_t *capacity, size_t count, size_t size) {
  if (count > 1 << 30) return lg_fail("a text grows past the limit of 1 GiB");
  return lg_reserve(items, capacity, count, size);
}

// Makes room for one more.
static bool reserve(lg_links *links) {
  if (2 * links->count < links->mask) return true;
  lg_links larger = {.count = links->count, .mask = 2 * links->mask | 63};
  if (!(larger.slots = lg_calloc(larger.mask + 1, sizeof(lg_link)))) return false;
  for (size_t i = 0; links->slots && i <= links->mask; i++) {
    lg_link link = links->slots[i];
    if (link.to) *lg_follow(&larger, link.from, link.by) = link;
  }
  free(links->slots);
  *links = larger;
  return true;
}

lg_tokenizer *lg_tokenizer_new(const lg_unicode *unicode) {
  lg_tokenizer_state *state = lg_calloc(1, sizeof *state);
  if (!state) return NULL;
  state->unicode = *unicode;
  for (int code = 0; code < LG_COUNT(state->classes); code++)
    state->classes[code] = lg_classify(unicode, code);
  if (reserve(&state->edges) && reserve(&state->merges)) return &state->results;
  lg_tokenizer_free(&state->results);
  return NULL;
}

void lg_tokenizer_free(lg_tokenizer *tokenizer) {
  lg_tokenizer_state *state = lg_state_of(tokenizer);
  void *blocks[] = {tokenizer->ids.at,   tokenizer->text.at, tokenizer->ends.at, state->edges.slots,
                    state->merges.slots, state->cached.at,   state->token.at,    state->scratch.at};
  for (int i = 0; i < LG_COUNT(blocks); i++) free(blocks[i]);
  for (int i = 0; i < LG_MAX_CUTS; i++) free(state->rewritten[i].at);
  lg_region_free(&state->copies);
  lg_table_free(&state->cache);
  free(state);
}

bool lg_add_id(lg_tokenizer *tokenizer, int32_t id) { return LG_PUSH(tokenizer->ids, id); }

bool lg_add_token(lg_tokenizer *tokenizer, int trie, const char *token, int32_t length,
                  int32_t id) {
  lg_tokenizer_state *state = lg_state_of(tokenizer);
  for (int32_t i = 0, node = trie; i < length; i++) {
    if (!reserve(&state->edges)) return false;
    lg_link *edge = lg_follow(&state->edges, node, token[i]);
    if (!edge->to) *edge = (lg_link){node, token[i], LG_TRIES + (int32_t)state->edges.count++, 0};
    if (i == 0) state->starts[trie][(uint8_t)token[0]] = true;
    if (i == length - 1) edge->id = id;
    node = edge->to;
  }
  return true;
}

bool lg_add_merge(lg_tokenizer *tokenizer, int32_t left, int32_t right, int32_t rank,
                  int32_t merged) {
  lg_links *merges = &lg_state_of(tokenizer)->merges;
  if (!reserve(merges)) return false;
  *lg_follow(merges, left, right) = (lg_link){left, right, rank, merged};
  merges->count++;
  return true;
}

int32_t lg_longest_token(const lg_tokenizer_state *state, int32_t node, const char *text,
                         int32_t length, int32_t *matched) {
  int32_t id = 0;
  for (int32_t i = 0; i < length; i++) {
    const lg_link *edge = lg_follow(&state->edges, node, text[i]);
    if (!(node = edge->to)) break;
    if (edge->id) id = edge->id, *matched = i + 1;
  }
  return id;
}

int32_t lg_token_id(const lg_tokenizer_state *state, const char *token, int32_t length) {
  int32_t matched = 0, id = lg_longest_token(state, LG_VOCABULARY, token, length, &matched);
  return matched == length ? id : 0;
}

int32_t lg_find_token(lg_tokenizer *tokenizer, int trie, const char *text, int32_t length,
                      int32_t *span) {
  const lg_tokenizer_state *state = lg_state_of(tokenizer);
  const bool *starts = state->starts[trie];
  for (int32_t at = span[0], matched = 0; at < length; at++) {
    if (!starts[(uint8_t)text[at]]) continue;
    int32_t id = lg_longest_token(state, trie, text + at, length - at, &matched);
    if (id) return span[0] = at, span[1] = at + matched, id;
  }
  return 0;
}

// Byte-pair encoding (Sennrich et al., 2016): a word's characters are joined by the earliest merge
// that applies, leftmost first, until none does. A heap of the possible merges keeps that quick
// where a whole text is one word, as for Llama.
#include "tokenizer/state.h"

// Adds an id for each character, with the affixes that its place calls for.
static bool spell(lg_tokenizer_state *state, const char *word, int32_t length) {
  const lg_word_model *model = &state->model;
  lg_ints *ids = &state->results.ids;
  // An unknown character waits for the next that is not spelt in bytes, as in `tokenizers`.
  const char *unknown = NULL;
  for (int32_t at = 0, width; at < length; at += width) {
    const char *token = word + at;
    int32_t size = width = lg_width(*token);
    if (model->prefix_length || model->suffix_length) {
      state->token.count = 0;
      if (!lg_append(&state->token, model->prefix, at > 0 ? model->prefix_length : 0) ||
          !lg_append(&state->token, token, width) ||
          !lg_append(&state->token, model->suffix, at + width == length ? model->suffix_length : 0))
        return false;
      token = state->token.at, size = (int32_t)state->token.count;
    }
    if (!LG_ROOM(*ids, size + 1)) return false;
    int32_t id = lg_token_id(state, token, size);
    if (!id && (lg_fall_back(state, token, size) || model->drops_unknown)) continue;
    if (unknown && (id || !model->fuses_unknown)) {
      if (!lg_add_unknown(state, unknown, lg_width(*unknown))) return false;
    }
    unknown = id ? NULL : word + at;
    if (id) ids->at[ids->count++] = id;
  }
  return !unknown || lg_add_unknown(state, unknown, lg_width(*unknown));
}

typedef struct merger {
  const lg_links *merges;
  int32_t *ids, count;      // An id that was merged into the one before it is 0
  int32_t *before, *after;  // A linked list of those that are left
  uint64_t *heap;           // Ranks and then places, least first, from index 1
  size_t heap_count;
} merger;

static const lg_link *merge_at(const merger *m, int32_t at) {
  return lg_follow(m->merges, m->ids[at], m->ids[m->after[at]]);
}

static void offer(merger *m, int32_t at) {
  if (at < 0 || m->after[at] == m->count) return;
  uint64_t rank = merge_at(m, at)->to, key = rank << 32 | (uint32_t)at;
  if (!rank) return;
  size_t i = ++m->heap_count;
  for (; i > 1 && m->heap[i / 2] > key; i /= 2) m->heap[i] = m->heap[i / 2];
  m->heap[i] = key;
}

static uint64_t pop(merger *m) {
  uint64_t least = m->heap[1], moved = m->heap[m->heap_count--];
  size_t i = 1;
  for (size_t child; (child = 2 * i) <= m->heap_count; i = child) {
    child += child < m->heap_count && m->heap[child + 1] < m->heap[child];
    if (m->heap[child] >= moved) break;
    m->heap[i] = m->heap[child];
  }
  m->heap[i] = moved;
  return least;
}

bool lg_merge_pairs(lg_tokenizer_state *state, const char *word, int32_t length) {
  lg_ints *ids = &state->results.ids;
  size_t first = ids->count;
  if (!spell(state, word, length)) return false;
  size_t count = ids->count - first;
  // Each merge takes one from the heap and adds up to two.
  size_t slots = 2 * count + 1;
  if (!lg_reserve(&state->scratch.at, &state->scratch.capacity, 8 * (slots + count), 1))
    return false;
  merger m = {&state->merges, ids->at + first, (int32_t)count, .heap = (void *)state->scratch.at};
  m.before = (int32_t *)(m.heap + slots), m.after = m.before + count;
  for (int32_t at = 0; at < m.count; at++) {
    m.before[at] = at - 1, m.after[at] = at + 1;
    offer(&m, at);
  }
  while (m.heap_count) {
    uint64_t least = pop(&m);
    int32_t at = (int32_t)(least & UINT32_MAX), gone = m.after[at];
    if (gone == m.count) continue;
    const lg_link *merge = merge_at(&m, at);
    if ((uint64_t)merge->to != least >> 32) continue;
    m.ids[at] = merge->id, m.ids[gone] = 0, m.after[at] = m.after[gone];
    if (m.after[at] < m.count) m.before[m.after[at]] = at;
    offer(&m, m.before[at]);
    offer(&m, at);
  }
  ids->count = first;
  for (int32_t at = 0; at < m.count; at = m.after[at]) ids->at[ids->count++] = m.ids[at];
  return true;
}

// What a tokenizer's C files share.
#pragma once

#include <string.h>

#include "core/containers.h"
#include "tokenizer/tokenizer.h"

// A hash table from a pair of numbers to another, whose first is never 0.
typedef struct lg_link {
  int32_t from, by, to, id;
} lg_link;

typedef struct lg_links {
  lg_link *slots;
  size_t count, mask;
} lg_links;

// The link, or else the empty slot where it belongs.
static inline lg_link *lg_follow(const lg_links *links, int32_t from, int32_t by) {
  uint64_t hash = ((uint64_t)from << 32 | (uint32_t)by) * 0x9e3779b97f4a7c15;
  for (size_t i = hash >> 32;; i++) {
    lg_link *link = &links->slots[i & links->mask];
    if (!link->to || (link->from == from && link->by == by)) return link;
  }
}

// The classes of characters, as bits.
enum {
  LG_LETTER = 1,
  LG_NUMERAL = 2,
  LG_SPACE = 4,
  LG_PUNCTUATION = 8,
  LG_CONTROL = 16,
  LG_MARK = 32,
  LG_NONSPACING = 64,
};

// A short word, padded with zeros and ending in its length, and its few ids, ending at any 0.
typedef struct lg_recent_word {
  uint64_t key[2];
  int32_t ids[4];
} lg_recent_word;

enum { LG_RECENT_BITS = 15 };

typedef struct lg_tokenizer_state {
  lg_tokenizer results;
  lg_unicode unicode;
  uint8_t classes[1 << 16];  // Of the Basic Multilingual Plane
  lg_links edges;            // From a node, by a byte, to a node and the id of its token
  lg_links merges;           // From an id, by the next, to a rank and the merged id
  bool starts[LG_TRIES][256];
  lg_word_model model;
  const double *scores;
  lg_region copies;
  lg_table cache;  // From a word to its place in `cached`, which has a count and then the ids
  lg_ints cached;
  lg_bytes rewritten[LG_MAX_CUTS], token, scratch;
  lg_recent_word recent[1 << LG_RECENT_BITS];  // By hash
} lg_tokenizer_state;

static inline lg_tokenizer_state *lg_state_of(lg_tokenizer *tokenizer) {
  return (lg_tokenizer_state *)tokenizer;
}

// Room for `more` items after the count.
bool lg_grow_text(void *items, size_t *capacity, size_t count, size_t size);
#define LG_ROOM(vector, more)                                                  \
  ((vector).count + (size_t)(more) < (vector).capacity ||                      \
   lg_grow_text(&(vector).at, &(vector).capacity, (vector).count + (more) + 1, \
                sizeof *(vector).at))

static inline bool lg_append(lg_bytes *bytes, const char *text, int32_t length) {
  if (!LG_ROOM(*bytes, length)) return false;
  memcpy(bytes->at + bytes->count, text, length);
  bytes->count += length;
  return true;
}

static inline int lg_width(char lead) {
  uint8_t byte = lead;
  return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

static inline int32_t lg_code_point(const char *character) {
  int width = lg_width(*character);
  int32_t code = width == 1 ? *character : *character & 0xff >> (width + 1);
  for (int i = 1; i < width; i++) code = code << 6 | (character[i] & 63);
  return code;
}

int lg_classify(const lg_unicode *unicode, int32_t code);

static inline int lg_class_at(const lg_tokenizer_state *state, const char *character) {
  int32_t code = lg_code_point(character);
  return code < LG_COUNT(state->classes) ? state->classes[code]
                                         : lg_classify(&state->unicode, code);
}

// The id of the longest token that goes on from a node with a start of the text, or 0. That start's
// length is put in `matched`.
int32_t lg_longest_token(const lg_tokenizer_state *state, int32_t node, const char *text,
                         int32_t length, int32_t *matched);
// The id of a token of the vocabulary, or 0.
int32_t lg_token_id(const lg_tokenizer_state *state, const char *token, int32_t length);

// These add the ids of one word.
bool lg_tokenize_word(lg_tokenizer_state *state, const char *word, int32_t length);
bool lg_merge_pairs(lg_tokenizer_state *state, const char *word, int32_t length);
bool lg_add_unknown(lg_tokenizer_state *state, const char *text, int32_t length);
// Adds a token for each byte, if there are all of them. `ids` must have room.
bool lg_fall_back(lg_tokenizer_state *state, const char *text, int32_t length);

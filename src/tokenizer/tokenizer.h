// The loops of lg.tokenizer over bytes. Lua reads the file, and runs the stages that need a regular
// expression. Texts are valid UTF-8 of under 2 GiB, and ids count from 1.
#pragma once

#include "luagrad.h"

// utf8proc's functions, since Lua loads that library.
typedef struct lg_unicode {
  int (*category)(int32_t code);
  int32_t (*lower)(int32_t code);
  bool (*breaks_grapheme)(int32_t before, int32_t after, int32_t *state);
} lg_unicode;

typedef struct lg_bytes {
  char *at;
  size_t count, capacity;
} lg_bytes;

typedef struct lg_ints {
  int32_t *at;
  size_t count, capacity;
} lg_ints;

// The start of a larger struct: where the functions below leave their results.
typedef struct lg_tokenizer {
  lg_ints ids;  // Only ever added to. The caller resets its count
  lg_bytes text;
  lg_ints ends;   // Of the pieces in `text`
  bool is_first;  // Whether the first of those pieces starts the whole text
} lg_tokenizer;

lg_tokenizer *lg_tokenizer_new(const lg_unicode *unicode);
void lg_tokenizer_free(lg_tokenizer *tokenizer);
bool lg_add_id(lg_tokenizer *tokenizer, int32_t id);

// ---- Tokens, which are in three tries

enum { LG_VOCABULARY, LG_RAW_TOKENS, LG_NORMALIZED_TOKENS, LG_TRIES };

bool lg_add_token(lg_tokenizer *tokenizer, int trie, const char *token, int32_t length, int32_t id);
// The id of the leftmost and then longest token at or after `span[0]`, or 0. It sets the span.
int32_t lg_find_token(lg_tokenizer *tokenizer, int trie, const char *text, int32_t length,
                      int32_t *span);

// ---- Normalizers, which set `text`

enum {
  LG_CLEAN = 1,  // Drops control characters, and makes all white space a space
  LG_SET_IDEOGRAPHS_APART = 2,
  LG_DROP_MARKS = 4,
  LG_DROP_NONSPACING_MARKS = 8,
  LG_LOWER = 16,
};

bool lg_map_characters(lg_tokenizer *tokenizer, int changes, const char *text, int32_t length);
// By SentencePiece's precompiled map.
bool lg_map_graphemes(lg_tokenizer *tokenizer, const char *map, int32_t map_length,
                      const char *text, int32_t length);
// The most combining marks in a row, or -1 if the text is all ASCII.
int32_t lg_longest_mark_run(lg_tokenizer *tokenizer, const char *text, int32_t length);

// ---- Pre-tokenizers

typedef enum lg_cut_rule {
  LG_GPT2_WORDS,
  LG_BERT_WORDS,
  LG_BETWEEN_SPACES,
  LG_EACH_DIGIT,
  LG_DIGIT_RUNS,
  LG_BEFORE_MARKS,
  LG_MARK_SPACES,  // Puts the mark for each space, and perhaps at the start
  LG_SPELL_BYTES,  // In GPT-2's alphabet
} lg_cut_rule;

typedef struct lg_cut {
  lg_cut_rule rule;
  char mark[4];
  int32_t mark_length;
  bool marks_first, marks_others;
} lg_cut;

// Runs a text through up to LG_MAX_CUTS cuts in turn. The pieces go to the model, which adds their
// ids to `ids`, or else to `text` and `ends`.
enum { LG_MAX_CUTS = 192 };
bool lg_cut_text(lg_tokenizer *tokenizer, const lg_cut *cuts, int count, bool to_model,
                 const char *text, int32_t length, bool is_first);

// ---- Models

typedef enum lg_model_kind { LG_BPE, LG_WORDPIECE, LG_UNIGRAM, LG_WORDLEVEL } lg_model_kind;

typedef struct lg_word_model {
  lg_model_kind kind;
  int32_t unknown;        // 0 if there is no such token
  int32_t byte_ids[256];  // To fall back on, or 0
  const char *prefix, *suffix;
  int32_t prefix_length, suffix_length;
  bool drops_unknown, fuses_unknown, ignores_merges;
  int32_t max_characters;
} lg_word_model;

// It copies what it is given. Unigram's scores go by id, after that of an unknown character.
bool lg_set_word_model(lg_tokenizer *tokenizer, const lg_word_model *model, const double *scores,
                       int32_t score_count);
// The rank counts from 1.
bool lg_add_merge(lg_tokenizer *tokenizer, int32_t left, int32_t right, int32_t rank,
                  int32_t merged);

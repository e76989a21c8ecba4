// The classes of characters, and the normalizers that go by single characters or graphemes.
#include "files/decoding.h"
#include "tokenizer/state.h"

static int write_utf8(int32_t code, char *to) {
  int width = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  for (int i = width - 1; i > 0; i--, code >>= 6) to[i] = (char)(0x80 | (code & 63));
  to[0] = (char)(width == 1 ? code : code | 0xf00 >> width);
  return width;
}

int lg_classify(const lg_unicode *unicode, int32_t code) {
  // From utf8proc_category_t, where each major class is a range.
  enum { LU = 1, MN = 6, ND = 9, PC = 12, SM = 19, ZS = 23, CC = 26 };
  if (code >= '\t' && code <= '\r') return LG_SPACE | (code == '\v' || code == '\f') * LG_CONTROL;
  if (code == 0x85) return LG_SPACE | LG_CONTROL;
  int category = unicode->category(code);
  if (category >= CC) return LG_CONTROL;
  if (category >= ZS) return LG_SPACE;
  // BERT counts ASCII's symbols as punctuation.
  if (category >= SM) return code < 128 ? LG_PUNCTUATION : 0;
  if (category >= PC) return LG_PUNCTUATION;
  if (category >= ND) return LG_NUMERAL;
  if (category >= MN) return LG_MARK | (category == MN) * LG_NONSPACING;
  return category >= LU ? LG_LETTER : 0;
}

// The blocks that `tokenizers` lists for BERT.
static bool is_ideograph(int32_t c) {
  return (c >= 0x4e00 && c <= 0x9fff) || (c >= 0x3400 && c <= 0x4dbf) ||
         (c >= 0xf900 && c <= 0xfaff) || (c >= 0x20000 && c <= 0x2a6df) ||
         (c >= 0x2a700 && c <= 0x2b81f) || (c >= 0x2b920 && c <= 0x2ceaf) ||
         (c >= 0x2f800 && c <= 0x2fa1f);
}

bool lg_map_characters(lg_tokenizer *tokenizer, int changes, const char *text, int32_t length) {
  const lg_tokenizer_state *state = lg_state_of(tokenizer);
  int dropped = (changes & LG_CLEAN ? LG_CONTROL : 0) | (changes & LG_DROP_MARKS ? LG_MARK : 0) |
                (changes & LG_DROP_NONSPACING_MARKS ? LG_NONSPACING : 0);
  lg_bytes *out = &tokenizer->text;
  out->count = 0;
  // No character grows to more than twice its length.
  if (!LG_ROOM(*out, 2 * (size_t)length)) return false;
  char *to = out->at;
  for (const char *at = text; at < text + length; at += lg_width(*at)) {
    int32_t code = lg_code_point(at), class = lg_class_at(state, at);
    if (class & dropped || (changes & LG_CLEAN && code == 0xfffd)) continue;
    if (changes & LG_CLEAN && class & LG_SPACE) code = ' ';
    if (changes & LG_LOWER) {
      // Only this one's lower case is two characters. A final sigma is no special case.
      if (code == 0x130) *to++ = 'i', code = 0x307;
      code = code >= 128 ? state->unicode.lower(code) : code + 32 * (code >= 'A' && code <= 'Z');
    }
    bool is_apart = changes & LG_SET_IDEOGRAPHS_APART && is_ideograph(code);
    if (is_apart) *to++ = ' ';
    to += write_utf8(code, to);
    if (is_apart) *to++ = ' ';
  }
  out->count = to - out->at;
  return true;
}

int32_t lg_longest_mark_run(lg_tokenizer *tokenizer, const char *text, int32_t length) {
  int32_t longest = -1, run = 0;
  for (const char *at = text; at < text + length; at += lg_width(*at)) {
    if (lg_width(*at) == 1) {
      run = 0;
      continue;
    }
    // The halfwidth voicing marks are letters until they are decomposed.
    bool is_mark = lg_class_at(lg_state_of(tokenizer), at) & LG_MARK;
    run = is_mark || (lg_code_point(at) | 1) == 0xff9f ? run + 1 : 0;
    if (run > longest) longest = run;
  }
  return longest;
}

// ---- SentencePiece's map: the size of a double-array trie (Darts-clone), the trie, and then the
// replacements, each ending in a zero byte.

typedef struct charsmap {
  const char *units, *replacements;
  uint32_t unit_count, replacement_bytes;
} charsmap;

static uint32_t unit_at(const charsmap *map, uint32_t index) {
  uint32_t unit = 0;
  if (index < map->unit_count) memcpy(&unit, map->units + sizeof unit * index, sizeof unit);
  return unit;
}

static uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 512) >> 6); }

// Where the replacement is for the shortest key that starts the text, or -1.
static int64_t look_up(const charsmap *map, const char *text, const char *end) {
  for (uint32_t node = offset_of(unit_at(map, 0)); text < end && *text; text++) {
    uint32_t unit = unit_at(map, node ^= (uint8_t)*text);
    if ((unit & 0x800000ff) != (uint8_t)*text) break;
    node ^= offset_of(unit);
    if (unit & 256) return unit_at(map, node) & 0x7fffffff;
  }
  return -1;
}

static bool damaged(void) { return lg_fail("its precompiled_charsmap is cut short or damaged"); }

static bool replace(const charsmap *map, int64_t place, lg_bytes *out) {
  if (place >= map->replacement_bytes) return damaged();
  const char *text = map->replacements + place;
  const char *end = memchr(text, 0, map->replacement_bytes - place);
  if (!end || lg_utf8_span(text, end - text) != (size_t)(end - text)) return damaged();
  return lg_append(out, text, (int32_t)(end - text));
}

static const char *grapheme_end(const lg_unicode *unicode, const char *at, const char *end) {
  const char *next = at + lg_width(*at);
  if (next == end || (next == at + 1 && *at != '\r' && lg_width(*next) == 1)) return next;
  int32_t state = 0;
  while (next < end && !unicode->breaks_grapheme(lg_code_point(at), lg_code_point(next), &state))
    at = next, next += lg_width(*next);
  return next;
}

bool lg_map_graphemes(lg_tokenizer *tokenizer, const char *bytes, int32_t size, const char *text,
                      int32_t length) {
  // `tokenizers` maps a longer grapheme one character at a time.
  enum { MAX_GRAPHEME = 5 };
  uint32_t trie_size = unit_at(&(charsmap){.units = bytes, .unit_count = size / 4}, 0);
  if (trie_size == 0 || trie_size % 4 || trie_size > (uint32_t)size - 4) return damaged();
  charsmap map = {bytes + 4, bytes + 4 + trie_size, trie_size / 4, size - 4 - trie_size};
  lg_bytes *out = &tokenizer->text;
  out->count = 0;
  const char *end = text + length, *done = text, *cluster_end = text;
  for (const char *at = text, *next; at < end; at = next) {
    int64_t place = -1;
    next = at + lg_width(*at);
    if (at == cluster_end) {
      cluster_end = grapheme_end(&lg_state_of(tokenizer)->unicode, at, end);
      if (cluster_end > next && cluster_end - at <= MAX_GRAPHEME)
        place = look_up(&map, at, cluster_end);
      if (place >= 0) next = cluster_end;
    }
    if (place < 0) place = look_up(&map, at, next);
    if (place < 0) continue;
    if (!lg_append(out, done, (int32_t)(at - done)) || !replace(&map, place, out)) return false;
    done = next;
  }
  return lg_append(out, done, (int32_t)(end - done));
}

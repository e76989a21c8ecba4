// libpng reports errors by longjmp, which cannot cross Lua. Its simplified interface needs none,
// but changes stored values and scrambles interlaced 16-bit images.
#include <setjmp.h>
#include <string.h>

#include "core/error.h"
#include "files/decoding.h"
#include "platform/platform.h"

// libpng is found at run time, so what this needs from png.h is spelled out.
typedef struct libpng {
  void *(*create_read_struct)(const char *version, void *state, void (*fail)(void *, const char *),
                              void (*warn)(void *, const char *));
  void *(*create_info_struct)(void *png);
  void (*set_read_fn)(void *png, void *state, void (*read)(void *, void *, size_t));
  void (*set_keep_unknown_chunks)(void *png, int keep, const char *names, int count);
  void (*set_expand)(void *png), (*set_swap)(void *png);
  int (*set_interlace_handling)(void *png);
  void (*read_info)(void *png, void *info), (*read_update_info)(void *png, void *info);
  uint32_t (*get_image_height)(void *png, void *info), (*get_image_width)(void *png, void *info);
  uint8_t (*get_channels)(void *png, void *info), (*get_bit_depth)(void *png, void *info);
  void (*read_row)(void *png, void *row, void *display_row);
  void (*destroy_read_struct)(void **png, void **info, void **end_info);
} libpng;

static const char *const NAMES[] = {
    "png_create_read_struct",      "png_create_info_struct", "png_set_read_fn",
    "png_set_keep_unknown_chunks", "png_set_expand",         "png_set_swap",
    "png_set_interlace_handling",  "png_read_info",          "png_read_update_info",
    "png_get_image_height",        "png_get_image_width",    "png_get_channels",
    "png_get_bit_depth",           "png_read_row",           "png_destroy_read_struct"};
enum { HANDLE_CHUNK_NEVER = 1, ALL_BUT_THE_IMAGE = -1 };

typedef struct decoder {
  libpng api;
  void *png, *info;
  const char *bytes;
  size_t left;
  jmp_buf failed;
} decoder;

static _Thread_local decoder *current;

static void fail(void *png, const char *message) {
  (void)png;
  lg_fail("%s", message);
  longjmp(current->failed, 1);
}

// Warnings concern only chunks that are not used.
static void ignore(void *png, const char *message) { (void)png, (void)message; }

static void read_bytes(void *png, void *to, size_t length) {
  if (length > current->left) fail(png, "its data ends early");
  memcpy(to, current->bytes, length);
  current->bytes += length, current->left -= length;
}

static bool decode(decoder *d, lg_png_layout *layout, char *pixels) {
  if (setjmp(d->failed)) return false;
  const libpng *api = &d->api;
  d->png = api->create_read_struct("1.6.0", NULL, fail, ignore);
  d->info = api->create_info_struct(d->png);
  if (!d->info) return lg_fail("there is not enough memory");
  api->set_read_fn(d->png, NULL, read_bytes);
  api->set_keep_unknown_chunks(d->png, HANDLE_CHUNK_NEVER, NULL, ALL_BUT_THE_IMAGE);
  api->read_info(d->png, d->info);
  api->set_expand(d->png);
  api->set_swap(d->png);
  int passes = api->set_interlace_handling(d->png);
  api->read_update_info(d->png, d->info);
  *layout =
      (lg_png_layout){(int32_t)api->get_image_height(d->png, d->info),
                      (int32_t)api->get_image_width(d->png, d->info),
                      api->get_channels(d->png, d->info), api->get_bit_depth(d->png, d->info)};
  size_t stride = (size_t)layout->width * layout->channels * layout->bits / 8;
  for (int pass = 0; pixels && pass < passes; pass++)
    for (int32_t row = 0; row < layout->height; row++)
      api->read_row(d->png, pixels + row * stride, NULL);
  return true;
}

bool lg_decode_png(const char *library, const char *bytes, size_t length, lg_png_layout *layout,
                   void *pixels) {
  void *opened = lg_open_library(library, false), *symbols[LG_COUNT(NAMES)];
  _Static_assert(sizeof symbols == sizeof(libpng), "a name for each function, in order");
  for (int i = 0; i < LG_COUNT(NAMES); i++) {
    symbols[i] = opened ? lg_find_symbol(opened, NAMES[i]) : NULL;
    if (!symbols[i]) return lg_fail("%s lacks %s", library, NAMES[i]);
  }
  decoder d = {.bytes = bytes, .left = length};
  memcpy(&d.api, (const void *)symbols, sizeof symbols);
  current = &d;
  bool is_decoded = decode(&d, layout, pixels);
  d.api.destroy_read_struct(&d.png, &d.info, NULL);
  current = NULL;
  lg_close_library(opened);
  return is_decoded;
}

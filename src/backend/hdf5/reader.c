// luagrad-hdf5, the program that reads HDF5 files for luagrad, by the HDF Group's library from
// version 1.10. That library trusts its files, so a damaged one can crash it or make it loop for
// ever. Here that costs only this process. It ends at any failure, and so has nothing to clean up.
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend/hdf5/messages.h"
#include "core/error.h"
#include "platform/platform.h"

typedef int64_t id;
typedef struct h5_error {
  id class, major, minor;
  unsigned line;
  const char *function, *file, *text;
} h5_error;
typedef int h5_visitor(unsigned depth, const h5_error *error, void *state);

// clang-format off
#define EACH_FUNCTION(X) \
  X(int, Eset_auto2, id stack, void *report, void *state) \
  X(int, Ewalk2, id stack, int direction, h5_visitor *visit, void *state) \
  X(int, Idec_ref, id object) \
  X(id, Fopen, const char *path, unsigned flags, id options) \
  X(ptrdiff_t, Lget_name_by_idx, id file, const char *group, int index, int order, uint64_t n, \
    char *name, size_t room, id options) \
  X(id, Dopen2, id file, const char *name, id options) \
  X(id, Dget_access_plist, id array) \
  X(id, Dget_create_plist, id array) \
  X(id, Dget_type, id array) \
  X(id, Dget_space, id array) \
  X(int, Dread, id array, id type, id to_space, id from_space, id options, void *to) \
  X(int, Pset_chunk_cache, id options, size_t slots, size_t bytes, double eviction) \
  X(int, Pget_chunk, id options, int room, int64_t *sizes) \
  X(id, Tget_native_type, id type, int direction) \
  X(int, Tget_class, id type) \
  X(int, Tget_sign, id type) \
  X(int, Tget_member_index, id type, const char *name) \
  X(size_t, Tget_size, id type) \
  X(int, Sget_simple_extent_type, id space) \
  X(int, Sget_simple_extent_dims, id space, int64_t *sizes, uint64_t *limits) \
  X(id, Screate_simple, int ndim, const int64_t *sizes, const int64_t *limits) \
  X(int, Sselect_hyperslab, id space, int operation, const int64_t *start, const int64_t *stride, \
    const int64_t *count, const int64_t *block)
// clang-format on

#define DECLARE(result, name, ...) static result (*H5##name)(__VA_ARGS__);
EACH_FUNCTION(DECLARE)

enum { INTEGER = 0, FLOAT = 1, STRING = 3, RECORD = 6, ENUM = 8, VARYING = 9, NULL_SPACE = 2 };
enum { MAX_DIMS = 32, MAX_OPEN = 128, LISTED_NAMES = 20, NAME_BYTES = 256 };
// The library's own 1 MiB would decompress a larger chunk again for each of its rows.
enum { CACHE_SLOTS = 10007, CACHE_BYTES = 32 << 20 };
static const double CACHE_EVICTION = 0.75;

typedef struct open_array {
  char *path, *name;
  id file, data, type, space;
  lg_hdf5_layout layout;
} open_array;

static lg_channel *parent;
static open_array arrays[MAX_OPEN];
static _Atomic double deadline;

static _Noreturn void fail(const char *format, ...) {
  char text[(LISTED_NAMES + 4) * NAME_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  lg_hdf5_reply reply = {.has_failed = true, .bytes = (int64_t)strlen(text)};
  if (lg_send(parent, &reply, sizeof reply)) lg_send(parent, text, reply.bytes);
  _Exit(1);
}

static bool is_about_filter(const char *text) { return strstr(text, "required filter") == text; }

static int note(unsigned depth, const h5_error *error, void *text) {
  if (error->text && (depth == 0 || is_about_filter(error->text)))
    snprintf(text, NAME_BYTES, "%.*s", (int)strcspn(error->text, "\n"), error->text);
  return 0;
}

// The innermost cause of the latest failure, or the filter that it lacked.
static const char *cause(void) {
  static char text[NAME_BYTES] = "the library failed";
  H5Ewalk2(0, 0, note, text);
  return text;
}

static id expect(id result) {
  if (result >= 0) return result;
  const char *problem = cause();
  if (is_about_filter(problem)) fail("its %s; set HDF5_PLUGIN_PATH", problem);
  if (strstr(problem, "unable to lock")) fail("another program is writing it: %s", problem);
  fail("it is cut short or damaged: %s", problem);
}

static _Noreturn void fail_with_neighbours(id file, char *name) {
  const char *problem = cause();
  char *slash = strrchr(name, '/'), other[NAME_BYTES], list[(LISTED_NAMES + 2) * NAME_BYTES] = "";
  if (slash) slash[1] = 0;
  for (int i = 0; i < LISTED_NAMES; i++) {
    if (H5Lget_name_by_idx(file, slash ? name : ".", 0, 0, i, other, sizeof other, 0) < 0) break;
    size_t used = strlen(list);
    snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "; beside it are ", other);
  }
  fail("no such array can be opened (%s)%s", problem, list);
}

static void find_type(open_array *array) {
  id stored = expect(H5Dget_type(array->data));
  int class = H5Tget_class(stored);
  if (class != INTEGER && class != FLOAT && class != ENUM)
    fail("it holds %s, not numbers", class == STRING    ? "strings"
                                     : class == RECORD  ? "records"
                                     : class == VARYING ? "sequences of varying length"
                                                        : "other objects");
  array->type = expect(H5Tget_native_type(stored, 0));
  lg_hdf5_layout *layout = &array->layout;
  layout->width = (int64_t)H5Tget_size(array->type);
  layout->is_float = class == FLOAT;
  layout->is_signed = class == FLOAT || H5Tget_sign(array->type) != 0;
  // This is how h5py stores NumPy's bool.
  layout->is_bool = class == ENUM && layout->width == 1 && H5Tget_member_index(stored, "TRUE") >= 0;
  H5Idec_ref(stored);
}

static void find_shape(open_array *array) {
  lg_hdf5_layout *layout = &array->layout;
  array->space = expect(H5Dget_space(array->data));
  if (H5Sget_simple_extent_type(array->space) == NULL_SPACE) fail("it has no shape");
  uint64_t limits[MAX_DIMS];
  layout->ndim = expect(H5Sget_simple_extent_dims(array->space, layout->sizes, limits));
  for (int i = 0; i < layout->ndim; i++)
    if ((uint64_t)layout->sizes[i] > limits[i])
      fail("it is damaged: it is larger than it may grow");
  id options = expect(H5Dget_create_plist(array->data));
  if (H5Pget_chunk(options, 1, &layout->chunk_rows) < 1) layout->chunk_rows = 1;
  H5Idec_ref(options);
}

static void open_array_by_name(open_array *array) {
  array->file = expect(H5Fopen(array->path, 0, 0));
  id probe = H5Dopen2(array->file, array->name, 0);
  if (probe < 0) fail_with_neighbours(array->file, array->name);
  id options = expect(H5Dget_access_plist(probe));
  H5Idec_ref(probe);
  H5Pset_chunk_cache(options, CACHE_SLOTS, CACHE_BYTES, CACHE_EVICTION);
  array->data = expect(H5Dopen2(array->file, array->name, options));
  H5Idec_ref(options);
  find_type(array);
  find_shape(array);
}

static void close_array(open_array *array) {
  if (!array->path) return;
  id held[] = {array->space, array->type, array->data, array->file};
  for (size_t i = 0; i < sizeof held / sizeof *held; i++) H5Idec_ref(held[i]);
  free(array->path);
  free(array->name);
  *array = (open_array){0};
}

// Takes both texts. The array that was opened longest ago makes room for a new one.
static open_array *find_array(char *path, char *name) {
  static int oldest;
  for (open_array *array = arrays; array < arrays + MAX_OPEN; array++) {
    if (!array->path || strcmp(array->path, path) != 0 || strcmp(array->name, name) != 0) continue;
    free(path);
    free(name);
    return array;
  }
  open_array *array = &arrays[oldest];
  oldest = (oldest + 1) % MAX_OPEN;
  close_array(array);
  *array = (open_array){.path = path, .name = name};
  open_array_by_name(array);
  return array;
}

// Zeroed, since an array with no fill value leaves what was never written alone.
static void *allocate(int64_t bytes) {
  void *block = calloc(bytes + 1, 1);
  if (!block) fail("out of memory: cannot allocate %.0f bytes to read it", (double)bytes);
  return block;
}

static void *read_rows(const open_array *array, int64_t row, int64_t rows, int64_t *bytes) {
  const lg_hdf5_layout *layout = &array->layout;
  int64_t first[MAX_DIMS] = {row}, counts[MAX_DIMS] = {rows};
  *bytes = rows * layout->width;
  for (int i = 1; i < layout->ndim; i++) *bytes *= counts[i] = layout->sizes[i];
  void *values = allocate(*bytes);
  if (layout->ndim) expect(H5Sselect_hyperslab(array->space, 0, first, NULL, counts, NULL));
  id target = expect(H5Screate_simple((int)layout->ndim, counts, NULL));
  expect(H5Dread(array->data, array->type, target, array->space, 0, values));
  H5Idec_ref(target);
  return values;
}

static void receive(void *to, int64_t bytes) {
  if (!lg_receive(parent, to, bytes)) _Exit(0);
}

static char *receive_text(int64_t bytes) {
  char *text = allocate(bytes);
  receive(text, bytes);
  return text;
}

// It counts processor time, which a slow disk does not use.
static double seconds_used(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void watch(void *unused) {
  (void)unused;
  for (;; lg_sleep(0.5)) {
    double limit = deadline;
    if (limit > 0 && seconds_used() > limit) _Exit(1);
  }
}

static void serve(void) {
  lg_hdf5_request request;
  lg_hdf5_reply reply = {0};
  void *values = NULL;
  receive(&request, sizeof request);
  deadline = seconds_used() + request.seconds;
  if (request.path_bytes) {
    char *path = receive_text(request.path_bytes), *name = receive_text(request.name_bytes);
    const open_array *array = find_array(path, name);
    reply.layout = array->layout;
    if (request.rows) values = read_rows(array, request.first, request.rows, &reply.bytes);
  } else {
    for (int i = 0; i < MAX_OPEN; i++) close_array(&arrays[i]);
  }
  deadline = 0;
  if (!lg_send(parent, &reply, sizeof reply) || !lg_send(parent, values, reply.bytes)) _Exit(0);
  free(values);
}

static void *find(void *library, const char *name) {
  void *function = library ? lg_find_symbol(library, name) : NULL;
  if (!function) fail("cannot use the HDF5 library: %s", lg_error_message());
  return function;
}

int main(void) {
  parent = lg_join_parent();
  lg_path file;
  receive(&file, sizeof file);
  lg_send(parent, "", 1);
  void *library = lg_open_library(file.text, false);
#define FIND(result, name, ...) H5##name = find(library, "H5" #name);
  EACH_FUNCTION(FIND)
  H5Eset_auto2(0, NULL, NULL);
  lg_start_thread(watch, NULL);
  for (;;) serve();
}

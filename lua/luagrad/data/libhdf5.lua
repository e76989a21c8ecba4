-- The arrays of HDF5 files, by the HDF Group's library, from version 1.10.
local C = require("luagrad.internal.native")
local Source = require("luagrad.io.source")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local library = require("luagrad.internal.library")
local raw = require("luagrad.io.raw")

local libhdf5 = {}

local load = library.lazy({
  name = "hdf5_serial",
  other_name = "hdf5",
  versions = { "320", "310", "200", "103" },
  package = "hdf5-tools",
  cdef = [[
    int H5dont_atexit(void);
    int H5is_library_threadsafe(bool *);
    int H5Eset_auto2(int64_t stack, void *report, void *state);
    typedef struct {
      int64_t class, major, minor;
      unsigned line;
      const char *function, *file, *text;
    } luagrad_h5_error;
    int H5Ewalk2(int64_t stack, int direction, void *visit, void *state);
    int H5Idec_ref(int64_t id);
    int64_t H5Fopen(const char *path, unsigned flags, int64_t options);
    int64_t H5Dopen2(int64_t file, const char *name, int64_t options);
    int64_t H5Dget_access_plist(int64_t array);
    int H5Pset_chunk_cache(int64_t options, size_t slots, size_t bytes, double eviction);
    ptrdiff_t H5Lget_name_by_idx(int64_t file, const char *group, int index, int order, uint64_t n,
                                 char *name, size_t room, int64_t options);
    int64_t H5Dget_type(int64_t array);
    int64_t H5Dget_space(int64_t array);
    int H5Dread(int64_t array, int64_t type, int64_t to_space, int64_t from_space, int64_t options,
                void *to);
    int64_t H5Tget_native_type(int64_t type, int direction);
    int64_t H5Tget_super(int64_t type);
    int H5Tget_class(int64_t type);
    int H5Tget_sign(int64_t type);
    int H5Tget_member_index(int64_t type, const char *name);
    size_t H5Tget_size(int64_t type);
    size_t H5Tget_precision(int64_t type);
    int H5Tget_offset(int64_t type);
    int H5Sget_simple_extent_type(int64_t space);
    int H5Sget_simple_extent_dims(int64_t space, uint64_t *sizes, uint64_t *limits);
    int64_t H5Screate_simple(int ndim, const uint64_t *sizes, const uint64_t *limits);
    int H5Sselect_hyperslab(int64_t space, int operation, const uint64_t *start,
                            const uint64_t *stride, const uint64_t *count, const uint64_t *block);
  ]],
})

local INTEGER, FLOAT, ENUM, NULL_SPACE, MAX_RANK = 0, 1, 8, 2, 32
local KINDS = { [3] = "strings", [6] = "records", [9] = "sequences of varying length" }
local UNSIGNED = { "uint8", "uint16", [4] = "uint32", [8] = "int64" }
local SIGNED = { "int8", "int16", [4] = "int32", [8] = "int64" }
local FLOATS = { [2] = "float16", [4] = "float32", [8] = "float64" }
-- The library's own 1 MiB would decompress a larger chunk again for each of its rows.
local CACHE_SLOTS, CACHE_BYTES, CACHE_EVICTION = 10007, 32 * 2 ^ 20, 0.75
-- Filters and unwritten chunks let an array be larger than its file, but not without bound.
local MAX_GROWTH, ALWAYS_ALLOWED = 2048, 64 * 2 ^ 20
local LISTED_NAMES = 20

local H, release

local function start()
  if H then return end
  local namespace, file = load()
  -- Lua unloads a library before the finalizers that need it run, and before its thread ends.
  C.lg_open_library(file, false)
  namespace.H5dont_atexit()
  local is_safe = ffi.new("bool[1]")
  if package.loaded["luagrad.data.workers.thread"] then
    namespace.H5is_library_threadsafe(is_safe)
    if not is_safe[0] then fail("%s was built without threads, so workers cannot use it", file) end
  end
  namespace.H5Eset_auto2(0, nil, nil)
  H, release = namespace, namespace.H5Idec_ref
end

--- The innermost cause of the latest failure.
---@return string
local function cause()
  local innermost, filter
  local note = ffi.cast("int (*)(unsigned, const luagrad_h5_error *, void *)", function(_, entry)
    local text = entry.text ~= nil and ffi.string(entry.text):match("[^\n]*") or nil
    innermost, filter = innermost or text, filter or text and text:match("required filter.*")
    return 0
  end) --[[@as any]]
  H.H5Ewalk2(0, 0, note, nil)
  note:free()
  return filter or innermost or "the library failed"
end
-- C may call back into Lua only from a call that is not compiled.
jit.off(cause)

--- An open array. The collector closes it, unless `libhdf5.close` has.
---@class luagrad.Hdf5Array
---@field source luagrad.Source For errors
---@field ids any The count of the library's objects that it holds, and then each
---@field id any
---@field type any
---@field space any
---@field dtype luagrad.Dtype
---@field is_uint64 boolean
---@field shape integer[]

---@param ids any
local function release_all(ids)
  while ids[0] > 0 do
    release(ids[ids[0]])
    ids[0] = ids[0] - 1
  end
end

---@param array luagrad.Hdf5Array
---@param problem string
local function refuse(array, problem)
  local needs_plugin = problem:find("^required filter")
  array.source:fail(
    needs_plugin and "its %s; set HDF5_PLUGIN_PATH" or "it is cut short or damaged: %s",
    problem
  )
end

---@param array luagrad.Hdf5Array
---@param result any
---@return any result
local function expect(array, result)
  if result < 0 then refuse(array, cause()) end
  return result
end

---@param array luagrad.Hdf5Array
---@param id any
---@return any id
local function hold(array, id)
  array.ids[array.ids[0] + 1] = expect(array, id)
  array.ids[0] = array.ids[0] + 1
  return id
end

--- The names in the group that would hold `name`.
---@param file any
---@param name string
---@return string
local function neighbours(file, name)
  local group, names, text = name:match("^(.*/)") or ".", {}, ffi.new("char[256]")
  while
    #names < LISTED_NAMES and H.H5Lget_name_by_idx(file, group, 0, 0, #names, text, 256, 0) >= 0
  do
    names[#names + 1] = ffi.string(text)
  end
  return names[1] and "; beside it are " .. table.concat(names, ", ") or ""
end

---@param array luagrad.Hdf5Array
local function find_dtype(array)
  local stored = hold(array, H.H5Dget_type(array.id))
  local class = H.H5Tget_class(stored)
  if class ~= INTEGER and class ~= FLOAT and class ~= ENUM then
    array.source:fail("it holds %s, not numbers", KINDS[class] or "other objects")
  end
  local plain = class == ENUM and hold(array, H.H5Tget_super(stored)) or stored
  local bytes = tonumber(H.H5Tget_size(plain))
  -- The library would convert such a type out of bounds.
  if
    bytes > 16
    or bytes ~= H.H5Tget_size(stored)
    or H.H5Tget_offset(plain) + H.H5Tget_precision(plain) > 8 * bytes
  then
    array.source:fail("it is damaged: the size of its type makes no sense")
  end
  -- This is how h5py stores NumPy's bool.
  local is_bool = class == ENUM and bytes == 1 and H.H5Tget_member_index(stored, "TRUE") >= 0
  array.type = hold(array, H.H5Tget_native_type(stored, 0))
  bytes = tonumber(H.H5Tget_size(array.type))
  local dtypes = class == FLOAT and FLOATS or H.H5Tget_sign(plain) == 0 and UNSIGNED or SIGNED
  array.dtype = is_bool and "bool"
    or dtypes[bytes]
    or array.source:fail("luagrad lacks its type of %d bytes", bytes)
  array.is_uint64 = dtypes == UNSIGNED and bytes == 8
end

---@param array luagrad.Hdf5Array
---@param path string
---@param name string
local function open(array, path, name)
  local file = hold(array, H.H5Fopen(path, 0, 0))
  local probe = H.H5Dopen2(file, name, 0)
  if probe < 0 then
    local problem = cause()
    array.source:fail("no such array can be opened (%s)%s", problem, neighbours(file, name))
  end
  local options = H.H5Dget_access_plist(probe)
  release(probe)
  H.H5Pset_chunk_cache(hold(array, options), CACHE_SLOTS, CACHE_BYTES, CACHE_EVICTION)
  array.id = hold(array, H.H5Dopen2(file, name, options))
  find_dtype(array)
  array.space = hold(array, H.H5Dget_space(array.id))
  if H.H5Sget_simple_extent_type(array.space) == NULL_SPACE then
    array.source:fail("it has no shape")
  end
  local sizes, limits = ffi.new("uint64_t[?]", MAX_RANK), ffi.new("uint64_t[?]", MAX_RANK)
  for i = 1, expect(array, H.H5Sget_simple_extent_dims(array.space, sizes, limits)) do
    if sizes[i - 1] > limits[i - 1] then refuse(array, "it is larger than it may grow") end
    array.shape[i] = tonumber(sizes[i - 1])
  end
  raw.measure(array.source, array.shape, array.dtype, "it")
end

---@param array luagrad.Hdf5Array
function libhdf5.close(array) release_all(array.ids) end

---@param path string
---@param name string
---@return luagrad.Hdf5Array
function libhdf5.open(path, name)
  local size = Source.with_file(path, function(source)
    -- The signature is at the start, or after a user's block of 512 bytes times a power of 2.
    local first = source:at_most(32)
    local found, at = first, 512
    while not found:find("^\137HDF\r\n\26\n") do
      if at >= source.size then source:refuse("an HDF5 file", first) end
      source:seek(at)
      found, at = source:at_most(8), 2 * at
    end
    return source.size
  end)
  start()
  local source = Source.new(("%s: %s"):format(path, name), size, error)
  local array = { source = source, ids = ffi.gc(ffi.new("int64_t[8]"), release_all), shape = {} }
  local ok, problem = pcall(open, array, path, name)
  if ok then return array end
  libhdf5.close(array)
  error(problem, 0)
end

--- All of an array, or one row.
---@param array luagrad.Hdf5Array
---@param row? integer
---@return luagrad.Tensor
function libhdf5.read(array, row)
  local source, shape = array.source, { unpack(array.shape, row and 2 or 1) }
  local bytes = raw.measure(source, shape, array.dtype, "it")
  if bytes > math.max(ALWAYS_ALLOWED, MAX_GROWTH * source.size) then
    source:fail("its %.0f bytes are over the limit of %d times the file's size", bytes, MAX_GROWTH)
  end
  local function fetch(to)
    if not row then return expect(array, H.H5Dread(array.id, array.type, 0, 0, 0, to)) end
    local first = ffi.new("uint64_t[?]", MAX_RANK, row - 1, 0)
    local counts = ffi.new("uint64_t[?]", MAX_RANK, 1, unpack(shape))
    expect(array, H.H5Sselect_hyperslab(array.space, 0, first, nil, counts, nil))
    local space = expect(array, H.H5Screate_simple(#array.shape, counts, nil))
    local failure = H.H5Dread(array.id, array.type, space, array.space, 0, to) < 0 and cause()
    release(space)
    if failure then refuse(array, failure) end
  end
  if bytes == 0 then return engine.empty(shape, array.dtype) end
  -- An array with no fill value leaves what was never written alone.
  local x = raw.read(
    Source.new(source.name, bytes, function(to, length)
      ffi.fill(to, length)
      fetch(to)
    end),
    shape,
    array.dtype,
    "it",
    {}
  )
  if array.is_uint64 and x:min():item() < 0 then
    source:fail("it has a number too large for int64")
  end
  return x
end

-- What this Lua state has open for each data set.
local kept = setmetatable({}, { __mode = "k" })

--- An array that stays open as long as `place` lives.
---@param place { path: string, name: string }
---@return luagrad.Hdf5Array
function libhdf5.keep_open(place)
  kept[place] = kept[place] or libhdf5.open(place.path, place.name)
  return kept[place]
end

return libhdf5

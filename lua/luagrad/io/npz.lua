-- NumPy's .npz: a zip archive of .npy files, by libzip.
local C = require("luagrad.io.native")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local library = require("luagrad.internal.library")
local next = require("luagrad.internal.next")
local npy = require("luagrad.io.npy")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local text = require("luagrad.io.text")
local tree = require("luagrad.internal.tree")

local npz = {}

local libzip = library.lazy({
  name = "zip",
  versions = { "4", "5" },
  package = "libzip4 or libzip5",
  cdef = [[
    typedef struct { int zip, system; char *text; } luagrad_zip_error;
    typedef struct { const void *data; uint64_t length; } luagrad_zip_fragment;
    typedef struct {
      uint64_t valid;
      const char *name;
      uint64_t index, size, packed_size;
      int64_t time;
      uint32_t crc;
      uint16_t method, encryption;
      uint32_t flags;
    } luagrad_zip_stat;
    void *zip_open(const char *path, int flags, int *code);
    void *zip_open_from_source(void *source, int flags, void *error);
    int zip_close(void *archive);
    void zip_discard(void *archive);
    const char *zip_strerror(void *archive), *zip_file_strerror(void *file);
    void zip_error_init_with_code(luagrad_zip_error *, int code);
    const char *zip_error_strerror(luagrad_zip_error *);
    void zip_error_fini(luagrad_zip_error *);
    int64_t zip_get_num_entries(void *archive, uint32_t flags);
    int zip_stat_index(void *archive, uint64_t index, uint32_t flags, luagrad_zip_stat *);
    void *zip_fopen_index(void *archive, uint64_t index, uint32_t flags);
    int64_t zip_fread(void *file, void *to, uint64_t length);
    int zip_fclose(void *file);
    int64_t zip_file_add(void *archive, const char *name, void *source, uint32_t flags);
    int zip_set_file_compression(void *archive, uint64_t index, int32_t method, uint32_t level);
    void *zip_source_function_create(void *callback, void *state, void *error);
    void *zip_source_buffer_fragment(void *archive, luagrad_zip_fragment *, uint64_t, int owns);
    void zip_source_free(void *source);
  ]],
})

local TRUNCATE, READ_ONLY, UTF8, STORED = 8, 16, 2048, 0
local CHUNK = 2 ^ 20
-- libzip writes nothing at all for an archive with no members.
local EMPTY_ARCHIVE = "PK\5\6" .. ("\0"):rep(18)
-- An archive that claims to unpack to more than this many times its size is unpacked once without
-- being kept, to see that it does.
local TRUSTED_RATIO = 8

--- Arrays are stored uncompressed, as by numpy.savez.
---@param archive any
---@param tensors table<string, luagrad.Tensor>
---@param path string
local function fill(archive, tensors, path)
  local Z, held = libzip(), {}
  local function must(succeeded)
    if not succeeded then fail("cannot write %s: %s", path, ffi.string(Z.zip_strerror(archive))) end
  end
  for _, name in ipairs(tree.keys(tensors)) do
    local header, x = npy.header(tensors[name]), raw.on_host(tensors[name])
    held[x] = header
    local parts = { { header, #header }, { raw.address(x), raw.length(x) } }
    local member = Z.zip_source_buffer_fragment(
      archive,
      ffi.new("luagrad_zip_fragment[2]", parts),
      x:numel() > 0 and 2 or 1,
      0
    )
    must(member ~= nil)
    local index = Z.zip_file_add(archive, name .. ".npy", member, UTF8)
    if index < 0 then Z.zip_source_free(member) end
    must(index >= 0 and Z.zip_set_file_compression(archive, index, STORED, 0) == 0)
  end
  must(Z.zip_close(archive) == 0)
  for x in pairs(held) do
    handle.drop(x)
  end
end

---@param tensors luagrad.Tree
---@param sink luagrad.Sink
---@param file any
---@param path string
function npz.write(tensors, sink, file, path)
  for name, x in pairs(check.table(tensors, "what a .npz file holds")) do
    if type(name) ~= "string" or not handle.is_tensor(x) then
      fail("a .npz file holds only tensors by name; use .safetensors for %s", check.describe(name))
    end
    if #name > 65531 or not text.is_utf8(check.string(name, "a name")) then
      check.refuse(name, "a name", "UTF-8 text of under 64 KiB")
    end
  end
  if not next(tensors) then return sink(EMPTY_ARCHIVE) end
  local Z = libzip()
  local target = Z.zip_source_function_create(C.lg_serve_zip, file, nil)
  local archive = Z.zip_open_from_source(target, TRUNCATE, nil)
  if archive == nil then
    Z.zip_source_free(target)
    fail("not enough memory for an archive")
  end
  local ok, problem = pcall(fill, archive, tensors, path)
  if ok then return end
  Z.zip_discard(archive)
  error(problem, 0)
end

--- Returns `use(member)`, which must read all of it, once its checksum has been compared.
---@param source luagrad.Source
---@param archive any
---@param entry table
---@param use fun(member: luagrad.Source): any
---@return any
local function with_member(source, archive, entry, use)
  local Z, name = libzip(), ("%s: %s"):format(source.name, entry.name)
  local file = Z.zip_fopen_index(archive, entry.index, 0)
  if file == nil then fail("%s: %s", name, ffi.string(Z.zip_strerror(archive))) end
  local function read(to, length, expected)
    local got = Z.zip_fread(file, to, length)
    if got == expected then return end
    local cause = got < 0 and ffi.string(Z.zip_file_strerror(file)) or "its size is not as listed"
    fail("%s: it is damaged: %s", name, cause)
  end
  local ok, result = pcall(function()
    local value = use(Source.new(name, entry.size, function(to, length)
      for offset = 0, length - 1, CHUNK do
        local part = math.min(CHUNK, length - offset)
        read(ffi.cast("char *", to) + offset, part, part)
      end
    end))
    read(ffi.new("char[1]"), 1, 0)
    return value
  end)
  Z.zip_fclose(file)
  if not ok then error(result, 0) end
  return result
end

---@param member luagrad.Source
local function skim(member)
  local buffer = ffi.new("char[?]", math.min(CHUNK, member.size))
  while member:left() > 0 do
    member:read(buffer, math.min(CHUNK, member:left()), "the array")
  end
end

---@param source luagrad.Source
---@param archive any
---@param device? string
---@return table<string, luagrad.Tensor>
local function read_members(source, archive, device)
  local Z, entries, tensors, size, packed_size = libzip(), {}, {}, 0, 0
  local stat = ffi.new("luagrad_zip_stat") --[[@as table]]
  for i = 1, tonumber(Z.zip_get_num_entries(archive, 0)) do
    if Z.zip_stat_index(archive, i - 1, 0, stat) ~= 0 then
      source:fail("it is damaged: %s", ffi.string(Z.zip_strerror(archive)))
    end
    local name = ffi.string(stat.name)
    local key = name:match("^(.*)%.npy$")
    if not key then
      local kind = name:find("%.pkl$") and "a pickle, which is never loaded" or "not a .npy file"
      source:fail("its member %s is %s", check.describe(name), kind)
    end
    if tensors[key] then source:fail("it holds %s twice", check.describe(name)) end
    entries[i] = { name = name, key = key, index = i - 1, size = tonumber(stat.size) }
    tensors[key] = true
    size, packed_size = size + entries[i].size, packed_size + tonumber(stat.packed_size)
  end
  if packed_size > source.size then source:fail("its members overlap, or lie outside it") end
  for _, entry in ipairs(size > TRUSTED_RATIO * source.size and entries or {}) do
    with_member(source, archive, entry, skim)
  end
  local function read_array(member) return npy.read(member, device) end
  for _, entry in ipairs(entries) do
    tensors[entry.key] = with_member(source, archive, entry, read_array)
  end
  return tensors
end

---@param source luagrad.Source
---@param device? string
---@return table<string, luagrad.Tensor>
function npz.read(source, device)
  local Z, code, start = libzip(), ffi.new("int[1]"), source:at_most(32)
  if not start:find("^PK") then source:refuse("a .npz file", start) end
  local archive = Z.zip_open(source.name, READ_ONLY, code)
  if archive == nil then
    local problem = ffi.new("luagrad_zip_error")
    Z.zip_error_init_with_code(problem, code[0])
    local cause = ffi.string(Z.zip_error_strerror(problem))
    Z.zip_error_fini(problem)
    source:fail("it is cut short or damaged: %s", cause)
  end
  local ok, result = pcall(read_members, source, archive, device)
  Z.zip_discard(archive)
  if not ok then error(result, 0) end
  return result
end

return npz

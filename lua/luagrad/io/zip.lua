-- Zip archives, by libzip.
local C = require("luagrad.io.native")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local library = require("luagrad.internal.library")

local zip = {}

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
    void *zip_source_buffer_create(const void *data, uint64_t length, int owns, void *error);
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

--- A member to write. Its contents are `header`, and then `length` bytes at `data`.
---@alias luagrad.NewMember { name: string, header: string, data: any, length: integer }

---@param archive any
---@param members luagrad.NewMember[]
---@param path string
local function fill(archive, members, path)
  local Z = libzip()
  local function must(succeeded)
    if not succeeded then fail("cannot write %s: %s", path, ffi.string(Z.zip_strerror(archive))) end
  end
  for _, member in ipairs(members) do
    local parts = { { member.header, #member.header }, { member.data, member.length } }
    local fragments = ffi.new("luagrad_zip_fragment[2]", parts)
    local contents =
      Z.zip_source_buffer_fragment(archive, fragments, member.length > 0 and 2 or 1, 0)
    must(contents ~= nil)
    local index = Z.zip_file_add(archive, member.name, contents, UTF8)
    if index < 0 then Z.zip_source_free(contents) end
    must(index >= 0 and Z.zip_set_file_compression(archive, index, STORED, 0) == 0)
  end
  must(Z.zip_close(archive) == 0)
end

--- Members are stored uncompressed.
---@param members luagrad.NewMember[]
---@param sink luagrad.Sink
---@param file any
---@param path string
function zip.write(members, sink, file, path)
  if not members[1] then return sink(EMPTY_ARCHIVE) end
  local Z = libzip()
  local target = Z.zip_source_function_create(C.lg_serve_zip, file, nil)
  local archive = Z.zip_open_from_source(target, TRUNCATE, nil)
  if archive == nil then
    Z.zip_source_free(target)
    fail("not enough memory for an archive")
  end
  local ok, problem = pcall(fill, archive, members, path)
  if ok then return end
  Z.zip_discard(archive)
  error(problem, 0)
end

---@alias luagrad.ZipEntry { name: string, index: integer, size: integer, has_checksum: boolean }

--- An archive that is open for reading.
---@class luagrad.Zip
---@field entries luagrad.ZipEntry[]
---@field by_name table<string, luagrad.ZipEntry>
---@field package name string
---@field package handle any
local Archive = {}
Archive.__index = Archive

--- Returns `use(member)`, once the rest of the member is read and its checksum has been compared.
---@param entry luagrad.ZipEntry
---@param use fun(member: luagrad.Source): any
---@return any
function Archive:read(entry, use)
  local Z, name = libzip(), ("%s: %s"):format(self.name, entry.name)
  local file = Z.zip_fopen_index(self.handle, entry.index, 0)
  if file == nil then fail("%s: %s", name, ffi.string(Z.zip_strerror(self.handle))) end
  local function read(to, length, expected)
    local got = Z.zip_fread(file, to, length)
    if got == expected then return end
    local cause = got < 0 and ffi.string(Z.zip_file_strerror(file)) or "its size is not as listed"
    fail("%s: it is damaged: %s", name, cause)
  end
  local member = Source.new(name, entry.size, function(to, length)
    for offset = 0, length - 1, CHUNK do
      local part = math.min(CHUNK, length - offset)
      read(ffi.cast("char *", to) + offset, part, part)
    end
  end)
  local ok, result = pcall(function()
    local value = use(member)
    local buffer = ffi.new("char[?]", math.min(CHUNK, member:left() + 1))
    while member:left() > 0 do
      member:read(buffer, math.min(CHUNK, member:left()), "the member")
    end
    -- libzip compares the checksum when it meets the end.
    if entry.has_checksum then read(buffer, 1, 0) end
    return value
  end)
  Z.zip_fclose(file)
  if not ok then error(result, 0) end
  return result
end

---@param source luagrad.Source
---@param archive luagrad.Zip
local function list_entries(source, archive)
  local Z, size, packed_size = libzip(), 0, 0
  local stat = ffi.new("luagrad_zip_stat") --[[@as table]]
  for i = 1, tonumber(Z.zip_get_num_entries(archive.handle, 0)) do
    if Z.zip_stat_index(archive.handle, i - 1, 0, stat) ~= 0 then
      source:fail("it is damaged: %s", ffi.string(Z.zip_strerror(archive.handle)))
    end
    local entry = { name = ffi.string(stat.name), index = i - 1, size = tonumber(stat.size) }
    -- PyTorch can be told to write 0 for each.
    entry.has_checksum = stat.crc ~= 0
    if archive.by_name[entry.name] then
      source:fail("it holds %s twice", check.describe(entry.name))
    end
    archive.entries[i], archive.by_name[entry.name] = entry, entry
    size, packed_size = size + entry.size, packed_size + tonumber(stat.packed_size)
  end
  if packed_size > source.size then source:fail("its members overlap, or lie outside it") end
  for _, entry in ipairs(size > TRUSTED_RATIO * source.size and archive.entries or {}) do
    archive:read(entry, function() end)
  end
end

--- Nothing, with `problem` filled in, if it fails.
---@param source luagrad.Source
---@param problem any
---@return any
local function open_handle(source, problem)
  local Z, code = libzip(), ffi.new("int[1]")
  if not source.address then
    local handle = Z.zip_open(source.name, READ_ONLY, code)
    Z.zip_error_init_with_code(problem, code[0])
    return handle
  end
  local bytes = Z.zip_source_buffer_create(source.address, source.size, 0, problem)
  local handle = bytes ~= nil and Z.zip_open_from_source(bytes, READ_ONLY, problem) or nil
  if handle == nil then Z.zip_source_free(bytes) end
  return handle
end

---@param source luagrad.Source A file, or memory
---@param reading luagrad.Reading Which closes the archive
---@return luagrad.Zip
function zip.open(source, reading)
  local Z, problem = libzip(), ffi.new("luagrad_zip_error")
  -- libzip takes an empty buffer for an empty archive.
  if source.size == 0 then source:refuse("a zip archive", "") end
  local handle = open_handle(source, problem)
  if handle == nil then
    local cause = ffi.string(Z.zip_error_strerror(problem))
    Z.zip_error_fini(problem)
    source:fail("it is cut short or damaged: %s", cause)
  end
  reading:defer(function() Z.zip_discard(handle) end)
  local archive = { name = source.name, handle = handle, entries = {}, by_name = {} }
  list_entries(source, setmetatable(archive, Archive))
  return archive
end

return zip

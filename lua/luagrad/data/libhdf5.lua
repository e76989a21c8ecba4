-- The arrays of HDF5 files. A damaged file can crash the HDF Group's library, so that runs in a
-- child process, src/backend/hdf5/reader.c.
local C = require("luagrad.internal.native")
local Source = require("luagrad.io.source")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local finally = require("luagrad.internal.finally")
local library = require("luagrad.internal.library")
local raw = require("luagrad.io.raw")

local libhdf5 = {}

local load = library.lazy({
  name = "hdf5",
  other_name = "hdf5_serial",
  versions = { "320", "310", "200", "103" },
  package = "hdf5-tools",
  cdef = "int H5open(void);",
})

local UNSIGNED = { "uint8", "uint16", [4] = "uint32", [8] = "int64" }
local SIGNED = { "int8", "int16", [4] = "int32", [8] = "int64" }
local FLOATS = { [2] = "float16", [4] = "float32", [8] = "float64" }
-- Filters and unwritten chunks let an array be larger than its file, but not without bound.
local MAX_GROWTH, ALWAYS_ALLOWED = 2048, 64 * 2 ^ 20
-- A large array comes in pieces, so that the child never holds a copy of it. The library also takes
-- kilobytes for each chunk of a piece.
local PIECE_BYTES, PIECE_CHUNKS = 16 * 2 ^ 20, 4096
-- No sound file takes this long, even as one compressed chunk.
local SECONDS, BYTES_A_SECOND = 10, 1e6
local MAX_MESSAGE = 2 ^ 16

--- An array's description, which a worker can copy.
---@class luagrad.Hdf5Array
---@field label string For errors
---@field path string An absolute one
---@field name string
---@field file_size integer
---@field layout string The bytes of an lg_hdf5_layout
---@field dtype luagrad.Dtype
---@field is_uint64 boolean
---@field shape integer[]
---@field chunk_rows integer

--- A child process, which starts at the first request, and again after a failure or a fork.
---@class luagrad.Hdf5Reader
---@field channel? any
---@field parent? any The id of the process that it is ready to serve. None during a request

---@param reader luagrad.Hdf5Reader
local function stop(reader)
  local channel = reader.channel
  reader.channel, reader.parent = nil, nil
  if channel then C.lg_end_child(ffi.gc(channel, nil)) end
end

---@param reader luagrad.Hdf5Reader
local function start(reader)
  stop(reader)
  -- The host may search folders for libraries that the child would not.
  local file = C.lg_library_holding(load().H5open)
  local channel = C.lg_start_child("luagrad-hdf5")
  if channel == nil then fail("cannot start %s", ffi.string(C.lg_error_message())) end
  reader.channel = ffi.gc(channel --[[@as ffi.cdata*]], C.lg_end_child)
  C.lg_send(channel, file, ffi.sizeof(file))
  -- A program that the system cannot load is no sign of a damaged file.
  if not C.lg_receive(channel, ffi.new("char[1]"), 1) then
    fail("cannot run luagrad-hdf5, the program beside the engine that reads HDF5 files")
  end
end

--- Has `rows` rows, which take `bytes`, read into `to`.
---@param reader luagrad.Hdf5Reader
---@param array luagrad.Hdf5Array
---@param first integer From 0
---@param rows integer
---@param to any
---@param bytes integer
---@return any layout
local function ask(reader, array, first, rows, to, bytes)
  if not reader.parent or reader.parent ~= C.lg_process_id() then start(reader) end
  reader.parent = nil
  local channel, reply = reader.channel, ffi.new("lg_hdf5_reply") --[[@as any]]
  local seconds = SECONDS + (array.file_size + bytes) / BYTES_A_SECOND
  local request = ffi.new("lg_hdf5_request", #array.path, #array.name, first, rows, seconds)
  local message = ffi.string(request, ffi.sizeof(request)) .. array.path .. array.name
  C.lg_send(channel, message, #message)
  local problem = "it is damaged: reading it made the HDF5 library crash or hang"
  local has_replied = C.lg_receive(channel, reply, ffi.sizeof(reply))
  if has_replied and reply.has_failed ~= 0 then
    local text, length = ffi.new("char[?]", MAX_MESSAGE), tonumber(reply.bytes) % MAX_MESSAGE
    problem = C.lg_receive(channel, text, length) and ffi.string(text, length) or problem
  elseif has_replied then
    local layout = ffi.string(reply.layout, ffi.sizeof(reply.layout))
    if reply.bytes ~= bytes or layout ~= (array.layout or layout) then
      problem = "it has changed since it was opened"
    elseif C.lg_receive(channel, to, bytes) then
      reader.parent = C.lg_process_id()
      return ffi.new("lg_hdf5_layout", reply.layout)
    end
  end
  stop(reader)
  return fail("%s: %s", array.label, problem)
end

---@param reader luagrad.Hdf5Reader
local function close_files(reader)
  if reader.parent ~= C.lg_process_id() then return stop(reader) end
  local nothing = { label = "", path = "", name = "", file_size = 0 } --[[@as any]]
  pcall(ask, reader, nothing, 0, 0, nil, 0)
end

---@param source luagrad.Source
---@return integer size
local function check_signature(source)
  -- It is at the start, or after a user's block of 512 bytes times a power of 2.
  local first = source:at_most(32)
  local found, at = first, 512
  while not found:find("^\137HDF\r\n\26\n") do
    if at >= source.size then source:refuse("an HDF5 file", first) end
    source:seek(at)
    found, at = source:at_most(8), 2 * at
  end
  return source.size
end

---@param reader luagrad.Hdf5Reader
---@param path string
---@param name string
---@return luagrad.Hdf5Array
local function describe(reader, path, name)
  local size = Source.with_file(path, check_signature)
  -- A link keeps its name, since the files that it refers to are found beside that.
  local folder, file = path:match("^(.*[/\\])(.*)$")
  local absolute = ffi.string(C.lg_real_path(folder or ".").text) .. "/" .. (file or path)
  local label = ("%s: %s"):format(path, name)
  local array = { label = label, path = absolute, name = name, file_size = size, shape = {} }
  local layout, source = ask(reader, array, 0, 0, nil, 0), Source.new(label, size, error)
  local width = tonumber(layout.width)
  local dtypes = layout.is_float ~= 0 and FLOATS or layout.is_signed ~= 0 and SIGNED or UNSIGNED
  array.dtype = layout.is_bool ~= 0 and "bool"
    or dtypes[width]
    or source:fail("luagrad lacks its type of %.0f bytes", width)
  array.is_uint64 = dtypes == UNSIGNED and width == 8
  for i = 1, math.min(tonumber(layout.ndim) or 0, ffi.sizeof(layout.sizes) / 8) do
    array.shape[i] = tonumber(layout.sizes[i - 1])
  end
  raw.measure(source, array.shape, array.dtype, "it")
  array.chunk_rows = math.max(tonumber(layout.chunk_rows) or 1, 1)
  array.layout = ffi.string(layout, ffi.sizeof(layout))
  return array
end

--- All of an array, or one row.
---@param reader luagrad.Hdf5Reader
---@param array luagrad.Hdf5Array
---@param row? integer
---@return luagrad.Tensor
local function read(reader, array, row)
  local shape, rows = { unpack(array.shape, row and 2 or 1) }, not row and array.shape[1] or 1
  local source = Source.new(array.label, 0, function(to, bytes)
    local row_bytes, chunk_rows = bytes / rows, array.chunk_rows
    local step = chunk_rows
      * math.min(math.ceil(PIECE_BYTES / row_bytes / chunk_rows), PIECE_CHUNKS)
    for done = 0, rows - 1, step do
      local count = math.min(step, rows - done)
      ask(reader, array, (row or 1) - 1 + done, count, to + done * row_bytes, count * row_bytes)
    end
  end)
  source.size = raw.measure(source, shape, array.dtype, "it")
  if source.size > math.max(ALWAYS_ALLOWED, MAX_GROWTH * array.file_size) then
    local text = "its %.0f bytes are over the limit of %d times the file's size"
    source:fail(text, source.size, MAX_GROWTH)
  end
  if source.size == 0 then return engine.empty(shape, array.dtype) end
  local x = raw.read(source, shape, array.dtype, "it", {})
  if array.is_uint64 and x:min():item() < 0 then
    source:fail("it has a number too large for int64")
  end
  return x
end

-- This one keeps no file open between calls.
local whole_reader = {}

---@param path string
---@param name string
---@return luagrad.Tensor
function libhdf5.read_whole(path, name)
  return finally(
    function() close_files(whole_reader) end,
    function() return read(whole_reader, describe(whole_reader, path, name)) end
  )
end

-- The data sets of a Lua state share a reader, which ends when the last of them is collected.
local shared, users = setmetatable({}, { __mode = "v" }), setmetatable({}, { __mode = "k" })

---@return luagrad.Hdf5Reader
local function row_reader()
  local reader = shared[1] or {}
  shared[1] = reader
  return reader
end

---@param path string
---@param name string
---@return luagrad.Hdf5Array
function libhdf5.open(path, name)
  local reader = row_reader()
  -- The file may have been written again since it was last read.
  close_files(reader)
  local array = describe(reader, path, name)
  users[array] = reader
  return array
end

---@param array luagrad.Hdf5Array
---@param row integer
---@return luagrad.Tensor
function libhdf5.read_row(array, row)
  users[array] = row_reader()
  return read(users[array], array, row)
end

return libhdf5

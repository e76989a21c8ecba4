-- TensorBoard's event files: TFRecords, each of which holds an Event message.
local C = require("luagrad.internal.native")
local bit = require("bit")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local lg = require("luagrad.internal.api")
local read_metric = require("luagrad.training.metrics")
local system = require("luagrad.internal.system")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

---@param ctype string
---@param value number
---@return string
local function bytes_of(ctype, value)
  return ffi.string(ffi.new(ctype .. "[1]", value), ffi.sizeof(ctype))
end

--- CRC-32C, masked as TFRecord has it.
---@param text string
---@return string
local function checksum(text)
  local crc = -1
  for i = 1, #text do
    crc = bit.bxor(crc, text:byte(i))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), bit.band(-bit.band(crc, 1), 0x82f63b78))
    end
  end
  return bytes_of("int32_t", bit.tobit(bit.ror(bit.bnot(crc), 15) + 0xa282ead8))
end

---@param number integer
---@return string
local function varint(number)
  if number < 128 then return string.char(number) end
  return string.char(number % 128 + 128) .. varint(math.floor(number / 128))
end

--- A field that holds a string or a message.
---@param number integer
---@param content string
---@return string
local function field(number, content)
  local key = varint(number * 8 + 2)
  return key .. varint(#content) .. content
end

--- An open event file.
---@class luagrad.EventLog
---@field package _path string
---@field package _file? file* Only in rank 1
local EventLog = {}

---@param log luagrad.EventLog
---@param time number
---@param fields string
local function write_event(log, time, fields)
  if not log._file then return end
  if io.type(log._file) ~= "file" then fail("%s is closed", log._path) end
  local event = "\9" .. bytes_of("double", time) .. fields
  local length = bytes_of("uint64_t", #event)
  local ok, problem = log._file:write(length, checksum(length), event, checksum(event))
  if ok then
    ok, problem = log._file:flush()
  end
  if not ok then fail("cannot write %s: %s", log._path, problem) end
end

--- Adds the values of some metrics at a step, and flushes them.
--- ```lua
--- lg.train.tensorboard("runs/first"):write(1, { loss = lg.tensor(0.25) })
--- ```
---@param step integer
---@param metrics table<string, number|luagrad.Tensor>
---@param time? number Seconds since 1970; the present unless given
function EventLog:write(step, metrics, time)
  local values = {}
  for i, name in ipairs(tree.keys(check.table(metrics, "the metrics"))) do
    local value = read_metric(metrics[name], check.string(name, "a metric's name"))
    if type(value) ~= "number" then check.refuse(value, name, "a number") end
    values[i] = field(1, field(1, name) .. "\21" .. bytes_of("float", value --[[@as number]]))
  end
  local fields = "\16" .. varint(check.whole(step, "the step", 0)) .. field(5, table.concat(values))
  write_event(self, type(time) == "nil" and os.time() or check.amount(time, "time"), fields)
end

--- Closes the file.
--- ```lua
--- lg.train.tensorboard("runs/first"):close()
--- ```
function EventLog:close()
  if io.type(self._file) == "file" then self._file:close() end
end

define.object(EventLog, "_path", { write = true, close = true })

---@param path string
---@return luagrad.EventLog
local function open(path)
  local log = setmetatable({ _path = path }, { __index = EventLog })
  if world.rank > 1 then return log end
  local file, problem = system.open(path, "wb")
  log._file = file or fail("cannot open %s", problem)
  write_event(log, os.time(), field(3, "brain.Event:2"))
  return log
end

---@class luagrad.train
local train = {}

--- A new file of events in `folder`, for `tensorboard --logdir`. Under `mpirun` only rank 1 writes.
--- ```lua
--- local events = lg.train.tensorboard("runs/first")
--- for step = 1, 3 do events:write(step, { loss = 1 / step }) end
--- ```
---@param folder string
---@return luagrad.EventLog
function train.tensorboard(folder)
  lg.make_folder(folder)
  return open(("%s/events.out.tfevents.%d.%s"):format(folder, os.time(), bit.tohex(C.lg_entropy())))
end

return { public = train, open = open }

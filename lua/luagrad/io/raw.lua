-- A tensor's elements as the bytes that files hold.
local C = require("luagrad.internal.native")
local bit = require("bit")
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local float8 = require("luagrad.io.float8")
local handle = require("luagrad.internal.handle")

local raw = {}

local MAX_ELEMENTS = 2 ^ 53

--- The bytes of one element in a file. Here and below, a dtype may also name a float8 format.
---@param dtype string
---@return integer
function raw.width(dtype) return float8.FORMATS[dtype] and 1 or engine.dtype_size(dtype) end

--- The bytes that a shape from a file takes. It raises for one that no tensor can have.
---@param source luagrad.Source
---@param sizes any[]
---@param dtype luagrad.Dtype
---@param what string
---@return integer
function raw.measure(source, sizes, dtype, what)
  if #sizes > C.LG_MAX_DIMS then
    source:fail("%s has %d dimensions, over the limit of %d", what, #sizes, C.LG_MAX_DIMS)
  end
  local count, without_zeros = 1, 1
  for _, size in ipairs(sizes) do
    if type(size) ~= "number" or size < 0 or size % 1 ~= 0 then
      source:fail("%s has a size that is not a whole number from 0 up", what)
    end
    count, without_zeros = count * size, without_zeros * math.max(size, 1)
  end
  if without_zeros >= MAX_ELEMENTS then source:fail("%s has sizes that overflow", what) end
  return count * raw.width(dtype)
end

--- Turns each element of a contiguous CPU tensor to the other byte order.
---@param x luagrad.Tensor
function raw.swap_bytes(x)
  if check.is_complex(x) then x = engine.view_as_real(x) end
  local width = engine.dtype_size(x.dtype)
  if width == 1 then return end
  local words, shift = ffi.cast(("int%d_t *"):format(8 * width), x:data()), width == 2 and 16 or 0
  for i = 0, x:numel() - 1 do
    words[i] = bit.arshift(bit.bswap(words[i]), shift)
  end
end

--- Reads the next bytes straight into a new tensor.
---@param source luagrad.Source
---@param sizes integer[]
---@param dtype luagrad.Dtype
---@param what string
---@param options { device?: string, swapped?: boolean }
---@return luagrad.Tensor
function raw.read(source, sizes, dtype, what, options)
  local length = raw.measure(source, sizes, dtype, what)
  source:need(length, what)
  local x = engine.empty(sizes, float8.FORMATS[dtype] and "bfloat16" or dtype)
  local bytes = ffi.cast("uint8_t *", raw.address(x))
  source:read(bytes, length, what)
  if float8.FORMATS[dtype] then
    float8.widen(x, dtype)
  elseif options.swapped then
    raw.swap_bytes(x)
  end
  -- Kernels count on a true being 1.
  for i = 0, dtype == "bool" and length - 1 or -1 do
    bytes[i] = math.min(bytes[i], 1)
  end
  if (options.device or "cpu") == "cpu" then return x end
  local moved = engine.transfer(x, options.device)
  handle.drop(x)
  return moved
end

--- Where a tensor's elements lie in a storage, in elements and from 0.
---@alias luagrad.Layout { offset: integer, sizes: integer[], strides: integer[] }

--- Raises unless a layout from a file stays inside a storage of `count` elements.
---@param source luagrad.Source
---@param layout luagrad.Layout
---@param dtype string
---@param count integer
function raw.check_layout(source, layout, dtype, count)
  if raw.measure(source, layout.sizes, dtype, "a tensor") == 0 then
    layout.offset, layout.strides = 0, layout.sizes
    return
  end
  local function extent(number)
    return type(number) == "number" and number >= 0 and number % 1 == 0 and number or math.huge
  end
  local last = #layout.strides == #layout.sizes and extent(layout.offset) or math.huge
  for i, size in ipairs(layout.sizes) do
    if size == 1 and extent(layout.strides[i]) > math.max(count, 1) then layout.strides[i] = 1 end
    last = last + (size - 1) * extent(layout.strides[i])
  end
  if last >= count then source:fail("it is damaged: a tensor reaches outside its storage") end
end

---@param storage luagrad.Tensor A vector
---@param layout luagrad.Layout That has been checked
---@return luagrad.Tensor
function raw.view(storage, layout)
  -- Detached, so that each tensor of a file is a leaf of its own.
  return engine.as_strided(storage, layout.sizes, layout.strides, layout.offset):detach()
end

---@param x luagrad.Tensor
---@return integer
function raw.length(x) return x:numel() * engine.dtype_size(x.dtype) end

--- `x` on the CPU in row-major order, under a handle of its own.
---@param x luagrad.Tensor
---@return luagrad.Tensor
function raw.on_host(x)
  local moved = x:detach():to("cpu")
  local plain = engine.contiguous(moved)
  handle.drop(moved)
  return plain
end

--- A pointer to read through, or to fill a new tensor. After `data()`, a compiled function could
--- keep no packed copy.
---@param plain luagrad.Tensor
---@return any
function raw.address(plain)
  local address = ffi.new("void *[1]")
  engine.peek_data(plain, address)
  return address[0]
end

---@param x luagrad.Tensor
---@param sink luagrad.Sink
function raw.write(x, sink)
  local plain = raw.on_host(x)
  sink(raw.address(plain), raw.length(x))
  handle.drop(plain)
end

--- The whole number that some bytes spell, least first.
---@param bytes string
---@return integer
function raw.unsigned(bytes)
  local value = 0
  for i = #bytes, 1, -1 do
    value = value * 256 + bytes:byte(i)
  end
  return value
end

return raw

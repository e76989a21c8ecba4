-- Lends tensors to other libraries, and borrows theirs, as DLPack's DLManagedTensor.
local C = require("luagrad.io.native")
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local objects = require("luagrad.internal.objects")

---@class luagrad.Ops
local ops = {}
---@class luagrad.Functions
local functions = {}

local CPU, CUDA, PINNED = 1, 2, 3

-- The addresses of the DLManagedTensors that are ours to delete.
local borrowed = {}
local is_sweeping = false

--- From now on, each round of Lua's collector ends the loans that are over.
local function sweep_after_collection()
  is_sweeping = true
  ffi.gc(ffi.new("char[1]"), function()
    C.lg_dlpack_sweep()
    objects.sweep()
    sweep_after_collection()
  end)
end

---@param managed any
---@return string
local function address_of(managed) return tostring(ffi.cast("void *", managed)) end

---@param managed any
local function delete(managed)
  C.lg_end_loan(borrowed[address_of(managed)].device)
  borrowed[address_of(managed)] = nil
  if managed.deleter ~= nil then managed.deleter(managed) end
end
-- The deleter may be a Lua callback, which compiled code must not reach.
jit.off(delete)

--- A pointer to a `DLManagedTensor` that shares the memory of `x`, with no copy. Whoever takes it
--- must call its `deleter` once.
--- ```lua
--- local managed = lg.ones(2, 3):to_dlpack()
--- print(managed.dl_tensor.ndim)
--- managed.deleter(managed)
--- ```
---@param x luagrad.Tensor
---@return any
function ops.to_dlpack(x)
  local address = ffi.new("void *[1]")
  local plain = engine.detach(x)
  local dtype = dtypes.traits[x.dtype]
  if not dtype.dlpack then fail("DLPack has no %s", dtype.name) end
  engine.data(plain, address)
  -- This raises what a queued kernel met.
  engine.synchronize(x.device)
  local managed = C.lg_dlpack_export(plain._pointer)
  if managed == nil then return fail("%s", ffi.string(C.lg_error_message())) end
  local tensor = managed.dl_tensor
  tensor.data = address[0]
  tensor.device = { x.device == "cpu" and CPU or CUDA, tonumber(x.device:match("%d+")) or 0 }
  tensor.dtype = { dtype.dlpack, 8 * dtype.size, 1 }
  if not is_sweeping then sweep_after_collection() end
  return managed
end

---@param wanted { code: integer, bits: integer, lanes: integer }
---@return luagrad.Dtype?
local function find_dtype(wanted)
  for _, dtype in ipairs(dtypes.list) do
    local matches = dtype.dlpack == wanted.code and wanted.lanes == 1
    if matches and 8 * dtype.size == wanted.bits then return dtype.name end
  end
  fail("luagrad lacks DLPack's type %d of %d x %d bits", wanted.code, wanted.lanes, wanted.bits)
end

--- A tensor over the memory of a `DLManagedTensor`, with no copy. Its `deleter` is called once the
--- memory is no longer used; after an error, it is still the caller's.
--- ```lua
--- local x = lg.zeros(3); lg.from_dlpack(x:to_dlpack()):fill_(7); print(x)
--- ```
---@param pointer any An FFI pointer or a light userdata
---@return luagrad.Tensor
function functions.from_dlpack(pointer)
  local ctype = type(pointer) == "cdata" and tostring(ffi.typeof(pointer)) or ""
  local is_light = type(pointer) == "userdata" and not getmetatable(pointer)
  local is_struct = ctype:find("^ctype<struct") and ffi.sizeof(pointer) == ffi.sizeof("lg_dlpack")
  ---@type any
  local managed = (ctype:find("%*>$") or is_light or is_struct) and ffi.cast("lg_dlpack *", pointer)
  if not managed or managed == nil then
    return check.refuse(pointer, "pointer", "a pointer to a DLManagedTensor") --[[@as any]]
  end
  -- The finalizer needs an object of its own: a cast to the same type gives `pointer` back.
  managed = ffi.new("lg_dlpack *", managed) --[[@as any]]
  if borrowed[address_of(managed)] then fail("this DLManagedTensor has already been taken") end
  -- The newer struct starts with its version, 1 and a small number, where this one has an address.
  local start = ffi.cast("uint32_t *", managed)
  if start[0] == 1 and start[1] < 256 then
    fail("this is a DLManagedTensorVersioned; ask its library for a DLManagedTensor")
  end
  local tensor, sizes, strides = managed.dl_tensor, {}, {}
  local kind, dtype = tensor.device.device_type, find_dtype(tensor.dtype)
  local device = (kind == CPU or kind == PINNED) and "cpu"
    or kind == CUDA and "cuda:" .. tensor.device.device_id
    or fail("DLPack's device type %d is neither the CPU nor CUDA", kind)
  if tensor.ndim > 0 and tensor.shape == nil then fail("its shape is NULL") end
  for i = 1, check.whole(tensor.ndim, "its ndim", 0, C.LG_MAX_DIMS) do
    sizes[i] = tonumber(tensor.shape[i - 1])
    if tensor.strides ~= nil then strides[i] = tonumber(tensor.strides[i - 1]) end
  end
  local first = tensor.data ~= nil and ffi.cast("char *", tensor.data) + tensor.byte_offset or nil
  local x = objects.lend(
    managed,
    function(id) return engine.borrow(first, sizes, strides, dtype, device, id) end
  )
  local loan = { pointer = pointer, device = C.lg_find_device(device) }
  if not C.lg_begin_loan(loan.device) then fail("%s", ffi.string(C.lg_error_message())) end
  borrowed[address_of(ffi.gc(managed, delete))] = loan
  collector.borrow(x:numel() * engine.dtype_size(dtype))
  if not is_sweeping then sweep_after_collection() end
  return x
end

define.ops(ops)
define.functions(functions)

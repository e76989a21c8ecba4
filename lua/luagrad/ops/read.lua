-- Reading tensors, converting them, and sharing their memory.
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local elements = require("luagrad.internal.elements")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local fused = require("luagrad.internal.fused")
local handle = require("luagrad.internal.handle")
local objects = require("luagrad.internal.objects")
local scope = require("luagrad.internal.scope")

---@class luagrad.Ops
local ops = {}
---@class luagrad.Functions
local functions = {}
---@class luagrad.Methods
local methods = {}

--- Whether `value` is a tensor.
--- ```lua
--- print(lg.is_tensor(lg.ones(2)), lg.is_tensor({ 1, 1 }))
--- ```
---@param value any
---@return boolean
function functions.is_tensor(value) return handle.is_tensor(value) end

--- The only element, as a Lua number or boolean. An int64 past 2^53, which a Lua number would
--- round, comes as the FFI's `int64_t`, and a complex number as its `complex`, with `re` and `im`.
--- ```lua
--- print(lg.ones(3):sum():item() + 1)
--- ```
---@param x luagrad.Tensor
---@return any
function ops.item(x)
  if engine.numel(x) ~= 1 then fail("needs one element, but the shape is %s", x.shape) end
  return elements.read_exactly(x)[0]
end

--- The elements as nested lists of what `item` gives; for shape `{}`, the bare value.
--- ```lua
--- print(lg.eye(2):totable()[2][2])
--- ```
---@param x luagrad.Tensor
---@return any
function ops.totable(x) return elements.to_nested(x) end

--- The number of elements.
--- ```lua
--- print(lg.zeros(2, 3):numel())
--- ```
---@param x luagrad.Tensor
---@return integer
function ops.numel(x) return engine.numel(x) end

--- The size of dimension `dim`, or without it the shape. `#x` is `x:size(1)`.
--- ```lua
--- print(lg.zeros(2, 3):size(-1))
--- ```
---@param x luagrad.Tensor
---@param dim? integer
---@return any
function ops.size(x, dim)
  local ndim = engine.ndim(x)
  if type(dim) == "nil" then return x.shape end
  dim = check.dim(dim, ndim)
  if ndim == 0 then fail("a tensor of shape {} has no dimensions") end
  return tonumber(engine.shape(x)[dim - 1])
end

--- Whether the elements lie in row-major order with no gaps.
--- ```lua
--- print(lg.zeros(2, 3):t():is_contiguous())
--- ```
---@param x luagrad.Tensor
---@return boolean
function ops.is_contiguous(x) return engine.is_contiguous(x) end

--- Whether `a` and `b` have the same shape and the same elements.
--- ```lua
--- print(lg.equal(lg.ones(2), lg.tensor({ 1, 1 })))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor
---@return boolean
function ops.equal(a, b)
  if check.tensor(a, "a").shape ~= check.tensor(b, "b").shape then return false end
  -- Promotion would round an integer to the other's float type.
  local wide = (check.is_complex(a) or check.is_complex(b)) and "complex128" or "float64"
  if a.dtype ~= b.dtype and a:to(wide):ne(b:to(wide)):any():item() then return false end
  return a:ne(b):sum():item() == 0
end

local is_close = fused(
  "allclose",
  "a b lost_a lost_b atol rtol equal_nan",
  "gap = abs(a - b + (lost_a - lost_b)); same = (a == b) + equal_nan * (a != a) * (b != b); "
    .. "where(gap < inf, gap <= atol + rtol * abs(b), same) > 0"
)

--- The error in rounding an int64 to float64.
---@param x luagrad.Tensor|number
---@return luagrad.Operand
local function lost_in_float64(x)
  if type(x) == "number" or x.dtype ~= "int64" then return 0 end
  local low = x % 2048
  return ((x - low):to("float64") - x:to("float64")) + low
end

local CLOSE_OPTIONS =
  { rtol = check.not_negative, atol = check.not_negative, equal_nan = check.boolean }

--- Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere, after broadcasting.
--- ```lua
--- print(lg.allclose(lg.ones(2) / 3, 0.3333, { atol = 1e-3 }))
--- ```
---@param a luagrad.Tensor
---@param b luagrad.Tensor|number
---@param options? { rtol?: number, atol?: number, equal_nan?: boolean } 1e-5, 1e-8 and false
---@return boolean
function ops.allclose(a, b, options)
  options = check.options(options, CLOSE_OPTIONS)
  a = check.tensor(a, "a"):detach()
  if check.is_complex_number(b) then b = engine.full({}, b, "complex128", a.device) end
  b = type(b) == "number" and b or check.tensor(b, "b"):detach()
  -- As a vector, this makes the formula calculate in float64, with no copy of either side.
  local atol = engine.full({ 1 }, options.atol or 1e-8, "float64", a.device)
  local close = is_close(
    a,
    b,
    lost_in_float64(a),
    lost_in_float64(b),
    atol,
    options.rtol or 1e-5,
    options.equal_nan or false
  )
  return close:all():item()
end

local TO_OPTIONS = { dtype = check.dtype, device = check.string }

---@param x luagrad.Tensor
---@param target any
---@return luagrad.Tensor
local function convert(x, target)
  if handle.is_tensor(target) then return convert(convert(x, target.device), target.dtype) end
  if type(target) == "table" then
    check.options(target, TO_OPTIONS)
    return convert(convert(x, target.device or x.device), target.dtype or x.dtype)
  end
  if check.DTYPES[target] then return engine.cast(x, target) end
  if
    type(target) ~= "string"
    or not (target:find("^cpu") or target:find("^cuda") or target == "meta")
  then
    check.refuse(target, "the target", 'a dtype such as "float64" or a device such as "cuda"')
  end
  return engine.transfer(x, target)
end

--- `x` with another dtype, on another device, or both; `x` itself if nothing changes. Given a
--- tensor, it takes both from that. It is differentiable.
--- ```lua
--- print(lg.ones(2):to("float64"), lg.ones(2):to("cpu", "int32"))
--- ```
---@param x luagrad.Tensor
---@param target string|luagrad.Tensor|{ dtype?: luagrad.Dtype, device?: string }
---@param other_target? string
---@return luagrad.Tensor
function ops.to(x, target, other_target)
  x = convert(check.tensor(x, "x"), target)
  return type(other_target) == "nil" and x or convert(x, other_target)
end

--- A tensor that shares the memory of `x`, and is a constant to every derivative.
--- ```lua
--- print(lg.ones({ 2 }, { requires_grad = true }):detach().requires_grad)
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.detach(x) return engine.detach(x) end

--- A copy in new memory. It is differentiable.
--- ```lua
--- print(lg.ones(2):clone():mul_(3))
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.clone(x) return engine.clone(x) end

--- `x` in row-major order with no gaps: a copy, unless it already is so.
--- ```lua
--- print(lg.eye(2, 3):t():contiguous())
--- ```
---@param x luagrad.Tensor
---@return luagrad.Tensor
function ops.contiguous(x) return engine.contiguous(x) end

--- An FFI pointer to the elements of a contiguous tensor, on its device. It counts from 0, and is
--- valid while `x` is reachable. The half types appear as `uint16_t`. A channels-last tensor is
--- made contiguous first, unless another shares its memory.
--- ```lua
--- local x = lg.zeros(3); x:data()[0] = 5; print(x)
--- ```
---@param x luagrad.Tensor
---@return any
function methods.data(x)
  if engine.is_channels_last(x) then
    engine.make_row_major(x)
    -- The views that share its memory may be garbage.
    if not engine.is_contiguous(x) then collector.collect() end
    engine.make_row_major(x)
  end
  if not engine.is_contiguous(x) then
    fail("the tensor is not contiguous; call contiguous() first")
  end
  local address = ffi.new("void *[1]")
  engine.data(x, address)
  return ffi.cast(dtypes.traits[x.dtype].ffi .. "*", address[0])
end

local POINTER_OPTIONS = { dtype = check.dtype, device = check.string, owner = true }

---@param pointer_type string As LuaJIT prints it
---@return luagrad.Dtype?
local function pointed_dtype(pointer_type)
  local element = pointer_type:gsub("const ", ""):match("^ctype<(.-) ?[%[(*&]")
  for _, dtype in ipairs(dtypes.list) do
    local name = tostring(ffi.typeof(dtype.ffi)):sub(#"ctype<" + 1, -2)
    if name == element and not dtype.is_encoded then return dtype.name end
  end
end

--- A tensor over row-major memory that is not luagrad's, with no copy. `owner`, and the pointer
--- itself, are kept from collection for as long as the memory is in use. The dtype follows from the
--- pointer's C type, or else is float32.
--- ```lua
--- print(lg.from_pointer(require("ffi").new("double[4]", 1, 2, 3, 4), { 2, 2 }))
--- ```
---@param pointer any An FFI pointer or array, or a light userdata
---@param shape luagrad.Shape
---@param options? { dtype?: luagrad.Dtype, device?: string, owner?: any }
---@return luagrad.Tensor
function functions.from_pointer(pointer, shape, options)
  options = check.options(options, POINTER_OPTIONS)
  local ctype = type(pointer) == "cdata" and tostring(ffi.typeof(pointer)) or ""
  local is_array = ctype:find("^[^*&]*%]>$") ~= nil
  if not is_array and not ctype:find("[*&]") and type(pointer) ~= "userdata" then
    check.refuse(pointer, "pointer", "an FFI pointer or array")
  end
  local dtype = options.dtype or pointed_dtype(ctype) or "float32"
  local sizes = check.sizes("shape", shape)
  local bytes = engine.numel(engine.empty(sizes, dtype, "meta")) * engine.dtype_size(dtype)
  if is_array and bytes > ffi.sizeof(pointer) then
    fail(
      "the shape needs %.0f bytes of %s, but the array has %d",
      bytes,
      dtype,
      ffi.sizeof(pointer)
    )
  end
  local address = ffi.cast("void *", pointer)
  if address == nil and bytes > 0 then fail("the pointer is NULL") end
  if handle.is_tensor(options.owner) then scope.keep(options.owner) end
  return objects.lend(
    { pointer, options.owner },
    function(id) return engine.borrow(address, sizes, nil, dtype, options.device, id) end
  )
end

define.ops(ops)
define.functions(functions)
define.methods(methods)

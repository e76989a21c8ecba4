-- How each of the engine's kernels is written in ONNX's ops. A rule takes the builder, the op and
-- the names of its inputs, and gives those of its outputs. Tensors come and go in their compute
-- dtypes, except for the kinds that lower.lua lists. A kernel with no rule needs a composite.
local Builder = require("luagrad.onnx.export.builder")
local dtypes = require("luagrad.internal.dtypes")
local ffi = require("ffi")
local pairs = require("luagrad.internal.pairs")
local scalars = require("luagrad.onnx.export.scalars")
local sizes = require("luagrad.onnx.export.sizes")

---@alias luagrad.export.Rule fun(b: luagrad.export.Builder, op: luagrad.export.Op, ...: any): ...

---@type table<string, luagrad.export.Rule>
local rules = { map = scalars.map }
local formula, varies = scalars.formula, sizes.varies

-- As the end of a slice, this is the end of any dimension.
local ENDLESS = ffi.cast("int64_t", 2 ^ 62)

---@param value luagrad.export.Value
---@return luagrad.Dtype
local function compute(value) return dtypes.traits[value.dtype].compute end

---@param value luagrad.export.Value
---@return boolean
local function is_float(value) return dtypes.traits[value.dtype].category == "float" end

--- The entry for the op's variant. One that the engine has gained since must not pass for another.
---@param b luagrad.export.Builder
---@param op_types table<string, string>
---@param variant string
---@return string
local function choose(b, op_types, variant)
  return op_types[variant] or b:refuse("needs %s, which ONNX has no counterpart for", variant)
end

-- ---- New tensors

function rules.weight(b, op) return b:weight(op.tensor, op.options.name) end

function rules.constant(b, op)
  local y = op.outputs[1]
  for _, element in ipairs(op.options.elements or {}) do
    if varies(element) then return b:reshape(b:vector(op.options.elements, y.dtype), y.shape) end
  end
  return b:node("Constant", {}, { value = Builder.tensor(op.tensor) })
end

function rules.iota(b, op)
  local one = b:constant(1, "int64")
  return b:node("Range", { one, b:number(op.outputs[1].shape[1] + 1, "int64"), one })
end

---@param b luagrad.export.Builder
---@param op_type string
---@param shape luagrad.export.Size[]
---@param dtype luagrad.Dtype
---@return string
local function draw(b, op_type, shape, dtype)
  b.file.is_random = true
  return b:node(op_type, { b:full({ shape = shape, dtype = dtype }, 0) })
end

function rules.random(b, op)
  local y, options = op.outputs[1], op.options
  if options.distribution ~= "integers" then
    local op_types = { normal = "RandomNormalLike", uniform = "RandomUniformLike" }
    return draw(b, choose(b, op_types, options.distribution), y.shape, compute(y))
  end
  local low, count = b:number(options.low, "float64"), options.high - options.low + 1
  local uniform = draw(b, "RandomUniformLike", y.shape, "float64")
  local drawn = formula(b, "floor(a * b) + c", "float64", uniform, b:number(count, "float64"), low)
  return b:cast(drawn, "float64", "int64")
end

function rules.attention_kept(b, op)
  local uniform = draw(b, "RandomUniformLike", op.outputs[1].shape, "float32")
  return b:node("GreaterOrEqual", { uniform, b:number(op.options.dropout, "float32") })
end

function rules.check(b, op, faults) b:check(faults, op.options.message) end

-- ---- Moving elements

function rules.reshape(b, op, x)
  local from, shape = op.inputs[1], op.outputs[1].shape
  while from.op and from.op.kind == "reshape" do
    from = from.op.inputs[1]
    x = b.names[from]
  end
  return sizes.same(from.shape, shape) and x or b:reshape(x, shape)
end

function rules.expand(b, op, x)
  local y = op.outputs[1]
  if sizes.same(op.inputs[1].shape, y.shape) then return x end
  -- ONNX Runtime cannot expand bfloat16.
  local dtype = y.dtype == "bfloat16" and "float32" or y.dtype
  return b:cast(b:expand(b:cast(x, y.dtype, dtype), y.shape), dtype, y.dtype)
end

---@param dims integer[]
---@return integer[]
local function axes_of(dims)
  local axes = {}
  for i, dim in ipairs(dims) do
    axes[i] = dim - 1
  end
  return axes
end

function rules.permute(b, op, x)
  local dims = op.options.dims
  return #dims < 2 and x or b:node("Transpose", { x }, { perm = axes_of(dims) })
end

function rules.slice(b, op, x)
  local dim, step = op.options.dim, op.options.step
  local size, length = op.inputs[1].shape[dim], op.outputs[1].shape[dim]
  local start, is_forward = op.options.first - 1, sizes.at_most(1, step)
  local stop = start + length * step
  -- ONNX counts a negative position from the end, and clamps one that is out of range.
  local may_overrun = false
  if length == 0 then
    start, stop = 0, 0
  elseif not is_forward then
    stop = sizes.at_most(stop, -1) and -ENDLESS or stop - size
  elseif sizes.at_most(size, stop) then
    stop = ENDLESS
  elseif varies(stop) and not varies(stop - size) then
    stop = stop - size
  else
    may_overrun = varies(stop)
  end
  if varies(start) and not varies(start - size) and start ~= size then start = start - size end
  local range = { x, b:ints({ start }), b:ints({ stop }), b:ints({ dim - 1 }), b:ints({ step }) }
  if may_overrun and step == 1 then
    local faults = b:node("Greater", { range[3], b:size_of(x, dim) })
    b:check(faults, "a range runs past the end of its dimension")
  end
  return b:node("Slice", range)
end

function rules.unslice(b, op, x)
  local dim, start, step = op.options.dim, op.options.first - 1, op.options.step
  local shape, y = op.inputs[1].shape, op.outputs[1]
  if step == 1 then
    local pads = b:ints({ start, y.shape[dim] - shape[dim] - start })
    return b:node("Pad", { x, pads, "", b:ints({ dim - 1 }) })
  end
  local column, bounds = { shape[dim] }, { start, start + shape[dim] * step, step }
  for i = 2, #shape - dim + 1 do
    column[i] = 1
  end
  for i, bound in ipairs(bounds) do
    bounds[i] = b:number(bound, "int64")
  end
  local index = b:expand(b:reshape(b:node("Range", bounds), column), shape)
  local zeros = b:full({ shape = y.shape, dtype = compute(y) }, 0)
  return b:node("ScatterElements", { zeros, index, x }, { axis = dim - 1 })
end

--- A view of the last dimensions of the input, by strides that count its elements in order.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param x string
---@param strides luagrad.export.Size[]
---@param offset luagrad.export.Size
---@return string
local function strided(b, op, x, strides, offset)
  local from, shape, pair = op.inputs[1].shape, op.outputs[1].shape, op.options.has_pairs and 1 or 0
  local kept, index = #shape - pair - #strides, b:number(offset, "int64")
  for i, stride in ipairs(strides) do
    local zero, one = b:constant(0, "int64"), b:constant(1, "int64")
    local steps = b:node("Range", { zero, b:number(shape[kept + i], "int64"), one })
    index = b:node("Unsqueeze", { index, b:ints({ -1 }) })
    index = formula(b, "a + b * c", "int64", index, steps, b:number(stride, "int64"))
  end
  local flat = { unpack(shape, 1, kept) }
  flat[kept + 1], flat[kept + 2] =
    sizes.product(from, kept + 1, #from - pair), pair == 1 and 2 or nil
  return b:node("Gather", { b:reshape(x, flat), index }, { axis = kept })
end

function rules.as_strided(b, op, x)
  local options = op.options
  return strided(b, op, x, options.strides, options.offset)
end

function rules.diagonal(b, op, x)
  local shape = op.inputs[1].shape
  return strided(b, op, x, { shape[#shape - 1] + 1 }, 0)
end

function rules.concat(b, op, ...)
  local axis = op.options.dim - 1
  return b:node("Concat", { ... }, { axis = axis })
end

-- ---- Positions in tensors

--- Ours count from 1, or back from -1. Position 0 must fail, and not become ONNX's -1.
---@param b luagrad.export.Builder
---@param positions string
---@return string
local function indices(b, positions)
  return formula(b, "where(a == 0, 2147483647, a - (a > 0))", "int64", positions)
end

--- The first input with its `joined` dimensions as one, and the axis of that.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param x string
---@return string
---@return integer
local function joined(b, op, x)
  local shape, last = { unpack(op.inputs[1].shape) }, op.options.dim
  local first = last - op.options.joined
  for dim = last, first + 1, -1 do
    shape[dim - 1] = shape[dim - 1] * table.remove(shape, dim)
  end
  return first == last and x or b:reshape(x, shape), first - 1
end

function rules.gather(b, op, x, positions)
  local source, axis = joined(b, op, x)
  -- The engine takes whole slices by an index that is broadcast.
  local index = op.inputs[2]
  if index.op and index.op.kind == "expand" then index = index.op.inputs[1] end
  local length, is_whole = op.inputs[2].shape[axis + 1], true
  for dim, size in ipairs(index.shape) do
    is_whole = is_whole and size == (dim == axis + 1 and length or 1)
  end
  local op_type = is_whole and "Gather" or "GatherElements"
  if is_whole then positions = b:reshape(b.names[index], { length }) end
  return b:node(op_type, { source, indices(b, positions) }, { axis = axis })
end

function rules.scatter(b, op, x, positions, source)
  local target, axis = joined(b, op, x)
  local attributes = { axis = axis, reduction = op.options.adds and "add" or nil }
  local y = b:node("ScatterElements", { target, indices(b, positions), source }, attributes)
  return target == x and y or b:reshape(y, op.outputs[1].shape)
end

function rules.argsort(b, op, x)
  local dim, dtype = op.options.dim, compute(op.inputs[1])
  local length = op.outputs[1].shape[dim]
  if is_float(op.inputs[1]) then
    local largest = b:constant(dtypes.traits[dtype].largest, dtype)
    x = formula(b, "where(isnan(a), inf, minimum(a, b))", dtype, x, largest)
  end
  local attributes = { axis = dim - 1, largest = op.options.descending }
  local _, order = b:node("TopK", { x, b:ints({ length }) }, attributes, 2)
  return formula(b, "a + 1", "int64", order)
end

-- ---- Reductions

local REDUCTIONS = {
  sum = "ReduceSum",
  mean = "ReduceMean",
  prod = "ReduceProd",
  max = "ReduceMax",
  min = "ReduceMin",
}

--- `x` with the reduced dimensions joined into the last.
---@param b luagrad.export.Builder
---@param op luagrad.export.Op
---@param x string
---@return string
local function in_rows(b, op, x)
  local shape, dims, order, rows, is_reduced = op.inputs[1].shape, op.options.dims, {}, {}, {}
  local length = 1
  for _, dim in ipairs(dims) do
    is_reduced[dim], length = true, length * shape[dim]
  end
  for dim, size in ipairs(shape) do
    if not is_reduced[dim] then
      order[#order + 1], rows[#rows + 1] = dim, size
    end
  end
  for _, dim in ipairs(dims) do
    order[#order + 1] = dim
  end
  rows[#rows + 1] = length
  return b:reshape(#order < 2 and x or b:node("Transpose", { x }, { perm = axes_of(order) }), rows)
end

-- Runtimes differ on what a NaN does to an extreme, so the file looks for one itself.
function rules.reduce(b, op, x)
  local name, dims, dtype = op.options.variant, op.options.dims, compute(op.inputs[1])
  local may_be_nan = is_float(op.inputs[1])
  if REDUCTIONS[name] then
    if #dims == 0 then return x end
    if name == "mean" and sizes.product(op.inputs[1].shape) == 0 then
      return b:full({ shape = op.outputs[1].shape, dtype = dtype }, 0 / 0)
    end
    local axes = b:ints(axes_of(dims))
    local y = b:node(REDUCTIONS[name], { x, axes })
    if not may_be_nan or name ~= "max" and name ~= "min" then return y end
    local nans = b:node("ReduceMax", { formula(b, "isnan(a)", dtype, x), axes })
    return formula(b, "where(a > 0, nan, b)", dtype, nans, y)
  end
  local along = { axis = #dims == 1 and dims[1] - 1 or -1 }
  if #dims ~= 1 then x = in_rows(b, op, x) end
  local y = b:node(choose(b, { argmax = "ArgMax", argmin = "ArgMin" }, name), { x }, along)
  if may_be_nan then
    local nans = formula(b, "isnan(a)", dtype, x)
    local has_nan = b:cast(b:node("ReduceMax", { nans, b:ints({ along.axis }) }), dtype, "bool")
    y = b:node("Where", { has_nan, b:node("ArgMax", { nans }, along), y })
  end
  y = formula(b, "a + 1", "int64", y)
  return #dims == 1 and y or b:reshape(y, op.outputs[1].shape)
end

-- The other kinds have composites.
function rules.scan(b, op, x)
  local axis = b:constant(op.options.dim - 1, "int64")
  return b:node(
    choose(b, { cumsum = "CumSum" }, op.options.variant),
    { x, axis },
    { reverse = op.options.reverse }
  )
end

-- ---- Layers

function rules.matmul(b, _, x, y) return b:node("MatMul", { x, y }) end
rules.absorbing_matmul = rules.matmul

function rules.linear(b, op, x, weight, bias)
  local number = not bias and op.inputs[3]
  if number and number ~= 0 then bias = b:number(number, compute(op.outputs[1])) end
  return b:node("Gemm", { x, weight, bias or nil }, { transB = 1 })
end

function rules.softmax(b, op, x)
  local op_type = op.options.variant == "log_softmax" and "LogSoftmax" or "Softmax"
  return b:node(op_type, { x }, { axis = op.options.dim - 1 })
end

function rules.fft(b, op, x)
  local kind, length, scale = op.options.variant or "fft", op.options.length, op.options.scale
  local from, shape, dtype = op.inputs[1].shape, op.outputs[1].shape, op.outputs[1].dtype
  local last, is_inverse = kind == "rfft" and #from or #from - 1, kind == "ifft" or kind == "irfft"
  x = b:reshape(x, { sizes.product(from, 1, last - 1), from[last], from[last + 1] or 1 })
  if kind == "irfft" then
    -- A frequency that has a mirror image counts twice, and the signal is then the real part.
    local k =
      b:node("Range", { b:constant(0, dtype), b:number(from[last], dtype), b:constant(1, dtype) })
    k = b:node("Unsqueeze", { k, b:ints({ 1 }) })
    x = formula(b, "a * where((b == 0) + (2 * b == c), 1, 2)", dtype, x, k, b:number(length, dtype))
    x = b:node("Pad", { x, b:ints({ 0, length - from[last] }), "", b:ints({ 1 }) })
  end
  local y = b:node("DFT", { x }, { inverse = is_inverse, onesided = kind == "rfft" })
  if kind == "irfft" then y = b:node("Gather", { y, b:constant(0, "int64") }, { axis = 2 }) end
  y = formula(
    b,
    "a * b * c",
    dtype,
    y,
    b:number(scale, dtype),
    b:number(is_inverse and length or 1, dtype)
  )
  return b:reshape(y, shape)
end

-- Only layer norm, whose moments nothing reads.
function rules.normalize(b, op, x, weight, bias)
  local shape = op.inputs[1].shape
  local function flat(i, name, ...)
    local source = op.inputs[i].op
    local is_there = source and source.kind == "reshape"
    local value = is_there and source.inputs[1]
    if not (value and sizes.same(value.shape, { ... })) then return b:reshape(name, { ... }) end
    return b:cast(b.names[value], value.dtype, compute(value))
  end
  local inputs =
    { flat(1, x, shape[1], shape[3]), flat(2, weight, shape[3]), flat(3, bias, shape[3]) }
  return b:reshape(b:node("LayerNormalization", inputs, { epsilon = op.options.eps }), shape)
end

for _, file in ipairs({ "windows", "control" }) do
  for kind, rule in pairs(require("luagrad.onnx.export." .. file)) do
    rules[kind] = rule
  end
end

return rules

-- Operators that make a tensor from sizes and numbers, at random or not.
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

-- graph.lua reads its value, so it never runs.
op(
  "Constant",
  "| value:tensor sparse_value:any value_float:any value_floats:any value_int:any value_ints:any",
  error
)

op(
  "ConstantOfShape",
  "shape:list | value:tensor",
  function(a) return (a.value or lg.zeros({})):reshape({}):expand(op.sizes(a.shape)) end
)

op("Range", "start:number limit:number delta:number | stash_type=1", function(a)
  local count = math.max(math.ceil((a.limit - a.start) / a.delta), 0)
  if count ~= count or count >= 2 ^ 53 then fail("the range has no end") end
  local wide = dtypes.traits[a.first_dtype].compute
  return (op.iota(count, "cpu"):to(wide) * a.delta + a.start):to(a.first_dtype)
end)

op("EyeLike", "x | dtype:type k=0", function(a, x)
  if x.ndim ~= 2 then fail("the input must be a matrix, not of shape %s", x.shape) end
  local rows, columns = op.iota(x:size(1), x.device, 1), op.iota(x:size(2), x.device)
  return (rows + a.k):eq(columns):to(op.dtype(a, a.dtype or x.dtype))
end)

--- An op that draws from the generator of `lg.seed`. ONNX leaves the use of `seed` open.
---@param name string
---@param signature string
---@param convert fun(a: table, ...: any): ...
local function random(name, signature, convert)
  op(name, signature .. " seed", convert).is_random = true
end

---@param name string
---@param attributes string
---@param draw fun(a: table, sizes: integer[], options: table): luagrad.Tensor
local function distribution(name, attributes, draw)
  local function convert(a)
    return draw(
      a,
      a.shape,
      { dtype = op.dtype(a, a.dtype or a.like or "float32"), device = a.run.device }
    )
  end
  random(name, "| shape:list! dtype:type " .. attributes, convert)
  random(name .. "Like", "x | dtype:type " .. attributes, function(a, x)
    a.shape, a.like = x.shape, x.dtype
    return convert(a)
  end)
end

distribution(
  "RandomNormal",
  "mean=0 scale=1",
  function(a, ...) return lg.randn(...) * a.scale + a.mean end
)
distribution(
  "RandomUniform",
  "low=0 high=1",
  function(a, ...) return lg.rand(...) * (a.high - a.low) + a.low end
)

random(
  "Bernoulli",
  "x | dtype:type",
  function(a, x) return lg.rand_like(x):lt(x):to(op.dtype(a, a.dtype or x.dtype)) end
)
random(
  "Multinomial",
  "x | dtype:type sample_size=1",
  function(a, x)
    return (x:softmax():multinomial(a.sample_size, { replacement = true }) - 1):to(
      a.dtype or "int32"
    )
  end
)
random("Dropout", "x ratio:number? training_mode:number? | ratio=0.5", function(a, x)
  if (a.training_mode or 0) == 0 then
    return x, a.outputs > 1 and lg.ones_like(x, { dtype = "bool" })
  end
  if a.outputs == 1 then return x:dropout(a.ratio) end
  local factors = lg.ones_like(x):dropout(a.ratio)
  return x * factors, factors:ne(0)
end)

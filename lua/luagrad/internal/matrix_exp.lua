-- The matrix exponential: exp(a) is exp(a / 2^s), squared s times. Each matrix has its own s.
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")

-- The Taylor polynomial's degree, and the 1-norm up to which it is exact to rounding (Al-Mohy and
-- Higham, 2011).
local TAYLOR = { float32 = { 12, 1.46 }, float64 = { 20, 1.43 } }

local squarings =
  fused("matrix_exp", "norm most", "where(isfinite(norm), maximum(ceil(log2(norm / most)), 0), 0)")
local cubic =
  fused("matrix_exp", "rest eye a b c k l m n", "rest + n * c + m * b + l * a + k * eye")

---@param n integer
---@return number
local function coefficient(n) return n == 0 and 1 or coefficient(n - 1) / n end

--- exp(a / 2^s) by Horner's rule in the fourth power (Paterson and Stockmeyer, 1973), and s.
---@type fun(a: luagrad.Tensor): luagrad.Tensor[]
local start = define.op("matrix_exp", function(a)
  local shape = dims.require(a, "a", 2)
  if a:size(-1) ~= a:size(-2) then fail("the matrix must be square, not %s", shape) end
  a = floats.widen(a, "a")
  local degree, most = unpack(TAYLOR[a.dtype])
  local largest = a:size(-1) > 0 and engine.max or engine.sum
  local count = squarings(largest(engine.sum(a:detach():abs(), -2, true), -1, true), most)
  a = a * (-count):exp2()
  local eye = lg.eye(a:size(-1), { dtype = a.dtype, device = a.device })
  local second = engine.matmul(a, a)
  local third, fourth = engine.matmul(second, a), engine.matmul(second, second)
  local sum = fourth * coefficient(degree)
  for n = degree - 4, 0, -4 do
    local k, l, m = coefficient(n), coefficient(n + 1), coefficient(n + 2)
    sum = cubic(sum, eye, a, second, third, k, l, m, coefficient(n + 3))
    if n > 0 then sum = engine.matmul(fourth, sum) end
  end
  return { sum, count }
end)

---@param state luagrad.Tensor[]
---@return luagrad.Tensor
local function is_unfinished(state) return state[2]:gt(0):any() end

---@type fun(state: luagrad.Tensor[]): luagrad.Tensor[]
local square = define.op("matrix_exp", function(state)
  local power, count = state[1], state[2]
  return { lg.where(count:gt(0), engine.matmul(power, power), power), count - 1 }
end)

---@param a luagrad.Tensor
---@return luagrad.Tensor
return function(a)
  return lg.scope(
    function() return lg.while_loop(is_unfinished, square, start(a))[1]:to(a.dtype) end
  )
end

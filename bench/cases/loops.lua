-- lg.scan with its gradients: a GRU cell, an RK4 integrator and a leapfrog sampler.
local data = require("bench.data")
local lg = require("luagrad")
local steps = require("bench.steps")

local LENGTH, DT = 1000, 0.01

---@param batch integer
---@param width integer
---@return function
local function gru(batch, width)
  local function run(h, xs, w, u, b)
    local function cell(state, x)
      local a, r = lg.linear(x, w, b):split(width, 2), lg.linear(state, u):split(width, 2)
      local n = (a[3] + (a[1] + r[1]):sigmoid() * r[3]):tanh()
      state = n + (a[2] + r[2]):sigmoid() * (state - n)
      return state, state
    end
    return (select(2, lg.scan(cell, h, xs)))
  end
  local bound, sizes = width ^ -0.5, { LENGTH, batch, width }
  return function()
    return steps.with_gradients(run),
      data.uniform("seed", sizes, -1, 1),
      data.variable("h", { batch, width }, -1, 1),
      data.variable("xs", sizes, -1, 1),
      data.variable("w", { 3 * width, width }, -bound, bound),
      data.variable("u", { 3 * width, width }, -bound, bound),
      data.variable("b", { 3 * width }, -bound, bound)
  end
end

--- Van der Pol oscillators, each a column of the state.
---@param count integer
---@return function
local function rk4(count)
  local function run(start, mu)
    local function slope(s) return lg.stack({ s[2], mu * (1 - s[1] * s[1]) * s[2] - s[1] }, 1) end
    local function step(s)
      local k1 = slope(s)
      local k2 = slope(s + DT / 2 * k1)
      local k3 = slope(s + DT / 2 * k2)
      s = s + DT / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + DT * k3))
      return s, s
    end
    return (select(2, lg.scan(step, start, nil, { length = LENGTH })))
  end
  return function()
    return steps.with_gradients(run),
      data.uniform("seed", { LENGTH, 2, count }, 0, 1),
      data.variable("start", { 2, count }, 0.5, 2),
      data.variable("mu", { count }, 0.5, 1.5)
  end
end

--- The force is the gradient of a potential that couples the coordinates.
---@param chains integer
---@param width integer
---@return function
local function leapfrog(chains, width)
  local function run(q, p, a)
    local force = lg.grad(function(x)
      local z = x:matmul(a)
      return -(0.5 * z * z + 0.1 * x * x * x * x):sum()
    end)
    local function step(state)
      local half = state.p + DT / 2 * force(state.q)
      local moved = state.q + DT * half
      return { q = moved, p = half + DT / 2 * force(moved) }
    end
    return lg.scan(step, { q = q, p = p }, nil, { length = LENGTH }).q
  end
  local sizes = { chains, width }
  return function()
    return steps.with_gradients(run),
      data.uniform("seed", sizes, -1, 1),
      data.variable("q", sizes, -1, 1),
      data.variable("p", sizes, -1, 1),
      data.variable("a", { width, width }, -width ^ -0.5, width ^ -0.5)
  end
end

local target = { compiled = 1.5 }
return {
  { name = "gru_small", make = gru(1, 32), target = target },
  { name = "gru", make = gru(32, 128), target = target },
  { name = "rk4_small", make = rk4(1), target = target },
  { name = "rk4", make = rk4(1024), target = target },
  { name = "leapfrog_small", make = leapfrog(1, 10), target = target },
  { name = "leapfrog", make = leapfrog(64, 64), target = target },
}

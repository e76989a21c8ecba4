-- Random programs of views and writes against their functional forms, under each transform.
local counted = require("spec.graph.support").counted
local helper = require("spec.helper")
local lg = require("luagrad")
local random_writes = require("spec.transforms.random_writes")

local PLACEMENT = { dtype = "float64", device = helper.device }

local function tangent(f)
  return function(x) return (select(2, lg.jvp(f, x, x:detach():cos()))) end
end
local function summed(f)
  return function(x) return (f(x) * x):sum() end
end
local function mapped(f, dim)
  return function(x) return lg.vmap(f, { in_dims = dim })(lg.stack({ x, x * 0.5 }, dim)):sum(1) end
end
local function looped(f)
  local function step(carry) return carry + f(carry) * 0.01 end
  return function(x) return (lg.scan(step, x, nil, { length = 2 })):sum() end
end

-- Each takes the function, and what to compile with.
-- stylua: ignore
local MODES = {
  { "value", function(f) return f end },
  { "grad", lg.grad },
  { "third derivative", function(f) return lg.grad(summed(lg.grad(summed(lg.grad(f))))) end },
  { "jvp", tangent },
  { "jvp of jvp", function(f) return tangent(tangent(f)) end },
  { "jvp of grad", function(f) return tangent(lg.grad(f)) end },
  { "grad of jvp", function(f) return lg.grad(tangent(f)) end },
  { "vmap of grad", function(f) return mapped(lg.grad(f), 1) end },
  { "grad of vmap", function(f) return lg.grad(mapped(f, 1)) end },
  { "vmap of vmap", function(f) return lg.grad(mapped(mapped(f, 1), 1)) end },
  { "jvp of vmap", function(f) return tangent(mapped(f, 1)) end },
  { "vmap of jvp", function(f) return lg.grad(mapped(tangent(f), 1)) end },
  { "forward jacobian", function(f) return lg.jacobian(f, { mode = "forward" }) end },
  { "hessian", lg.hessian },
  { "checkpoint", function(f) return lg.grad(summed(lg.grad(lg.checkpoint(f)))) end },
  { "checkpoint of jvp", function(f) return lg.grad(lg.checkpoint(tangent(f))) end },
  { "compiled grad", function(f, compile) return compile(lg.grad(f)) end },
  { "compiled checkpoint", function(f, compile) return compile(lg.grad(lg.checkpoint(f))) end },
  { "grad of compiled", function(f, compile) return lg.grad(summed(lg.grad(compile(f)))) end },
  { "jvp of compiled", function(f, compile) return lg.grad(tangent(compile(f))) end },
  { "vmap of compiled", function(f, compile) return mapped(lg.grad(compile(f)), 1) end },
  { "compiled vmap of jvp", function(f, compile) return compile(mapped(tangent(f), 1)) end },
  { "scan", function(f) return tangent(lg.grad(looped(f))) end },
}

local first, last = (os.getenv("LUAGRAD_TEST_SEEDS") or ""):match("(%d+)%-(%d+)")

describe("a random program of views and writes equals its functional form:", function()
  for number, mode in ipairs(MODES) do
    local name, transform = mode[1], mode[2]
    -- Kernels take a while to build, so these modes share one short program.
    local is_slow = not first and (name:find("compiled") or name == "scan")
    local start = is_slow and 25 or number * 10
    it(name, function()
      for seed = tonumber(first) or start, tonumber(last) or start + (is_slow and 0 or 4) do
        local _, in_place, functional = random_writes(seed, is_slow and 5 or 14)
        local x = lg.range(1, 12, PLACEMENT):reshape(3, 4):sin()
        local ok, problem = pcall(function()
          local want = transform(functional, function(f) return f end)(x)
          local count_graphs
          local function compile(f)
            f, count_graphs = counted(f)
            return f
          end
          helper.holds(transform(in_place, compile)(x), want, 1e-9)
          assert(not count_graphs or count_graphs() == 1, "it ran eagerly")
        end)
        assert(ok, ("seed %d: %s"):format(seed, problem))
      end
    end)
  end
end)

-- Random programs, eager and compiled. LUAGRAD_TEST_SEEDS=1-5000 tries more of them.
local helper = require("spec.helper")
local lg = require("luagrad")
local loops = require("spec.graph.loops")
local random_program = require("spec.graph.random_program")
local support = require("spec.graph.support")

local SEEDS = os.getenv("LUAGRAD_TEST_SEEDS") or (helper.device == "cpu" and "1-60" or "1-6")
local FIRST, LAST = SEEDS:match("^(%d+)%-(%d+)$")
local CALLS = 6

local function snapshot(tree)
  return lg.tree_map(function(x) return x:detach():clone() end, tree)
end

--- All that a caller can see of several calls. Writing to the results shows what shares memory.
local function observe(make, wrap, control)
  local world, f = make(control)
  local seen, earlier = {}, {}
  f = wrap(f)
  for call = 1, CALLS do
    for _ = 1, call % 3 do
      world.change()
    end
    local results = { f(unpack(world.arguments)) }
    local state = { results = results, earlier = earlier, bases = world.bases, grads = {} }
    state.lua = world.state()
    local last = results[call % #results + 1]
    if last.requires_grad then last:sin():sum():backward(nil, { retain_graph = true }) end
    for i, base in ipairs(world.bases) do
      state.grads[i] = base.grad or "none"
    end
    seen[call] = snapshot(state)
    for i, result in ipairs(results) do
      seen[call][i] = { result.requires_grad, (pcall(lg.no_grad, result.fill_, result, i / 8)) }
    end
    seen[call].written, seen[call].draw = snapshot(state), lg.rand(1)
    earlier = results
  end
  return seen
end

describe(
  "random programs with views, writes, aliased arguments, random draws, loops and Lua state",
  function()
    it("give the same results and effects compiled as eagerly", function()
      local judged, failures = 0, {}
      for seed = tonumber(FIRST), tonumber(LAST) do
        local source, make = random_program(seed)
        -- A later call may need a value that an earlier one overwrote.
        local runs, expected = pcall(observe, make, function(f) return f end, loops.plain)
        local ok, problem = pcall(function()
          if not runs then return end
          -- A warning would mean that it has run eagerly, and so proved nothing.
          local warnings = support.warnings(
            function() support.same(observe(make, lg.compile, lg), expected, 1e-4) end
          )
          assert(#warnings == 0, warnings[1])
        end)
        if not ok then
          failures[#failures + 1] = ("seed %d: %s\n%s"):format(seed, problem, source)
        end
        judged = judged + (runs and 1 or 0)
      end
      local shown = table.concat(failures, "\n\n", 1, math.min(#failures, 5))
      assert(#failures == 0, ("%d failed\n%s"):format(#failures, shown))
      assert(judged >= 0.8 * (LAST - FIRST + 1), judged .. " were judged")
    end)
  end
)

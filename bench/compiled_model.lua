-- A model of many small layers with its backward pass called outside, and its inference with and
-- without no_grad: eagerly, and as lg.compile(model).
local lg = require("luagrad")
local now = require("luagrad.internal.clock")
local nn = lg.nn

local ROUNDS, CALLS = 9, 2000

---@param depth integer
---@return luagrad.Module
local function network(depth)
  local layers = { nn.Linear(2, 16), nn.Tanh() }
  for _ = 2, depth - 1 do
    layers[#layers + 1] = nn.Linear(16, 16)
    layers[#layers + 1] = nn.Tanh()
  end
  layers[#layers + 1] = nn.Linear(16, 1)
  return nn.Sequential(layers)
end

--- The median seconds of a call of each function, taken in turns.
---@param functions function[]
---@return number ...
local function medians(functions)
  local times = {}
  for round = 0, ROUNDS do
    for i, f in ipairs(functions) do
      local started = now()
      for _ = 1, CALLS do
        f()
      end
      times[i] = times[i] or {}
      times[i][round] = (now() - started) / CALLS
    end
  end
  for i, list in ipairs(times) do
    table.sort(list)
    times[i] = list[(ROUNDS + 1) / 2]
  end
  return unpack(times)
end

print("layers  work                   eager   compiled   share")
for _, depth in ipairs({ 3, 12, 32 }) do
  local model, x, y = network(depth), lg.randn(32, 2), lg.randn(32, 1)
  local compiled, optimizer = lg.compile(model), lg.optim.SGD(model:parameters())
  for _, work in ipairs({
    {
      "loss and backward",
      function(f)
        optimizer:zero_grad()
        lg.mse_loss(f(x), y):backward()
      end,
    },
    { "inference", function(f) return f(x) end },
    { "under no_grad", function(f) return lg.no_grad(f, x) end },
  }) do
    local eager, fast = medians({ function() work[2](model) end, function() work[2](compiled) end })
    local line = "%6d  %-18s %6.1f us  %6.1f us  %5.0f%%"
    print(line:format(depth, work[1], eager * 1e6, fast * 1e6, 100 * fast / eager))
  end
end

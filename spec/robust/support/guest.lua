-- A little of everything that a host might have luagrad do. It gives bytes that sum up the results,
-- and leaves a compiled function, a graph and a mode open, for the closing of the state to release.
local lg = require("luagrad")

local nn = lg.nn

return function(steps, path)
  lg.seed(7)
  local model = nn.Sequential({ nn.Linear(64, 96), nn.GELU(), nn.Dropout(0.25), nn.Linear(96, 4) })
  local optimizer = lg.optim.Adam(model:parameters(), { lr = 0.0125 })
  local bend = lg.elementwise({ inputs = { "x" }, value = "x * 0.75 + 1.5e-1" })
  local x, labels = lg.randn(1024, 64), lg.randint(1, 4, { 1024 })
  local function step()
    optimizer:zero_grad()
    local loss = lg.cross_entropy(model(bend(x) * 2.5), labels)
    loss:backward()
    optimizer:step()
    return loss
  end
  local compiled, losses = lg.compile(step), {}
  for i = 1, steps do
    losses[i] = (i % 2 == 0 and compiled or step)():item()
  end

  local inverse = lg.linalg.inv(lg.eye(3) * 0.5)
  local results = { losses = losses, model = model:state_dict(), text = tostring(inverse) }
  results.listing = lg.trace(bend, inverse * 1.25):dot()
  if path then
    lg.save(path, results)
    results = lg.load(path)
  end
  local suspended = coroutine.wrap(lg.no_grad)
  suspended(coroutine.yield)
  package.loaded.kept_by_guest = { compiled, suspended, model(x) }
  return lg.encode(results)
end

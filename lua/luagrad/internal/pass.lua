-- Runs a backward pass. The engine never calls Lua, so a pass stops for each rule of the user's.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local collector = require("luagrad.internal.collector")
local convert = require("luagrad.internal.convert")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local objects = require("luagrad.internal.objects")
local state = require("luagrad.internal.state")
local watch = require("luagrad.internal.watch")

local DEFERRED = setmetatable({}, { __mode = "k" })

local pass = {
  -- Takes a pass that adds to the leaves to its end, by calls of `advance`, for data_parallel.
  ---@type false|fun(running: any, advance: function, create_graph: boolean)
  lead = false,
  -- Runs before each pass, for retain_grad.
  ---@type false|fun()
  prepare = false,
}

--- Has `f` called once a pass has added to the leaves.
---@param running any
---@param f function
function pass.defer(running, f)
  local list = rawget(DEFERRED, running) or {}
  list[#list + 1] = f
  rawset(DEFERRED, running, list)
end

--- Runs to the end, or to a pause.
---@param running any
---@param create_graph boolean
local function advance(running, create_graph)
  local under = create_graph and modes.recording or modes.no_grad
  local status, retried = engine.pass_run(running), false
  while status ~= C.LG_PASS_DONE and status ~= C.LG_PASS_PAUSED do
    if status == C.LG_PASS_FAILED then
      collector.recover("backward", C.lg_pool_mark(), retried)
    else
      under(objects.get(engine.pass_request(running)), running)
    end
    status, retried = engine.pass_run(running), status == C.LG_PASS_FAILED
  end
end

---@param running any
---@param count integer
---@param create_graph boolean
---@return luagrad.Tensor[]
local function finish(running, count, create_graph)
  local lead = count == 0 and watch.read(pass, "lead")
  if lead then
    lead(running, advance, create_graph)
  else
    advance(running, create_graph)
  end
  local gradients, deferred = {}, rawget(DEFERRED, running)
  for i = 1, deferred and #deferred or 0 do
    (create_graph and modes.recording or modes.no_grad)(deferred[i])
  end
  if count == 0 then return gradients end
  for i = 1, count do
    gradients[i] = engine.pass_result(running, i)
  end
  return gradients
end

local one_output, one_seed = convert.tensor_array(1), convert.tensor_array(1)

local Owner, Pass = ffi.typeof("void *[1]"), ffi.typeof("lg_pass *")

--- engine.pass_begin. Its checks of lists cannot be compiled, so `backward` tries without them.
---@param owner any
---@param outputs luagrad.Tensor[]
---@param seeds luagrad.Operand[]
---@param inputs luagrad.Tensor[]
---@param flags integer
local function start(owner, outputs, seeds, inputs, flags)
  if #outputs == 1 and #seeds == 1 and #inputs == 0 then
    local output, seed = check.tensor(outputs[1], "y"), check.operand(seeds[1], "seed")
    state.mark = C.lg_enter(modes.current().context)
    one_output[0], one_seed[0] = output._pointer, convert.operand(seed)
    local has_begun = C.lg_pass_begin(owner, one_output, 1, one_seed, 1, nil, 0, flags)
    state.drain()
    if has_begun then return end
  end
  engine.pass_begin(owner, outputs, seeds, inputs, flags)
end

--- The gradients of `inputs`. With none, it adds to the gradient of every leaf.
---@param outputs luagrad.Tensor[]
---@param seeds luagrad.Operand[]
---@param inputs luagrad.Tensor[]
---@param create_graph boolean
---@param retain_graph boolean
---@return luagrad.Tensor[]
function pass.run(outputs, seeds, inputs, create_graph, retain_graph)
  collector.before_pass()
  if pass.prepare then pass.prepare() end
  local flags = (create_graph and C.LG_CREATE_GRAPH or 0)
    + (retain_graph and C.LG_RETAIN_GRAPH or 0)
  -- The finalizer is for an interrupt, and for a rule that yields and is never resumed.
  local owner = ffi.gc(Owner(), C.lg_pass_end)
  start(owner, outputs, seeds, inputs, flags)
  local running = ffi.cast(Pass, owner[0])
  local ok, result = xpcall(finish, state.drain, running, #inputs, create_graph)
  C.lg_pass_end(owner)
  ffi.gc(owner, nil)
  objects.sweep()
  if not ok then error(result, 0) end
  return result
end

return pass

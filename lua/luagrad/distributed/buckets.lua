-- A bucket: gradients that are all-reduced as one message, as in DistributedDataParallel.
--
-- A bucket ends with a mark for each parameter, which is 0 where a rank has no gradient. Their
-- average tells whether any rank has used it. A trace cannot read that, and relies on a gate.
local define = require("luagrad.internal.define")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local gates = require("luagrad.internal.gates")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

-- The first bucket is small, so that something is soon on its way.
local FIRST_BYTES = 2 ^ 20

---@class luagrad.Bucket
---@field id integer
---@field signature integer
---@field parameters luagrad.Tensor[]
---@field gates luagrad.Gate[]
---@field room number In bytes
---@field lacks boolean[] Where this rank has no gradient, or only a gated one
---@field marks luagrad.Tensor
---@field kept? luagrad.Tensor[] What has yet to be sent, under create_graph
local Bucket = {}
Bucket.__index = Bucket

--- Adds a reducer's buckets to `buckets`. They hold its trainable parameters from last to first,
--- which is the order in which most models finish them, and is the same in every rank.
---@param reducer luagrad.Reducer
---@param buckets luagrad.Bucket[]
function Bucket.lay_out(reducer, buckets)
  local open, made = {}, 0
  for position = #reducer.gates, 1, -1 do
    local gate = reducer.gates[position]
    local p = gate.parameter
    if p.requires_grad and not gate.is_sparse then
      local dtype = p.dtype
      local kind = dtype .. p.device
      local bucket = open[kind]
      if not bucket then
        made = made + 1
        local id = reducer.number * 2 ^ 24 + made
        bucket = { id = id, signature = id, parameters = {}, gates = {} }
        bucket.room = math.min(reducer.bucket_bytes, made == 1 and FIRST_BYTES or math.huge)
        buckets[#buckets + 1] = setmetatable(bucket, Bucket)
      end
      table.insert(bucket.parameters, p)
      table.insert(bucket.gates, gate)
      bucket.signature = world.sign(bucket.signature, position)
      bucket.room = bucket.room - engine.numel(p) * dtypes.traits[dtypes.traits[dtype].compute].size
      open[kind] = bucket.room > 0 and bucket or nil
    end
  end
end

--- Takes the gradients from a pass that has paused after them, with what has accumulated before.
---@param running any
---@param create_graph boolean
---@return any ... What it has stored, which the op would otherwise drop
function Bucket:send(running, create_graph)
  local first, parts, marks, doubts = self.parameters[1], {}, {}, {}
  local placement = { dtype = first.dtype, device = first.device }
  self.lacks = {}
  for i, p in ipairs(self.parameters) do
    if engine.has_sparse_grad(p) then engine.set_grad(p, p.grad:to_dense()) end
    local earlier = p.grad
    local new = engine.pass_has_leaf(running, p) and engine.pass_take_gradient(running, p)
    parts[i] = new and earlier and earlier + new or new or earlier or lg.zeros(p.shape, placement)
    marks[i] = (new or earlier) and 1 or 0
    doubts[i] = not new and earlier and gates.find(p)
    self.lacks[i] = not new and (not earlier or doubts[i]) and true
  end
  self.marks = lg.tensor(marks, placement)
  for i = 1, #marks do
    if doubts[i] then self.marks[i] = doubts[i]:to(placement.device) end
  end
  parts[#parts + 1] = self.marks
  if not create_graph then engine.world_begin_average(self.id, parts, self.signature) end
  self.kept = create_graph and parts or nil
  return self.marks, self.kept
end

---@private
---@return luagrad.Tensor[]
function Bucket:averages()
  if self.kept then
    -- The sum of halves may overflow where their average does not.
    local dtype = self.marks.dtype
    local wide = tree.map(self.kept, function(x) return x:to(dtypes.traits[dtype].compute) end)
    local sums = engine.world_all_reduce(wide, self.signature)
    return tree.map(sums, function(x) return (x / world.size):to(dtype) end)
  end
  local like = table.move(self.parameters, 1, #self.parameters, 1, {})
  like[#like + 1] = self.marks
  return engine.world_finish_average(self.id, like)
end

--- Waits for the averages, and makes them the parameters' gradients.
function Bucket:receive()
  local averages = self:averages()
  local marks, read = averages[#averages]:detach(), nil
  for i, p in ipairs(self.parameters) do
    local earlier, counts = p.grad, true
    if self.lacks[i] and engine.has_values(marks) then
      read = read or marks:totable()
      counts = read[i] > 0
    elseif self.lacks[i] then
      gates.enforce(self.gates[i])
    end
    -- As in one process, a gradient that is already there stays the same tensor.
    if earlier and not self.kept and not earlier.requires_grad and earlier:is_contiguous() then
      earlier:copy_(averages[i])
    elseif counts then
      engine.set_grad(p, averages[i])
    end
    local gate = gates.find(p)
    if gate then gate:copy_(marks[i]:gt(0):to(gate.device)) end
  end
end

Bucket.send = define.op("backward", Bucket.send)
Bucket.receive = define.op("backward", Bucket.receive)
return Bucket

-- Prepares one batch of a pass from a data set's samples, on whichever thread.
local collate = require("luagrad.data.collate")
local draws = require("luagrad.data.draws")
local lg = require("luagrad.internal.api")
local order = require("luagrad.data.order")
local world = require("luagrad.distributed.world")

local samples = {}

--- All that decides the batches of a pass. Workers get a copy.
---@class luagrad.Job
---@field dataset luagrad.Dataset
---@field order luagrad.Order
---@field size integer
---@field last integer The number of the last batch
---@field key any With a sample's slot, it seeds the sample's draws
---@field ranks? { rank: integer, size: integer } If the batches are shared
---@field world? { rank: integer, size: integer } Once this process has joined its job
---@field pad? number|table
---@field pad_multiple integer
---@field keeps_samples boolean

--- A batch, or what was raised in its place and at which position.
---@class luagrad.Prepared
---@field column? luagrad.Column
---@field list? table[] The samples as they are, for the user's own `collate`
---@field problem? any
---@field position? integer

--- The slots of this rank's share of a batch.
---@param job luagrad.Job
---@param batch integer
---@return integer first
---@return integer length
---@return number weight
function samples.slots(job, batch)
  local before = (batch - 1) * job.size
  local length = math.min(job.size, job.order.count - before)
  if job.ranks then return world.share(before + 1, length, job.ranks) end
  return before + 1, length, 1
end

--- "sample 3", with its name if it has one that `text` lacks.
---@param dataset luagrad.Dataset
---@param position integer
---@param text? string
---@return string
function samples.describe(dataset, position, text)
  local name = dataset._name(position)
  local is_news = name and not (text and text:find(name, 1, true))
  return ("sample %d%s"):format(position, is_news and " (" .. name .. ")" or "")
end

---@param ok boolean
---@param ... any
---@return boolean ok
---@return any
local function gather(ok, ...) return ok, ok and { ... } or (...) end

--- Calls `f(...)`. Where no user's code can have kept them, the tensors that it does not return
--- are freed at once, so that the next sample finds their memory in the cache.
---@param job luagrad.Job
---@param f function
---@param ... any
---@return any ...
local function tidily(job, f, ...)
  if job.dataset._is_pure then return lg.scope(f, ...) end
  return f(...)
end

---@param job luagrad.Job
---@param batch integer
---@param proceeds? fun(): boolean
---@return luagrad.Prepared?
local function prepare(job, batch, proceeds)
  local first, length = samples.slots(job, batch)
  local list, positions = {}, {}
  for i = 1, length do
    if proceeds and not proceeds() then return nil end
    local position = order.position(job.order, first + i - 1)
    draws.restart(job.key, first + i - 1)
    local ok, sample = gather(pcall(tidily, job, job.dataset._get, position))
    if ok and type(sample[1]) == "nil" then
      ok, sample = false, ("the function gave nothing for position %d"):format(position)
    end
    if not ok then return { problem = sample, position = position } end
    list[i], positions[i] = sample, position
  end
  if job.keeps_samples then return { list = list } end
  local function name(i) return samples.describe(job.dataset, positions[i]) end
  local about = { count = length, pad_multiple = job.pad_multiple, name = name }
  return { column = collate.join(list, job.pad, about, 1) }
end

--- It gives nothing if `proceeds`, which is asked before each sample, says to stop.
---@param job luagrad.Job
---@param batch integer
---@param proceeds? fun(): boolean
---@return luagrad.Prepared?
function samples.prepare(job, batch, proceeds)
  return draws.apart(tidily, job, prepare, job, batch, proceeds)
end

return samples

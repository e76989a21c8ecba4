-- Decides whether a call that matches no trace is worth tracing. A function whose values or shapes
-- keep changing runs eagerly, until one of them is seen to come back.

-- Each trace is a debt, which this many calls of any of them pay off.
local CALLS_TO_REPAY = 128
-- Sizes are far likelier to come back than numbers, so a trace of new ones is a smaller debt.
local NEW_SIZES_DEBT, MAX_SIZES = 1 / 8, 256
-- From a debt of FEW, a call is traced only once it has been seen RECURS times. From a debt of
-- MANY, that takes SETTLED times.
local FEW, MANY = 8, 64
local RECURS, SETTLED = 3, 16
local MAX_REST, MAX_SEEN = 255, 256

---@class luagrad.Budget
---@field hits integer Calls that a trace has served since the last miss
---@field rest integer Calls to run eagerly without even looking
---@field is_endless? boolean Every miss is traced, so rounding never depends on earlier calls
---@field private debt number
---@field private last_rest integer
---@field private seen table<string, integer>
---@field private seen_count integer
---@field private sizes table<string, boolean> Those that have been traced
---@field private size_count integer
local Budget = {}
Budget.__index = Budget

---@return luagrad.Budget
function Budget.new()
  local self = { hits = 0, rest = 0, debt = 0, last_rest = 0, seen = {}, seen_count = 0 }
  self.sizes, self.size_count = {}, 0
  return setmetatable(self, Budget)
end

--- Whether to trace a call that has missed.
---@param miss string What is different about it
---@return boolean
function Budget:allows(miss)
  if self.hits > 0 then self.last_rest = 0 end
  self.debt, self.hits = math.max(0, self.debt - self.hits / CALLS_TO_REPAY), 0
  if self.debt < FEW then return true end
  if self.seen_count == MAX_SEEN then
    self.seen, self.seen_count = {}, 0
  end
  local times = (self.seen[miss] or 0) + 1
  local allowed = times >= SETTLED or self.debt < MANY and times >= RECURS
  self.seen[miss], self.seen_count = not allowed and times or nil, self.seen_count + 1
  self.last_rest = (allowed or self.is_endless) and 0 or math.min(2 * self.last_rest + 1, MAX_REST)
  self.rest = self.last_rest
  return allowed
end

--- Counts a new trace.
---@param sizes string The shapes of its graph's arguments
function Budget:spend(sizes)
  local is_new = not self.sizes[sizes] and self.size_count < MAX_SIZES
  local debt = is_new and self.size_count > 0 and NEW_SIZES_DEBT or 1
  if is_new then
    self.sizes[sizes], self.size_count = true, self.size_count + 1
  end
  self.debt = math.min(self.debt + debt, MANY + FEW)
end

return Budget

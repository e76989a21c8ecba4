-- Drops handles early: an op's temporaries, and those made inside lg.scope.
local handle = require("luagrad.internal.handle")
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")
local state = require("luagrad.internal.state")

local scope = {}
local is_tensor, temporaries = handle.is_tensor, handle.temporaries
local WEAK_KEYS, WEAK_VALUES = { __mode = "k" }, { __mode = "v" }
local kept = setmetatable({}, WEAK_KEYS)

--- Adds to `set` every handle that can be reached from `value`, and the tables on the way.
---@param set table
---@param value any
local function reach(set, value)
  local pending, count = { value }, 1
  while count > 0 do
    value, count = pending[count], count - 1
    if is_tensor(value) then
      set[value] = true
    elseif type(value) == "table" and not set[value] then
      set[value] = true
      for key, item in pairs(value) do
        pending[count + 1], pending[count + 2], count = key, item, count + 2
      end
    end
  end
end

--- Exempts the handles in `value` from every op's and scope's dropping. Use it on whatever is
--- stored for later.
---@generic T
---@param value T
---@return T
function scope.keep(value)
  if is_tensor(value) then
    kept[value] = true
    return value
  end
  local found = {}
  reach(found, value)
  for item in pairs(found) do
    if is_tensor(item) then kept[item] = true end
  end
  return value
end

--- Drops the temporaries after the first `base`, but for those in the results.
---@param base integer
---@param ... any
---@return any ...
function scope.drop_temporaries(base, ...)
  local count, first = handle.temporary_count, ...
  if count == base or count == base + 1 and rawequal(temporaries[count], first) then return ... end
  local results
  if select("#", ...) > 1 or type(first) == "table" then
    results = {}
    reach(results, { ... })
  end
  local survivors = base
  for i = base + 1, count do
    local x = temporaries[i]
    temporaries[i] = nil
    if x and rawequal(x, first) or results and results[x] then
      survivors = survivors + 1
      temporaries[survivors] = x
    elseif x and not kept[x] then -- An interrupted round of this loop leaves gaps.
      handle.drop(x)
    end
  end
  handle.temporary_count = survivors
  return ...
end

--- Ends the outermost op: its results pass to the scope around it, if there is one.
function scope.hand_over()
  local outer, count = state.frame.scope, handle.temporary_count
  handle.temporary_count = 0
  -- The JIT compiler gives up on a function whose loop seldom repeats.
  if count == 0 or count == 1 and not outer then
    temporaries[1] = nil
    return
  end
  for i = 1, count do
    if outer then outer:add(temporaries[i]) end
    temporaries[i] = nil
  end
end

--- The handles made inside one lg.scope. They are held weakly, so that a long loop inside it is
--- still collected.
---@class luagrad.Scope
---@field private made luagrad.Tensor[]
---@field private count integer
---@field private room integer
---@field private holders table<table, true>
local Scope = {}
Scope.__index = Scope

---@return luagrad.Scope
function scope.new()
  local made, holders = setmetatable({}, WEAK_VALUES), setmetatable({}, WEAK_KEYS)
  return setmetatable({ made = made, count = 0, room = 4096, holders = holders }, Scope)
end

--- Whatever `holder` reaches when the scope ends is kept.
---@param holder table
function Scope:spare(holder) self.holders[holder] = true end

---@param x luagrad.Tensor
function Scope:add(x)
  if self.count == self.room then
    local alive, count = setmetatable({}, WEAK_VALUES), 0
    for _, made in pairs(self.made) do
      count = count + 1
      alive[count] = made
    end
    self.made, self.count, self.room = alive, count, 2 * count + 4096
  end
  self.count = self.count + 1
  self.made[self.count] = x
end

--- Drops all but what `results` reaches, which passes to the scope around this one.
---@param outer luagrad.Scope|false
---@param results table
function Scope:close(outer, results)
  if next(self.holders) then scope.keep(self.holders) end
  local survivors = {}
  reach(survivors, results)
  for i = 1, self.count do
    local x = self.made[i]
    if x and not kept[x] then
      if not survivors[x] then
        handle.drop(x)
      elseif outer then
        outer:add(x)
      end
    end
  end
end

return scope

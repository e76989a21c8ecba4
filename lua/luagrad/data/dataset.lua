-- Data sets: a count, and a function from a position to a sample.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

--- Samples that are read when they are asked for. A sample is one or more values.
--- ```lua
--- local squares = lg.data.dataset(function(i) return i, i * i end, 10)
--- print(squares.count, squares:get(3))
--- ```
---@class luagrad.Dataset
---@field count integer The number of samples
---@field labels? luagrad.Tensor The class of each sample, if that is known without reading it
---@field classes? string[] The name of each class
---@field rate? integer The frames a second of sounds
---@field skipped? string[] The files of a folder that are not samples
---@field _get fun(position: integer): ...
---@field _is_pure boolean Whether reading runs only our own code, which keeps no tensor
---@field _name fun(position: integer): string?
local Dataset = {}
Dataset.__index = Dataset
-- The functions that `map` can take and stay pure.
Dataset._pure = setmetatable({}, { __mode = "k" })

local function nameless() end

---@param count integer
---@param get fun(position: integer): ...
---@param name? fun(position: integer): string?
---@return luagrad.Dataset
function Dataset._new(count, get, name)
  local fields = { count = count, _get = get, _name = name or nameless, _is_pure = true }
  return setmetatable(fields, Dataset)
end

--- The same for a user's function.
---@param count integer
---@param get fun(position: integer): ...
---@param name? fun(position: integer): string?
---@return luagrad.Dataset
function Dataset._of_function(count, get, name)
  local dataset = Dataset._new(count, get, name)
  dataset._is_pure = false
  return dataset
end

--- Gives `dataset` what is known about the samples of this one.
---@param dataset luagrad.Dataset
---@return luagrad.Dataset dataset
function Dataset:_hand_down(dataset)
  dataset.labels, dataset.classes, dataset.rate = self.labels, self.classes, self.rate
  dataset._is_pure = self._is_pure
  return dataset
end

--- The number of rows that the tensors of `source` all have.
---@param source luagrad.Tree
---@return integer
function Dataset._count_rows(source)
  local tensors = tree.leaves(source)
  if #tensors == 0 then
    check.refuse(source, "the data", "tensors, a data set, or a function of a position")
  end
  for _, x in ipairs(tensors) do
    if x.ndim == 0 then fail("a tensor with no dimensions has no rows") end
    if x:size(1) ~= tensors[1]:size(1) then
      fail("the tensors differ in their number of rows: %s and %s", tensors[1].shape, x.shape)
    end
  end
  return tensors[1]:size(1)
end

--- Whether `source` is a list, whose entries are given as separate values.
---@param source luagrad.Tree
---@return boolean
function Dataset._is_spread(source)
  local is_table = type(source) == "table"
  return is_table and #source == #tree.keys(source)
end

--- Whether `source` is tensors, and not a data set or a function.
---@param source any
---@return boolean
function Dataset._has_rows(source)
  return type(source) ~= "function" and getmetatable(source) ~= Dataset
end

--- A data set for one, or for the rows of tensors.
---@param source any
---@return luagrad.Dataset
function Dataset._of(source)
  if getmetatable(source) == Dataset then return source end
  if type(source) == "function" then fail("a function needs a count: use lg.data.dataset") end
  local count, is_spread = Dataset._count_rows(source), Dataset._is_spread(source)
  local tensors = scope.keep(tree.map(source, handle.copy))
  return Dataset._new(count, function(position)
    local rows = tree.map(tensors, function(x) return x[position] end)
    if is_spread then return unpack(rows) end
    return rows
  end)
end

---@param self any
local function check_self(self)
  if getmetatable(self) ~= Dataset then check.refuse(self, "self", "a data set (use a colon)") end
end

---@param self luagrad.Dataset
---@param position any
---@return integer
local function check_position(self, position)
  check_self(self)
  if check.whole(position, "the position") < 1 or position > self.count then
    fail("there is no sample %d: they count from 1 to %d", position, self.count)
  end
  return position
end

--- `locate(1)` to `locate(count)`, as a tensor.
---@param count integer
---@param locate fun(i: integer): integer
---@return luagrad.Tensor
function Dataset._list(count, locate)
  local positions = {}
  for i = 1, count do
    positions[i] = locate(i)
  end
  return lg.tensor(positions, { dtype = "int64" })
end

--- The samples of each part in turn.
---@param parts luagrad.Dataset[]
---@return luagrad.Dataset
function Dataset._join(parts)
  local ends, is_pure = { [0] = 0 }, true
  for i, part in ipairs(parts) do
    ends[i], is_pure = ends[i - 1] + part.count, is_pure and part._is_pure
  end
  local function through(field)
    return function(position)
      local low, high = 1, #parts
      while low < high do
        local middle = math.floor((low + high) / 2)
        if ends[middle] < position then
          low = middle + 1
        else
          high = middle
        end
      end
      return parts[low][field](position - ends[low - 1])
    end
  end
  local new = is_pure and Dataset._new or Dataset._of_function
  return new(ends[#parts], through("_get"), through("_name"))
end

--- The samples at `locate(1)` to `locate(count)`.
---@param count integer
---@param locate fun(i: integer): integer
---@return luagrad.Dataset
function Dataset:_view(count, locate)
  local get, name = self._get, self._name
  local view = Dataset._new(
    count,
    function(i) return get(locate(i)) end,
    function(i) return name(locate(i)) end
  )
  self:_hand_down(view)
  view.labels = self.labels and scope.keep(self.labels[Dataset._list(count, locate)])
  return view
end

--- Reads one sample.
--- ```lua
--- print(lg.data.dataset({ lg.eye(3), lg.range(1, 3) }):get(2))
--- ```
---@param position integer
---@return any ...
function Dataset:get(position)
  check_position(self, position)
  return self._get(position)
end

--- Where a sample comes from, such as its file. It is nil for samples that have no names.
--- ```lua
--- print(lg.data.dataset(lg.eye(3)):name(2))
--- ```
---@param position integer
---@return string?
function Dataset:name(position)
  check_position(self, position)
  return self._name(position)
end

--- A data set whose samples are what `f` returns for the values of this one's. `f` runs each time
--- that a sample is read, on a worker if there are any.
--- ```lua
--- local noisy = lg.data.dataset(lg.eye(3)):map(function(x) return x + lg.randn(3) end)
--- ```
---@param f fun(...): ...
---@return luagrad.Dataset
function Dataset:map(f)
  check_self(self)
  check.callable(f, "the function")
  local get = self._get
  local mapped = Dataset._new(self.count, function(i) return f(get(i)) end, self._name)
  self:_hand_down(mapped)._is_pure = self._is_pure and Dataset._pure[f] == true
  return mapped
end

--- A data set of the samples at some positions, in that order.
--- ```lua
--- print(lg.data.dataset(lg.eye(3)):subset({ 3, 1 }).count)
--- ```
---@param positions integer[]|luagrad.Tensor
---@return luagrad.Dataset
function Dataset:subset(positions)
  check_self(self)
  local list = lg.is_tensor(positions) and positions:totable() or positions
  local copy = {}
  for i, position in ipairs(check.list(list, "positions")) do
    copy[i] = check_position(self, position)
  end
  return self:_view(#copy, function(i) return copy[i] end)
end

for _, name in ipairs({ "get", "name", "map", "subset" }) do
  Dataset[name] = define.caller(name, Dataset[name])
end
return Dataset

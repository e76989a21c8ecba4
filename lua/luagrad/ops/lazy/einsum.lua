-- Reads einsum's equations.
local check = require("luagrad.internal.check")
local contract = require("luagrad.internal.contraction")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local fail = require("luagrad.internal.errors").fail

---@class luagrad.Functions
local functions = {}

local MAX_OPERANDS, MAX_LENGTH = 64, 4096

--- The letters of an operand or of the result, where each stands in the equation, and how many come
--- before the ellipsis, if there is one.
---@class luagrad.Subscripts
---@field letters string[]
---@field places integer[]
---@field ellipsis? integer

---@param equation string
---@param place integer
---@param problem string
local function fail_at(equation, place, problem)
  fail('%s, at character %d of "%s"', problem, place, equation)
end

---@param equation string
---@return luagrad.Subscripts[] operands
---@return luagrad.Subscripts? result
local function parse(equation)
  local current = { letters = {}, places = {} }
  local operands, result, place = { current }, nil, 1
  while place <= #equation do
    local token = equation:match("^%.%.%.", place) or equation:match("^%->", place)
    token = token or equation:match("^.[\128-\191]*", place)
    if token:find("^[A-Za-z]$") then
      table.insert(current.letters, token)
      table.insert(current.places, place)
    elseif token == "..." and not current.ellipsis then
      current.ellipsis = #current.letters
    elseif (token == "," or token == "->") and not result then
      current = { letters = {}, places = {} }
      result = token == "->" and current or nil
      operands[#operands + 1] = not result and current or nil
    elseif token ~= " " then
      fail_at(equation, place, ('unexpected "%s"'):format(token))
    end
    place = place + #token
  end
  return operands, result
end

--- The letters, with `count` labels for the ellipsis. Those count down to 1, and so line up at the
--- right, as broadcasting does.
---@param subscripts luagrad.Subscripts
---@param count integer
---@return any[]
local function labels_of(subscripts, count)
  local before, numbers = subscripts.ellipsis, {}
  if not before then return subscripts.letters end
  for i = 1, count do
    numbers[i] = count + 1 - i
  end
  return dims.splice(subscripts.letters, before + 1, before, numbers)
end

--- Notes the size of each of a term's labels. A size of 1 broadcasts against other operands.
---@param sizes luagrad.Sizes
---@param term luagrad.Term
---@param operand integer
local function note_sizes(sizes, term, operand)
  local shape, own = term.tensor.shape, {}
  for dim, label in ipairs(term.labels) do
    local size, known = shape[dim], own[label] or sizes[label] or 1
    if size ~= known and (own[label] or size ~= 1 and known ~= 1) then
      local name = type(label) == "number" and "..." or label
      fail('"%s" has size %d, but %d in operand %d, of shape %s', name, known, size, operand, shape)
    end
    own[label], sizes[label] = size, size == 1 and known or size
  end
end

--- With no arrow, the result has the ellipsis and then the letters that occur once, in order.
---@param operands luagrad.Subscripts[]
---@return luagrad.Subscripts
local function implicit_result(operands)
  local counts, letters = {}, {}
  for _, subscripts in ipairs(operands) do
    for _, letter in ipairs(subscripts.letters) do
      counts[letter] = (counts[letter] or 0) + 1
    end
  end
  for code = ("A"):byte(), ("z"):byte() do
    if counts[string.char(code)] == 1 then letters[#letters + 1] = string.char(code) end
  end
  return { letters = letters, places = {}, ellipsis = 0 }
end

--- A sum of products in Einstein's notation. Each operand has one letter for each dimension.
--- Letters that are missing after `->` are summed over. A repeated letter takes a diagonal, and
--- `...` stands for any other dimensions. With no `->`, the result has the letters that occur once,
--- in order. The operands are multiplied in pairs by `matmul`, cheapest first. Integers and bools
--- give int64 if an operand is summed by itself, as in `sum`.
--- ```lua
--- print(lg.einsum("bij,bkj->bik", lg.ones(2, 3, 4), lg.ones(2, 5, 4)).shape)
--- ```
---@param equation string
---@param ... luagrad.Tensor|luagrad.Tensor[] At most 64 operands, one by one or as a list
---@return luagrad.Tensor
function functions.einsum(equation, ...)
  if #check.string(equation, "the equation") > MAX_LENGTH then
    fail("the equation is longer than %d characters", MAX_LENGTH)
  end
  local tensors = select("#", ...) == 1 and type((...)) == "table" and ... or { ... }
  local operands, result = parse(equation)
  if #check.list(tensors, "the operands", check.tensor) ~= #operands then
    fail('"%s" is for %d operands, not %d', equation, #operands, #tensors)
  end
  if #operands > MAX_OPERANDS then fail("takes at most %d operands", MAX_OPERANDS) end

  local terms, sizes, widest = {}, {}, 0
  for i, subscripts in ipairs(operands) do
    local x, letters = tensors[i], subscripts.letters
    local spare = x.ndim - #letters
    if spare < 0 or spare > 0 and not subscripts.ellipsis then
      fail('operand %d of "%s" has %d letters, but shape %s', i, equation, #letters, x.shape)
    end
    terms[i], widest =
      { tensor = x, labels = labels_of(subscripts, spare) }, math.max(widest, spare)
    note_sizes(sizes, terms[i], i)
  end

  result = result or implicit_result(operands)
  local seen = {}
  for i, letter in ipairs(result.letters) do
    local problem = seen[letter] and "is in the result twice"
      or not sizes[letter] and "is in no operand"
    if problem then fail_at(equation, result.places[i], ('"%s" %s'):format(letter, problem)) end
    seen[letter] = true
  end
  return contract(terms, labels_of(result, widest), sizes)
end

define.functions(functions)

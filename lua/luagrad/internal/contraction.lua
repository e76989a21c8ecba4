-- Sums of products over labelled dimensions, lowered to matmul.
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local scope = require("luagrad.internal.scope")

-- Writing an element of a product counts as this many multiplications, so large ones are put off.
local COST_OF_ELEMENT = 64
-- A product may have this many elements, or as many as the operands and the result together.
local SMALL_PRODUCT = 2 ^ 18

--- A tensor, with a label for each dimension.
---@class luagrad.Term
---@field tensor luagrad.Tensor
---@field labels any[]
---@field is_product? boolean So that nothing else holds its handle

---@alias luagrad.Sizes table<any, integer> By label

---@param labels any[]
---@param label any
---@return integer?
local function find(labels, label)
  for dim, each in ipairs(labels) do
    if each == label then return dim end
  end
end

---@param labels any[]
---@param sizes luagrad.Sizes
---@return integer[]
local function shape_of(labels, sizes)
  local shape = {}
  for dim, label in ipairs(labels) do
    shape[dim] = sizes[label]
  end
  return shape
end

---@param term luagrad.Term
---@param labels any[] The term's own, in the order wanted
---@return luagrad.Tensor
local function arrange(term, labels)
  local order = {}
  for dim, label in ipairs(labels) do
    order[dim] = find(term.labels, label)
  end
  return engine.permute(term.tensor, order)
end

--- Takes the diagonal for a repeated label, and drops a dimension that only broadcasts.
---@param term luagrad.Term
---@param sizes luagrad.Sizes
---@return luagrad.Term
local function simplify(term, sizes)
  local x, labels = term.tensor, term.labels
  for dim, label in ipairs(labels) do
    local earlier, others = find(labels, label) or dim, dims.splice(labels, dim, dim, {})
    if x:size(dim) ~= sizes[label] then
      return simplify({ tensor = x:select(dim, 1), labels = others }, sizes)
    elseif earlier < dim then
      table.insert(others, (table.remove(others, earlier)))
      return simplify({ tensor = x:diagonal(0, earlier, dim), labels = others }, sizes)
    end
  end
  return term
end

--- If a term is to be summed by itself, gives all a dtype that holds such a sum.
---@param terms luagrad.Term[]
---@param uses table<any, integer>
---@return luagrad.Dtype? # What to round the result to
local function widen(terms, uses)
  local dtype, is_summed, are_alike = terms[1].tensor.dtype, false, true
  for _, term in ipairs(terms) do
    are_alike = are_alike and term.tensor.dtype == dtype
    for _, label in ipairs(term.labels) do
      is_summed = is_summed or uses[label] == 1
    end
  end
  if not is_summed or #terms == 1 then return nil end
  local has_halves = are_alike and check.FLOATS[dtype] and dtypes.traits[dtype].compute ~= dtype
  for _, term in ipairs(terms) do
    local x = term.tensor
    local stays = check.FLOATS[x.dtype] and not has_halves
    term.tensor = engine.cast(x, stays and x.dtype or dtypes.traits[x.dtype].compute)
  end
  return has_halves and dtype or nil
end

--- Sums a term over the labels that nothing else has.
---@param term luagrad.Term
---@param uses table<any, integer>
---@return luagrad.Term
local function sum_lone_labels(term, uses)
  local lone, kept = {}, {}
  for dim, label in ipairs(term.labels) do
    table.insert(uses[label] == 1 and lone or kept, uses[label] == 1 and dim or label)
  end
  if #lone == 0 then return term end
  return { tensor = term.tensor:sum(lone), labels = kept }
end

--- The labels of a product of two terms, by their part in a batched matmul.
---@param a luagrad.Term
---@param b luagrad.Term
---@param uses table<any, integer> How many terms have each label, with the result; updated
---@return any[] batch, any[] rows, any[] summed, any[] columns
local function sort_labels(a, b, uses)
  local batch, rows, summed, columns = {}, {}, {}, {}
  for _, label in ipairs(a.labels) do
    local shared = find(b.labels, label)
    uses[label] = shared and uses[label] - 1 or uses[label]
    table.insert(not shared and rows or uses[label] > 1 and batch or summed, label)
  end
  for _, label in ipairs(b.labels) do
    if not find(a.labels, label) then columns[#columns + 1] = label end
  end
  return batch, rows, summed, columns
end

--- The product of two terms, summed over the labels that only they have.
---@param a luagrad.Term
---@param b luagrad.Term
---@param sizes luagrad.Sizes
---@param uses table<any, integer>
---@return luagrad.Term
local function multiply(a, b, sizes, uses)
  local batch, rows, summed, columns = sort_labels(a, b, uses)
  local function matrices(term, down, across)
    local size = { dims.count(shape_of(down, sizes)), dims.count(shape_of(across, sizes)) }
    local arranged = arrange(term, dims.join(batch, down, across))
    return engine.reshape(arranged, dims.join(shape_of(batch, sizes), size))
  end
  local left, right = matrices(a, rows, summed), matrices(b, summed, columns)
  local product = #summed > 0 and left:matmul(right) or left * right
  local labels = dims.join(batch, rows, columns)
  return {
    tensor = engine.reshape(product, shape_of(labels, sizes)),
    labels = labels,
    is_product = true,
  }
end

--- The pair to multiply next: the cheapest of those that share a label, or of all if none does.
---@param terms luagrad.Term[]
---@param sizes luagrad.Sizes
---@param uses table<any, integer>
---@return integer
---@return integer
local function cheapest_pair(terms, sizes, uses)
  local best = { 1, 2, cost = math.huge, shares = false }
  for i = 1, #terms do
    for j = i + 1, #terms do
      local products, summed, shares = dims.count(shape_of(terms[i].labels, sizes)), 1, false
      for _, label in ipairs(terms[j].labels) do
        local shared = find(terms[i].labels, label) ~= nil
        products, shares = shared and products or products * sizes[label], shares or shared
        if shared and uses[label] == 2 then summed = summed * math.max(sizes[label], 1) end
      end
      local cost = products + COST_OF_ELEMENT * products / summed
      if shares and not best.shares or shares == best.shares and cost < best.cost then
        best = { i, j, cost = cost, shares = shares }
      end
    end
  end
  return best[1], best[2]
end

---@param terms luagrad.Term[] This list is used up
---@param result any[]
---@param sizes luagrad.Sizes
---@param uses table<any, integer>
---@return luagrad.Tensor
local function multiply_pairs(terms, result, sizes, uses)
  while #terms > 1 do
    local i, j = cheapest_pair(terms, sizes, uses)
    local a, b = terms[i], table.remove(terms, j)
    terms[i] = scope.drop_temporaries(handle.temporary_count, multiply(a, b, sizes, uses))
    if a.is_product then handle.drop(a.tensor) end
    if b.is_product then handle.drop(b.tensor) end
  end
  return arrange(terms[1], result)
end

--- The labels and size of the largest product, when the cheapest pairs are multiplied first.
---@param terms luagrad.Term[]
---@param sizes luagrad.Sizes
---@param uses table<any, integer>
---@return any[]
---@return integer
local function largest_product(terms, sizes, uses)
  local largest, most = {}, 0
  terms, uses = { unpack(terms) }, setmetatable({}, { __index = uses })
  while #terms > 2 do
    local i, j = cheapest_pair(terms, sizes, uses)
    local batch, rows, _, columns = sort_labels(terms[i], table.remove(terms, j), uses)
    terms[i] = { tensor = terms[i].tensor, labels = dims.join(batch, rows, columns) }
    local count = dims.count(shape_of(terms[i].labels, sizes))
    if count > most then
      largest, most = terms[i].labels, count
    end
  end
  return largest, most
end

--- Multiplies the terms in pairs. If that would make a product far larger than the job, it takes
--- slices of one label in turn, and a backward pass makes each slice's products again.
---@param terms luagrad.Term[]
---@param result any[]
---@param sizes luagrad.Sizes
---@param uses table<any, integer>
---@return luagrad.Tensor
local function multiply_all(terms, result, sizes, uses)
  local labels, count = largest_product(terms, sizes, uses)
  local room, label = count > SMALL_PRODUCT and dims.count(shape_of(result, sizes)), nil
  for _, term in ipairs(room and terms or {}) do
    room = room + term.tensor:numel()
  end
  if not room or count <= room then return multiply_pairs(terms, result, sizes, uses) end
  local slices, best = math.ceil(count / math.max(room / 2, SMALL_PRODUCT)), 0
  -- A label of the result is better, since its slices are joined and need no sum.
  for _, each in ipairs(labels) do
    local score = math.min(sizes[each], slices) + (find(result, each) and 0.5 or 0)
    if score > best then
      label, best = each, score
    end
  end
  local length, place, parts = math.ceil(sizes[label] / slices), find(result, label), {}
  local dtype
  local function multiply_slice(start)
    local own, own_sizes = {}, setmetatable({}, { __index = sizes })
    own_sizes[label] = math.min(length, sizes[label] - start + 1)
    for i, term in ipairs(terms) do
      local x, dim = term.tensor, find(term.labels, label)
      x = dim and x:narrow(dim, start, own_sizes[label]) or x
      own[i] = { tensor = x, labels = term.labels }
    end
    return multiply_pairs(own, result, own_sizes, setmetatable({}, { __index = uses }))
  end
  for start = 1, sizes[label], length do
    local part = lg.checkpoint(multiply_slice)(start)
    dtype = part.dtype
    if not place then part = engine.cast(part, dtypes.traits[dtype].compute) end
    parts[place and #parts + 1 or 1] = not place and parts[1] and parts[1] + part or part
  end
  return place and lg.cat(parts, place) or engine.cast(parts[1], dtype)
end

--- Multiplies the terms, and sums over each label that is not in `result`.
---@param terms luagrad.Term[] This list is used up
---@param result any[]
---@param sizes luagrad.Sizes
---@return luagrad.Tensor
local function contract(terms, result, sizes)
  local uses = {}
  for _, label in ipairs(result) do
    uses[label] = 1
  end
  for i, term in ipairs(terms) do
    terms[i] = simplify(term, sizes)
    for _, label in ipairs(terms[i].labels) do
      uses[label] = (uses[label] or 0) + 1
    end
  end
  local rounded = widen(terms, uses)
  for i, term in ipairs(terms) do
    terms[i] = sum_lone_labels(term, uses)
  end
  local y = multiply_all(terms, result, sizes, uses)
  return rounded and y.dtype == "float32" and engine.cast(y, rounded) or y
end

return contract

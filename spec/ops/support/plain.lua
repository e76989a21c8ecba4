-- Arrays in plain Lua, for references that owe nothing to the engine.
-- An array is { shape = ..., data = ... }, row-major, and `a(i, j)` is an element. Truth is 1 or 0.
local plain = {}

local Array = {}

function Array.__call(array, ...)
  local position, offset = { ... }, 0
  for dim, size in ipairs(array.shape) do
    offset = offset * size + position[dim] - 1
  end
  return array.data[offset + 1]
end

function plain.array(shape, data)
  return setmetatable({ shape = { unpack(shape) }, data = data }, Array)
end

-- Calls f(i, j, ...) at each position of `shape`, in row-major order.
function plain.visit(shape, f)
  local position = {}
  local function descend(dim)
    if dim > #shape then
      f(unpack(position, 1, #shape))
      return
    end
    for i = 1, shape[dim] do
      position[dim] = i
      descend(dim + 1)
    end
  end
  descend(1)
end

local function number(value) return value == true and 1 or value or 0 end

-- The array whose elements are f(i, j, ...).
function plain.build(shape, f)
  local data = {}
  plain.visit(shape, function(...) data[#data + 1] = number(f(...)) end)
  return plain.array(shape, data)
end

-- An array from a number or nested lists.
function plain.from(nested)
  if getmetatable(nested) == Array then return nested end
  local shape, level = {}, nested
  while type(level) == "table" do
    shape[#shape + 1], level = #level, level[1]
  end
  return plain.build(shape, function(...)
    local value = nested
    for _, i in ipairs { ... } do
      value = value[i]
    end
    return value
  end)
end

-- f(1) + ... + f(count)
function plain.sum(count, f)
  local total = 0
  for i = 1, count do
    total = total + f(i)
  end
  return total
end

-- Applies a function of numbers to arrays, broadcasting them.
function plain.each(f, ...)
  local arrays, shape, ndim = { ... }, {}, 0
  for _, array in ipairs(arrays) do
    ndim = math.max(ndim, #array.shape)
  end
  for dim = 1, ndim do
    shape[dim] = 1
    for _, array in ipairs(arrays) do
      local size = array.shape[dim - ndim + #array.shape] or 1
      if size ~= 1 then shape[dim] = size end
    end
  end
  return plain.build(shape, function(...)
    local position, values = { ... }, {}
    for k, array in ipairs(arrays) do
      local own = {}
      for dim, size in ipairs(array.shape) do
        own[dim] = math.min(size, position[dim + ndim - #array.shape])
      end
      values[k] = array(unpack(own))
    end
    return f(unpack(values))
  end)
end

-- A reference that reduces `dims` (a list, or nil for all) by f, a function of a list of numbers.
function plain.reduce(f, dims, keepdim)
  return function(a)
    local reduced, outer, inner, shape = {}, {}, {}, {}
    for _, dim in ipairs(dims or {}) do
      reduced[dim] = true
    end
    for dim, size in ipairs(a.shape) do
      local goes = reduced[dim] or not dims
      outer[dim], inner[dim] = goes and 1 or size, goes and size or 1
      if keepdim or not goes then shape[#shape + 1] = outer[dim] end
    end
    local result = plain.build(outer, function(...)
      local corner, values = { ... }, {}
      plain.visit(inner, function(...)
        local position = { ... }
        for dim = 1, #position do
          position[dim] = position[dim] + corner[dim] - 1
        end
        values[#values + 1] = a(unpack(position))
      end)
      return f(values)
    end)
    return plain.array(shape, result.data)
  end
end

-- A reference that replaces each line along `dim` by f(line of a, line of b, ...), from lists to a
-- list. The lines keep their length unless `length` is given.
function plain.along(dim, f, length)
  return function(...)
    local arrays = { ... }
    local shape = { unpack(arrays[1].shape) }
    shape[dim] = length or shape[dim]
    return plain.build(shape, function(...)
      local position, lines = { ... }, {}
      local wanted = position[dim]
      for k, array in ipairs(arrays) do
        lines[k] = {}
        for i = 1, array.shape[dim] or 1 do
          position[dim] = i
          lines[k][i] = array(unpack(position))
        end
      end
      return f(unpack(lines))[wanted or 1]
    end)
  end
end

-- The function of a list that folds it by f(so_far, value).
function plain.fold(f, start)
  return function(values)
    local result = start
    for _, value in ipairs(values) do
      result = f(result, value)
    end
    return result
  end
end

-- The function of a list that gives f, a function of a list, of each prefix.
function plain.prefixes(f)
  return function(values)
    local results = {}
    for i = 1, #values do
      results[i] = f { unpack(values, 1, i) }
    end
    return results
  end
end

plain.total = plain.fold(function(a, b) return a + b end, 0)

return plain

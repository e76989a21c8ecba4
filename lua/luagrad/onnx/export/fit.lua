-- Finds a formula for a number that varies, over sizes that the file can read from its tensors. The
-- simplest forms come first, and one is taken only if it gives the number in every trace.

--- A number, a size, or `{ op, a, b }` with the name of an ONNX op.
---@alias luagrad.export.Formula any

local abs, floor = math.abs, math.floor

-- Beyond these, the search would take longer than it is likely to be worth.
local MAX_FACTORS, MAX_TERMS, MAX_DIVISOR, MAX_SMALL_DIVISOR = 4, 2000, 256, 20

-- stylua: ignore
local FUNCTIONS = {
  Add = function(a, b) return a + b end,
  Mul = function(a, b) return a * b end,
  Div = function(a, b) return a / b end,
  Quotient = function(a, b) return floor(a / b) end,
  Mod = function(a, b) return a % b end,
  Min = math.min, Max = math.max, Sqrt = math.sqrt, Log = math.log,
}

---@param formula luagrad.export.Formula
---@param i integer A trace
---@return number
local function evaluate(formula, i)
  if type(formula) == "number" then return formula end
  local f = FUNCTIONS[formula[1]]
  if not f then return formula[i] end
  if not formula[3] then return f(evaluate(formula[2], i)) end
  return f(evaluate(formula[2], i), evaluate(formula[3], i))
end

--- What is sought.
---@class luagrad.export.Target
---@field values number[]
---@field tolerance number As a share of each. With 0, the formula is in integers

---@param target luagrad.export.Target
---@param formula? luagrad.export.Formula
---@return luagrad.export.Formula? # If it gives the values
local function checked(target, formula)
  for i, value in ipairs(formula and target.values or {}) do
    local gap = abs(evaluate(formula, i) - value)
    if gap ~= gap or gap > target.tolerance * abs(value) then return nil end
  end
  return formula
end

--- The constant and the multiples of the terms that add up to `values` in some of the traces, by
--- Gauss-Jordan elimination. A value may be false, to leave its trace out.
---@param values (number|false)[]
---@param terms luagrad.export.Formula[]
---@param tolerance number
---@return luagrad.export.Formula?
local function linear(values, terms, tolerance)
  local rows, last = {}, #terms + 2
  for i, value in ipairs(values) do
    local row = { 1, [last] = value }
    for k, term in ipairs(terms) do
      row[k + 1] = evaluate(term, i)
    end
    rows[#rows + 1] = value and row or nil
  end
  for k = 1, last - 1 do
    for i = k + 1, #rows do
      if abs(rows[i][k]) > abs(rows[k][k]) then
        rows[i], rows[k] = rows[k], rows[i]
      end
    end
    if not rows[k] or abs(rows[k][k]) < 1e-10 then return nil end
    for i, row in ipairs(rows) do
      local factor = i == k and 0 or row[k] / rows[k][k]
      for j = k, last do
        row[j] = row[j] - factor * rows[k][j]
      end
    end
  end
  local sum, scale = nil, 0
  for k = last - 1, 1, -1 do
    local exact = rows[k][last] / rows[k][k]
    local whole = floor(exact + 0.5)
    scale = math.max(scale, abs(exact))
    local multiple = (tolerance == 0 or abs(exact - whole) < 10 * tolerance * scale) and whole
      or exact
    local part = k == 1 and multiple or multiple == 1 and terms[k - 1]
    part = part or { "Mul", terms[k - 1], multiple }
    if multiple ~= 0 then sum = sum and { "Add", sum, part } or part end
  end
  return sum
end

---@param target luagrad.export.Target
---@param ... luagrad.export.Formula
---@return luagrad.export.Formula?
local function sum_of(target, ...)
  return checked(target, linear(target.values, { ... }, target.tolerance))
end

--- The sizes, and then their products.
---@param known luagrad.export.Varying[]
---@param factors integer The most in a product
---@return luagrad.export.Formula[]
local function products(known, factors)
  local terms, first = {}, 1
  for i, size in ipairs(known) do
    terms[i] = { formula = size, last = i }
  end
  for _ = 2, factors do
    local count = #terms
    for i = first, count do
      for k = terms[i].last, #terms < MAX_TERMS and #known or 0 do
        terms[#terms + 1] = { formula = { "Mul", terms[i].formula, known[k] }, last = k }
      end
    end
    first = count + 1
  end
  for i, term in ipairs(terms) do
    terms[i] = term.formula
  end
  return terms
end

--- Each form calls `try` with candidates, or nil.
---@type fun(target: luagrad.export.Target, known: table[], try: fun(formula: any))[]
local FORMS = {}

-- a * product + b
FORMS[#FORMS + 1] = function(target, known, try)
  for _, term in ipairs(products(known, MAX_FACTORS)) do
    try(sum_of(target, term))
  end
end

-- Sums of two or three
FORMS[#FORMS + 1] = function(target, known, try)
  for _, term in ipairs(products(known, 2)) do
    for _, size in ipairs(known) do
      try(sum_of(target, term, size))
    end
  end
  for i = 1, #known do
    for j = i + 1, #known do
      for k = j + 1, #known do
        try(sum_of(target, known[i], known[j], known[k]))
      end
    end
  end
end

-- min(a * size + b, limit), and max. Any two points lie on a line, so it takes three.
FORMS[#FORMS + 1] = function(target, known, try)
  for _, name in ipairs({ "Min", "Max" }) do
    local limit = FUNCTIONS[name == "Min" and "Max" or "Min"](unpack(target.values))
    local inside, seen, count = {}, {}, 0
    for i, value in ipairs(target.values) do
      inside[i] = value ~= limit and value
      count, seen[value] = count + (inside[i] and not seen[value] and 1 or 0), true
    end
    for _, size in ipairs(count >= 3 and known or {}) do
      local line = linear(inside, { size }, target.tolerance)
      try(line and checked(target, { name, line, limit }))
    end
  end
end

-- Rounded quotients, and so remainders and the next multiple
FORMS[#FORMS + 1] = function(target, known, try)
  local function divide(term, dividend, divisor)
    local quotient = { "Quotient", dividend, divisor }
    -- A quotient that changes once would fit any branch on a size.
    local seen, count = {}, 0
    for i = 1, #target.values do
      local value = evaluate(quotient, i)
      count, seen[value] = count + (seen[value] and 0 or 1), true
    end
    return count >= 3 and (sum_of(target, quotient) or sum_of(target, quotient, term)) or nil
  end
  for _, term in ipairs(target.tolerance == 0 and products(known, #known <= 4 and 2 or 1) or {}) do
    for divisor = 2, MAX_DIVISOR do
      -- Both may fit if a margin of 0 made other ops at the multiples. The right one has no
      -- constant.
      local down, up =
        divide(term, term, divisor), divide(term, { "Add", term, divisor - 1 }, divisor)
      try(down and up and type(down[3]) == "number" and up or down or up)
      for k = 1, divisor <= MAX_SMALL_DIVISOR and divisor - 1 or 0 do
        try(divide(term, { "Add", term, k }, divisor) or divide(term, { "Mul", term, k }, divisor))
      end
    end
  end
end

-- A shift that wraps around
FORMS[#FORMS + 1] = function(target, known, try)
  for _, size in ipairs(target.tolerance == 0 and known or {}) do
    for shift = -MAX_DIVISOR, MAX_DIVISOR do
      local wrapped = { "Mod", shift, size }
      try(checked(target, wrapped) or checked(target, { "Add", size, { "Mul", wrapped, -1 } }))
    end
  end
end

-- Ratios, roots and logarithms
FORMS[#FORMS + 1] = function(target, known, try)
  if target.tolerance == 0 then return end
  local sign = target.values[1] < 0 and -1 or 1
  local function line(term, transform, undo)
    local values = {}
    for i, value in ipairs(target.values) do
      values[i] = transform(value, i)
    end
    local found = linear(values, { term }, target.tolerance)
    try(found and checked(target, undo(found)))
  end
  for _, term in ipairs(products(known, 3)) do
    line(term, function(y) return 1 / y end, function(x) return { "Div", 1, x } end)
    line(term, function(y) return y * y end, function(x) return { "Mul", { "Sqrt", x }, sign } end)
    line(term, function(y) return y ^ -2 end, function(x) return { "Div", sign, { "Sqrt", x } } end)
    try(sum_of(target, { "Log", term }) or sum_of(target, { "Div", 1, term }))
  end
  local terms = products(known, #known <= 6 and 3 or 1)
  for _, term in ipairs(terms) do
    for _, other in ipairs(terms) do
      local less, more = { "Max", { "Add", other, -1 }, 1 }, { "Add", other, 1 }
      for _, divisor in ipairs({ other, less, more }) do
        local function undivided(y, i) return y * evaluate(divisor, i) end
        line(term, undivided, function(x) return { "Div", x, divisor } end)
      end
    end
  end
end

---@param values number[]
---@param known luagrad.export.Varying[]
---@param tolerance number
---@return luagrad.export.Formula?
return function(values, known, tolerance)
  local search = coroutine.wrap(function()
    local function try(formula)
      if formula then coroutine.yield(formula) end
    end
    for _, form in ipairs(FORMS) do
      form({ values = values, tolerance = tolerance }, known, try)
    end
  end)
  return search()
end

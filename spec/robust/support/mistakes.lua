-- Turns one right call into many wrong ones.
local ffi = require("ffi")
local lg = require("luagrad")

local mistakes = {}

local NAN = 0 / 0

local function cyclic()
  local node = {}
  node[1], node.next = node, node
  return node
end

local function deep()
  local node = {}
  for _ = 1, 3e4 do
    node = { node }
  end
  return node
end

local function dropped()
  local x
  lg.scope(function() x = lg.ones(2, 2) end)
  return x
end

local DEEP, DROPPED = deep(), dropped()
local function long(values) return lg.tensor(values, { dtype = "int64" }) end

-- Each is made anew from the right value, since a call may write into it. One that is `foreign`
-- can never stand for a number, a boolean or a tensor.
-- stylua: ignore
local VALUES = {
  { "nil", function() end },
  { "a string", function() return "%s\n'" end, foreign = true },
  { "digits", function() return "2" end, foreign = true },
  { "a function", function() return function() end end, foreign = true },
  { "a pointer", function() return ffi.new("int[1]") end, foreign = true },
  { "a dropped tensor", function() return DROPPED end, foreign = true },
  { "a cyclic table", cyclic, foreign = true },
  { "a deep table", function() return DEEP end, foreign = true },
  { "a ragged table", function() return { { 1, 2 }, { 3 }, 4 } end },
  { "an empty table", function() return {} end },
  { "false", function() return false end },
  { "a tensor with no elements", function() return lg.zeros(0) end },
  { "a huge tensor with no elements", function() return lg.zeros(2 ^ 40, 0) end },
  { "a tensor with no dimensions", function() return lg.tensor(2) end },
  { "a tensor with 16 dimensions", function() return lg.ones(("\1"):rep(16):byte(1, -1)) end },
  { "a column", function() return lg.ones(11, 1) end },
  { "huge positions", function() return long({ 2 ^ 62, -2 ^ 63 }) end },
}
local NUMBERS = { 0, -7, 0.5, NAN, math.huge, 2 ^ 31, 2 ^ 32 + 1, 2 ^ 62, -2 ^ 62, 2 ^ 63 }
for _, number in ipairs(NUMBERS) do
  VALUES[#VALUES + 1] = { tostring(number), function() return number end }
end

local function filled(x, value) return lg.full(x.shape, value, { dtype = x.dtype }) end
local function resized(x, dim, size)
  local shape = { unpack(x.shape) }
  shape[dim < 0 and #shape or dim] = size
  return lg.ones(shape, { dtype = x.dtype })
end

-- For a right value that is a tensor.
local NEAR_TENSORS = {
  { "on meta", function(x) return x:to("meta") end },
  { "a placeholder", function(x) return lg.placeholder(x.shape, { dtype = x.dtype }) end },
  { "as bool", function(x) return x:detach():to("bool") end },
  { "as int8", function(x) return x:detach():to("int8") end },
  { "as float16", function(x) return x:to("float16") end },
  { "all NaN", function(x) return filled(x, NAN) end },
  { "all -2^62", function(x) return filled(x, -2 ^ 62) end },
  { "with an empty first dimension", function(x) return resized(x, 1, 0) end },
  { "with an empty last dimension", function(x) return resized(x, -1, 0) end },
  { "with a wrong first size", function(x) return resized(x, 1, 11) end },
  { "with a wrong last size", function(x) return resized(x, -1, 11) end },
  { "with one more dimension", function(x) return x:expand({ 11, unpack(x.shape) }) end },
}
if os.getenv("LUAGRAD_TEST_DEVICE") then
  local device = os.getenv("LUAGRAD_TEST_DEVICE")
  NEAR_TENSORS[#NEAR_TENSORS + 1] = { "on " .. device, function(x) return x:to(device) end }
end

local function with(node, key, value)
  local copy = {}
  for name, item in pairs(node) do
    copy[name] = item
  end
  copy[key] = value
  return copy
end

local function is_plain(value) return type(value) == "table" and not getmetatable(value) end

local MAX_DEPTH, MAX_ITEMS = 3, 3

-- Calls `try(wrong, description, must_fail)` for the wrong versions of `right` and of its entries.
local function vary(right, place, depth, try)
  -- A table may be a tree, which can hold anything.
  local is_simple = depth == 1
    and (lg.is_tensor(right) or type(right) == "number" or type(right) == "boolean")
  for _, kind in ipairs(VALUES) do
    try(kind[2](), place .. " = " .. kind[1], kind.foreign and is_simple)
  end
  for _, kind in ipairs(lg.is_tensor(right) and NEAR_TENSORS or {}) do
    local made, wrong = pcall(kind[2], right)
    if made then try(wrong, place .. " " .. kind[1]) end
  end
  for key, item in pairs(is_plain(right) and depth < MAX_DEPTH and right or {}) do
    if type(key) ~= "number" or key <= MAX_ITEMS then
      vary(
        item,
        place .. "." .. tostring(key),
        depth + 1,
        function(wrong, ...) try(with(right, key, wrong), ...) end
      )
    end
  end
end

-- Calls `try(arguments, description, must_fail)` for each mistake in a list of `n` right arguments.
-- `try` gives the error, from which the names of the options are learnt.
function mistakes.each(arguments, try)
  local function try_at(i, wrong, ...)
    return try(with(with(arguments, i, wrong), "n", math.max(arguments.n, i)), ...)
  end
  try({ n = math.max(arguments.n - 1, 0), unpack(arguments, 2, arguments.n) }, "a dot for a colon")
  for i = 1, arguments.n + 2 do
    local place, right = "#" .. i, arguments[i]
    vary(right, place, 1, function(...) try_at(i, ...) end)

    local options = is_plain(right) and right or {}
    local message = try_at(i, with(options, "no_such_option", 1), place .. " with an odd key")
    for name in ((message or ""):match("the options are (.*)") or ""):gmatch("[%w_]+") do
      local function try_option(wrong, what) try_at(i, with(options, name, wrong), what) end
      vary(nil, place .. "." .. name, 1, try_option)
    end
  end
end

return mistakes

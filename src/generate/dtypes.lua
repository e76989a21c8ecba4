-- Reads kernels/dtypes.def and writes the same table for Lua.
-- It fails on a short row, and on two dtypes that have nothing to promote to.
local COLUMNS = [[
  id name category size digits compute accumulation promotion type widen narrow
  mpi nccl cuda cudnn ffi safetensors numpy dlpack torch7 idx]]
local FORMATS = { "safetensors", "numpy", "torch7", "idx" }

---@type table<string, string>[]
local rows = {}
---@type table<string, table<string, string>>
local by_id = {}
for text in io.read("*a"):gmatch("\nLG_DTYPE(%b())") do
  local row, next_value = {}, (text:sub(2, -2) .. ","):gmatch("%s*([^,]*),")
  for column in COLUMNS:gmatch("%S+") do
    local value = assert(next_value(), ("%s lacks the column %s"):format(row.id or "", column))
    row[column] = value == "NONE" and "nil" or value
  end
  rows[#rows + 1], by_id[row.id] = row, row
end

---@param low table<string, string>
---@param high table<string, string>
---@return boolean
local function reaches(low, high)
  if low == high then return true end
  for _, step in ipairs(rows) do
    local is_edge = low.promotion:find("UNDER(" .. step.id .. ")", 1, true)
      or step.promotion:find("OVER(" .. low.id .. ")", 1, true)
    if is_edge and reaches(step, high) then return true end
  end
  return false
end

---@param a table<string, string>
---@param b table<string, string>
---@return boolean
local function has_join(a, b)
  local bounds, lowest = {}, nil
  for _, row in ipairs(rows) do
    if reaches(a, row) and reaches(b, row) then
      bounds[#bounds + 1] = row
      if not lowest or reaches(row, lowest) then lowest = row end
    end
  end
  if not lowest then return false end
  for _, bound in ipairs(bounds) do
    if not reaches(lowest, bound) then return false end
  end
  return true
end

--- A float has IEEE 754's layout: the bits that are not digits hold its exponent.
---@param row table<string, string>
---@return string
local function largest_of(row)
  if row.category ~= "FLOAT" then return "nil" end
  local exponent = 2 ^ (8 * row.size - row.digits - 1) - 1
  return ("%.17g"):format((2 - 2 ^ (1 - row.digits)) * 2 ^ exponent)
end

for _, a in ipairs(rows) do
  assert(reaches(by_id.BOOL, a), a.id .. " must be over BOOL")
  for _, b in ipairs(rows) do
    assert(has_join(a, b), ("no one dtype is the lowest over %s and %s"):format(a.id, b.id))
  end
end

io.write([[
-- Generated from kernels/dtypes.def, which explains the fields.

---@class luagrad.DtypeTraits
---@field name luagrad.Dtype
---@field code integer
---@field category string
---@field size integer
---@field digits integer
---@field largest? number A float's largest finite value
---@field compute luagrad.Dtype
---@field accumulation luagrad.Dtype
---@field ffi string
---@field is_encoded boolean Whether the `ffi` type holds its bits, and not its value
---@field safetensors? string
---@field numpy? string
---@field dlpack? integer

local dtypes = {}

---@type luagrad.DtypeTraits[]
dtypes.list = {
]])
local ROW = [[
  { name = $name, code = $code, category = "$category", size = $size, digits = $digits,
    compute = $compute, accumulation = $accumulation, ffi = $ffi, is_encoded = $is_encoded,
    safetensors = $safetensors, numpy = $numpy, dlpack = $dlpack, largest = $largest },
]]
for i, row in ipairs(rows) do
  local derived = {
    code = i - 1,
    category = row.category:lower(),
    compute = by_id[row.compute].name,
    accumulation = by_id[row.accumulation].name,
    largest = largest_of(row),
    is_encoded = tostring(row.widen ~= ""),
  }
  io.write((ROW:gsub("%$([%w_]+)", function(field) return derived[field] or row[field] end)))
end
io.write("}\n\n---@type table<luagrad.Dtype, luagrad.DtypeTraits>\ndtypes.traits = {\n")
for i, row in ipairs(rows) do
  io.write(("  [%s] = dtypes.list[%d],\n"):format(row.name, i))
end
io.write("}\n")
for _, format in ipairs(FORMATS) do
  io.write(("\n---@type table<any, luagrad.Dtype>\ndtypes.from_%s = {\n"):format(format))
  for _, row in ipairs(rows) do
    if row[format] ~= "nil" then io.write(("  [%s] = %s,\n"):format(row[format], row.name)) end
  end
  io.write("}\n")
end
io.write("\nreturn dtypes\n")

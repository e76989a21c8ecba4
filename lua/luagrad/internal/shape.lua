-- Lists of sizes.
local shape = {}

--- Writes a list of numbers as `{3, 4}`.
---@param sizes number[]
---@return string
function shape.format(sizes) return "{" .. table.concat(sizes, ", ") .. "}" end

---@param a integer[]
---@param b integer[]
---@return boolean
function shape.equal(a, b)
  if #a ~= #b then return false end
  for i = 1, #a do
    if a[i] ~= b[i] then return false end
  end
  return true
end

local Shape = {
  __tostring = shape.format,
  __eq = shape.equal,
  __concat = function(a, b) return tostring(a) .. tostring(b) end,
}

--- Makes a list print and compare as a shape.
---@param sizes integer[]
---@return luagrad.Shape
function shape.new(sizes) return setmetatable(sizes, Shape) end

---@param value any
---@return boolean
function shape.is(value) return type(value) == "table" and debug.getmetatable(value) == Shape end

return shape

-- Amounts as people read them.
local units = {}

---@param amount number
---@param step number
---@param names string[]
---@return string
local function scaled(amount, step, names)
  local i = 1
  while amount >= 999.5 and names[i + 1] do
    amount, i = amount / step, i + 1
  end
  local digits = (i == 1 or amount >= 99.95) and 0 or amount >= 9.995 and 1 or 2
  return ("%." .. digits .. "f %s"):format(amount, names[i])
end

---@param seconds number
---@return string
function units.time(seconds) return scaled(seconds * 1e9, 1000, { "ns", "us", "ms", "s" }) end

---@param bytes number
---@return string
function units.bytes(bytes) return scaled(bytes, 1024, { "B", "KiB", "MiB", "GiB", "TiB" }) end

return units

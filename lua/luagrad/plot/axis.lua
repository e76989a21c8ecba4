-- A range of values, with round numbers to mark along it.

---@class plot.Axis
---@field low number
---@field high number
---@field private is_log? boolean The values are base-10 logarithms
---@field private is_whole? boolean
local Axis = {}
Axis.__index = Axis

---@param value number
---@return boolean
function Axis.is_finite(value) return math.abs(value) < math.huge end

--- Over the finite values in some arrays, and never of no length.
---@param arrays plot.Values[]
---@param kind? "log"|"whole"
---@return plot.Axis
function Axis.over(arrays, kind)
  local low, high = math.huge, -math.huge
  for _, values in ipairs(arrays) do
    for i = 0, values.count - 1 do
      local value = values.at[i]
      if Axis.is_finite(value) then
        low, high = math.min(low, value), math.max(high, value)
      end
    end
  end
  if low > high then
    low, high = 0, 1
  elseif high - low <= math.max(1e-300, math.abs(high) * 1e-12) then
    local margin = math.abs(high) / 10
    if kind or margin < 1e-300 then margin = 1 end
    low, high = math.max(low - margin, -1.79e308), math.min(high + margin, 1.79e308)
  end
  return Axis.new(low, high, kind)
end

---@param low number
---@param high number
---@param kind? "log"|"whole"
---@return plot.Axis
function Axis.new(low, high, kind)
  local axis = { low = low, high = high, is_log = kind == "log", is_whole = kind == "whole" }
  return setmetatable(axis, Axis)
end

--- From 0 to 1. Halves keep the widest range from overflowing.
---@param value number
---@return number
function Axis:share(value) return (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2) end

---@class plot.Tick
---@field share number
---@field label string

---@param value number
---@param step number
---@param largest number
---@return string
local function label_of(value, step, largest)
  local decimals = -math.floor(math.log10(step) + 1e-9)
  if value == 0 then return "0" end
  if largest < 1e7 and largest >= 1e-3 then
    return ("%%.%df"):format(math.max(0, decimals)):format(value)
  end
  local digits = math.max(1, math.floor(math.log10(largest) + 1e-9) + decimals + 1)
  return (("%." .. digits - 1 .. "e"):format(value):gsub("e%+?(%-?)0*(%d)", "e%1%2"))
end

---@param digit integer
---@param power integer
---@return string
local function power_label(digit, power)
  return math.abs(power) <= 3 and ("%g"):format(digit * 10 ^ power)
    or ("%de%d"):format(digit, power)
end

--- Multiples of 1, 2 or 5 times a power of ten.
---@param low number
---@param high number
---@param most integer
---@param least_step number
---@return number[] values
---@return number step
local function round_values(low, high, most, least_step)
  local rough = math.max(high / most - low / most, least_step)
  local unit = 10 ^ math.floor(math.log10(rough))
  local step = unit
    * (rough <= unit and 1 or rough <= 2 * unit and 2 or rough <= 5 * unit and 5 or 10)
  local values = {}
  step = math.min(step, 1e308)
  -- A value that is out of range by less than a pixel is marked at the end.
  local slack = (high / step - low / step) / 500
  for i = math.ceil(low / step - slack), math.floor(high / step + slack) do
    values[#values + 1] = i * step
  end
  return values, step
end

--- On a logarithmic axis of a decade or two: 1, 2 and 5 times each power of ten.
---@private
---@return plot.Tick[]
function Axis:ticks_in_decades()
  local ticks = {}
  for power = math.floor(self.low), self.high do
    for _, digit in ipairs({ 1, 2, 5 }) do
      local share = self:share(power + math.log10(digit))
      ticks[#ticks + 1] = share >= 0
          and share <= 1
          and { share = share, label = power_label(digit, power) }
        or nil
    end
  end
  return ticks
end

---@param most integer Intervals between them
---@return plot.Tick[]
function Axis:ticks(most)
  local low, high, ticks = self.low, self.high, {}
  local by_powers = self.is_log and high - low > 2.5
  if self.is_log and not by_powers then
    if high - low >= 1 then return self:ticks_in_decades() end
    low, high = 10 ^ low, math.min(10 ^ high, 1.79e308)
  end
  local values, step = round_values(low, high, most, (by_powers or self.is_whole) and 1 or 1e-307)
  for i, value in ipairs(values) do
    local label = by_powers and power_label(1, value) or label_of(value, step, math.max(-low, high))
    local place = self.is_log and not by_powers and math.log10(value) or value
    ticks[i] = { share = math.min(1, math.max(0, self:share(place))), label = label }
  end
  return ticks
end

--- As many as fit side by side.
---@param letters number The axis's length
---@return plot.Tick[]
function Axis:ticks_across(letters)
  local longest = 0
  for _, tick in ipairs(self:ticks(4)) do
    longest = math.max(longest, #tick.label)
  end
  return self:ticks(math.max(2, math.floor(letters / (longest + 5))))
end

return Axis

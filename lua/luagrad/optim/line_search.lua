-- Finds a step that meets the strong Wolfe conditions (Nocedal and Wright, Numerical Optimization,
-- algorithms 3.5 and 3.6), with PyTorch's constants so that LBFGS takes the same path.

local DECREASE, CURVATURE = 1e-4, 0.9

--- The loss and its derivative along the direction, at the distance `t`.
---@class luagrad.Probe
---@field t number
---@field loss number
---@field slope number
---@field [string] any

--- Where the cubic through two probes is least, kept between `low` and `high`.
---@param a luagrad.Probe
---@param b luagrad.Probe
---@param low number
---@param high number
---@return number
local function cubic_minimum(a, b, low, high)
  if a.t > b.t then
    a, b = b, a
  end
  local bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
  local root = math.sqrt(bend * bend - a.slope * b.slope)
  local t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
  return t == t and math.min(math.max(t, low), high) or (low + high) / 2
end

---@param probe fun(t: number): luagrad.Probe
---@param start luagrad.Probe At t = 0
---@param t number The first distance to try
---@param limits { probes: integer, width: number } After the first probe; of the interval
---@return luagrad.Probe
return function(probe, start, t, limits)
  local function too_high(p)
    return p.loss ~= p.loss or p.loss > start.loss + DECREASE * p.t * start.slope
  end
  local function level(p) return math.abs(p.slope) <= -CURVATURE * start.slope end

  -- Go outwards until the last two probes hold a good step between them.
  local best, other, probes = start, probe(t), 0
  while not (too_high(other) or probes > 1 and other.loss >= best.loss) do
    if level(other) or probes >= limits.probes then return other end
    if other.slope >= 0 then break end
    local further = cubic_minimum(best, other, other.t + 0.01 * (other.t - best.t), other.t * 10)
    best, other, probes = other, probe(further), probes + 1
  end

  local near_end = false
  while true do
    if other.loss < best.loss then
      best, other = other, best
    end
    local low, high = math.min(best.t, other.t), math.max(best.t, other.t)
    if probes >= limits.probes or high - low < limits.width then return best end

    -- A second try in a row near an end of the interval is moved inwards.
    local margin = 0.1 * (high - low)
    t = cubic_minimum(best, other, low, high)
    local near = math.min(high - t, t - low) < margin
    if near and (near_end or t >= high or t <= low) then
      t, near = high - t < t - low and high - margin or low + margin, false
    end
    near_end, probes = near, probes + 1

    local new = probe(t)
    if too_high(new) or new.loss >= best.loss then
      other = new
    elseif level(new) then
      return new
    else
      best, other = new, new.slope * (other.t - best.t) >= 0 and best or other
    end
  end
end

-- lg.profile.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local clock = require("luagrad.internal.clock")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local modes = require("luagrad.internal.modes")
local terminal = require("luagrad.internal.terminal")
local units = require("luagrad.internal.units")

--- Where a call's time and memory went. It prints as a table.
---@class luagrad.Profile
---@field ops table[] Slowest first, each with `name`, `calls`, `seconds` and the `bytes` it wrote
---@field seconds number The whole call's wall time
---@field peak_bytes integer The most that was live in tensors after any op, on all devices

---@param profile luagrad.Profile
---@return string
local function as_table(profile)
  local rows, rest = { { "op", "calls", "time", "share", "memory" } }, profile.seconds
  local function add(name, calls, seconds, bytes)
    local share = ("%.1f%%"):format(100 * seconds / profile.seconds)
    rows[#rows + 1] = { name, calls, units.time(seconds), share, bytes }
  end
  for _, op in ipairs(profile.ops) do
    add(op.name, ("%d"):format(op.calls), op.seconds, units.bytes(op.bytes))
    rest = rest - op.seconds
  end
  add("(outside kernels)", "", math.max(0, rest), "")
  local lines = terminal.align(rows, "<>>>>")
  lines[#lines + 1] = ("%s in all; at most %s live"):format(
    units.time(profile.seconds),
    units.bytes(profile.peak_bytes)
  )
  return table.concat(lines, "\n")
end
local PROFILE = { __tostring = as_table }

---@param context any
---@param start number
---@param ... any
---@return luagrad.Profile
---@return any ...
local function report(context, start, ...)
  local ops, seconds = {}, clock() - start
  for i = 1, math.huge do
    local entry = C.lg_context_profile_entry(context, i)
    if entry == nil then break end
    local name = ffi.string(entry.name):gsub("^a fused kernel$", "fused")
      .. (entry.in_backward and " backward" or "")
    ops[i] = { name = name, calls = entry.calls, seconds = entry.seconds, bytes = entry.bytes }
  end
  table.sort(ops, function(a, b) return a.seconds > b.seconds end)
  local peak = math.max(engine.context_profile_peak(context), engine.live_bytes())
  return setmetatable({ ops = ops, seconds = seconds, peak_bytes = peak }, PROFILE), ...
end

---@param f function
---@param ... any
---@return any ...
local function measure(f, ...) return report(modes.current().context, clock(), f(...)) end

---@class luagrad.Functions
local functions = {}

--- Calls `f(...)`, and gives its time and memory by op, followed by its results. An op that is made
--- of others shows as those, and a compiled function as its kernels. On a GPU it waits for each.
--- ```lua
--- local model = nn.Sequential({ nn.Linear(64, 64), nn.Tanh() })
--- print(lg.profile(function() model(lg.randn(32, 64)):sum():backward() end))
--- ```
---@param f luagrad.Callable
---@param ... any
---@return luagrad.Profile
---@return any ...
function functions.profile(f, ...)
  local function begin(context) engine.context_begin_profile(context) end
  return modes.run(begin, measure, check.callable(f, "f"), ...)
end

return define.caller("profile", functions.profile)

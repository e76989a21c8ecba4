-- What the specs of graphs share.
local Traces = require("luagrad.internal.traces")
local helper = require("spec.helper")
local lg = require("luagrad")

local support = {}

local function compare(actual, expected, tolerance, path)
  if lg.is_tensor(expected) then
    assert(lg.is_tensor(actual), path .. " is not a tensor")
    for _, field in ipairs({ "shape", "dtype", "device", "requires_grad" }) do
      local got, wanted = tostring(actual[field]), tostring(expected[field])
      assert(got == wanted, ("%s has %s %s, not %s"):format(path, field, got, wanted))
    end
    local ok, problem = pcall(helper.holds, actual, expected, tolerance)
    assert(ok, ("%s: %s"):format(path, problem))
  elseif type(expected) == "table" and type(actual) == "table" then
    for _, side in ipairs({ actual, expected }) do
      for key in pairs(side) do
        compare(actual[key], expected[key], tolerance, path .. "." .. tostring(key))
      end
    end
  else
    local text = ("%s is %s, not %s"):format(path, tostring(actual), tostring(expected))
    assert(rawequal(actual, expected), text)
  end
end

--- Asserts that two trees hold the same plain values, and the same tensors to rounding.
function support.same(actual, expected, tolerance) compare(actual, expected, tolerance, "tree") end

--- A float32 tensor on the device under test.
function support.tensor(values, requires_grad)
  return lg.tensor(values, { device = helper.device, requires_grad = requires_grad })
end

--- A placeholder on the device under test.
function support.blank(...) return lg.placeholder({ ... }, { device = helper.device }) end

--- Normal draws on the device under test.
function support.random(...) return lg.randn({ ... }, { device = helper.device }) end

--- `lg.compile(f)`, and a function that says how many graphs it has made.
function support.counted(f)
  local new, traces = Traces.new, nil
  function Traces.new(...)
    traces = new(...)
    return traces
  end
  local compiled = lg.compile(f)
  Traces.new = new
  return compiled,
    function()
      local count = traces.made
      for _, trace in ipairs(traces) do
        count = count - (trace.graph and 0 or 1)
      end
      return count
    end
end

--- Calls `f`, and gives the lines that it has written to the standard error.
function support.warnings(f)
  local stderr, lines = io.stderr, {}
  rawset(io, "stderr", { write = function(_, ...) lines[#lines + 1] = table.concat({ ... }) end })
  local ok, problem = pcall(f)
  rawset(io, "stderr", stderr)
  if not ok then error(problem, 0) end
  return lines
end

--- Runs Lua text in a new process that has `lg`, after `environment`, and gives a function that
--- waits for all that it printed.
function support.start(script, environment, luajit)
  local name = os.tmpname()
  local file = assert(io.open(name, "w"))
  file:write(("package.path, package.cpath = %q, %q "):format(package.path, package.cpath))
  file:write('local lg = require("luagrad") ', script)
  file:close()
  local child =
    assert(io.popen(("%s %s %s 2>&1"):format(environment or "", luajit or "luajit", name)))
  return function()
    local output = child:read("*a")
    child:close()
    os.remove(name)
    return output
  end
end

return support

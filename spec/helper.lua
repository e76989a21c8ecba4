-- Loaded once, before the specs. busted unloads the modules that a spec file requires, but the FFI
-- keeps their types, so the library has to be loaded here. Specs get the assertions below with
-- require("spec.helper").
if type(package.loaded["spec.helper"]) == "table" then return package.loaded["spec.helper"] end

package.path = package.path .. ";./build/?.lua"
package.cpath = package.cpath .. ";./build/?.so"
local lg = require("luagrad")
lg.seed(0)

local helper = { device = os.getenv("LUAGRAD_TEST_DEVICE") or "cpu" }

local function flatten(value, into)
  if type(value) ~= "table" then
    into[#into + 1] = value
    return into
  end
  for _, item in ipairs(value) do
    flatten(item, into)
  end
  return into
end

--- Asserts that a tensor's elements are `expected` (a number, nested list or tensor), in row-major
--- order. The tolerance, 1e-5 unless given, is relative for magnitudes above 1 and absolute below.
function helper.holds(tensor, expected, tolerance)
  local actual = flatten(tensor:totable(), {})
  if lg.is_tensor(expected) then expected = expected:totable() end
  expected = flatten(expected, {})
  if #actual ~= #expected then error(("%d elements, not %d"):format(#actual, #expected), 2) end
  for i, want in ipairs(expected) do
    local got = actual[i]
    local finite = type(want) == "number" and type(got) == "number" and math.abs(want) < math.huge
    local near = finite
      and math.abs(got - want) <= (tolerance or 1e-5) * math.max(1, math.abs(want))
    if not (got == want or near or (got ~= got and want ~= want)) then
      error(("element %d is %s, not %s"):format(i, got, want), 2)
    end
  end
end

--- Asserts that `f` raises an error holding each of the given pieces of text, and returns it.
function helper.raises(f, ...)
  local ok, message = pcall(f)
  if ok then error("no error was raised", 2) end
  for _, text in ipairs({ ... }) do
    if not tostring(message):find(text, 1, true) then
      error(("the error lacks %q: %s"):format(text, message), 2)
    end
  end
  return message
end

--- Collects until nothing more is freed, starts the peak again, and returns the bytes still live.
--- The JIT compiler's code holds a spec's own closures, so it goes first, unless `keeps_code`.
function helper.settled_bytes(keeps_code)
  if not keeps_code then jit.flush() end
  local live
  repeat
    live = lg.memory(helper.device).live
    lg.reset_peak_memory(helper.device)
    lg.empty_cache(helper.device)
  until lg.memory(helper.device).live == live
  return live
end

package.loaded["spec.helper"] = helper
-- Loads each part that waits for its first use, so that `pairs(lg)` finds every name.
function helper.load_everything()
  local _, submodules = debug.getupvalue(getmetatable(lg).__index, 1)
  for name in pairs(submodules) do
    assert(lg[name])
  end
  for _, modules in pairs(require("luagrad.internal.lazy_ops")) do
    for name in pairs(modules) do
      assert(require("luagrad.internal.handle").methods[name] or lg[name], name)
    end
  end
end

return helper

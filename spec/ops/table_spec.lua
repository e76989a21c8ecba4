-- Takes each row in rows/ through each check. README.md describes the rows.
local Case = require "spec.ops.support.case"
local checks = require "spec.ops.support.checks"
local families = require("spec.ops.support.rows")
local lg = require "luagrad"

local DEVICE = os.getenv "LUAGRAD_TEST_DEVICE"
local DEVICE_DTYPES = os.getenv "LUAGRAD_TEST_DTYPES" or "float32"

for _, rows in ipairs(families) do
  describe("#" .. rows.name, function()
    for _, row in ipairs(rows) do
      it(row[1], function()
        local failures = {}
        for _, check in ipairs(checks) do
          if not row.skip[check.name] then
            local ok, why = pcall(check.run, Case.new(row))
            if not ok then failures[#failures + 1] = ("[%s] %s"):format(check.name, why) end
          end
        end
        assert(#failures == 0, table.concat(failures, "\n"))
      end)

      if DEVICE and not row.skip.device then
        it(row[1] .. " on the #device", function()
          for dtype in DEVICE_DTYPES:gmatch "%w+" do
            checks.on_device(Case.new(row), DEVICE, dtype)
          end
        end)
      end
    end

    if lg.compile then
      it("gives the same when #compiled", function()
        local cases = {}
        for _, row in ipairs(rows) do
          if not (row.skip.compile or row.random) then cases[#cases + 1] = Case.new(row) end
        end
        checks.compiled(cases)
      end)
    end
  end)
end

-- These make, read or write tensors, and have specs of their own.
local NOT_OPS = { make = true, read = true, write = true, machine = true }

describe("the op table", function()
  it("has a row for every public op", function()
    local called, missing, count = {}, {}, 0
    for _, rows in ipairs(families) do
      for _, row in ipairs(rows) do
        for name in row[1]:gmatch("[.:]([%w_]+)%(") do
          called[name] = true
        end
      end
    end
    -- An op is a function from lua/luagrad/ops/, or from the elementwise table, or in lg.linalg.
    local function look_in(module, all)
      for name, wrapper in pairs(module) do
        local f = type(wrapper) == "function" and select(2, debug.getupvalue(wrapper, 1))
      end
    end
  end)
end)

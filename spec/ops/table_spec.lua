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

-- These files make, read or write tensors, or make ops, and have specs of their own.
local NOT_OPS = { make = true, read = true, write = true, machine = true, expressions = true }

-- Whether a public function comes from the elementwise table, or from a file of ops.
local function is_op(wrapper)
  for i = 1, debug.getinfo(wrapper, "u").nups do
    local name, f = debug.getupvalue(wrapper, i)
    local source = name == "f" and debug.getinfo(f, "S").source or ""
    local family = source:match("luagrad/ops/(.*)%.lua$") or source:match("elementwise%.lua$")
    if family then return not NOT_OPS[family] end
  end
  return false
end

describe("the op table", function()
  it("has a row for every public op", function()
    local called, ops, missing = {}, {}, {}
    for _, rows in ipairs(families) do
      for _, row in ipairs(rows) do
        for name in row[1]:gmatch("[.:]([%w_]+)%(") do
          called[name] = true
        end
      end
    end
    for _, module in ipairs({ lg, lg.linalg }) do
      for name, f in pairs(module) do
        ops[name] = ops[name] or type(f) == "function" and (module ~= lg or is_op(f))
        if ops[name] and not called[name] then missing[#missing + 1] = name end
      end
    end
    assert(ops.exp and ops.sum and ops.einsum and ops.solve and not ops.grad, "ops are not found")
    table.sort(missing)
    assert.equal("", table.concat(missing, " "))
  end)
end)

-- Takes each case in cases/ through each check. README.md describes the cases.
local Trial = require "spec.ops.support.trial"
local checks = require "spec.ops.support.checks"
local categories = require("spec.ops.support.cases")
local lg = require "luagrad"

local DEVICE = os.getenv "LUAGRAD_TEST_DEVICE"
local DEVICE_DTYPES = os.getenv "LUAGRAD_TEST_DTYPES" or "float32"

for _, cases in ipairs(categories) do
  describe("#" .. cases.name, function()
    for _, case in ipairs(cases) do
      it(case[1], function()
        local failures = {}
        for _, check in ipairs(checks) do
          if not case.skip[check.name] then
            local ok, why = pcall(check.run, Trial.new(case))
            if not ok then failures[#failures + 1] = ("[%s] %s"):format(check.name, why) end
          end
        end
        assert(#failures == 0, table.concat(failures, "\n"))
      end)

      if DEVICE and not case.skip.device then
        it(case[1] .. " on the #device", function()
          for dtype in DEVICE_DTYPES:gmatch "%w+" do
            checks.on_device(Trial.new(case), DEVICE, dtype)
          end
        end)
      end
    end

    if lg.compile then
      it("gives the same when #compiled", function()
        local trials = {}
        for _, case in ipairs(cases) do
          if not (case.skip.compile or case.random) then trials[#trials + 1] = Trial.new(case) end
        end
        checks.compiled(trials)
      end)
    end
  end)
end

-- These files make, read, write or share tensors, or make ops, and have specs of their own.
local NOT_OPS = { make = true, read = true, write = true, machine = true, expressions = true }
NOT_OPS["lazy/sharing"] = true

-- Whether a public function comes from the elementwise table, or from a file of ops.
local function is_op(wrapper)
  for i = 1, debug.getinfo(wrapper, "u").nups do
    local name, f = debug.getupvalue(wrapper, i)
    local source = name == "f" and debug.getinfo(f, "S").source:gsub("\\", "/") or ""
    local category = source:match("luagrad/ops/(.*)%.lua$") or source:match("elementwise%.lua$")
    if category then return not NOT_OPS[category] end
  end
  return false
end

describe("the op table", function()
  it("has a case for every public op", function()
    local called, ops, missing = {}, {}, {}
    for _, cases in ipairs(categories) do
      for _, case in ipairs(cases) do
        for name in case[1]:gmatch("[.:]([%w_]+)%(") do
          called[name] = true
        end
      end
    end
    require("spec.helper").load_everything()
    for _, module in ipairs({ lg, lg.fft, lg.linalg }) do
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

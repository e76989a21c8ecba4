-- Takes each row in rows/ through each check. README.md describes the rows.
local Case = require "spec.ops.support.case"
local checks = require "spec.ops.support.checks"
local lfs = require "lfs"
local lg = require "luagrad"

local DEVICE = os.getenv "LUAGRAD_TEST_DEVICE"
local DEVICE_DTYPES = os.getenv "LUAGRAD_TEST_DTYPES" or "float32"

local families = {}
for file in lfs.dir "spec/ops/rows" do
  families[#families + 1] = file:match "^(.*)%.lua$"
end
table.sort(families)

local function rows_of(family)
  local rows = require("spec.ops.rows." .. family)
  for _, row in ipairs(rows) do
    for key, value in pairs(rows) do
      if type(key) == "string" and row[key] == nil then row[key] = value end
    end
    row.skip = row.skip or {}
  end
  return rows
end

for _, family in ipairs(families) do
  local rows = rows_of(family)

  describe("#" .. family, function()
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

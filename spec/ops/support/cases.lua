-- The op table: a list of categories, each a list of cases with a `name`.
local lfs = require("lfs")

local categories = {}
for file in lfs.dir("spec/ops/cases") do
  local name = file:match("^(.*)%.lua$")
  if name then
    local cases = require("spec.ops.cases." .. name)
    for _, case in ipairs(cases) do
      for key, value in pairs(cases) do
        if type(key) == "string" and case[key] == nil then case[key] = value end
      end
      case.skip = case.skip or {}
    end
    categories[#categories + 1] = { name = name, unpack(cases) }
  end
end
table.sort(categories, function(a, b) return a.name < b.name end)

return categories

-- The op table: a list of families, each a list of rows with a `name`.
local lfs = require("lfs")

local families = {}
for file in lfs.dir("spec/ops/rows") do
  local name = file:match("^(.*)%.lua$")
  if name then
    local rows = require("spec.ops.rows." .. name)
    for _, row in ipairs(rows) do
      for key, value in pairs(rows) do
        if type(key) == "string" and row[key] == nil then row[key] = value end
      end
      row.skip = row.skip or {}
    end
    families[#families + 1] = { name = name, unpack(rows) }
  end
end
table.sort(families, function(a, b) return a.name < b.name end)

return families

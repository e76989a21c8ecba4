-- Lists the public names of the given files of lua/luagrad/ops/lazy, each with its module.
local OWNERS = {
  ops = { "functions", "methods" },
  functions = { "functions" },
  callers = { "functions" },
  methods = { "methods" },
}

---@type table<string, string[]>
local rows = { functions = {}, methods = {} }
for _, path in ipairs(arg) do
  local module = path:match("^lua/(.*)%.lua$"):gsub("/", ".")
  for line in io.lines(path) do
    local owner, name = line:match("^function (%a+)%.([%w_]+)")
    for _, list in ipairs(OWNERS[owner] or {}) do
      table.insert(rows[list], ("    %s = %q,\n"):format(name, module))
    end
  end
end
io.write(
  ("return {\n  functions = {\n%s  },\n  methods = {\n%s  },\n}\n"):format(
    table.concat(rows.functions),
    table.concat(rows.methods)
  )
)

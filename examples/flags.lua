-- Reads an example's flags. Its usage line says which there are: one in brackets may be left out.
-- A flag that is shown with N takes a whole number, and one whose default is a number, any number.

---@param usage string
---@param defaults table<string, any>
---@return table<string, any>
return function(usage, defaults)
  local function refuse(problem, ...)
    io.stderr:write(problem:format(...), "\n", usage, "\n")
    os.exit(2)
  end
  local flags, shown = setmetatable({}, { __index = defaults }), {}
  for flag, placeholder in usage:gmatch("(%-%-[%w-]+) ([^%s%]]+)") do
    shown[flag] = placeholder
  end
  for i = 1, #arg, 2 do
    local flag, name, value = arg[i], arg[i]:sub(3), arg[i + 1] --[[@as any]]
    if flag == "--help" then
      print(usage)
      os.exit(0)
    end
    if not shown[flag] then refuse("there is no flag %s", flag) end
    if not value then refuse("%s needs a value", flag) end
    if shown[flag] == "N" or type(defaults[name]) == "number" then
      value = tonumber(value) or refuse("%s needs a number, not %s", flag, value)
      local is_whole = value >= 0 and value % 1 == 0
      if shown[flag] == "N" and not is_whole then refuse("%s needs a whole number", flag) end
    end
    flags[name] = value
  end
  for name in usage:gsub("%b[]", ""):gmatch("%-%-([%w-]+)") do
    if not flags[name] then refuse("--%s is needed", name) end
  end
  return flags
end

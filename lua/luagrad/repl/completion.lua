-- What may follow the text before the cursor.
local editor = require("luagrad.repl.editor")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad")
local pairs = require("luagrad.internal.pairs")
local syntax = require("luagrad.repl.syntax")

--- The string keys of a value, and of what its metatables lead to.
---@param value any
---@return table<string, true>
local function keys_of(value)
  local keys, seen = {}, {}
  local function add(holder)
    if type(holder) ~= "table" or seen[holder] then return end
    seen[holder] = true
    for key in pairs(holder) do
      if type(key) == "string" then keys[key] = true end
    end
    local metatable = getmetatable(holder)
    if type(metatable) ~= "table" then return end
    local index = rawget(metatable, "__index")
    add(type(index) == "table" and index or index and metatable)
  end
  add(type(value) == "string" and string or handle.is_tensor(value) and handle.methods or value)
  -- Fields that are made when they are read.
  local class = rawequal(value, lg) and "lg" or handle.is_tensor(value) and "Tensor"
  for _, name in ipairs(class and require("luagrad.repl.help").members(class) or {}) do
    keys[name] = true
  end
  return keys
end

---@param variables repl.Variables
---@param path string
---@param separator string
---@return table<string, any>
local function candidates(variables, path, separator)
  if separator == "" then
    local names = keys_of(_G)
    for _, more in ipairs({ variables:defined(), syntax.KEYWORDS }) do
      for name in pairs(more) do
        names[name] = true
      end
    end
    return names
  end
  local value = variables:find(path)
  local names = keys_of(value)
  if separator == ":" or handle.is_tensor(value) then
    for name in pairs(names) do
      local is_method = handle.is_tensor(value) and handle.methods[name]
        or not handle.is_tensor(value) and type(variables:find(path .. "." .. name)) == "function"
      names[name] = (separator == ":") == not not is_method or nil
    end
  end
  return names
end

--- Nothing is called to find a value, so after `f():` the methods on offer are a tensor's.
---@param variables repl.Variables
---@param commands table<string, any> What may follow a %
---@param before string
---@return string start What has been typed of them
---@return string[] names
local function names_after(variables, commands, before)
  local head, start = before:match("^(.-)([%w_]*)$")
  local path, separator = head:match("([%a_][%w_.%[%]]*)%f[.:]([.:])$")
  local found
  if head:find("^%s*%%$") then
    found = commands
  elseif head:find("[)}]:$") then
    found = keys_of(lg.zeros(0))
    for name in pairs(found) do
      found[name] = handle.methods[name] and true
    end
  else
    found = candidates(variables, path and path:gsub("^.*%.%.", "") or "", separator or "")
  end
  local names = {}
  for name in pairs(found) do
    local is_hidden = start == "" and name:find("^_")
    if name:sub(1, #start) == start and name:find("^[%a_][%w_]*$") and not is_hidden then
      names[#names + 1] = name
    end
  end
  return start, names
end

---@param path string
---@return string start
---@return string[] names
local function files_after(path)
  local start, names = path:match("[^/]*$"), {}
  for i, file in ipairs(editor.files(path)) do
    local folder = io.open(file .. "/")
    names[i] = file:match("[^/]*$") .. (folder and folder:close() and "/" or "")
  end
  return start, names
end

--- In a string, and after %run, it offers files.
---@param variables repl.Variables
---@param commands table<string, any>
---@param before string
---@return string addition What all the names have in common
---@return string[] names
return function(variables, commands, before)
  local path = syntax.open_string(before) or before:match("^%s*%%run%s+(.*)$")
  local start, names
  if path then
    start, names = files_after(path)
  else
    start, names = names_after(variables, commands, before)
  end
  table.sort(names)
  local common = names[1] or start
  while names[1] and names[#names]:sub(1, #common) ~= common do
    common = common:gsub(".[\128-\191]*$", "")
  end
  return common:sub(#start + 1), names
end

-- Reads the annotations of the Lua files that it is given, and writes a module that returns them as
-- a help.Index. `?name`, completion, the reference and the doctor read that.

---@class help.Item A parameter, a result or a field
---@field name? string
---@field type string
---@field optional boolean
---@field text string

---@class help.Entry A function, or a class
---@field name string
---@field owner? string The class that a function is in
---@field file string
---@field text string
---@field example? string
---@field parents string[]
---@field parameters help.Item[]
---@field returns help.Item[]
---@field fields help.Item[]
---@field hidden? boolean

---@class help.Index
---@field functions help.Entry[] In the order of their definitions
---@field classes table<string, help.Entry>
---@field aliases table<string, help.Item>
---@field libraries table<string, luagrad.SystemLibrary|{ user: string }> By their package
local index = { functions = {}, classes = {}, aliases = {}, libraries = {} }

local HIDDEN = { package = true, private = true, protected = true }

--- Splits a type from the words after it. A type has spaces only in brackets or after a colon.
---@param text string
---@return string type
---@return string rest
local function take_type(text)
  local depth, last = 0, 0
  while last < #text do
    local c = text:sub(last + 1, last + 1)
    if c == " " and depth == 0 and not text:sub(last, last):find("[:,]") then break end
    depth, last = depth + (c:find("[({<]") and 1 or c:find("[)}>]") and -1 or 0), last + 1
  end
  return text:sub(1, last), (text:sub(last + 2):gsub("^# *", ""))
end

---@param text string "name? type meaning"
---@return help.Item
local function named_item(text)
  local name, mark, rest = text:match("^([^%s?]+)(%??)%s*(.*)$")
  local type_name, meaning = take_type(rest or "")
  return { name = name or "", optional = mark == "?", type = type_name, text = meaning }
end

---@param file string
---@return help.Entry
local function new_entry(file)
  return {
    name = "",
    file = file,
    text = "",
    parents = {},
    parameters = {},
    returns = {},
    fields = {},
  }
end

--- A class may be declared in many files, of which one says what it is.
---@param entry help.Entry What stood above the declaration
---@param declaration string
---@return help.Entry
local function declare_class(entry, declaration)
  local name, rest = declaration:gsub("^%b() *", ""):match("^([%w_.]+)(.*)$")
  local class = index.classes[name] or new_entry(entry.file)
  index.classes[name], class.name = class, name
  local parents, remark = take_type(rest)
  for parent in parents:gmatch("[%w_.]+") do
    table.insert(class.parents, parent)
  end
  if class.text == "" then class.text = entry.text ~= "" and entry.text or remark end
  class.example = class.example or entry.example
  return class
end

---@param comments string[] Without their three dashes
---@param file string
---@return help.Entry entry
---@return help.Entry? class The last that was declared
local function read_block(comments, file)
  local entry, class, alias, in_example = new_entry(file), nil, nil, false
  for _, line in ipairs(comments) do
    local tag, rest = line:match("^@(%a+)%s*(.*)$")
    if line:find("^ ```") then
      in_example = not in_example
    elseif in_example then
      entry.example = (entry.example and entry.example .. "\n" or "") .. line:sub(2)
    elseif tag == "class" then
      class, entry = declare_class(entry, rest), new_entry(file)
    elseif tag == "alias" then
      alias = named_item(rest)
      index.aliases[alias.name] = alias
      alias.text, entry = alias.text ~= "" and alias.text or entry.text, new_entry(file)
    elseif alias and line:find("^|") then
      alias.type = alias.type .. "|" .. take_type(line:match("^|%s*(.*)$"))
    elseif tag == "field" and class then
      local field = named_item(rest)
      if not HIDDEN[field.name] and field.name:find("^%a") then
        table.insert(class.fields, field)
      end
    elseif tag == "param" then
      table.insert(entry.parameters, named_item(rest))
    elseif tag == "return" or tag == "type" then
      local type_name, after = take_type(rest)
      local name, meaning = after:match("^([%l_.][%w_.]*)%s*(.*)$")
      table.insert(entry.returns, { type = type_name, name = name, text = meaning or after })
    elseif tag then
      entry.hidden = entry.hidden or HIDDEN[tag]
    else
      entry.text = (entry.text .. line):gsub("^ ", "")
    end
  end
  return entry, class
end

---@param source string
---@param file string
local function read_libraries(source, file)
  for wanted in source:gmatch("library%.lazy%((%b{})") do
    local library = loadstring("return " .. wanted)()
    library.cdef, library.user = nil, file
    index.libraries[library.package] = library
  end
end

---@param path string
local function read_file(path)
  local source, file = assert(io.open(path)):read("*a"), path:match(".*luagrad/(.*)%.lua$")
  local comments, classes = {}, {}
  for line in source:gmatch("([^\n]*)\n") do
    if line:find("^%-%-%-") then
      comments[#comments + 1] = line:sub(4)
    else
      local entry, class = read_block(comments, file)
      local variable = line:match("^local ([%w_]+) =")
      if variable then classes[variable] = class end
      local holder, name = line:match("^function ([%w_]+)[.:](%a[%w_]*)%(")
      local value_holder, value = line:match("^([%w_]+)%.(%a[%w_]*) =")
      if classes[holder] and not entry.hidden then
        entry.name, entry.owner = name, classes[holder].name
        table.insert(index.functions, entry)
      elseif classes[value_holder] and entry.text ~= "" and entry.returns[1] then
        local field = { name = value, type = entry.returns[1].type, text = entry.text }
        table.insert(classes[value_holder].fields, field)
      end
      comments = {}
    end
  end
  read_libraries(source, file)
end

--- With sorted keys, so that equal sources give equal builds.
---@param value any
---@return string
local function serialise(value)
  if type(value) == "string" then return ("%q"):format(value) end
  if type(value) ~= "table" then return tostring(value) end
  local items = {}
  for key, item in pairs(value) do
    items[#items + 1] = (value[1] and "" or ("[%q]="):format(key)) .. serialise(item)
  end
  if not value[1] then table.sort(items) end
  return "{" .. table.concat(items, ",") .. "}\n"
end

for _, path in ipairs(arg) do
  read_file(path)
end
io.write("-- Generated from the annotations.\n---@type help.Index\nlocal index = ")
io.write(serialise(index), "return index\n")

-- The public names, and what is to be said about each. `?name` and the reference both show this.
local index = require("luagrad.repl.index")
local pairs = require("luagrad.internal.pairs")

---@class help.Row
---@field name string
---@field type string
---@field text string

---@class help.Topic
---@field name string As it is written in code: "lg.nn.Linear", "Tensor:item", "Optimizer"
---@field usage string
---@field owner? string The name of the topic that it is in
---@field file string
---@field text string
---@field example? string
---@field is_method? boolean Whether it is also one of a tensor's
---@field rows help.Row[] Parameters and options, or fields
---@field returns? string
---@field members help.Topic[]

local catalogue = {
  ---@type help.Topic[]
  topics = {},
  ---@type table<string, help.Topic>
  by_name = {},
}

---@param text string
---@return string
local function short_type(text) return (text:gsub("luagrad%.", "")) end

--- A class's fields, with those that it inherits and does not replace.
---@param name string
---@return help.Item[]
local function fields_of(name)
  local class, fields, seen = index.classes[name], {}, {}
  local lists = { class and class.fields }
  for _, parent in ipairs(class and class.parents or {}) do
    lists[#lists + 1] = fields_of(parent)
  end
  for _, list in ipairs(lists) do
    for _, field in ipairs(list) do
      if not seen[field.name] then fields[#fields + 1] = field end
      seen[field.name] = true
    end
  end
  return fields
end

local functions_of = {}
for _, entry in ipairs(index.functions) do
  functions_of[entry.owner] = functions_of[entry.owner] or {}
  table.insert(functions_of[entry.owner], entry)
end

--- Adds a row for a parameter, and one for each field of the tables of options that it may be.
---@param rows help.Row[]
---@param parameter help.Item
local function add_parameter(rows, parameter)
  local fields, text = {}, parameter.text
  local type_name = parameter.type:gsub("%b{}", function(inline)
    for name, field_type in
      inline:gsub("%b<>", ""):gsub("%b()", ""):gmatch("([%w_]+)%??: ([^,}]*[^,} ])")
    do
      fields[#fields + 1] = { name = name, type = field_type, text = "" }
    end
    return "table"
  end)
  -- What is said of a table with one option is about that option.
  if #fields == 1 and type_name == "table" then
    fields[1].text, text = text, ""
  end
  type_name = type_name:gsub("luagrad%.[%w_]+", function(name)
    local class, alias = index.classes[name], index.aliases[name]
    if alias and text == "" and name ~= "luagrad.Shape" then text = alias.text end
    if not class or functions_of[name] or name == "luagrad.Tensor" then return name end
    for _, field in ipairs(fields_of(name)) do
      fields[#fields + 1] = field
    end
    text = text ~= "" and text or class.text
    return "table"
  end)
  type_name = short_type(type_name):gsub("table|table", "table")
  rows[#rows + 1] = { name = parameter.name or "", type = type_name, text = text }
  for _, field in ipairs(fields) do
    rows[#rows + 1] = { name = "." .. field.name, type = short_type(field.type), text = field.text }
  end
end

---@param name string
---@param owner? help.Topic
---@param entry { text: string, example?: string, file?: string }
---@return help.Topic
local function add_topic(name, owner, entry)
  local topic = { name = name, usage = name, text = entry.text, example = entry.example }
  topic.owner, topic.file = owner and owner.name, entry.file or owner and owner.file or ""
  topic.rows, topic.members = {}, {}
  catalogue.topics[#catalogue.topics + 1], catalogue.by_name[name] = topic, topic
  if owner then table.insert(owner.members, topic) end
  return topic
end

local add_class

---@param owner help.Topic
---@param separator string
---@param entry help.Entry
local function add_function(owner, separator, entry)
  local topic = add_topic(owner.name .. separator .. entry.name, owner, entry)
  local names, results = {}, {}
  for i, parameter in ipairs(entry.parameters) do
    if parameter.name ~= "self" and not (i == 1 and entry.owner == "luagrad.Methods") then
      names[#names + 1] = parameter.name .. (parameter.optional and "?" or "")
      add_parameter(topic.rows, parameter)
    end
  end
  for i, result in ipairs(entry.returns) do
    results[i] = (result.name and result.name .. ": " or "")
      .. short_type(result.type)
      .. (result.text ~= "" and (" (%s)"):format(result.text) or "")
    for class in result.type:gmatch("luagrad%.%u[%w_]*") do
      add_class(class)
    end
  end
  topic.usage = ("%s(%s)"):format(topic.name, table.concat(names, ", "))
  topic.returns = results[1] and table.concat(results, ", ")
  topic.is_method = entry.owner == "luagrad.Ops"
end

local OWNERS = {
  luagrad = { "luagrad.Functions", "luagrad.Ops" },
  ["luagrad.Tensor"] = { "luagrad.Methods" },
}

--- A class is public if it is a part of `lg`, or if a public function returns it.
---@param class_name string
function add_class(class_name)
  local class, is_object = index.classes[class_name], class_name:find("^luagrad%.%u")
  local name = is_object and short_type(class_name) or class_name:gsub("^luagrad", "lg")
  if not class or catalogue.by_name[name] then return end
  local topic = add_topic(name, catalogue.by_name[name:match("^(.*)%.")], class)
  for _, field in ipairs(class.fields) do
    if not field.type:find("^luagrad%.%l") then
      local member = add_topic(name .. "." .. field.name, topic, field --[[@as table]])
      member.usage = ("%s: %s"):format(member.name, short_type(field.type))
    end
  end
  for _, owner in ipairs(OWNERS[class_name] or { class_name }) do
    for _, entry in ipairs(functions_of[owner] or {}) do
      add_function(topic, is_object and ":" or ".", entry)
    end
  end
end

local modules = {}
for name in pairs(index.classes) do
  if name == "luagrad" or name:find("^luagrad%.[%l_.]+$") then modules[#modules + 1] = name end
end
table.sort(modules)
for _, name in ipairs(modules) do
  add_class(name)
end

return catalogue

-- The answers to `?name`.
local catalogue = require("luagrad.repl.catalogue")
local handle = require("luagrad.internal.handle")
local hints = require("luagrad.internal.hints")
local lg = require("luagrad")
local show = require("luagrad.repl.show")
local terminal = require("luagrad.internal.terminal")

local help = {}

local OVERVIEW = [[
Type Lua. An expression prints its value, and _ holds it; end a line with ; to keep it quiet.

  ?name          What a function does: ?cumprod, ?nn.Linear, ?model.parameters
  ?lg  ?nn       What a module has. Any other word lists the functions that mention it
  %time CODE     How long it takes. %timeit runs it many times
  %profile CODE  Its time and memory by op
  %run FILE      Runs a file, and keeps its top-level locals
  %who           Your variables
  Tab            Completes names and paths. Ctrl-R searches the history
  Ctrl-C         Stops what is running. Ctrl-D leaves

Try:  x = lg.linspace(-3, 3, 50); lg.plot({ tanh = x:tanh(), sin = x:sin() }, { x = x })]]

---@param text string
---@param indent integer Of every line but the first, which starts there too
---@return string
local function wrap(text, indent)
  local room, lines = math.max(30, math.min(terminal.columns(), 100) - indent), {}
  for word in text:gmatch("%S+") do
    if lines[1] and terminal.width(lines[#lines] .. " " .. word) < room then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = word
    end
  end
  return table.concat(lines, "\n" .. (" "):rep(indent))
end

---@param topic help.Topic
---@return string
local function own_name(topic) return topic.name:match("[%w_]*$") end

---@param rows help.Row[]
---@return string
local function table_of(rows)
  local cells = {}
  for i, row in ipairs(rows) do
    cells[i] = { (row.name:gsub("^%.%f[%a]", "  .")), "|" }
  end
  local lines = terminal.align(cells, "<<")
  for i, row in ipairs(rows) do
    local name = "  " .. lines[i]:sub(1, -2)
    local text = terminal.paint("faint", row.type) .. (row.text ~= "" and ": " .. row.text or "")
    lines[i] = name .. wrap(text, #name)
  end
  return table.concat(lines, "\n")
end

---@param topic help.Topic
---@return string
local function page_of(topic)
  local usage = terminal.paint("bold", topic.usage)
  if topic.is_method then usage = usage .. ", or as a tensor's method" end
  local parts = { usage .. "\n  " .. wrap(topic.text, 2) }
  local rows = { unpack(topic.rows) }
  if topic.returns then rows[#rows + 1] = { name = "returns", type = topic.returns, text = "" } end
  if rows[1] then parts[#parts + 1] = table_of(rows) end
  local names = help.members(topic.name)
  if topic.name == "Tensor" then
    for _, op in ipairs(catalogue.by_name.lg.members) do
      names[#names + 1] = op.is_method and own_name(op) or nil
    end
  end
  table.sort(names)
  if names[1] then parts[#parts + 1] = "  " .. wrap(table.concat(names, " "), 2) end
  if topic.example then
    parts[#parts + 1] = "Example:\n  "
      .. terminal.paint("green", (topic.example:gsub("\n", "\n  ")))
  end
  return table.concat(parts, "\n\n")
end

---@param topics help.Topic[]
---@return string
local function list_of(topics)
  local rows, widest = {}, 0
  for _, topic in ipairs(topics) do
    widest = math.max(widest, #topic.name)
  end
  local room = math.max(20, terminal.columns() - widest - 6)
  for i, topic in ipairs(topics) do
    local text = topic.text:match("^.-%.%f[ ]") or topic.text
    if #text > room then text = text:sub(1, room):gsub(" %S*$", "") .. "..." end
    rows[i] = { topic.name, text }
  end
  return table.concat(terminal.align(rows, "<<"), "\n")
end

---@param wanted fun(topic: help.Topic): any
---@return help.Topic[]
local function select_topics(wanted)
  local found = {}
  for _, topic in ipairs(catalogue.topics) do
    if wanted(topic) then found[#found + 1] = topic end
  end
  return found
end

--- The function or module that a topic of `lg` or of tensors is about.
---@param topic help.Topic
---@return any
local function value_of(topic)
  if topic.name:find("^Tensor:") then return handle.methods[own_name(topic)] end
  ---@type any
  local value = { lg = lg }
  for key in topic.name:gmatch("[^.]+") do
    value = type(value) == "table" and value[key] or nil
  end
  return value
end

--- The class of an object is the one that has most of its methods.
---@param object table
---@return help.Topic?
local function class_of(object)
  local best, most = nil, 0
  for _, topic in ipairs(select_topics(function(t) return t.name:find("^%u%w*$") end)) do
    local score = 0
    for _, member in ipairs(topic.members) do
      local ok, value = pcall(function() return object[own_name(member)] end)
      if member.name:find(":") then
        score = score + (ok and type(value) == "function" and 1 or -99)
      end
    end
    if score > most then
      best, most = topic, score
    end
  end
  return best
end

--- What is known of a value of the user's: where a function is defined, or what an object can do.
---@param name string
---@param value any
---@return string
local function page_of_value(name, value)
  if type(value) == "function" then
    local info, names = debug.getinfo(value, "Su"), {}
    if info.what == "C" then return name .. " is built into Lua; see the Lua 5.1 manual" end
    for i = 1, info.nparams do
      names[i] = debug.getlocal(value, i)
    end
    names[#names + 1] = info.isvararg and "..." or nil
    local usage = ("%s(%s)"):format(name, table.concat(names, ", "))
    return ("%s\n  Defined at %s:%d."):format(usage, info.short_src, info.linedefined)
  end
  local class = handle.is_tensor(value) and catalogue.by_name.Tensor
    or type(value) == "table" and class_of(value)
  return name .. " is " .. show.summary(value) .. (class and "\n\n" .. page_of(class) or "")
end

--- The topic of a name as the user's variables have it, such as "x:sum" or "optimizer.step".
---@param name string
---@param find fun(path: string): any
---@return help.Topic?
local function topic_of_variable(name, find)
  local value, path, key = find(name), name:match("^(.*)[.:]([%w_]+)$")
  if type(value) == "function" or type(value) == "table" then
    local same = select_topics(function(topic) return rawequal(value_of(topic), value) end)
    if same[1] then return same[1] end
  end
  local holder = path and find(path)
  local class = handle.is_tensor(holder) and catalogue.by_name.Tensor
    or type(holder) == "table" and class_of(holder)
  if not class then return nil end
  return catalogue.by_name[class.name .. ":" .. key] or catalogue.by_name[class.name .. "." .. key]
end

---@param name string
---@param find fun(path: string): any The value of a variable, or of a field of one
---@return string
function help.answer(name, find)
  name = name:gsub("%s*%(.*$", "")
  if not name:find("^[%w_]") then return OVERVIEW end
  local topic = catalogue.by_name[name] or topic_of_variable(name, find)
  if topic and topic.name == "lg.plot" then
    return page_of(topic) .. "\n\n" .. page_of(catalogue.by_name["lg.plot.line"])
  end
  if topic then return page_of(topic) end
  if type(find(name)) ~= "nil" then return page_of_value(name, find(name)) end

  local word = name:match("[%w_]*$")
  topic = catalogue.by_name["lg." .. name] or catalogue.by_name["lg." .. word]
  local namesakes = select_topics(function(t) return own_name(t) == word end)
  if topic or #namesakes == 1 then return page_of(topic or namesakes[1]) end
  local related = namesakes[1] and namesakes
    or select_topics(
      function(t) return (t.name .. " " .. t.text):lower():find(name:lower(), 1, true) end
    )
  return hints.for_name(word)
    or related[1] and list_of(related)
    or ("nothing is known about %s; ?lg lists what there is"):format(name)
end

--- The names in a module or a class.
---@param name string
---@return string[]
function help.members(name)
  local names = {}
  for i, member in ipairs(catalogue.by_name[name].members) do
    names[i] = own_name(member)
  end
  return names
end

return help
